"""Users' own maps, nuisance parameters, and the checks of adjoints and derivatives."""

import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.sparse.linalg import aslinearoperator
from support import interval, nodal

import feinv

A = np.random.default_rng(0).standard_normal((7, 5))


@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    "given",
    [(A,), (sparse.csr_array(A),), (aslinearoperator(A),), (A.__matmul__,), (A.dot, A.T.dot)],
)
def test_every_form_of_a_linear_map(given):
    V = interval(4, grading=2)
    model = feinv.LinearMap(V, 7, *given)
    assert model(lambda x: 1 + x[0]) == pytest.approx(A @ (1 + feinv.nodes(V)[:, 0]))


@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: feinv.LinearMap(5, 7, A.dot, lambda y: 1.01 * A.T @ y), "adjoint is wrong"),
        (lambda: feinv.LinearMap(7, 5, A), "shape"),
        (lambda: feinv.LinearMap(9999, 7, A.dot), "needs its transpose"),
        (lambda: feinv.NonlinearMap(5, 6, A.dot)(1.0), "6 real numbers"),
        (lambda: feinv.NonlinearMap(5, 7, lambda x: 1 / 0)(1.0), "ZeroDivisionError"),
        (lambda: feinv.with_nuisance(feinv.LinearMap(5, 7, A), shift=np.ones(7)), "ascending"),
    ],
)
def test_bad_models_are_refused(make, cause):
    with pytest.raises(feinv.FeinvError, match=cause):
        make()


def test_the_taylor_test_tells_right_from_wrong():
    def model(error):
        return feinv.NonlinearMap(5, 7, lambda x: A @ x**3, lambda x: A * 3 * x**2 * (1 + error))

    assert feinv.check_derivative(model(0), 1.0).order == pytest.approx(2, abs=0.01)
    assert feinv.check_derivative(feinv.LinearMap(5, 7, A), 1.0).order == np.inf
    with pytest.raises(feinv.FeinvError, match="derivative is wrong"):
        feinv.check_derivative(model(1e-3), 1.0)


def test_a_fit_with_two_parts_and_no_jacobian():
    t = np.linspace(0, 3, 20)
    data = 2e6 * np.exp(-t / 0.7) + 1e4 * np.random.default_rng(0).standard_normal(20)
    model = feinv.NonlinearMap([1, 1], 20, lambda size, time: size * np.exp(-t / time))
    best = feinv.map_estimate(feinv.Problem(model, data, 1e4), start=[1e6, 2.0])
    expected = optimize.curve_fit(lambda t, a, b: a * np.exp(-t / b), t, data, [1e6, 2.0])[0]
    assert np.ravel(best.value) == pytest.approx(expected, rel=1e-5)


@pytest.mark.ranks(3)
def test_offset_gain_and_shift():
    V, t = interval(40), np.linspace(0, 1, 41)
    model = feinv.with_nuisance(feinv.PointValues(V, t), offset=[1, t], gain=True, shift=t)
    point = [lambda x: x[0] ** 2, [0.5, -2.0, 0.1, 0.031]]
    assert model(point)[3:] == pytest.approx((1.1 * (t - 0.031) ** 2 + 0.5 - 2 * t)[3:])
    assert feinv.check_adjoint(model, point) < 1e-12
    assert feinv.check_derivative(model, point).order > 1.9


@pytest.mark.parametrize("bounds", [None, (-9, 9)])
def test_an_offset_is_the_same_as_correlated_noise(bounds):
    V, t = interval(20), np.linspace(0, 1, 9)
    sensors, prior, data = feinv.PointValues(V, t), feinv.MaternField(V, 1, 0.3), 20 + np.sin(5 * t)
    model = feinv.with_nuisance(sensors, offset=True)
    joint = feinv.Problem(model, data, 0.1, [prior, feinv.Gaussian([100.0])])
    expected = nodal(
        feinv.posterior(feinv.Problem(sensors, data, 0.01 * np.eye(9) + 100, prior)).mean
    )
    field, offset = feinv.map_estimate(joint, bounds).value
    assert offset[0] > 9  # one pair of bounds is for the field alone
    assert nodal(field)[1] == pytest.approx(expected[1], abs=1e-6)
    assert nodal(feinv.posterior(joint).mean[0])[1] == pytest.approx(expected[1], abs=1e-6)
