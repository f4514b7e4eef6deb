import dense
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from support import P1, WORLD, interval, nodal, square

import feinv

NODES = 1 + 2 * np.linspace(0, 1, 61) ** 1.5
PRIOR = dense.elliptic_covariance(NODES, 0.1, 2.0, 2)


def rod():
    V = interval(60, P1, (1, 3), 1.5)
    prior = feinv.EllipticField(V, 0.1, 2.0, mean=lambda x: x[0])
    return V, feinv.Heat(V, 0.002, boundary="neumann"), prior


def assert_matches(post, mean, variance):
    assert (np.abs(nodal(post.mean)[1] - mean) < 1e-3 * np.sqrt(variance)).all()
    assert nodal(post.std())[1] ** 2 == pytest.approx(variance, 1e-3, 0)


def plate(cells, comm=WORLD):
    V = square(cells, comm=comm)
    points = np.random.default_rng(0).random((150, 2))
    forward = feinv.PointValues(V, points) @ feinv.Heat(V, 0.01)
    return feinv.Problem(
        forward, np.prod(np.sin(np.pi * points), 1), 0.01, feinv.MaternField(V, 1, 0.3)
    )


@pytest.mark.ranks(3)
@given(
    count=st.sampled_from([1, 5, 40, 300]),
    level=st.floats(-4, 1).map(lambda exponent: 10**exponent),
    kind=st.sampled_from(["number", "array", "matrix"]),
    alpha=st.sampled_from([None, 1e-3]),
    seed=st.integers(0, 99),
)
def test_point_data_match_dense_algebra(count, level, kind, alpha, seed):
    rng = np.random.default_rng(seed)
    points, stds = rng.uniform(1, 3, count), level * 10 ** rng.uniform(0, 2, count)
    matrix = np.outer(stds, stds) * 0.5 ** np.abs(np.subtract.outer(range(count), range(count)))
    noise, covariance = {
        "number": (level, level**2 * np.eye(count)),
        "array": (stds, np.diag(stds**2)),
        "matrix": (matrix, matrix),
    }[kind]
    forward = dense.sensors(NODES, points) @ dense.heat(NODES, 0.002)
    data = forward @ np.sin(3 * NODES) + level * rng.standard_normal(count)
    V, heat, prior = rod()
    problem = feinv.Problem(feinv.PointValues(V, points) @ heat, data, noise, prior)
    post = feinv.posterior(problem, alpha)
    covariance = covariance + (alpha or 0) * np.eye(count)
    mean, variance = dense.posterior(forward, data, covariance, PRIOR, NODES)
    assert_matches(post, mean, variance)
    residual = data - forward @ mean
    assert post.misfit == pytest.approx(
        residual @ np.linalg.solve(covariance, residual), 1e-2, 1e-6
    )


@pytest.mark.ranks(3)
@pytest.mark.parametrize("smooth_noise", [False, True])
def test_function_data_use_the_inner_product_of_l2(smooth_noise):
    V, heat, prior = rod()
    white = np.linalg.inv(dense.matrices(NODES)[0])
    noise, covariance = 0.01, 0.01**2 * white
    if smooth_noise:
        noise, covariance = (
            feinv.EllipticField(V, 5, 20),
            dense.elliptic_covariance(NODES, 5, 20, 2),
        )
    post = feinv.posterior(feinv.Problem(heat, lambda x: np.cos(2 * x[0]), noise, prior), 1e-5)
    forward, data = dense.heat(NODES, 0.002), np.cos(2 * NODES)
    assert_matches(post, *dense.posterior(forward, data, covariance + 1e-5 * white, PRIOR, NODES))


