import numpy as np
import pytest
from mpi4py import MPI
from support import DG0, P1, P2, WORLD, assert_adjoint, cube, interval, nodal, square

import feinv
from feinv.core.kernels import root
from feinv.core.random import Random

parallel = pytest.mark.ranks(3)


def distance(t, s):
    return np.linalg.norm(t - s, axis=0)


def bridge(t, s):
    return np.minimum(t, s) - t * s


def gaussian(t, s):
    return np.exp(-(distance(t, s) ** 2) / 0.1)


def exponential(t, s):
    return np.exp(-distance(t, s) / 0.3)


# Florens and Simoni's experiment, by the midpoint rule on 2,000 cells: mean and std at PROBES.
PROBES = [0.1, 0.25, 0.5, 0.75, 0.9]
DENSE = {
    "a": (
        [0.266272, 0.555903, 0.737824, 0.547655, 0.261116],
        [0.392388, 0.483639, 0.408911, 0.372577, 0.344149],
    ),
    "b": (
        [0.308557, 0.639452, 0.778933, 0.501386, 0.216975],
        [1.64089, 1.79883, 1.52718, 1.37061, 1.35674],
    ),
    "c": (
        [0.757458, 0.807048, 0.72767, 0.47344, 0.169146],
        [11.5557, 8.51633, 8.62396, 8.82348, 7.33789],
    ),
}


def talk_prior(V, name, elliptic):
    if name == "c":
        return feinv.KernelField(
            V,
            lambda t, s: 600 * (0.9 * (s - t) ** 2 - 1.9 * abs(s - t) + 1),
            mean=lambda x: -2.22 * x[0] ** 2 + 2.67 * x[0] - 0.05,
        )
    height, c = {"a": (2.8, 2), "b": (2.0, 40)}[name]
    mean = lambda x: height * x[0] * (1 - x[0])  # noqa: E731
    if elliptic:
        return feinv.EllipticField(
            V, gamma=1 / c, delta=0, power=1, boundary="dirichlet", mean=mean
        )
    return feinv.KernelField(V, lambda t, s: c * bridge(t, s), mean)


@pytest.mark.parametrize(
    ("name", "elliptic", "cells", "grading"),
    [
        *((name, False, 400, 1) for name in "abc"),
        *((name, True, 400, 1) for name in "ab"),
        pytest.param("c", False, 3000, 1.5, marks=parallel),  # compressed
    ],
)
def test_florens_and_simoni(name, elliptic, cells, grading):
    V = interval(cells, grading=grading)
    problem = feinv.Problem(
        feinv.Fredholm(V, np.minimum),
        data=lambda t: t[0] / 2 - t[0] ** 3 / 2 + t[0] ** 4 / 4 + 0.01 * np.cos(3 * t[0]),
        noise=feinv.KernelField(V, lambda t, s: np.exp(-((t - s) ** 2)) / 1000),
        prior=talk_prior(V, name, elliptic),
    )
    post = feinv.posterior(problem, alpha=0.002)
    assert feinv.evaluate(post.mean, PROBES) == pytest.approx(DENSE[name][0], rel=1e-3)
    assert feinv.evaluate(post.std(), PROBES) == pytest.approx(DENSE[name][1], rel=1e-3)


def covariance_error(field, kernel, floor=1e-3):
    """Of T Tᵀ, in some columns, relative to the standard deviations at either end."""
    space, (T, _) = field.space, field.latent()
    points, columns = (
        space.gather(space.coordinates).T,
        np.linspace(0, space.size - 1, 16).astype(int),
    )
    exact = kernel(points[:, space.owned, None], points[:, None, columns]).squeeze()
    found = T.apply(T.apply_transpose(1.0 * (space.indices[:, None] == columns)))
    std = np.sqrt(kernel(points, points).ravel()) + floor
    errors = np.abs(found - exact) / np.outer(std[space.owned], std[columns])
    return WORLD.allreduce(errors.max(initial=0), MPI.MAX)


