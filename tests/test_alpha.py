"""The rules for α, sweeps and replications, against dense algebra."""

import logging
from functools import partial

import dense
import numpy as np
import pytest
from scipy import stats
from support import P1, interval, nodal

import feinv
from feinv.core.operator import Linear

NODES = 1 + 2 * np.linspace(0, 1, 81) ** 1.5
MASS = dense.matrices(NODES)[0]
PRIOR = dense.elliptic_covariance(NODES, 0.1, 2.0, 2)
HEAT = dense.heat(NODES, 0.002)
TRUTH = np.sin(3 * NODES)
RULES = "residual", "lcurve", "discrepancy", "gcv", "likelihood"
KINDS = "even", "uneven", "correlated", "white field", "smooth field"


class Case:
    """One problem in feinv and in NumPy. The data are noisier than stated, so α has work to do."""

    def __init__(self, kind, count=300):
        rng, V = np.random.default_rng(1), interval(80, P1, (1, 3), 1.5)
        forward = feinv.Heat(V, 0.002, boundary="neumann")
        self.is_white = kind != "smooth field"
        if kind.endswith("field"):
            self.K, self.M = HEAT, MASS
            noise, self.N = 0.003, 0.003**2 * np.linalg.inv(MASS)
            if not self.is_white:
                noise = feinv.EllipticField(V, 4, 400, power=1)
                self.N = dense.elliptic_covariance(NODES, 4, 400, 1)
        else:
            points, stds = np.sort(rng.uniform(1, 3, count)), 0.01 * 10 ** rng.uniform(0, 1, count)
            forward = feinv.PointValues(V, points) @ forward
            self.K, self.M = dense.sensors(NODES, points) @ HEAT, np.eye(count)
            lags = np.abs(np.subtract.outer(range(count), range(count)))
            matrix = np.outer(stds, stds) * 0.5**lags
            noise, self.N = {
                "even": (0.03, 0.03**2 * self.M),
                "uneven": (stds, np.diag(stds**2)),
                "correlated": (matrix, matrix),
            }[kind]
        error = np.linalg.cholesky(self.N) @ rng.standard_normal(len(self.N))
        self.data = self.K @ TRUTH + 0.9 * error
        self.kind, self.forward, self.noise = kind, forward, noise
        self.prior = feinv.EllipticField(V, 0.1, 2.0, mean=0.2)

    def problem(self, data=None):
        data = self.data if data is None else data
        return feinv.Problem(self.forward, self.given(data), self.noise, self.prior)

    def given(self, data):
        return (lambda x: np.interp(x[0], NODES, data)) if self.kind.endswith("field") else data

    def noise_at(self, alpha):
        return self.N + alpha * np.linalg.inv(self.M)

    def posterior(self, alpha, data=None):
        data = self.data if data is None else data
        return dense.posterior(self.K, data, self.noise_at(alpha), PRIOR, 0.2)

    def criteria(self, alpha):
        r, signal = self.data - self.K @ np.full(81, 0.2), self.K @ PRIOR @ self.K.T
        S = signal + self.noise_at(alpha)
        w = np.linalg.solve(S, r)
        e, weight = r - signal @ w, np.linalg.inv(self.N) if self.is_white else self.M
        size = np.trace(weight @ self.N)
        passed = np.trace(weight @ signal @ np.linalg.solve(S, self.N)) / size
        return {
            "residual": e @ self.M @ e / alpha,
            "discrepancy": e @ weight @ e / size
            if self.is_white
            else e @ w / np.trace(np.linalg.solve(S, self.N)) / 1.5,
            "gcv": e @ weight @ e / size / (1 - passed) ** 2,
            "likelihood": r @ w + np.linalg.slogdet(2 * np.pi * S @ self.M)[1],
            "point": np.log([e @ self.M @ e, w @ signal @ w]) / 2,
        }

    def criterion(self, rule, alpha):
        if rule != "lcurve":
            return self.criteria(alpha)[rule]
        a, b, c = (self.criteria(alpha * np.exp(h))["point"] for h in (-0.02, 0, 0.02))
        (dx, dy), (ddx, ddy) = (c - a) / 2, a - 2 * b + c
        return (dx * ddy - dy * ddx) / np.hypot(dx, dy) ** 3