def test_noise_as_a_number_an_array_and_a_matrix_gives_one_posterior():
    V, heat, prior = rod()
    forward = feinv.PointValues(V, np.linspace(1, 3, 50)) @ heat
    forms = 0.1, np.full(50, 0.1), 0.01 * np.eye(50), feinv.Gaussian(0.01 * np.eye(50))
    first, *others = (feinv.posterior(feinv.Problem(forward, np.ones(50), n, prior)) for n in forms)
    for other in others:
        assert nodal(other.mean)[1] == pytest.approx(nodal(first.mean)[1])
        assert nodal(other.std())[1] == pytest.approx(nodal(first.std())[1])


@pytest.mark.parametrize("noise", [1e-4, 1e-7, 1e-10])
def test_nearly_exact_sensors_leave_the_variance_of_their_noise(noise):
    V, _, prior = rod()
    points = NODES[5::10]
    post = feinv.posterior(feinv.Problem(feinv.PointValues(V, points), points, noise, prior))
    std, error = (feinv.evaluate(field, points) for field in (post.std(), post.std_error()))
    assert (np.abs(std - noise) <= 1e-3 * noise + 4 * error).all()
    assert (error <= 0.021 * std).all()


def test_digits_lost_on_a_very_fine_mesh_do_not_pass_as_exact():
    V, points = interval(20_000), np.linspace(0.1, 0.9, 9)
    prior = feinv.MaternField(V, 1, 1.0)
    post = feinv.posterior(feinv.Problem(feinv.PointValues(V, points), points, 1e-4, prior))
    std, error = (feinv.evaluate(field, points) for field in (post.std(), post.std_error()))
    assert (np.abs(std - 1e-4) <= 5e-8 + 4 * error).all()


@pytest.mark.ranks(3)
def test_past_the_rank_limit_the_variance_carries_its_standard_error():
    V, _, prior = rod()
    points = np.linspace(1, 3, 200)
    problem = feinv.Problem(feinv.PointValues(V, points), np.sin(points), 0.1, prior)
    post = feinv.posterior(problem, max_rank=4)
    mean, variance = dense.posterior(
        dense.sensors(NODES, points), np.sin(points), 0.01 * np.eye(200), PRIOR, NODES
    )
    std, error = nodal(post.std())[1], nodal(post.std_error())[1]
    assert nodal(post.mean)[1] == pytest.approx(mean, abs=1e-6)
    assert (np.abs(std - np.sqrt(variance)) < 4 * error).all()
    assert (error < 0.021 * std).all()


def test_credible_bands_cover_at_their_nominal_rate():
    V, heat, prior = rod()
    points, rng, alpha = np.linspace(1, 3, 12), np.random.default_rng(0), 0.002
    forward, hits = feinv.PointValues(V, points) @ heat, []
    for truth in prior.sample(200, seed=0):
        data = forward(truth) + np.sqrt(0.02**2 + alpha) * rng.standard_normal(12)
        post = feinv.posterior(feinv.Problem(forward, data, 0.02, prior), alpha)
        hits.append(np.abs(nodal(truth)[1] - nodal(post.mean)[1]) / nodal(post.std())[1])
    assert np.mean(np.less(hits, 1.96)) == pytest.approx(0.95, abs=0.015)
    assert np.mean(np.less(hits, 0.6745)) == pytest.approx(0.5, abs=0.035)


def test_samples_have_the_posterior_mean_and_variance():
    V, heat, prior = rod()
    forward = feinv.PointValues(V, np.linspace(1, 2, 80)) @ heat
    post = feinv.posterior(feinv.Problem(forward, np.ones(80), 0.02, prior), 1e-3)
    draws = np.array([draw.x.array for draw in post.sample(4000, seed=3)])
    scores = (draws - post.mean.x.array) / post.std().x.array
    assert scores.mean(axis=0) == pytest.approx(0, abs=0.07)
    assert scores.std(axis=0) == pytest.approx(1, abs=0.05)


