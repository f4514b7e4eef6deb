import numpy as np
import pytest
from mpi4py import MPI
from scipy.special import beta, erf
from support import DG0, P1, P2, WORLD, assert_adjoint, cube, interval, nodal, square

import feinv
from feinv.core import memory
from feinv.core.kernels import matrix, partition
from feinv.core.random import Random

parallel = pytest.mark.ranks(3)


def distance(t, s):
    return np.sqrt(sum((a - b) ** 2 for a, b in zip(t, s, strict=True)))


def assert_like_dense(make, *arguments, share=np.inf, tolerance=1e-6):
    """Compare on signed random vectors, which cancel the matrix but not its error."""
    compressed, dense = (make(*arguments, tolerance=each) for each in (tolerance, 0))
    space = dense.space if make is feinv.KernelField else dense.domain
    x = Random("x").normal(space.keys, range(4))
    exact = dense.matrix.apply(x)
    error, size = (
        WORLD.allreduce(np.sum(y**2)) for y in (compressed.matrix.apply(x) - exact, exact)
    )
    assert np.sqrt(error / size) <= tolerance
    assert compressed.matrix.nbytes < share * 8 * space.size * WORLD.allreduce(len(exact))
    return compressed


KERNELS = {
    "smooth": lambda t, s: np.exp(-((t - s) ** 2) / 0.01),
    "kinked": lambda t, s: np.exp(-abs(t - s) / 0.1),
    "singular": lambda t, s: np.log(abs(t - s)),
    "compact": lambda t, s: np.maximum(1 - abs(t - s) / 0.13, 0) ** 2,
    "banded": lambda t, s: abs(t - s) < 0.0123,
    "jump": lambda t, s: (t**2 + s**2 < 0.6) * np.cos(t - s),
    "oscillatory": lambda t, s: np.cos(100 * t * s),
    "echo": lambda t, s: np.exp(-t * s) + np.exp(-(((t - s - 0.37) / 1e-3) ** 2)),
    "spot": lambda t, s: 1.0 + (np.hypot(t - 0.2, s - 0.71) < 0.004),
    "steep": lambda t, s: np.exp(25 * t * s),
}


@pytest.mark.parametrize("name", KERNELS)
def test_1d_kernels_of_every_kind_match_the_dense_matrix(name):
    assert_like_dense(feinv.Fredholm, interval(1500), KERNELS[name], share=0.2)


@pytest.mark.parametrize("element", [P1, pytest.param(P2, marks=parallel), DG0])
def test_volterra_on_a_graded_mesh_and_its_adjoint(element):
    V = interval(1100, element, (1, 4), 2)
    assert_adjoint(assert_like_dense(feinv.Volterra, V, np.hypot, None, 0.5, share=0.2))


@pytest.mark.parametrize("tolerance", [1e-3, 1e-11])
def test_the_tolerance_is_met(tolerance):
    V = interval(1200)
    assert_like_dense(feinv.Fredholm, V, KERNELS["singular"], share=0.3, tolerance=tolerance)


@parallel
def test_a_few_points_and_many_cells():
    V, points = interval(20_000), np.linspace(-0.2, 1.2, 60)
    assert_adjoint(assert_like_dense(feinv.Fredholm, V, KERNELS["kinked"], points, share=0.7))


@pytest.mark.parametrize(
    "kernel",
    [lambda t, s: np.log(distance(t, s)), lambda t, s: (1 - 5 * distance(t, s)).clip(0) ** 4],
)
def test_2d_kernels(kernel):
    assert_adjoint(assert_like_dense(feinv.Fredholm, square(49), kernel, share=0.7))


def test_few_rows_take_no_more_room_than_dense_ones(monkeypatch):
    monkeypatch.setitem(matrix._SMALL, 3, 0)
    points = np.random.default_rng(0).random((200, 3))
    assert_like_dense(feinv.Fredholm, cube(8), distance, points, share=1.5)


def test_newton_potential_beside_a_cube():
    points = np.random.default_rng(0).random((2000, 3)) + np.array([1.5, 0, 0])
    kernel = lambda t, s: 1 / distance(t, s)  # noqa: E731
    K = assert_like_dense(feinv.Fredholm, cube(9), kernel, points)
    assert K.matrix.error > 1e-9  # something was fitted
    assert_adjoint(K)


@parallel
def test_a_covariance_with_a_nugget_stays_symmetric():
    kernel = lambda t, s: np.exp(-((t - s) ** 2)) + 0.01 * (t == s)  # noqa: E731
    field = assert_like_dense(feinv.KernelField, interval(2500), kernel, share=0.1, tolerance=1e-10)
    x = Random("x").normal(field.space.keys, range(3))
    gram = field.space.pair(x, field.covariance(x))
    assert gram == pytest.approx(gram.T, rel=1e-12)


def test_a_kernel_that_does_not_compress_stays_right():
    V, kernel = interval(2100), lambda t, s: np.cos(1e5 * t**2 - 1e5 * s**2)
    assert_like_dense(feinv.KernelField, V, kernel, share=0.6)


def test_the_final_check_catches_what_the_fits_miss(monkeypatch):
    monkeypatch.setattr(partition, "_LEAST_PROBES", 1)
    spread_out = partition._spread_out
    monkeypatch.setattr(
        partition, "_spread_out", lambda random, size, n: spread_out(random, size, n // 32 + 1)
    )
    assert_like_dense(feinv.Fredholm, interval(1500), KERNELS["echo"])


@parallel
def test_the_same_numbers_on_any_ranks():
    for space, cells in (interval, 1500), (square, 49):
        here, alone = (
            feinv.Fredholm(space(cells, comm=comm), lambda t, s: np.exp(-distance(t, s)))
            for comm in (WORLD, MPI.COMM_SELF)
        )
        assert here.matrix.error > 1e-9
        wave = lambda x: np.sin(40 * x[0])  # noqa: E731
        assert nodal(here(wave))[1] == pytest.approx(nodal(alone(wave))[1], abs=1e-13)


def test_closed_forms_and_linear_memory_on_large_meshes():
    sizes = []
    for cells in 4000, 32_000:
        K = feinv.Volterra(interval(cells), lambda t, s: 1, singularity=0.5)
        t, values = nodal(K(lambda x: x[0]))
        assert values == pytest.approx(beta(2, 0.5) * t[:, 0].clip(0) ** 1.5, abs=1e-6)
        sizes.append(K.matrix.nbytes)
    assert sizes[1] < 8.5 * sizes[0]
    t, values = nodal(feinv.Fredholm(interval(32_000), KERNELS["smooth"])(1.0))
    exact = np.sqrt(np.pi) / 20 * (erf(10 * t[:, 0]) + erf(10 - 10 * t[:, 0]))
    assert values == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize(
    ("kernel", "tolerance"), [(np.minimum, 0), (lambda t, s: np.cos(1e7 * (t**2 - s**2)), 1e-6)]
)
def test_what_cannot_fit_in_memory_is_refused_with_its_size(kernel, tolerance, monkeypatch):
    monkeypatch.setattr(memory, "_group_limits", lambda: [1e9])
    V = interval(30_000)
    with pytest.raises(feinv.FeinvError, match=r"30,001 × 30,001.*about [4-5]\.\d GB"):
        feinv.KernelField(V, kernel, tolerance=tolerance)
    assert feinv.KernelField(V, np.minimum).matrix.nbytes < 2e7