@pytest.mark.ranks(3)
@pytest.mark.parametrize(("kind", "rule"), [("correlated", "gcv"), ("smooth field", "discrepancy")])
def test_rules_and_sweeps_on_several_ranks(kind, rule):
    case = Case(kind, 60)
    post = feinv.posterior(case.problem(), rule)
    alphas, values = post.choice.alphas[::6], post.choice.criterion[::6]
    assert values == pytest.approx([case.criterion(rule, alpha) for alpha in alphas], rel=2e-3)
    sweep, (mean, variance) = post.sweep([1e-5, 1e-3]), case.posterior(1e-3)
    assert nodal(sweep.means[1])[1] == pytest.approx(mean, abs=2e-4)
    assert nodal(sweep.stds()[1])[1] ** 2 == pytest.approx(variance, rel=1e-3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rule", RULES)
def test_each_rule_matches_its_dense_definition(kind, rule):
    case = Case(kind, 130)
    if (kind, rule) == ("smooth field", "likelihood"):
        with pytest.raises(feinv.FeinvError, match="diverges as the mesh is refined"):
            feinv.posterior(case.problem(), rule)
        return
    post = feinv.posterior(case.problem(), rule)
    choice = post.choice
    expected = [case.criterion(rule, alpha) for alpha in choice.alphas[::6]]
    slack = {"likelihood": {"abs": 0.1}, "lcurve": {"rel": 0.02, "abs": 0.02}}.get(rule)
    is_moving = choice.criterion[::6] != 0
    assert choice.criterion[::6][is_moving] == pytest.approx(
        np.array(expected)[is_moving], **(slack or {"rel": 2e-3})
    )
    if choice.is_interior:
        below, here, above = (case.criterion(rule, post.alpha * f) for f in (0.8, 1, 1.25))
        if rule == "discrepancy":
            assert here == pytest.approx(1, abs=1e-3)
        else:
            assert here > max(below, above) if rule == "lcurve" else here < min(below, above)
    mean, variance = case.posterior(post.alpha)
    assert nodal(post.mean)[1] == pytest.approx(mean, abs=1e-5)
    assert nodal(post.std())[1] ** 2 == pytest.approx(variance, rel=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_sweeps_and_replications_match_separate_posteriors(kind):
    case, alphas = Case(kind), np.geomspace(1e-7, 1, 8)
    post = feinv.posterior(case.problem(), 1e-4)
    sweep = post.sweep(alphas)
    for alpha, found, std in zip(alphas, sweep.means, sweep.stds(), strict=True):
        mean, variance = case.posterior(alpha)
        assert nodal(found)[1] == pytest.approx(mean, abs=2e-4)
        assert nodal(std)[1] ** 2 == pytest.approx(variance, rel=1e-3)
    others = [np.roll(case.data, 5), -2 * case.data]
    for data, found in zip(others, post.replicate(map(case.given, others)), strict=True):
        assert nodal(found)[1] == pytest.approx(case.posterior(1e-4, data)[0], abs=1e-4)


@pytest.mark.parametrize("kind", KINDS[:4])
def test_the_evidence_is_the_density_of_the_data(kind):
    case = Case(kind)
    expected = -case.criteria(1e-300)["likelihood"] / 2
    assert feinv.posterior(case.problem()).log_evidence == pytest.approx(expected, abs=0.05)


def test_the_default_is_zero_only_for_noise_with_a_white_part():
    white, smooth = (feinv.posterior(Case(kind).problem()) for kind in KINDS[3:])
    assert (white.alpha, white.choice.rule) == (0, None)
    assert smooth.alpha > 0
    assert smooth.choice.rule == "discrepancy"


def counted(forward):
    """The operator, and a list that grows by the columns of each application."""
    columns = []

    def counting(action):
        return lambda block: (columns.append(block.shape[1]), action(block))[1]

    actions = map(counting, (forward.apply, forward.apply_transpose))
    return Linear(forward.domain, forward.codomain, *actions), columns


@pytest.mark.parametrize("noise", [0.01, np.linspace(0.01, 0.1, 3000)])
def test_many_data_and_many_alphas_need_few_applications(noise):
    V, points = interval(200), np.linspace(0, 1, 3000)
    forward, columns = counted(feinv.PointValues(V, points) @ feinv.Heat(V, 0.002))
    data = np.sin(np.pi * points) + 0.2 * np.random.default_rng(0).standard_normal(3000)
    problem = feinv.Problem(forward, data, noise, feinv.MaternField(V, 1, 0.3))
    post = feinv.posterior(problem, "likelihood")
    assert post.alpha + np.mean(noise**2) == pytest.approx(0.04, rel=0.06)
    assert sum(columns) < 200
    columns.clear()
    post.sweep(np.geomspace(1e-4, 1, 100))
    assert sum(columns) < 40


def test_a_rule_without_an_interior_optimum_says_so(caplog):
    case = Case("even")
    with caplog.at_level(logging.WARNING, "feinv"):
        post = feinv.posterior(case.problem(case.data + np.cos(np.arange(300))), "discrepancy")
    assert not post.choice.is_interior
    assert np.abs(nodal(post.mean)[1] - TRUTH).max() < 1  # no fit to the unstated noise
    assert "no interior optimum" in caplog.text


@pytest.mark.parametrize(("factor", "verdict"), [(3, "too small"), (0.1, "too large"), (1, None)])
def test_a_misfit_that_contradicts_the_noise_is_reported(caplog, factor, verdict):
    case = Case("uneven")
    clean = case.K @ TRUTH
    with caplog.at_level(logging.WARNING, "feinv"):
        feinv.posterior(case.problem(clean + factor * (case.data - clean)))
    assert verdict in caplog.text if verdict else not caplog.text


@pytest.mark.parametrize("rule", RULES)
def test_data_that_the_prior_mean_fits_leave_it_alone(rule):
    V = interval(40)
    forward = feinv.PointValues(V, np.linspace(0, 1, 50))
    post = feinv.posterior(feinv.Problem(forward, np.zeros(50), 0.1, feinv.WhiteField(V, 1)), rule)
    assert not post.mean.x.array.any()


@pytest.mark.parametrize(
    ("alpha", "cause"),
    [(-1, "must not be negative"), ("l-curve", "Did you mean 'lcurve'"), (0, "no white part")],
)
def test_bad_alphas_are_refused(alpha, cause):
    with pytest.raises(feinv.FeinvError, match=cause):
        feinv.posterior(Case("smooth field").problem(), alpha)


def min_kernel(cells, noise_size, prior=None):
    """The operator, noise and prior of Florens and Simoni's experiment."""
    V = interval(cells)
    noise = feinv.KernelField(V, lambda t, s: noise_size * np.exp(-((s[0] - t[0]) ** 2)))
    prior = feinv.KernelField(V, prior) if prior else feinv.EllipticField(V, 0.5, 0, 1, "dirichlet")
    return feinv.Fredholm(V, np.minimum), noise, prior


@pytest.mark.parametrize("rule", RULES)
def test_each_rules_alpha_converges_with_the_mesh(rule):
    waves = np.pi * np.arange(1, 200)
    heights = np.random.default_rng(0).standard_normal(199) / (1 + (waves / 17) ** 2)

    def data(t):  # the noise is one fixed function, with the spectrum of the stated Matérn field
        noise = 0.002 * heights @ np.cos(np.outer(waves, t[0]))
        return t[0] / 2 - t[0] ** 3 / 2 + t[0] ** 4 / 4 + noise

    def choice(cells):
        K, _, prior = min_kernel(cells, 1.0)
        problem = feinv.Problem(K, data, feinv.MaternField(K.codomain, 0.003, 0.2), prior)
        if rule == "likelihood":
            points = np.linspace(0, 1, 12)
            K = feinv.PointValues(K.codomain, points) @ K
            problem = feinv.Problem(K, data([points]), 1e-4, prior)
        return feinv.posterior(problem, rule).choice

    coarse, middle, fine = (choice(cells) for cells in (200, 400, 800))
    assert fine.is_interior
    far, near = (abs(other.alpha / fine.alpha - 1) for other in (coarse, middle))
    assert near < max(far / 3, 2e-3) < 0.02


@pytest.mark.parametrize("beta", [1.5, 2])
def test_the_error_falls_at_the_rate_of_the_theory(beta):
    # With a Brownian prior, Ω^½ K*K Ω^½ has the eigenfunctions sin(ω s) and the eigenvalues ω⁻⁶.
    waves, sizes, errors = (np.arange(30) + 0.5) * np.pi, 10.0 ** np.arange(3, 8), []

    def truth(s):
        return (waves / waves[0]) ** (-1 - 3 * beta - 0.51) @ np.sin(np.outer(waves, s[0]))

    for n in sizes:
        K, noise, prior = min_kernel(100, 1 / n, np.minimum)
        data, clean = noise.sample(50, seed=1), K(truth)
        for y in data:
            y.x.array[:] += clean.x.array
        problem = feinv.Problem(K, clean, noise, prior)
        means = map(nodal, feinv.posterior(problem, 0.01 * n ** (-1 / (beta + 1))).replicate(data))
        errors.append(np.mean([(values - truth(x.T)) ** 2 for x, values in means]))
    assert -np.polyfit(np.log(sizes), np.log(errors), 1)[0] >= beta / (beta + 1)


def test_the_default_alpha_is_nearly_as_good_as_the_best():
    case, rng, ratios = Case("smooth field"), np.random.default_rng(2), []
    for _ in range(7):
        data = HEAT @ TRUTH + np.linalg.cholesky(case.N) @ rng.standard_normal(81)
        means = [case.posterior(alpha, data)[0] for alpha in np.geomspace(1e-10, 1e-2, 25)]
        error = np.linalg.norm(nodal(feinv.posterior(case.problem(data)).mean)[1] - TRUTH)
        ratios.append(error / np.linalg.norm(means - TRUTH, axis=1).min())
    assert np.median(ratios) < 2


@pytest.mark.ranks(3)
def test_the_evidence_of_far_more_data_than_unknowns():
    V, points = interval(12), np.linspace(0, 1, 200)
    data = np.sin(5 * points) + 0.1 * np.random.default_rng(0).standard_normal(200)
    K, prior = dense.sensors(np.linspace(0, 1, 13), points), partial(feinv.WhiteField, V)
    signal = K @ np.linalg.solve(dense.matrices(np.linspace(0, 1, 13))[0], K.T)

    def evidence(std, noise):
        return stats.multivariate_normal(cov=std**2 * signal + noise**2 * np.eye(200)).logpdf(data)

    tuning = feinv.tune(prior, feinv.PointValues(V, points), data)
    std, noise = tuning.values["std"], tuning.values["noise"]
    assert tuning.log_evidence == pytest.approx(evidence(std, noise), rel=1e-7)
    for factor in 0.98, 1.02:
        assert (
            max(evidence(factor * std, noise), evidence(std, factor * noise)) < tuning.log_evidence
        )
