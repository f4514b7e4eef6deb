"""Tikhonov, cut-off, Landweber and the singular system."""

import dense
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from support import DG0, P1, interval, nodal, square

import feinv

PROBES = [0.1, 0.25, 0.5, 0.75, 0.9]
NODES = 1 + 2 * np.linspace(0, 1, 61) ** 1.5
POINTS = np.linspace(1, 3, 90)
ROOT = np.linalg.cholesky(dense.matrices(NODES)[0])
MATRIX = dense.sensors(NODES, POINTS) @ dense.heat(NODES, 0.002)
LEFT, SIGMA, RIGHT = np.linalg.svd(MATRIX @ np.linalg.inv(ROOT.T), full_matrices=False)
DATA = MATRIX @ np.sin(3 * NODES) + 0.02 * np.random.default_rng(0).standard_normal(90)


def measured(x):
    return x[0] / 2 - x[0] ** 3 / 2 + x[0] ** 4 / 4 + 0.01 * np.cos(3 * x[0])


def sensed():
    V = interval(60, P1, (1, 3), 1.5)
    return feinv.PointValues(V, POINTS) @ feinv.Heat(V, 0.002, boundary="neumann", tolerance=1e-13)


def filtered(shares):
    return np.linalg.solve(ROOT.T, RIGHT.T @ (shares / SIGMA * (LEFT.T @ DATA)))


@pytest.mark.ranks(3)
def test_the_reference_values_are_met():
    K = feinv.Fredholm(interval(400), np.minimum)
    for solution, expected in [
        (feinv.tikhonov(K, measured, 0.002), [0.252735, 0.51812, 0.643999, 0.493813, 0.394211]),
        (feinv.tikhonov(K, measured, 0.002, 3), [0.392713, 0.731598, 0.775232, 0.427308, 0.222623]),
        (
            feinv.spectral_cutoff(K, measured, 0.002),
            [0.355719, 0.766084, 0.857965, 0.392479, 0.150895],
        ),
        (feinv.landweber(K, measured, 200, 5), [0.37055, 0.720562, 0.781448, 0.425655, 0.224385]),
    ]:
        assert feinv.evaluate(solution.value, PROBES) == pytest.approx(expected, rel=1e-4)


@settings(max_examples=6)
@given(alpha=st.floats(-7, 2).map(lambda exponent: 10**exponent), count=st.integers(1, 5))
def test_filters_match_a_dense_singular_system(alpha, count):
    K, steps = sensed(), 9**count
    for solution, shares in [
        (feinv.tikhonov(K, DATA, alpha, count), 1 - (alpha / (SIGMA**2 + alpha)) ** count),
        (feinv.spectral_cutoff(K, DATA, alpha), alpha <= SIGMA**2),
        (feinv.landweber(K, DATA, steps, 0.04), 1 - (1 - 0.04 * SIGMA**2) ** steps),
    ]:
        expected = filtered(shares)
        assert nodal(solution.value)[1] == pytest.approx(expected, abs=1e-4 * abs(expected).max())
        assert solution.residual == pytest.approx(np.linalg.norm(DATA - K(solution.value)))


def test_a_white_prior_and_white_noise_give_tikhonovs_solution():
    V = interval(50, P1, (1, 3), 2)
    K = feinv.Fredholm(V, np.minimum)
    post = feinv.posterior(feinv.Problem(K, measured, 0.1, feinv.WhiteField(V, 2)))
    expected = feinv.tikhonov(K, measured, (0.1 / 2) ** 2).value
    assert post.mean.x.array == pytest.approx(expected.x.array, abs=1e-6)


def test_the_best_approximate_solution_has_least_residual_and_then_least_norm():
    K = feinv.Fredholm(interval(300), lambda t, s: t[0] * s[0])  # t³ is nearest to 3t/5
    x, values = nodal(feinv.best_approximate(K, lambda t: t[0] ** 3).value)
    assert values == pytest.approx(1.8 * x[:, 0], abs=1e-4)
    integral = feinv.Volterra(interval(100), lambda t, s: 1 + 0 * t[0] * s[0])
    derivative = feinv.best_approximate(integral, lambda t: t[0] ** 2).value
    assert feinv.evaluate(derivative, PROBES) == pytest.approx(2 * np.array(PROBES), abs=1e-2)
    assert not feinv.best_approximate(integral, 0.0).value.x.array.any()


@pytest.mark.ranks(3)
def test_the_singular_system_of_brownian_motion():
    system = feinv.singular_system(feinv.Fredholm(interval(200), np.minimum), 6, data=1.0)
    waves = (np.arange(6) + 0.5) * np.pi
    assert system.values == pytest.approx(waves**-2, rel=2e-3)
    assert np.abs(system.coefficients) == pytest.approx(np.sqrt(2) / waves, rel=2e-3)
    x, values = nodal(system.right[2])
    assert np.abs(values) == pytest.approx(
        np.abs(np.sqrt(2) * np.sin(waves[2] * x[:, 0])), abs=1e-3
    )
    assert nodal(system.left[2])[1] == pytest.approx(values, abs=1e-3)


def test_repeated_and_missing_singular_values():
    heat = feinv.Heat(square(16, kind="quadrilateral"), 0.01)
    expected = np.exp(-0.01 * np.pi**2 * np.array([2, 5, 5, 8]))
    assert feinv.singular_system(heat, 4).values == pytest.approx(expected, rel=0.02)
    assert len(feinv.singular_system(feinv.PointValues(interval(9), [0.2, 0.2, 0.7])).values) == 2
    sensors = feinv.PointValues(interval(30, DG0), (np.arange(30) + 0.5) / 30)
    assert feinv.singular_system(sensors).values == pytest.approx(np.full(20, np.sqrt(30)))


