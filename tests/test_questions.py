"""Functionals, bands, predictions, RKHS norms and hyperparameters."""

from functools import partial

import dense
import numpy as np
import pytest
from scipy.optimize import minimize
from support import P1, interval, nodal

import feinv

NODES = 1 + 2 * np.linspace(0, 1, 61) ** 1.5
POINTS = np.linspace(1, 2.5, 40)
K = dense.sensors(NODES, POINTS)
DATA = np.sin(3 * POINTS) + 0.05 * np.random.default_rng(0).standard_normal(40)


def rod():
    V = interval(60, P1, (1, 3), 1.5)
    return V, feinv.PointValues(V, POINTS)


@pytest.mark.ranks(3)
def test_functionals_bands_and_predictions():
    V, forward = rod()
    post = feinv.posterior(feinv.Problem(forward, DATA, 0.05, feinv.EllipticField(V, 0.1, 2)))
    precision = np.linalg.inv(dense.elliptic_covariance(NODES, 0.1, 2, 2)) + K.T @ K / 0.05**2
    covariance = np.linalg.inv(precision)
    mean, std = covariance @ K.T @ DATA / 0.05**2, np.sqrt(covariance.diagonal())

    moment, row = post.functional(lambda x: x[0]), dense.matrices(NODES)[0] @ NODES
    assert (moment.mean, moment.variance) == pytest.approx((row @ mean, row @ covariance @ row))
    assert np.diff(moment.interval(0.9)) == pytest.approx(2 * 1.644854 * moment.std())
    at_node = post.functional(feinv.PointValues(V, NODES[20:21]))
    assert (at_node.mean, at_node.std()) == pytest.approx((mean[20], std[20]))

    lower, upper = (nodal(end)[1] for end in post.band())
    assert (lower + upper) / 2 == pytest.approx(mean, abs=1e-6)
    assert upper - lower == pytest.approx(2 * 1.959964 * std, rel=1e-3)

    variance = (K @ covariance @ K.T).diagonal()
    assert post.predict().mean == pytest.approx(K @ mean)
    assert post.predict().std() ** 2 == pytest.approx(variance, rel=1e-4)
    noisy = post.predict(noise=True)
    assert noisy.std() ** 2 == pytest.approx(variance + 0.05**2, rel=1e-4)
    assert np.std(noisy.sample(2000, seed=0), axis=0) == pytest.approx(noisy.std(), rel=0.06)

    places = np.linspace(1, 3, 700)
    many, rows = post.predict(feinv.PointValues(V, places)), dense.sensors(NODES, places)
    expected = np.sqrt(np.sum(rows @ covariance * rows, axis=1))
    assert (np.abs(many.std() - expected) <= 4 * many.std_error() + 1e-3 * expected).all()
    with pytest.raises(feinv.FeinvError, match="probability"):
        post.band(95)


def test_the_rkhs_norm_of_a_brownian_bridge_is_that_of_the_derivative():
    for cells in 100, 1600:
        prior = feinv.EllipticField(interval(cells), 1 / 2, 0, 1, "dirichlet")
        smooth = feinv.rkhs_norm(prior, lambda x: np.sin(np.pi * x[0]))
        assert smooth == pytest.approx(np.pi / 2, rel=1e-3)
        draw = feinv.rkhs_norm(prior, prior.sample(1, seed=0)[0])
        assert draw == pytest.approx(np.sqrt(cells), abs=3)
    assert feinv.rkhs_norm(prior, 1.0) == np.inf
    prior = feinv.KernelField(interval(50), lambda t, s: 2 * (np.minimum(t, s) - t * s))
    assert feinv.rkhs_norm(prior, lambda x: np.sin(np.pi * x[0])) == pytest.approx(smooth, 1e-3)
    assert feinv.rkhs_norm(prior, 1.0) == np.inf


def deviance(noise, gamma, delta, stds=1.0):
    S = K @ dense.elliptic_covariance(NODES, gamma, delta, 2) @ K.T
    S += noise**2 * np.diag(stds**2 * np.ones(40))
    return DATA @ np.linalg.solve(S, DATA) + np.linalg.slogdet(2 * np.pi * S)[1]


@pytest.mark.parametrize(
    "free",
    [
        "noise",
        "scale",
        pytest.param("noise scale", marks=pytest.mark.ranks(3)),
        "reach",
        "noise scale reach",
    ],
)
def test_tune_finds_the_dense_maximum_of_the_evidence(free):
    (V, forward), stds, names = rod(), np.linspace(1, 2, 40), free.split()

    def build(noise=0.04, scale=1.0, reach=0.2):
        return feinv.Problem(
            forward, DATA, noise * stds, feinv.EllipticField(V, reach * scale, scale)
        )

    def reference(noise=0.04, scale=1.0, reach=0.2):
        return deviance(noise, reach * scale, scale, stds)

    tuning = feinv.tune(build, **dict.fromkeys(names, 1.0))
    start = np.log([tuning.values[name] for name in names])
    best = minimize(lambda x: reference(**dict(zip(names, np.exp(x), strict=True))), start + 0.3)
    assert tuning.is_interior
    assert reference(**tuning.values) == pytest.approx(best.fun, abs=0.02)
    assert tuning.log_evidence == pytest.approx(-best.fun / 2, abs=0.05)
    assert tuning.evaluations <= (20 if "reach" in names else 1)


def test_simulated_hyperparameters_are_recovered():
    V, points = interval(400, P1, (0, 3000)), np.linspace(0, 3000, 300)
    forward = feinv.PointValues(V, points)
    truth = feinv.MaternField(V, 40, 150).sample(1, seed=1)[0]
    data = forward(truth) + 5 * np.random.default_rng(0).standard_normal(300)
    tuning = feinv.tune(partial(feinv.MaternField, V), forward, data)
    assert tuning.values == pytest.approx({"std": 40, "length": 150, "noise": 5}, rel=0.25)


def test_tune_refuses_what_has_no_evidence():
    V, forward = rod()
    smooth, heat = feinv.EllipticField(V, 1, 1), feinv.Heat(V, 0.1)
    with pytest.raises(feinv.FeinvError, match="diverges"):
        feinv.tune(lambda std: feinv.Problem(heat, 1.0, smooth, feinv.WhiteField(V, std)))
    with pytest.raises(feinv.FeinvError, match="not a Problem"):
        feinv.tune(partial(feinv.WhiteField, V))
    with pytest.raises(feinv.FeinvError, match="std must be positive"):
        feinv.tune(partial(feinv.WhiteField, V), forward, DATA, std=0)
