"""pooled, stacked and instrumental regression."""

import logging
import tracemalloc

import dense
import numpy as np
import pytest
from mpi4py import MPI
from support import P1, WORLD, assert_adjoint, interval, nodal, square

import feinv

NODES = 1 + 2 * np.linspace(0, 1, 41) ** 1.5
WHITE = np.linalg.inv(dense.matrices(NODES)[0])
PRIOR = dense.elliptic_covariance(NODES, 0.1, 2.0, 2)
A, B = np.linspace(1, 2, 7), np.linspace(1.5, 3, 12)


def rod():
    V = interval(40, P1, (1, 3), 1.5)
    return V, feinv.EllipticField(V, 0.1, 2.0)


def diagonal(*blocks):
    sizes = [len(block) for block in blocks]
    return np.block(
        [
            [b if i == j else np.zeros((len(b), n)) for j, n in enumerate(sizes)]
            for i, b in enumerate(blocks)
        ]
    )


def assert_posterior(post, mean, variance):
    assert nodal(post.mean)[1] == pytest.approx(mean, abs=1e-5)
    assert nodal(post.std())[1] ** 2 == pytest.approx(variance, rel=1e-3)


@pytest.mark.ranks(3)
def test_pooled_meets_the_reference():
    V, probes = interval(400), [0.1, 0.25, 0.5, 0.75, 0.9]
    blurs = [
        feinv.Fredholm(V, lambda t, s, w=w: np.exp(-abs(s[0] - t[0]) / w)) for w in (0.1, 0.2, 0.4)
    ]
    data = [K(lambda x: 3 * x[0] * (1 - x[0])) for K in blurs]
    for i, y in enumerate(data):
        y.x.array[:] += 0.01 * np.cos((i + 1) * V.tabulate_dof_coordinates()[:, 0])
    noise = feinv.KernelField(V, lambda t, s: np.exp(-((s[0] - t[0]) ** 2)) / 1000)
    prior = feinv.EllipticField(V, 1 / 40, 0, 1, "dirichlet", lambda x: 2 * x[0] * (1 - x[0]))
    problem = feinv.pooled(blurs, data, noise, prior)
    assert_adjoint(problem.forward)
    post = feinv.posterior(problem, 0.002)
    mean, std = (feinv.evaluate(field, probes) for field in (post.mean, post.std()))
    assert mean == pytest.approx([0.276351, 0.576789, 0.75785, 0.551849, 0.259245], rel=1e-3)
    assert std == pytest.approx([1.53994, 1.64476, 1.55631, 1.64476, 1.53994], rel=1e-3)


def test_pooled_takes_repeats_and_a_noise_for_each():
    V, prior = rod()
    one, two = feinv.PointValues(V, A), feinv.PointValues(V, B)
    data, stds = [np.sin(A), np.sin(B), np.cos(A)], [0.1, 0.3, 0.1]
    problem = feinv.pooled([one, two, one], iter(data), stds, prior)
    matrices = [dense.sensors(NODES, points) for points in (A, B, A)]
    normal = sum(WHITE @ k.T @ k for k in matrices) / 3
    statistic = sum(WHITE @ k.T @ y for k, y in zip(matrices, data, strict=True)) / 3
    noise = sum(s**2 * WHITE @ k.T @ k @ WHITE for k, s in zip(matrices, stds, strict=True)) / 9
    expected = dense.posterior(normal, statistic, noise + 0.01 * WHITE, PRIOR)
    assert_posterior(feinv.posterior(problem, 0.01), *expected)
    assert nodal(problem.noise.std())[1] ** 2 == pytest.approx(noise.diagonal(), rel=0.2)


def test_the_memory_of_pooled_does_not_grow_with_the_data():
    V = interval(2000)
    K, peaks = feinv.Heat(V, 0.01), []
    for count in 2, 10, 100:
        tracemalloc.start()
        feinv.pooled(K, (float(i) for i in range(count)), 0.1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@pytest.mark.ranks(3)
@pytest.mark.parametrize("with_field", [False, True])
def test_stacked_is_the_joint_problem(with_field):
    V, prior = rod()
    correlated = 0.01 * np.exp(-abs(B - B[:, None]))
    problems = [
        feinv.Problem(feinv.PointValues(V, A), np.sin(A), 0.1 * A, prior),
        feinv.Problem(
            feinv.PointValues(V, B), np.cos(B), correlated, feinv.EllipticField(V, 0.1, 2)
        ),
        feinv.Problem(feinv.Heat(V, 0.01, boundary="neumann"), lambda x: x[0], 0.2),
    ][: 2 + with_field]
    parts = [
        (dense.sensors(NODES, A), np.sin(A), np.diag(0.01 * A**2), np.eye(7)),
        (dense.sensors(NODES, B), np.cos(B), correlated, np.eye(12)),
        (dense.heat(NODES, 0.01), NODES, 0.04 * WHITE, WHITE),
    ][: 2 + with_field]
    matrices, data, noises, identities = zip(*parts, strict=True)
    problem = feinv.stacked(problems)
    assert_adjoint(problem.forward)
    for alpha in None, "likelihood":
        post = feinv.posterior(problem, alpha)
        noise = diagonal(*noises) + post.alpha * diagonal(*identities)
        K, y = np.vstack(matrices), np.concatenate(data)
        assert_posterior(post, *dense.posterior(K, y, noise, PRIOR))
    S = noise + K @ PRIOR @ K.T
    spread = np.linalg.slogdet(2 * np.pi * S @ np.linalg.inv(diagonal(*identities)))[1]
    assert post.log_evidence == pytest.approx(-(y @ np.linalg.solve(S, y) + spread) / 2, abs=0.05)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda K, p: feinv.stacked([]), "at least one"),
        (lambda K, p: feinv.pooled([K, K], [A], 0.1, p), "2 models, but 1 data"),
        (lambda K, p: feinv.pooled([K], [A, A], 0.1, p), "more data"),
        (lambda K, p: feinv.pooled(K, [A, B], 0.1, p), r"data\[1\]"),
        (lambda K, p: feinv.pooled([K, feinv.PointValues(rod()[0], A)], [A, A], 1), "same unknown"),
        (
            lambda K, p: feinv.stacked(
                feinv.Problem(K, A, 1, prior) for prior in (p, feinv.WhiteField(K.domain, 1))
            ),
            "different priors",
        ),
    ],
)
def test_bad_collections_are_refused(call, cause):
    V, prior = rod()
    with pytest.raises(feinv.FeinvError, match=cause):
        call(feinv.PointValues(V, A), prior)