def dense_criterion(rule, alpha):
    shares, coefficients = SIGMA**2 / (SIGMA**2 + alpha), LEFT.T @ DATA
    square = np.sum((DATA - LEFT @ (shares * coefficients)) ** 2)
    return {
        "residual": square / alpha,
        "discrepancy": abs(square - 90 * 0.02**2),
        "gcv": square / (90 - shares.sum()) ** 2,
        "likelihood": 90 * np.log(DATA @ DATA - shares @ coefficients**2) - np.log1p(-shares).sum(),
    }[rule]


@pytest.mark.parametrize("rule", ["residual", "discrepancy", "gcv", "likelihood"])
def test_rules_find_the_dense_optimum(rule):
    alphas = np.geomspace(1e-6, 20, 1500)
    expected = alphas[np.argmin([dense_criterion(rule, alpha) for alpha in alphas])]
    assert feinv.tikhonov(sensed(), DATA, rule, noise=0.02).alpha == pytest.approx(expected, 0.02)


@pytest.mark.parametrize("scheme", [feinv.tikhonov, feinv.spectral_cutoff, feinv.landweber])
@pytest.mark.parametrize("rule", ["residual", "lcurve", "discrepancy", "gcv", "likelihood"])
def test_every_scheme_takes_every_rule(scheme, rule):
    solution = scheme(sensed(), DATA, rule, noise=np.full(90, 0.02) if rule == "gcv" else 0.02)
    shares = {
        feinv.tikhonov: SIGMA**2 / (SIGMA**2 + solution.alpha),
        feinv.spectral_cutoff: solution.alpha <= SIGMA**2,
        feinv.landweber: 1 - (1 - (SIGMA / SIGMA[0]) ** 2) ** solution.iterations,
    }[scheme]
    assert solution.choice.is_interior
    assert nodal(solution.value)[1] == pytest.approx(filtered(shares), abs=1e-4)
    # Anything from the fifth to the fortieth component is a sensible place to stop.
    assert SIGMA[40] ** 2 < solution.alpha < SIGMA[4] ** 2


def test_weights_enter_adjoints_norms_and_alpha():
    V = interval(60, P1, (1, 3), 1.5)
    X, Y = feinv.L2(V, lambda x: x[0]), feinv.L2(V, lambda x: 4 - x[0])
    K = feinv.Fredholm(X, lambda t, s: np.exp(-abs(t[0] - s[0])), Y)
    s = 1 + (np.arange(600) + 0.5) / 300
    pi, rho, matrix = s, 4 - s, np.exp(-abs(s - s[:, None])) / 300
    adjoint = matrix.T * rho / pi[:, None]
    probes, y = s[50::100], np.sin(2 * s)

    def data(x):
        return np.sin(2 * x[0])

    def check(field, expected):
        assert feinv.evaluate(field, probes) == pytest.approx(expected[50::100], abs=4e-3)

    check(K.adjoint(data), adjoint @ y)
    expected = np.linalg.solve(adjoint @ matrix + 0.1 * np.eye(600), adjoint @ y)
    solution = feinv.tikhonov(K, data, 0.1)
    check(solution.value, expected)
    assert solution.residual**2 == pytest.approx(rho @ (y - matrix @ expected) ** 2 / 300, 1e-2)
    assert feinv.rkhs_norm(feinv.WhiteField(X, 1), 1.0) == pytest.approx(2)

    # The noise is given on the plain space, yet α I is the identity of the weighted one.
    noise = feinv.KernelField(V, lambda t, s: 0.01 * np.exp(-((t[0] - s[0]) ** 2)))
    post = feinv.posterior(feinv.Problem(K, data, noise, feinv.WhiteField(X, 1)), 0.1)
    sigma = 0.01 * np.exp(-((s - s[:, None]) ** 2)) * rho / 300
    check(post.mean, adjoint @ np.linalg.solve(0.1 * np.eye(600) + sigma + matrix @ adjoint, y))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda K: feinv.tikhonov(K, DATA, -1), "alpha must be positive"),
        (lambda K: feinv.tikhonov(K, DATA, 1, 0), "iterations"),
        (lambda K: feinv.tikhonov(K, DATA, "discrepancy"), "give noise="),
        (lambda K: feinv.spectral_cutoff(K, DATA[1:], 1), "90 numbers"),
        (lambda K: feinv.landweber(K, 0 * DATA, 10, 2.01 / SIGMA[0] ** 2), "unstable"),
        (lambda K: feinv.best_approximate(MATRIX, DATA), "linear feinv model"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(feinv.FeinvError, match=cause):
        call(sensed())


@pytest.mark.parametrize("rule", ["gcv", "likelihood"])
def test_rules_where_too_many_directions_count_to_find_them(rule):
    rng, sigma = np.random.default_rng(0), np.geomspace(1, 0.02, 4000)
    data = sigma * rng.standard_normal(4000) + 0.2 * rng.standard_normal(4000)
    alphas = np.geomspace(1e-3, 1, 400)
    left = alphas / (sigma[:, None] ** 2 + alphas)
    criterion = {
        "gcv": data**2 @ left**2 / left.sum(axis=0) ** 2,
        "likelihood": np.log(data**2 @ left) - np.log(left).mean(axis=0),
    }[rule]
    K = feinv.LinearMap(4000, 4000, sparse.diags_array(sigma))
    assert feinv.tikhonov(K, data, rule).alpha == pytest.approx(alphas[criterion.argmin()], rel=0.2)
