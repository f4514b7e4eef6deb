"""Features used together, and in forms that a newcomer would guess."""

import math

import dense
import numpy as np
import pytest
import ufl
from scipy import sparse
from support import function, interval, nodal, square

import feinv


def read_thrice(noise):
    V = interval(10)
    prior = feinv.KernelField(V, lambda t, s: 1.0)
    return feinv.Problem(feinv.PointValues(V, [0.2, 0.5, 0.7]), [1, 2, 3], noise, prior)


def test_a_covariance_may_be_sparse():
    post = feinv.posterior(read_thrice(sparse.diags_array([1.0, 2.0, 3.0])))
    assert nodal(post.mean)[1] == pytest.approx(3 / (1 + 1 + 1 / 2 + 1 / 3))


def test_a_zero_covariance_is_refused_like_any_zero_noise():
    with pytest.raises(feinv.InputError, match="noise must be positive"):
        read_thrice(np.zeros((3, 3)))


def test_one_noise_field_serves_each_of_several_times():
    # Constants stay constant, so these are two readings of one number, each of variance 4 + 1.
    V = interval(10)
    prior, noise = (feinv.KernelField(V, lambda t, s, c=c: c) for c in (1.0, 4.0))
    heat = feinv.Heat(V, [0.1, 0.2], boundary="neumann")
    problem = feinv.Problem(heat, [3.0, 4.0], noise, prior)
    post = feinv.posterior(problem, alpha=1.0)
    assert nodal(post.mean)[1] == pytest.approx(1.0)
    assert nodal(post.std())[1] == pytest.approx(np.sqrt(5 / 7), rel=1e-3)
    assert nodal(feinv.map_estimate(problem, alpha=1.0).value)[1] == pytest.approx(1.0, rel=1e-5)


def test_one_point_needs_no_list_around_it():
    u = function(square(2), lambda x: x[0] + 2 * x[1])
    assert feinv.evaluate(u, (0.5, 0.2)) == pytest.approx([0.9])


def test_pooling_one_bare_field_is_refused():
    V = interval(4)
    with pytest.raises(feinv.InputError, match="list of data"):
        feinv.pooled(feinv.Heat(V, 0.1), function(V, lambda x: x[0]), 0.1)


def test_a_residual_that_takes_a_field_for_a_number_is_refused():
    V = interval(4)
    with pytest.raises(feinv.InputError, match=r"ufl\.exp"):
        feinv.PDE(lambda u, m, v: (u - math.exp(m)) * v * ufl.dx, V, V)


@pytest.mark.ranks(3)
@pytest.mark.parametrize(("cells", "grading", "power"), [(200, 2, 3), (40, 4, 2)])
@pytest.mark.parametrize("bounds", [None, (0, None)])
def test_the_map_is_right_under_a_smooth_prior_on_tiny_cells(cells, grading, power, bounds):
    x, points = np.linspace(0, 1, cells + 1) ** grading, np.linspace(0.05, 0.95, 12)
    data = 2 + np.cos(5 * points)
    mass, stiffness = dense.matrices(x, 0.01)
    covariance = inverse = np.linalg.inv(stiffness + mass)
    for _ in range(power - 1):
        covariance = inverse @ mass @ covariance
    K = dense.sensors(x, points)
    mean = covariance @ K.T @ np.linalg.solve(K @ covariance @ K.T + 0.02**2 * np.eye(12), data)

    V = interval(cells, grading=grading)
    prior = feinv.EllipticField(V, 0.01, 1, power, "neumann")
    problem = feinv.Problem(feinv.PointValues(V, points), data, 0.02, prior)
    found = feinv.evaluate(feinv.map_estimate(problem, bounds).value, x)
    assert found == pytest.approx(mean, rel=1e-5)


def test_a_diagonal_hessian_survives_where_numpy_reuses_temporaries():
    """From 256 kB, `array.__mul__` overwrites an array that nothing else refers to."""
    V, points = interval(2**15, ("DG", 0)), np.linspace(0.1, 0.9, 5)
    blur = feinv.Fredholm(V, lambda t, s: np.exp(-3 * abs(t - s)), points)
    costs = [
        feinv.map_estimate(feinv.Problem(blur, points**2, 0.01, feinv.Besov(V, 5, levels=n))).cost
        for n in (6, 15)
    ]
    assert costs[1] == pytest.approx(costs[0], rel=1e-5)  # the finer levels stay zero