@pytest.mark.ranks(2, 3, 4)
@pytest.mark.parametrize("cells", [1, 12])
def test_the_same_numbers_on_any_ranks(cells):
    here, alone = (feinv.posterior(plate(cells, comm)) for comm in (WORLD, MPI.COMM_SELF))
    for ask in lambda p: p.mean, lambda p: p.std(), lambda p: p.sample(2, seed=1)[1]:
        assert nodal(ask(here))[1] == pytest.approx(nodal(ask(alone))[1], abs=1e-8)


def test_iterations_do_not_grow_with_the_mesh():
    for max_rank in None, 16:
        counts = [feinv.posterior(plate(n), max_rank=max_rank).iterations for n in (16, 32, 64)]
        assert max(counts) <= 1.2 * min(counts)


def test_the_mean_converges_at_second_order():
    def mean(cells):
        V = interval(cells, P1, (1, 3), 1.5)
        problem = feinv.Problem(
            feinv.Heat(V, 0.02), lambda x: np.sin(np.pi * x[0]), 0.05, feinv.MaternField(V, 1, 0.7)
        )
        return feinv.evaluate(feinv.posterior(problem).mean, 1 + 2 * np.linspace(0, 1, 21) ** 1.5)

    means = [mean(cells) for cells in (40, 80, 160, 320)]
    changes = np.abs(np.diff(means, axis=0)).max(axis=1)
    assert np.log2(changes[:-1] / changes[1:]) == pytest.approx(2, abs=0.2)


@pytest.mark.ranks(3)
def test_hippylib_gives_the_same_mean_and_variance(measured):
    reference = np.load(measured.parent / "reference" / "hippylib_heat_32.npz")
    V, grid = square(32), (np.arange(20) + 0.5) / 20
    forward = feinv.PointValues(V, [(x, y) for x in grid for y in grid]) @ feinv.Heat(
        V, 0.01, steps=50
    )
    post = feinv.posterior(
        feinv.Problem(forward, reference["data"], 0.01, feinv.EllipticField(V, 0.1, 2))
    )
    mean, std = (feinv.evaluate(field, reference["xy"]) for field in (post.mean, post.std()))
    assert mean == pytest.approx(reference["map"], abs=1e-6)
    assert std**2 == pytest.approx(reference["variance_exact"], rel=1e-3)


@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    ("data", "noise", "cause"),
    [
        ([1, 2], [[1, 0.5], [0, 1]], "not symmetric"),
        ([1, 2], 0, "noise must be positive"),
        ([1, 2], [0.1, -0.1], "entry 1"),
        ([1, 2], [1, 1, 1], "2 standard deviations"),
        ([1, np.nan], 0.1, "data must be finite.*index 1"),
        ([1, 2, 3], 0.1, "2 numbers"),
        ([1, 2j], 0.1, "real"),
        (["a", "b"], 0.1, "numbers"),
    ],
)
def test_bad_data_and_noise_are_refused(data, noise, cause):
    V, _, prior = rod()
    with pytest.raises(feinv.FeinvError, match=cause):
        feinv.Problem(feinv.PointValues(V, [1.5, 2]), data, noise, prior)


@pytest.mark.ranks(3)
def test_a_solver_that_stops_short_raises():
    with pytest.raises(feinv.ConvergenceError, match="not converged after 2 iterations"):
        feinv.posterior(plate(8), max_rank=0, max_iterations=2)


@pytest.mark.ranks(3)
def test_repeated_readings_are_met_within_their_noise_or_refused():
    V = interval(50)
    sensors = feinv.PointValues(V, np.repeat(np.linspace(0.1, 0.9, 8), 2))
    data, prior = sensors(lambda x: np.sin(4 * x[0])), feinv.MaternField(V, 1, 0.3)
    draw = feinv.posterior(feinv.Problem(sensors, data, 1e-7, prior)).sample(seed=0)[0]
    assert sensors(draw) == pytest.approx(data, abs=3e-7)
    with pytest.raises(feinv.InputError, match="too small for double precision"):
        feinv.posterior(feinv.Problem(sensors, data, 1e-11, prior))
