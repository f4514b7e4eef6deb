import logging

import numpy as np
import pytest
from mpi4py import MPI
from scipy import stats
from support import WORLD, interval, nodal

import feinv
from feinv.inference.sampling.chain import Chain

METHODS = ["pcn", "laplace", "hmc"]
SENSORS, DATA = np.array([0.2, 0.5, 0.9]), np.array([0.8, -0.3, 0.5])


def bridge(cells, noise=0.3, comm=WORLD):
    """Three readings of a Brownian bridge, whose nodal values are exact on any mesh."""
    V = interval(cells, comm=comm)
    prior = feinv.EllipticField(V, 1.0, 0.0, power=1, boundary="dirichlet")
    return feinv.Problem(feinv.PointValues(V, SENSORS), DATA, noise, prior)


def bridge_posterior(x, noise=0.3):
    def kernel(s, t):
        return np.minimum.outer(s, t) - np.outer(s, t)

    gain = kernel(x, SENSORS) @ np.linalg.inv(kernel(SENSORS, SENSORS) + noise**2 * np.eye(3))
    return gain @ DATA, np.sqrt(np.abs(np.diag(kernel(x, x) - gain @ kernel(SENSORS, x))))


def one_number(f=lambda x: x):
    """A field that is one number, with the prior N(0, 1), seen through f."""
    V = interval(1, ("DG", 0), comm=MPI.COMM_SELF)
    return V, feinv.PointValues(V, [0.5]) @ feinv.Pointwise(V, f), feinv.WhiteField(V, 1.0)