@pytest.mark.parametrize(
    ("make", "kernel", "most"),
    [
        (lambda: interval(300), bridge, 299),
        (lambda: interval(150, P2, (0, 2), 2), gaussian, 40),
        (lambda: interval(99), lambda t, s: t * s, 1),
        (lambda: interval(99), lambda t, s: np.exp(12 * (t + s)) * exponential(t, s), 100),
        pytest.param(lambda: square(9, DG0), exponential, 162, marks=parallel),
        (lambda: cube(4), gaussian, 125),
    ],
)
def test_the_root_is_exact_and_no_wider_than_the_rank(make, kernel, most):
    field = feinv.KernelField(make(), kernel)
    assert covariance_error(field, kernel) < 1e-9
    assert field.latent()[0].domain.size <= most
    x, std = nodal(field.std())
    assert std**2 == pytest.approx(kernel(x.T, x.T).ravel())


@pytest.mark.parametrize(
    ("make", "kernel"), [(interval, bridge), pytest.param(square, exponential, marks=parallel)]
)
def test_a_polynomial_finishes_a_root_that_is_cut_short(make, kernel, monkeypatch):
    monkeypatch.setattr(root, "_MOST_ENTRIES", 80_000)
    cells = 400 if make is interval else 19
    here, alone = (feinv.KernelField(make(cells, comm=c), kernel) for c in (WORLD, MPI.COMM_SELF))
    T, _ = here.latent()
    assert T.domain.size > here.space.size
    assert_adjoint(T)
    assert covariance_error(here, kernel, floor=0.1) < 1e-3
    x, draw = nodal(here.sample(seed=1)[0])
    assert not draw[kernel(x.T, x.T).ravel() == 0].any()
    assert draw == pytest.approx(nodal(alone.sample(seed=1)[0])[1], abs=1e-9)


@parallel
@pytest.mark.parametrize(
    ("make", "cells", "kernel"),
    [
        (interval, 500, bridge),
        (interval, 500, gaussian),
        (square, 16, exponential),
        (square, 1, gaussian),
    ],
)
def test_draws_are_the_same_on_any_ranks(make, cells, kernel):
    here, alone = (
        nodal(feinv.KernelField(make(cells, comm=comm), kernel).sample(2, seed=1)[1])[1]
        for comm in (WORLD, MPI.COMM_SELF)
    )
    assert here == pytest.approx(alone, abs=1e-9)


def test_draws_have_the_mean_and_the_covariance():
    field = feinv.KernelField(interval(8, P1), bridge, mean=lambda x: x[0])
    t, _ = nodal(field.mean)
    draws = np.array([nodal(draw)[1] for draw in field.sample(3000, seed=3)])
    assert draws.mean(axis=0) == pytest.approx(t[:, 0], abs=0.03)
    assert np.cov(draws.T) == pytest.approx(bridge(t, t.T), abs=0.02)


def test_a_kernel_that_is_undefined_just_outside_the_mesh():
    field = feinv.KernelField(square(7, P2), lambda t, s: np.sqrt(np.minimum(t[0], s[0])))
    x, std = nodal(field.std())
    assert std == pytest.approx(x[:, 0].clip(0) ** 0.25)


def test_zero_and_constant_kernels():
    assert not nodal(feinv.KernelField(interval(5), lambda t, s: 0).sample(seed=1)[0])[1].any()
    field = feinv.KernelField(interval(5), lambda t, s: 4)
    assert np.ptp(field.deviations(Random("x"), range(3)), axis=0) == pytest.approx(0)
    assert nodal(field.std())[1] == pytest.approx(2)


@parallel
@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (lambda t, s: np.exp(-abs(t - 1.1 * s)), "not symmetric"),
        (lambda t, s: exponential(t, s) + 0.1 * ((t > 0.995) & (s < t)), "not symmetric"),
        (lambda t, s: -gaussian(t, s), "not positive semi-definite"),
        (lambda t, s: abs(t - s), "not positive semi-definite"),
        (lambda t, s: abs(t - s) < 0.004, "not positive semi-definite"),
        (lambda t, s: np.exp(-(abs(t - s) ** 3)), "not positive semi-definite"),
        (lambda t, s: -np.log(abs(t - s)), "finite"),
    ],
)
def test_what_is_no_covariance_is_refused(kernel, cause):
    with pytest.raises(feinv.FeinvError, match=cause):
        feinv.KernelField(interval(1000), kernel)
