import itertools

import numpy as np
import pytest
from dolfinx import fem
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from support import DG0, P1, P2, WORLD, assert_adjoint, cube, function, interval, square

import feinv

KINDS = ["triangle", "quadrilateral", "tetrahedron", "hexahedron"]


def box(kind, element, cells=4, bend=0.0, comm=WORLD):
    """The unit square or cube, whose inner vertices move by up to `bend`."""
    V = (square if kind in KINDS[:2] else cube)(cells, element, kind, comm)
    x = V.mesh.geometry.x[:, : V.mesh.geometry.dim]
    x += bend * np.prod(4 * x * (1 - x), axis=1, keepdims=True) * np.sin(9 * x[:, ::-1] + 1)
    return V


def clipped(starts, ends, low=0.0, high=1.0):
    """The middle and the length of the part of each segment in a box."""
    steps = ends - starts
    a, b = (low - starts) / steps, (high - starts) / steps
    near, far = np.minimum(a, b).max(axis=1).clip(0, 1), np.maximum(a, b).min(axis=1).clip(0, 1)
    lengths = np.maximum(far - near, 0) * np.linalg.norm(steps, axis=1)
    return starts + steps * (near + far)[:, None] / 2, lengths


def linear(x):
    return 1 + 2 * x[0] - 3 * x[1] + (5 * x[2] if len(x) > 2 else 0)


@pytest.mark.ranks(3, 4)
@pytest.mark.parametrize("cells", [1, 7])
@pytest.mark.parametrize("element", [DG0, P1])
def test_a_segment_inside_and_one_that_misses(cells, element):
    radon = feinv.Radon(square(cells, element), [(0.13, 0.21), (2, 0)], [(0.73, 0.21), (2, 1)])
    assert radon(1.0) == pytest.approx([0.6, 0], abs=1e-14)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("bend", [0, 0.06])
@given(seed=st.integers(0, 2**32), element=st.sampled_from([DG0, P1, ("DG", 1)]))
def test_linear_fields_are_exact(kind, bend, seed, element):
    V = box(kind, element, 3, bend)
    starts, ends = np.random.default_rng(seed).uniform(-0.5, 1.5, (2, 40, V.mesh.geometry.dim))
    middles, lengths = clipped(starts, ends)
    field = (lambda x: 1 + 0 * x[0]) if element == DG0 else linear
    expected = lengths * field(middles.T)
    assert feinv.Radon(V, starts, ends)(field) == pytest.approx(expected, abs=1e-11)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.ranks(3)
def test_a_piecewise_constant_field_is_exact(kind):
    V = box(kind, DG0)
    starts, ends = np.random.default_rng(0).uniform(-0.5, 1.5, (2, 200, V.mesh.geometry.dim))
    block = function(V, lambda x: (np.abs(x[: starts.shape[1]] - 0.5) < 0.25).all(axis=0))
    expected = clipped(starts, ends, 0.25, 0.75)[1]
    assert feinv.Radon(V, starts, ends)(block) == pytest.approx(expected, abs=1e-13)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("bend", [0, 0.06])
@pytest.mark.ranks(3)
def test_a_rough_field_agrees_with_its_point_values(kind, bend):
    V = box(kind, P1, 3, bend)
    u = function(V, lambda x: np.sin(40 * x[0] + 70 * x[1] ** 2 + 25 * x[2]))
    start, end = np.array([(0.05, 0.1, 0.9), (0.95, 0.8, 0.2)])[:, : V.mesh.geometry.dim]
    points = start + (np.arange(3000)[:, None] + 0.5) / 3000 * (end - start)
    expected = feinv.evaluate(u, points).mean() * np.linalg.norm(end - start)
    is_warped = bend and kind == "hexahedron"  # its faces are cut into triangles
    assert feinv.Radon(V, start, end)(u) == pytest.approx(
        [expected], abs=1e-4 if is_warped else 1e-6
    )