def assert_moments(chains, x, density):
    mean = np.average(x, weights=density)
    std = np.sqrt(np.average((x - mean) ** 2, weights=density))
    assert chains.mixed
    assert chains.mean.x.array[0] == pytest.approx(mean, abs=4 * chains.mean_error.x.array[0])
    assert chains.std().x.array[0] == pytest.approx(std, rel=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_a_linear_posterior_is_reproduced_at_one_acceptance_on_three_meshes(method):
    runs = []
    for cells in 20, 160, 640:
        draws = 3000 if method == "pcn" else 500
        chains = feinv.mcmc(bridge(cells), draws, method, chains=2, warmup=300, seed=cells)
        x, mean = nodal(chains.mean)
        exact_mean, exact_std = bridge_posterior(x[:, 0])
        assert chains.mixed
        assert mean == pytest.approx(exact_mean, abs=0.18 * exact_std.max())
        assert nodal(chains.std())[1] == pytest.approx(exact_std, rel=0.12, abs=1e-7)
        runs.append((chains.acceptance.mean(), chains.step.mean()))
    acceptance, steps = np.transpose(runs)
    assert np.ptp(acceptance) < 0.1
    assert steps.max() < 1.4 * steps.min()


@pytest.mark.parametrize("method", ["laplace", "hmc"])
def test_a_nonlinear_problem_keeps_its_step_on_three_meshes(method):
    runs = []
    for cells in 120, 480, 1920:
        V = interval(cells)
        forward = feinv.PointValues(V, SENSORS) @ feinv.Pointwise(V, np.exp, np.exp)
        problem = feinv.Problem(forward, [1.0, 2.0, 0.6], 0.4, feinv.MaternField(V, 1.0, 0.5))
        chains = feinv.mcmc(problem, 200, method, chains=1, seed=0)
        runs.append((chains.acceptance[0], chains.step[0]))
    acceptance, steps = np.transpose(runs)
    assert np.ptp(acceptance) < 0.2
    assert steps.max() < 1.7 * steps.min()


@pytest.mark.parametrize("method", METHODS)
def test_a_skewed_posterior_within_bounds_meets_quadrature(method):
    _, forward, prior = one_number(np.exp)
    problem = feinv.Problem(forward, [1.8], 0.6, prior)
    chains = feinv.mcmc(problem, 1000, method, chains=2, bounds=(-1, 0.4), seed=1)
    x = np.linspace(-1, 0.4, 2001)
    assert_moments(chains, x, stats.norm.pdf(x) * stats.norm.pdf(np.exp(x), 1.8, 0.6))
    assert -1 <= chains.traces["probes"].min() < chains.traces["probes"].max() <= 0.4


def test_a_positive_field_meets_rejection_sampling():
    x = np.arange(1, 10) / 10
    prior = np.minimum.outer(x, x) - np.outer(x, x)
    draws = np.random.default_rng(0).multivariate_normal(0 * x, prior, 400_000)
    draws = draws[draws.min(axis=1) > 0]
    weights = stats.norm.pdf(draws[:, [1, 4, 8]], DATA, 0.3).prod(axis=1)
    chains = feinv.mcmc(bridge(10), 500, chains=2, bounds=(0, None), seed=0)
    assert nodal(chains.mean)[1][1:-1] == pytest.approx(np.average(draws, 0, weights), abs=0.04)


def test_a_uniform_series_gives_a_truncated_normal():
    V, forward, _ = one_number()
    problem = feinv.Problem(forward, [2.4], 0.5, feinv.UniformSeries(V, [1.0], [2.0]))
    chains = feinv.mcmc(problem, 600, chains=2, seed=0)
    x = np.linspace(-2, 2, 2001)
    assert_moments(chains, x, stats.norm.pdf(x, 2.4, 0.5))
    assert chains.traces["coefficients"] == pytest.approx(chains.traces["probes"])


def test_a_besov_prior_is_reproduced_without_information():
    V = interval(4, ("DG", 0))
    prior = feinv.Besov(V, weight=2.0)
    chains = feinv.mcmc(
        feinv.Problem(feinv.PointValues(V, [0.1]), [0.0], 1e6, prior), 1000, chains=2, seed=0
    )
    theta = chains.traces["coefficients"]
    assert np.abs(theta).mean(axis=(0, 1)) / theta.std(axis=(0, 1)) == pytest.approx(
        0.5**0.5, abs=0.04
    )
    assert theta[..., 0].std() == pytest.approx(2**0.5 / 2, rel=0.1)


def test_counts_meet_quadrature():
    _, forward, prior = one_number(np.exp)
    chains = feinv.mcmc(
        feinv.Problem(forward, [3], feinv.PoissonNoise(), prior), 600, chains=2, seed=0
    )
    x = np.linspace(-5, 5, 2001)
    assert_moments(chains, x, stats.norm.pdf(x) * stats.poisson.pmf(3, np.exp(x)))


def test_a_point_at_which_the_model_fails_is_rejected():
    _, forward, prior = one_number(lambda x: np.sqrt(x + 1))
    chains = feinv.mcmc(
        feinv.Problem(forward, [1.0], 1.0, prior), 1500, "laplace", chains=2, seed=0
    )
    x = np.linspace(-1, 5, 2001)
    assert_moments(chains, x, stats.norm.pdf(x) * stats.norm.pdf(np.sqrt(x + 1), 1.0))


def test_chains_in_two_modes_are_reported(caplog):
    _, forward, prior = one_number(np.square)
    with caplog.at_level(logging.WARNING, "feinv"):
        chains = feinv.mcmc(
            feinv.Problem(forward, [1.0], 0.01, prior), 100, "pcn", chains=6, seed=0
        )
    assert not chains.mixed
    assert chains.worst_rhat > 1.5
    assert "have not mixed" in caplog.text


def test_quantities_and_arviz():
    import arviz_stats

    problem = bridge(10)
    quantities = {"read": problem.forward, "middle": lambda u: feinv.evaluate(u, [0.5])[0]}
    chains = feinv.mcmc(problem, 20, warmup=0, keep=2, quantities=quantities, seed=0)
    assert chains.traces["read"].shape == (4, 20, 3)
    assert chains.traces["read"][:, :, 1] == pytest.approx(chains.traces["middle"])
    assert feinv.evaluate(chains.mean, [0.5]) == pytest.approx(chains.traces["middle"].mean())
    assert feinv.evaluate(chains.std(), [0.5]) == pytest.approx(chains.traces["middle"].std(ddof=1))
    kept = [feinv.evaluate(u, [0.5])[0] for u in chains.samples]
    assert kept == pytest.approx(chains.traces["middle"][:, [9, 19]].ravel())
    assert arviz_stats.ess(chains.to_arviz())["read"].values == pytest.approx(chains.ess["read"])


@pytest.mark.ranks(3)
def test_the_same_chains_alone_distributed_and_split():
    options = {"draws": 8, "warmup": 4, "chains": 2, "bounds": (-0.2, None), "seed": 3}
    alone = feinv.mcmc(bridge(10, comm=MPI.COMM_SELF), **options)
    for problem in bridge(10), lambda comm: bridge(10, comm=comm):
        chains = feinv.mcmc(problem, **options)
        assert chains.traces["probes"] == pytest.approx(alone.traces["probes"], abs=1e-7)
        assert nodal(chains.std())[1] == pytest.approx(nodal(alone.std())[1], abs=1e-7)


@pytest.mark.parametrize("method", ["pcn", "hmc"])
@pytest.mark.parametrize("lasts", [12, 75])
def test_an_interrupted_run_goes_on_from_its_checkpoint(method, lasts, tmp_path):
    _, forward, prior = one_number(np.exp)
    problem = feinv.Problem(forward, [1.8], 0.6, prior)
    options = {"draws": 30, "method": method, "warmup": 20, "chains": 2, "seed": 0}
    whole = feinv.mcmc(problem, **options)
    checkpoint, calls = feinv.Checkpoint(tmp_path / "chains", every=0), iter(range(lasts))
    advance = Chain.advance
    with pytest.MonkeyPatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Chain, "advance", lambda *arguments: (next(calls), advance(*arguments)))
        feinv.mcmc(problem, checkpoint=checkpoint, **options)
    resumed = feinv.mcmc(problem, checkpoint=checkpoint, **options)
    assert resumed.traces["probes"] == pytest.approx(whole.traces["probes"], rel=1e-9)
    assert resumed.mean.x.array == pytest.approx(whole.mean.x.array, rel=1e-9)
    with pytest.raises(feinv.FeinvError, match="another problem"):
        feinv.mcmc(problem, checkpoint=checkpoint, bounds=(0, 1), **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"draws": 0}, "draws"),
        ({"method": "hcm"}, "Did you mean 'hmc'"),
        ({"bounds": (1, 0)}, "lower"),
        ({"bounds": (1, 2)}, "outside the bounds"),
        ({"quantities": {"a": lambda u: 1 / 0}}, "quantity 'a'"),
        ({"problem": 3}, "needs a Problem"),
        ({"problem": lambda comm: None}, "must return a Problem"),
    ],
)
def test_bad_input_is_refused(options, cause):
    with pytest.raises(feinv.FeinvError, match=cause):
        feinv.mcmc(**{"problem": bridge(10), "draws": 10} | options)


def test_a_problem_without_a_prior_is_refused():
    with pytest.raises(feinv.FeinvError, match="no prior"):
        feinv.mcmc(feinv.Problem(one_number()[1], [1.0], 1.0), 10)
