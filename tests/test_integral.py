import basix.ufl
import numpy as np
import pytest
import ufl
from dolfinx import fem, mesh
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from scipy.special import beta, xlogy
from support import DG0, P1, P2, assert_adjoint, cube, interval, nodal, square

import feinv

parallel = pytest.mark.ranks(3)
ELEMENTS = pytest.mark.parametrize("element", [P1, pytest.param(P2, marks=parallel), DG0])


def distance(t, s):
    return np.linalg.norm(t - s, axis=0)


def error_at_nodes(u, exact):
    x, values = nodal(u)
    return np.abs(values - exact(*x.T)).max()


@ELEMENTS
@pytest.mark.parametrize("singularity", [0, 0.5, 0.9, -0.5])
def test_volterra_of_one_is_exact_on_uneven_cells(element, singularity):
    V = interval(5, element, grading=1.7)
    image = feinv.Volterra(V, lambda t, s: 1, singularity=singularity)(1.0)
    power = 1 - singularity
    assert error_at_nodes(image, lambda t: t.clip(0) ** power / power) < 1e-11


@given(singularity=st.floats(0, 0.95), grading=st.floats(0.5, 3), seed=st.integers(0, 99))
def test_volterra_of_a_quadratic_at_any_points(singularity, grading, seed):
    V = interval(12, P2, (2, 3), grading)
    lags = np.append(np.random.default_rng(seed).random(20), [0, 1, 0.5**grading + 1e-15])
    K = feinv.Volterra(V, lambda t, s: t - s + 1, 2 + lags, singularity)
    exact = sum(beta(3, p - singularity) * lags ** (2 + p - singularity) for p in (1, 2))
    assert K(lambda x: (x[0] - 2) ** 2) == pytest.approx(exact, rel=1e-9, abs=1e-11)


def test_volterra_never_looks_ahead_and_takes_points_off_the_mesh():
    def kernel(t, s):
        assert (s <= t).all()
        return np.sqrt(t - s)

    K = feinv.Volterra(interval(10), kernel, [-1, 0.55, 1.01, 4])
    exact = 2 / 3 * np.array([0, 0.55**1.5, 1.01**1.5 - 0.01**1.5, 4**1.5 - 3**1.5])
    assert K(1.0) == pytest.approx(exact, rel=1e-9)


@pytest.mark.parametrize(
    "kernel", [np.minimum, lambda t, s: np.minimum(t[0], s[0]), lambda t, s: np.where(t < s, t, s)]
)
def test_both_ways_of_writing_a_1d_kernel(kernel):
    t = np.array([0.03, 0.5, 0.77, 1.0])
    assert feinv.Fredholm(interval(4), kernel, t)(1.0) == pytest.approx(t - t**2 / 2, abs=1e-14)


@pytest.mark.parametrize(
    ("kernel", "exact"),
    [
        (lambda t, s: 3, lambda t: 3),
        (lambda t, s: t, lambda t: t),
        (lambda t, s: s[0], lambda t: 0.5),
        (lambda t, s: s < t, lambda t: t),
        (lambda t, s: np.log(abs(t - s)), lambda t: xlogy(t, t) + xlogy(1 - t, 1 - t) - 1),
        (lambda t, s: abs(t - s) ** -0.5, lambda t: 2 * np.sqrt(t) + 2 * np.sqrt(1 - t)),
    ],
)
def test_kernels_that_are_constant_boolean_or_singular(kernel, exact):
    image = feinv.Fredholm(interval(9, grading=1.5), kernel)(1.0)
    assert error_at_nodes(image, lambda t: exact(t.clip(0, 1))) < 1e-6


@ELEMENTS
@pytest.mark.parametrize(("ends", "grading"), [((0, 1), 1), ((-2, 3), 2)])
def test_second_order_for_a_kink(element, ends, grading):
    a, b = ends

    def exact(t):
        left = np.exp(a - t) * (np.cos(a) + np.sin(a))
        return np.cos(t) - (left + np.exp(t - b) * (np.cos(b) - np.sin(b))) / 2

    errors = []
    for cells in 20, 40, 80:
        K = feinv.Fredholm(
            interval(cells, element, ends, grading), lambda t, s: np.exp(-abs(t - s))
        )
        errors.append(error_at_nodes(K(lambda x: np.cos(x[0])), exact))
    assert np.log2(np.divide(errors[:-1], errors[1:])).min() > (2.9 if element == P2 else 1.9)


def test_second_order_for_abel_on_a_graded_mesh():
    errors = []
    for cells in 40, 80, 160:
        K = feinv.Volterra(interval(cells, P1, (1, 4), 1.5), lambda t, s: 1, singularity=0.5)
        image = K(lambda x: (x[0] - 1) ** 3)
        errors.append(error_at_nodes(image, lambda t: beta(4, 0.5) * (t - 1).clip(0) ** 3.5))
    assert np.log2(np.divide(errors[:-1], errors[1:])).min() > 1.9


def test_a_kernel_narrower_than_the_cells():
    K = feinv.Fredholm(interval(3000), lambda t, s: np.exp(-(((t - s - 0.25) / 2e-4) ** 2)))
    assert feinv.evaluate(K(1.0), [0.3, 0.9]) == pytest.approx(2e-4 * np.sqrt(np.pi), rel=1e-6)


def log_potential(x, y):
    """∫ log r over the unit square, from (x, y) inside it."""
    return sum(
        (xlogy(a * b, a**2 + b**2) - 3 * a * b + a**2 * np.arctan2(b, a) + b**2 * np.arctan2(a, b))
        / 2
        for a in (x, 1 - x)
        for b in (y, 1 - y)
    )