@pytest.mark.ranks(3)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("element", [DG0, P1])
@pytest.mark.parametrize(("size", "shift", "turn"), [(1, 0, 0), (1e-6, 0, 0.7), (30, 1e4, 2.0)])
def test_rays_along_edges_and_through_vertices_count_once(kind, element, size, shift, turn):
    V = box(kind, element)
    d = V.mesh.geometry.dim
    vertices = np.array(list(itertools.product([0, 0.25, 0.5, 1], repeat=d)))
    starts, ends = np.array(list(itertools.combinations(vertices, 2))).transpose(1, 0, 2)
    rotation = np.linalg.qr(np.eye(d) + turn * np.cos(np.arange(d * d)).reshape(d, d))[0]
    x = V.mesh.geometry.x[:, :d]
    x[:], starts, ends = (shift + size * points @ rotation for points in (x, starts, ends))
    lengths = np.linalg.norm(ends - starts, axis=1)
    assert feinv.Radon(V, starts, ends)(1.0) == pytest.approx(lengths, rel=1e-10, abs=0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.ranks(3)
def test_rays_nearly_along_edges_count_once(kind):
    V = box(kind, DG0)
    d = V.mesh.geometry.dim
    sizes = np.geomspace(1e-17, 1e-6, 500)[:, None]
    nudges = sizes * np.random.default_rng(1).standard_normal((2, 500, d))
    starts, ends = np.array([(-1, 0.5, 0.25), (2, 0.5, 0.25)])[:, None, :d] + nudges
    assert feinv.Radon(V, starts, ends)(1.0) == pytest.approx(np.ones(500), abs=1e-9)


@pytest.mark.ranks(3)
def test_a_ray_along_a_jump_sees_the_mean():
    V = square(4, DG0)
    radon = feinv.Radon(V, [(0.5, -1), (0, -1), (1, -1)], [(0.5, 2), (0, 2), (1, 2)])
    assert radon(lambda x: np.where(x[0] < 0.5, 1.0, 5.0)) == pytest.approx([3, 1, 5])


@pytest.mark.parametrize("element", [DG0, P1])
@pytest.mark.ranks(3)
def test_adjoint_and_the_same_numbers_on_one_rank(element):
    rays = feinv.parallel_beam(np.arange(8) * np.pi / 8, 9, 1 / 6, centre=(0.5, 0.5))
    here, alone = (
        feinv.Radon(box("triangle", element, 6, comm=comm), *rays)
        for comm in (WORLD, MPI.COMM_SELF)
    )
    assert_adjoint(here)
    assert here(lambda x: np.sin(9 * x[0] * x[1])) == pytest.approx(
        alone(lambda x: np.sin(9 * x[0] * x[1])), abs=1e-13
    )


def test_beams_follow_their_conventions():
    a, j = 0.3, np.arange(4)
    across, along = np.array([np.cos(a), np.sin(a)]), np.array([-np.sin(a), np.cos(a)])
    for points in feinv.parallel_beam([a], 4, 0.5, axis=1.25, centre=(1, 2)):
        assert (points[0] - (1, 2)) @ across == pytest.approx((j - 1.25) * 0.5)
    starts, ends = feinv.fan_beam([a], 4, 0.2, 400, 140, offset=3)
    assert starts[0, 2] == pytest.approx(3 * across - 400 * along)
    assert ends[0] == pytest.approx(140 * along + np.outer(3 + (j - 1.5) * 0.2, across))
    starts, ends = feinv.cone_beam([a, 1], (3, 4), (0.7, 0.2), 400, 140, centre=(0, 0, 5))
    assert starts.shape == ends.shape == (2, 3, 4, 3)
    assert starts[0, 0, 0] == pytest.approx([*(-400 * along), 5])
    assert ends[0, 0, 3] == pytest.approx([*(140 * along + 0.3 * across), 5.7])


@pytest.mark.ranks(3)
def test_a_sinogram_must_match_its_geometry():
    radon = feinv.Radon(square(4), *feinv.parallel_beam([0, 1, 2], 5, 0.2, centre=(0.5, 0.5)))
    data = radon(linear)
    assert np.array_equal(
        feinv.Problem(radon, data.reshape(3, 5), 0.1).data, feinv.Problem(radon, data, 0.1).data
    )
    with pytest.raises(feinv.FeinvError, match=r"\(5, 3\).*15 rays.*\(3, 5\).*Transpose"):
        feinv.Problem(radon, data.reshape(5, 3), 0.1)
    with pytest.raises(feinv.FeinvError, match="does not match the geometry"):
        feinv.Problem(radon, data[1:], 0.1)


@pytest.mark.parametrize(
    ("make", "starts", "ends", "cause"),
    [
        (lambda: square(2), [(5, 5)], [(5, 9)], r"miss the mesh, which spans \[0, 1\]"),
        (lambda: square(2), [(0.5, 0.5)], [(0.5, 0.5)], "miss the mesh"),
        (lambda: square(2), np.zeros((3, 2)), np.ones((2, 2)), "same shape"),
        (lambda: cube(2), [(0, 0)], [(1, 1)], r"\(m, 3\)"),
        (lambda: square(2), [(0, np.nan)], [(1, 1)], "finite"),
        (lambda: square(2), np.zeros((0, 2)), np.zeros((0, 2)), "shape"),
        (lambda: square(2, P2), [(0, 0)], [(1, 1)], "degree 0 or 1"),
        (lambda: interval(4), [0], [1], "plane or of space"),
    ],
)
@pytest.mark.ranks(3)
def test_bad_input_is_refused(make, starts, ends, cause):
    with pytest.raises(feinv.FeinvError, match=cause):
        feinv.Radon(make(), starts, ends)


@pytest.mark.ranks(3)
def test_an_image_has_row_zero_on_top():
    image = feinv.to_image(function(square(3), linear), (2, 3), (0, 1.5, 0, 1), outside=-9)
    assert image == pytest.approx(np.array([[-0.75, 0.25, -9], [0.75, 1.75, -9]]))
    volume = feinv.to_image(function(cube(2), linear), 2)
    assert volume[1, 0, 1] == pytest.approx(linear([0.75, 0.75, 0.75]))
    assert volume[0, 1, 0] == pytest.approx(linear([0.25, 0.25, 0.25]))


@pytest.mark.parametrize("kind", ["quadrilateral", "hexahedron"])
@pytest.mark.ranks(3)
def test_pixels_come_back(kind):
    V = box(kind, DG0)
    image = np.random.default_rng(0).random((4,) * V.mesh.geometry.dim)
    assert feinv.to_image(feinv.from_image(V, image), 4) == pytest.approx(image)


@pytest.mark.ranks(3)
def test_nodes_interpolate_between_pixels():
    x, y = np.meshgrid(np.linspace(-0.25, 1.25, 4), np.linspace(1.25, -0.25, 4))
    V = square(3)
    u = feinv.from_image(V, linear([x, y]), (-0.5, 1.5, -0.5, 1.5))
    assert u.x.array == pytest.approx(function(V, linear).x.array)
    with pytest.raises(feinv.FeinvError, match="beyond the image"):
        feinv.from_image(V, x, (0, 0.5, 0, 1))
    with pytest.raises(feinv.FeinvError, match="extent must"):
        feinv.to_image(fem.Function(V), 4, (1, 0, 0, 1))
