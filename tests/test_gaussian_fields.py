import dense
import numpy as np
import pytest
from dolfinx import fem, mesh
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from scipy.special import gamma, kv
from support import DG0, P1, P2, WORLD, cube, interval, nodal, square

import feinv
from feinv.core.random import Random
from feinv.fem.points import point_matrix

NODES = 1 + 2 * np.linspace(0, 1, 31) ** 1.5


def graded():
    return interval(30, P1, (1, 3), 1.5)


def covariances(field, points):
    values, matrix = point_matrix(field.space, points)
    loads = matrix.apply_transpose(np.eye(len(points))[values.owned])
    return values.gather(matrix.apply(field.covariance(loads)))


@pytest.mark.ranks(3)
@given(power=st.sampled_from([1, 2, 3, 4]) | st.floats(0.6, 3), delta=st.floats(0.5, 50))
def test_elliptic_covariance_and_variance_match_dense_algebra(power, delta):
    field = feinv.EllipticField(graded(), 0.3, delta, power)
    expected = dense.elliptic_covariance(NODES, 0.3, delta, power)
    assert covariances(field, NODES) == pytest.approx(expected, abs=1e-7 * expected.max())
    assert nodal(field.std())[1] ** 2 == pytest.approx(expected.diagonal(), 1e-6, 0)
    assert not nodal(field.std_error())[1].any()


@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    "make",
    [
        lambda: feinv.EllipticField(square(9), [[1.25, 0.75], [0.75, 1.25]], 4),
        lambda: feinv.EllipticField(square(4, P2), lambda x: 1 + x[0], 0, 3, "dirichlet"),
        lambda: feinv.EllipticField(cube(4), 0.1, lambda x: 1 + x[2], boundary="neumann"),
        lambda: feinv.MaternField(square(6, DG0), lambda x: 1 + x[0], lambda x: 0.3 + x[1]),
        lambda: feinv.WhiteField(square(3, P2), 0.5),
    ],
)
def test_the_variance_is_the_diagonal_of_the_covariance_and_of_the_draws(make):
    field = make()
    space = field.space
    matrix = space.gather(field.covariance(np.eye(space.size)[space.owned]))
    assert space.gather(field.variance[0])[:, 0] == pytest.approx(matrix.diagonal(), 1e-10, 1e-300)
    draws = space.gather(field.deviations(Random("test"), range(4000)))
    scales = np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
    assert (np.abs(draws @ draws.T / 4000 - matrix) <= 5.5 * np.sqrt(2 / 4000) * scales).all()


@pytest.mark.ranks(3)
@pytest.mark.parametrize("smoothness", [0.5, 1.0, 2.0])
def test_the_precision_inverts_the_covariance(smoothness):
    field = feinv.MaternField(square(8), lambda x: 1 + x[0], 0.4, smoothness)
    dual = Random("test").normal(field.space.keys, range(2))
    assert field.precision(field.covariance(dual)) == pytest.approx(dual, abs=1e-6)
    image = field.covariance(dual)
    ratios = field.space.dots(field.sparse_precision().apply(image), image) / field.space.dots(
        dual, image
    )
    assert ratios == pytest.approx(2.5, abs=2.2)


def test_the_brownian_bridge():
    field = feinv.EllipticField(interval(50), gamma=1 / 2, delta=0, power=1, boundary="dirichlet")
    s = np.linspace(0, 1, 11)
    assert covariances(field, s) == pytest.approx(2 * (np.minimum.outer(s, s) - np.outer(s, s)))
    assert feinv.evaluate(field.std(), s) ** 2 == pytest.approx(2 * s * (1 - s))
    middle = [feinv.evaluate(draw, [0.0, 0.5]) for draw in field.sample(400, seed=0)]
    assert np.var(middle, axis=0) == pytest.approx([0, 0.5], rel=0.2)


@pytest.mark.parametrize(
    ("make", "smoothness"),
    [(lambda: interval(600), nu) for nu in (0.5, 0.8, None, 2.2)]
    + [(lambda: square(48, P2), nu) for nu in (0.7, None, 1.5)],
)
def test_matern_covariance_matches_the_closed_form(make, smoothness):
    V = make()
    d = V.mesh.geometry.dim
    nu, distances = smoothness or 2 - d / 2, np.arange(5) / 24
    points = 0.5 + np.outer(distances, np.eye(d)[0])
    r = np.sqrt(8 * nu) / 0.25 * distances[1:]
    expected = 2 ** (1 - nu) / gamma(nu) * r**nu * kv(nu, r)
    found = covariances(feinv.MaternField(V, 3.0, 0.25, smoothness), points)[0] / 9
    assert found == pytest.approx([1, *expected], abs=0.01)