@ELEMENTS
@pytest.mark.parametrize("kind", ["triangle", "quadrilateral"])
def test_log_potential_of_a_square_with_distorted_cells(element, kind):
    V = square(6, element, kind)
    x = V.mesh.geometry.x
    x[:, :2] += 0.04 * np.prod(np.sin(2 * np.pi * x[:, :2]), axis=1, keepdims=True)
    image = feinv.Fredholm(V, lambda t, s: np.log(distance(t, s)))(1.0)
    assert error_at_nodes(image, lambda x, y: log_potential(x.clip(0, 1), y.clip(0, 1))) < 2e-5


@ELEMENTS
@pytest.mark.parametrize("kind", ["tetrahedron", "hexahedron"])
def test_newton_potential_of_a_cube(element, kind):
    K = feinv.Fredholm(
        cube(3, element, kind), lambda t, s: 1 / distance(t, s), [[0] * 3, [0.5] * 3]
    )
    corner = 1.5 * np.log(2 + np.sqrt(3)) - np.pi / 4
    assert K(1.0) == pytest.approx([corner, 2 * corner], rel=2e-4)


@parallel
def test_codomain_on_another_mesh_of_another_dimension():
    K = feinv.Fredholm(square(3, P2), lambda t, s: t[0] * s[1], interval(5, P1, (10, 20)))
    assert error_at_nodes(K(lambda x: x[0] ** 2), lambda t: t / 6) < 1e-12


def test_a_laplace_transform_at_23000_times():
    times = np.linspace(0.1, 2000, 23_000)
    K = feinv.Fredholm(interval(200, P1, (-2, 8)), lambda t, s: np.exp(-t / np.exp(s) - s), times)
    exact = (np.exp(-times * np.exp(-8)) - np.exp(-times * np.exp(2))) / times
    assert K(1.0) == pytest.approx(exact, rel=1e-4)


@ELEMENTS
@pytest.mark.parametrize("operator", [feinv.Fredholm, feinv.Volterra])
def test_adjoint_identity(operator, element):
    V = interval(11, element, (1, 3), 2)
    for codomain in None, interval(7, P2, (0, 4)), [0.5, 1.7, 2.9, 8]:
        assert_adjoint(operator(V, lambda t, s: t * s**2, codomain))


def test_a_weight_changes_the_adjoint_alone():
    V, kernel = interval(200), lambda t, s: t * s**2
    K = feinv.Fredholm(feinv.L2(V, lambda x: 1 + x[0]), kernel, V)
    assert error_at_nodes(K(1.0), lambda t: t / 3) < 1e-12
    assert error_at_nodes(K.adjoint(1.0), lambda s: s**2 / 2 / (1 + s)) < 1e-5


@parallel
def test_ranks_without_cells():
    K = feinv.Fredholm(square(1), lambda t, s: t[0] + s[1])
    assert error_at_nodes(K(1.0), lambda x, y: x + 0.5) < 1e-13


@pytest.mark.ranks(2)
@pytest.mark.parametrize("make", [feinv.Fredholm, feinv.Volterra, feinv.KernelField])
@pytest.mark.parametrize("cells", [20, 3000])
def test_a_kernel_that_raises_in_one_place_raises_on_every_rank(make, cells):
    def kernel(t, s):
        if (t > 0.9).any():
            raise ValueError("off the table")
        return np.minimum(t, s)

    with pytest.raises(feinv.FeinvError, match="off the table"):
        make(interval(cells), kernel)


@parallel
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda V: feinv.Fredholm(V, 1.0), "function of"),
        (lambda V: feinv.Fredholm(V, lambda t: t), "argument"),
        (lambda V: feinv.Fredholm(V, lambda t, s: None), "real numbers"),
        (lambda V: feinv.Fredholm(V, lambda t, s: 1j * t), "real numbers"),
        (lambda V: feinv.Fredholm(V, lambda t, s: np.sqrt(t - s)), "finite, but is nan at t"),
        (lambda V: feinv.Fredholm(V, lambda t, s: np.ones(3)), "one value for each pair"),
        (lambda V: feinv.Fredholm(square(2), np.minimum), "one value for each pair"),
        (lambda V: feinv.Fredholm(V, np.minimum, [0.1, np.nan]), "codomain must be finite"),
        (lambda V: feinv.Fredholm(V, np.minimum, tolerance=-1), "tolerance"),
        (lambda V: feinv.Fredholm(V.mesh, np.minimum), "function space"),
        (lambda V: feinv.Fredholm(fem.functionspace(V.mesh, (*P1, (2,))), np.minimum), "scalar"),
        (lambda V: feinv.Volterra(V, np.minimum, singularity=1), "below 1"),
        (lambda V: feinv.Volterra(square(2), np.minimum), "1D mesh"),
    ],
)
def test_bad_input_is_refused(make, cause):
    with pytest.raises(feinv.FeinvError, match=cause):
        make(interval(8))


def test_log_potential_of_a_circle():
    angles = np.linspace(0, 2 * np.pi, 1500, endpoint=False)
    cells = (np.arange(1500)[:, None] + [0, 1]) % 1500
    element = ufl.Mesh(basix.ufl.element("Lagrange", "interval", 1, shape=(2,)))
    x = 2 * np.column_stack([np.cos(angles), np.sin(angles)])
    V = fem.functionspace(mesh.create_mesh(MPI.COMM_SELF, cells, element, x), P1)
    image = feinv.Fredholm(V, lambda t, s: np.log(distance(t, s)))(1.0)
    assert image.x.array == pytest.approx(4 * np.pi * np.log(2), rel=1e-5)