def test_stacked_nonlinear_models_act_as_one():
    V, prior = rod()
    positive, both = feinv.Pointwise(V, np.exp), np.concatenate([A, B])

    def problem(points):
        return feinv.Problem(feinv.PointValues(V, points) @ positive, points, 0.05, prior)

    stack, whole = map(feinv.posterior, (feinv.stacked([problem(A), problem(B)]), problem(both)))
    assert_posterior(stack, nodal(whole.mean)[1], nodal(whole.std())[1] ** 2)
    assert stack.predict().mean == pytest.approx(both, abs=0.05)
    assert stack.log_evidence == pytest.approx(whole.log_evidence, abs=0.05)


def endogenous(count, columns=1, seed=0):
    """Z = 0.8 W + 0.6 u, with an error that follows u."""
    w, u, e = np.random.default_rng(seed).standard_normal((3, count, columns))
    z = 0.8 * w + 0.6 * u
    return np.sin(z).sum(axis=1) + 0.6 * u.sum(axis=1) + 0.2 * e[:, 0], z, w


def joint_density(z, w):
    return np.exp(-((z[0] - 0.8 * w[0]) ** 2) / 0.72 - w[0] ** 2 / 2)


@pytest.mark.parametrize("density", [None, joint_density])
def test_instruments_remove_the_bias_of_ordinary_regression(density):
    (g, z, w), x = endogenous(4000), np.linspace(-1.5, 1.5, 31)
    problem = feinv.instrumental_regression(interval(80, P1, (-5, 5)), g, z, w, density=density)
    assert_adjoint(problem.forward)
    post = feinv.posterior(problem)
    errors = feinv.evaluate(post.mean, x) - np.sin(x)
    ordinary = np.polyval(np.polyfit(z[:, 0], g, 5), x) - np.sin(x)
    assert np.linalg.norm(errors) < np.linalg.norm(ordinary) / 4
    assert (np.abs(errors) < 3 * feinv.evaluate(post.std(), x)).all()


def test_vector_regressors_and_instruments():
    (g, z, w), V = endogenous(3000, 2), square(16)
    V.mesh.geometry.x[:, :2] = 9 * V.mesh.geometry.x[:, :2] - 4.5
    post = feinv.posterior(feinv.instrumental_regression(V, g, z, w))
    errors = feinv.evaluate(post.mean, z) - np.sin(z).sum(axis=1)
    assert errors.std() < 0.4 * 0.36 * np.sqrt(2)  # ordinary regression is off by 0.36 (z₁ + z₂)


def test_the_estimates_are_nadaraya_and_watsons():
    (g, z, w), x = endogenous(200), np.linspace(-4, 4, 21)

    def smoother(at, sample):
        weights = np.exp(-(((at - sample.T) / (0.4 * sample.std())) ** 2) / 2)
        return weights / weights.sum(axis=1, keepdims=True)

    twice = smoother(x[:, None], z) @ smoother(w, w)
    problem = feinv.instrumental_regression(
        interval(20, P1, (-4, 4)), g, z, w, bandwidth=0.4, noise=2
    )
    assert nodal(problem.forward.codomain.write(problem.data))[1] == pytest.approx(
        twice @ g, abs=1e-4
    )
    assert nodal(problem.forward(lambda x: x[0]))[1] == pytest.approx(twice @ z[:, 0], abs=1e-4)
    assert nodal(problem.noise.std())[1] == pytest.approx(2 * np.linalg.norm(twice, axis=1), 0.1)


@pytest.mark.ranks(3)
@pytest.mark.parametrize("density", [None, joint_density])
def test_instrumental_regression_is_the_same_on_any_ranks(density):
    spaces = (interval(30, P1, (-4, 4), comm=comm) for comm in (WORLD, MPI.COMM_SELF))
    here, alone = (
        feinv.posterior(feinv.instrumental_regression(V, *endogenous(200), density=density))
        for V in spaces
    )
    assert nodal(here.mean)[1] == pytest.approx(nodal(alone.mean)[1], abs=1e-4)


def test_useless_instruments_are_refused_or_reported(caplog):
    (g, z, w), V = endogenous(200), interval(20, P1, (-4, 4))
    with pytest.raises(feinv.FeinvError, match="instrument in column 0 is constant"):
        feinv.instrumental_regression(V, g, z, np.full(200, 0.1))
    with pytest.raises(feinv.FeinvError, match="200 rows"):
        feinv.instrumental_regression(V, g, z, w[1:])
    with caplog.at_level(logging.WARNING, "feinv"):
        feinv.instrumental_regression(V, g, z, w[::-1])
    assert "weak" in caplog.text