@pytest.mark.parametrize("make", [lambda: interval(40), lambda: square(16), lambda: cube(8)])
def test_matern_std_holds_at_edges_and_corners(make):
    V = make()
    d = V.mesh.geometry.dim
    places = 0.5 * np.tri(d + 1, d, -1)  # a corner, an edge, a face, the centre
    field = feinv.MaternField(V, std=1, length=0.4)
    assert covariances(field, places).diagonal() == pytest.approx(1)
    assert nodal(field.std())[1] == pytest.approx(1)


def refined(comm):
    coarse = square(3, comm=comm).mesh
    coarse.topology.create_entities(1)
    return fem.functionspace(mesh.refine(coarse)[0], P2)


@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize(
    "make",
    [
        lambda comm: feinv.MaternField(square(7, comm=comm), 1, 0.3, mean=lambda x: x[0]),
        lambda comm: feinv.MaternField(square(5, DG0, comm=comm), 1, 0.3, 0.6),
        lambda comm: feinv.MaternField(cube(2, P2, "hexahedron", comm), 1, 0.8),
        lambda comm: feinv.MaternField(refined(comm), 1, 0.3),
        lambda comm: feinv.WhiteField(square(1, comm=comm), 2),
    ],
)
def test_a_seed_gives_the_same_draws_on_any_ranks(make):
    here, alone = (make(comm).sample(3, seed=1) for comm in (WORLD, MPI.COMM_SELF))
    assert nodal(here[2])[1] == pytest.approx(nodal(alone[2])[1], abs=1e-7)
    assert np.abs(nodal(here[0])[1] - nodal(here[1])[1]).max() > 0.1


@pytest.mark.ranks(3)
@given(size=st.integers(1, 6), rank=st.integers(1, 6), seed=st.integers(0, 99))
def test_a_gaussian_on_arrays_has_its_moments(size, rank, seed):
    root = np.random.default_rng(seed).standard_normal((size, rank))
    covariance = root @ root.T
    gaussian = feinv.Gaussian(covariance, mean=np.arange(size))
    assert gaussian.std() ** 2 == pytest.approx(covariance.diagonal())
    assert gaussian.mean == pytest.approx(np.arange(size))
    draws = gaussian.space.gather(gaussian.deviations(Random(str(seed)), range(20_000)))
    assert draws @ draws.T / 20_000 == pytest.approx(covariance, abs=0.05 * covariance.max())


@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda V: feinv.EllipticField(V, 1, 1, power=1), "trace class"),
        (lambda V: feinv.EllipticField(V, 1, 0), "dirichlet"),
        (lambda V: feinv.EllipticField(V, -1, 1), "gamma must be positive"),
        (lambda V: feinv.MaternField(V, 0, 1), "std must be positive"),
        (lambda V: feinv.MaternField(V, 1, -1), "length must be positive"),
        (lambda V: feinv.MaternField(V, 1, 1, smoothness=0), "smoothness"),
        (
            lambda V: feinv.MaternField(V, 1, 1, mean=lambda x: np.where(x[0] > 0.9, np.nan, 0)),
            "mean must be finite",
        ),
        (lambda V: feinv.MaternField(V, 1, 1, mean=np.zeros(3)), "must be a field"),
        (lambda V: feinv.MaternField(V.mesh, 1, 1), "function space"),
        (lambda V: feinv.WhiteField(V, 1).sample(-1), "count"),
        (lambda V: feinv.Gaussian([[1, 0.5], [0.2, 1]]), "not symmetric"),
        (lambda V: feinv.Gaussian([[1, 2], [2, 1]]), "not positive semi-definite"),
        (lambda V: feinv.Gaussian(np.ones((2, 3))), "square"),
    ],
)
def test_bad_input_is_refused(make, cause):
    with pytest.raises(feinv.FeinvError, match=cause):
        make(square(4))
