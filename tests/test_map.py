"""MAP estimates under Gaussian priors: bounds, TAO, nonlinear models and failures."""

import json

import dense
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from petsc4py import PETSc
from scipy import linalg, optimize
from support import DG0, P2, WORLD, interval, launch, nodal, square

import feinv
from feinv.core.joint import parametrise
from feinv.core.random import Random
from feinv.inference.bounds import read_bounds
from feinv.inference.likelihood import likelihood
from feinv.inference.minimise.box import BoxProblem
from feinv.inference.minimise.objective import Objective

NOISE = 0.02


def truth(x):
    return np.sin(2 * np.pi * x[0]) + 0.3


class Case:
    """Sensors after diffusion on a graded interval, in feinv and in dense NumPy."""

    def __init__(self, cells=24, count=9, seed=0):
        self.V, self.x = interval(cells, grading=1.3), np.linspace(0, 1, cells + 1) ** 1.3
        points = np.linspace(0.03, 0.97, count)
        heat = feinv.Heat(self.V, 0.002, boundary="neumann", tolerance=1e-12)
        self.forward = feinv.PointValues(self.V, points) @ heat
        self.K = dense.sensors(self.x, points) @ dense.heat(self.x, 0.002)
        noise = NOISE * np.random.default_rng(seed).standard_normal(count)
        self.data = self.K @ truth([self.x]) + noise
        self.prior = feinv.EllipticField(self.V, 0.02, 2.0, power=1, mean=0.1)
        self.root = linalg.cholesky(linalg.inv(dense.elliptic_covariance(self.x, 0.02, 2.0, 1)))
        self.problem = feinv.Problem(self.forward, self.data, NOISE, self.prior)

    def bounded(self, lower, upper):
        matrix = np.vstack([self.K / NOISE, self.root])
        right = np.append(self.data / NOISE, 0.1 * self.root.sum(axis=1))
        return optimize.lsq_linear(matrix, right, (lower, upper), method="bvls", tol=1e-14)


@pytest.fixture(scope="module")
def case():
    return Case()


@pytest.fixture
def options():
    given = {}
    yield lambda key, value: (given.setdefault(key), PETSc.Options().setValue(key, value))
    for key in given:
        del PETSc.Options()[key]


@pytest.mark.parametrize(
    ("cells", "count"),
    [
        pytest.param(24, 9, id="dense", marks=pytest.mark.ranks(3)),
        pytest.param(304, 9, id="written out", marks=pytest.mark.ranks(3)),
        pytest.param(320, 150, id="sketched"),
    ],
)
def test_most_unknowns_on_a_bound(cells, count):
    case = Case(cells, count)
    best = feinv.map_estimate(case.problem, (0, lambda x: 0.3 + x[0] / 2))
    expected = case.bounded(0, 0.3 + case.x / 2)
    assert np.mean(expected.active_mask != 0) > 0.5
    assert nodal(best.value)[1] == pytest.approx(expected.x, abs=1e-5)
    assert best.cost == pytest.approx(expected.cost, rel=1e-8)
    assert (nodal(best.on_bound)[1] == expected.active_mask).all()
    assert not best.is_strong_mode


@pytest.mark.ranks(3)
def test_steps_under_bounds_do_not_grow_with_the_mesh():
    steps = []
    for cells in 20, 48:
        V = square(cells)
        sensors = feinv.PointValues(V, np.random.default_rng(0).random((40, 2)))
        problem = feinv.Problem(sensors, sensors(truth), NOISE, feinv.MaternField(V, 1, 0.3))
        steps.append(feinv.map_estimate(problem, (0, 0.7)).iterations)
    assert steps[1] <= steps[0] + 3


@given(lower=st.floats(-1, 1), width=st.floats(0.01, 2))
def test_any_box(case, lower, width):
    best = feinv.map_estimate(case.problem, (lower, lower + width))
    assert nodal(best.value)[1] == pytest.approx(case.bounded(lower, lower + width).x, abs=1e-5)


@pytest.mark.ranks(3)
@pytest.mark.parametrize(("bounds", "value"), [((5, 6), 5), ((0.5, 0.5), 0.5), ((None, -9), -9)])
def test_all_unknowns_on_a_bound(case, bounds, value):
    best = feinv.map_estimate(case.problem, bounds)
    assert (nodal(best.value)[1] == value).all()
    assert nodal(best.on_bound)[1].all()


@pytest.mark.parametrize("bounds", [None, (-50, 50), (-np.inf, np.inf)])
@pytest.mark.parametrize("kind", ["elliptic", "kernel", "cells", "pinned"])
def test_inactive_bounds_give_the_posterior_mean(kind, bounds):
    V = interval(30, DG0) if kind == "cells" else interval(30)
    prior = {
        "kernel": lambda: feinv.KernelField(V, lambda t, s: np.exp(-9 * (t[0] - s[0]) ** 2), 0.2),
        "pinned": lambda: feinv.EllipticField(V, 0.5, 0, 1, "dirichlet", 0.2),
    }.get(kind, lambda: feinv.MaternField(V, 1, 0.3, mean=0.2))()
    forward = feinv.PointValues(V, np.linspace(0.11, 0.91, 7))
    problem = feinv.Problem(forward, forward(truth), NOISE, prior)
    best, post = feinv.map_estimate(problem, bounds, 1e-3), feinv.posterior(problem, 1e-3)
    assert nodal(best.value)[1] == pytest.approx(nodal(post.mean)[1], abs=1e-5)
    assert best.is_strong_mode


@pytest.mark.parametrize(("cells", "alpha"), [(30, None), (1300, 1e-4)])
def test_function_data_with_smooth_noise(cells, alpha):
    V = interval(cells, grading=1.3)
    heat, noise = feinv.Heat(V, 0.01), feinv.EllipticField(V, 20.0, 200.0, power=1)
    data = heat(truth)
    data.x.array[:] += noise.sample(seed=1)[0].x.array
    problem = feinv.Problem(heat, data, noise, feinv.EllipticField(V, 0.02, 2.0, power=1))
    best, post = feinv.map_estimate(problem, (-9, 9), alpha), feinv.posterior(problem, alpha)
    assert best.alpha == pytest.approx(post.alpha)
    assert nodal(best.value)[1] == pytest.approx(nodal(post.mean)[1], abs=1e-4)


def test_bounds_under_a_prior_that_is_never_inverted(case):
    prior = feinv.KernelField(case.V, lambda t, s: np.exp(-3 * np.abs(t[0] - s[0])))
    best = feinv.map_estimate(feinv.Problem(case.forward, case.data, NOISE, prior), (0, 1))
    root = linalg.cholesky(linalg.inv(np.exp(-3 * np.abs(case.x - case.x[:, None]))))
    right = np.append(case.data / NOISE, 0 * case.x)
    expected = optimize.lsq_linear(np.vstack([case.K / NOISE, root]), right, (0, 1), "bvls")
    assert nodal(best.value)[1] == pytest.approx(expected.x, abs=1e-4)
    assert (nodal(best.on_bound)[1] == expected.active_mask).all()


def test_an_ill_conditioned_fit_without_a_prior():
    t = np.linspace(0.01, 10, 300)
    matrix = np.exp(-t[:, None] / np.geomspace(0.01, 30, 80))
    data = np.exp(-t / 0.3) + np.exp(-t / 2) + 1e-3 * np.random.default_rng(0).standard_normal(300)
    best = feinv.map_estimate(
        feinv.Problem(feinv.LinearMap(80, 300, matrix), data, 1e-3), (0, None)
    )
    assert best.cost == pytest.approx(optimize.nnls(matrix / 1e-3, data / 1e-3)[1] ** 2 / 2, 1e-8)
    assert np.count_nonzero(best.value) < 15


def test_the_callback_that_tao_gets_is_second_order(case):
    space = case.forward.domain
    parts = likelihood(case.problem), parametrise(case.prior), read_bounds(space, (0, 1))
    objective = Objective(case.forward, *parts)
    callbacks = BoxProblem(objective.model(objective.at(space.zeros())))
    x, gradient = (PETSc.Vec().createMPI((space.local_size, space.size)) for _ in range(2))

    def evaluate(values):
        x.array[:] = values[:, 0]
        return callbacks.evaluate(None, x, gradient), gradient.array[:, None].copy()

    start, way = (1e-3 * Random(name).uniform(space.keys, range(1)) for name in "ab")
    cost, slope = evaluate(start)
    rest = [evaluate(start + h * way)[0] - cost - h * space.dots(slope, way)[0] for h in (1, 0.1)]
    assert rest[0] / rest[1] == pytest.approx(100, rel=1e-3)


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (-0.5, 0.2)])
def test_a_nonlinear_model(case, bounds):
    forward, data = case.forward @ feinv.Pointwise(case.V, np.exp), case.data + 1
    best = feinv.map_estimate(feinv.Problem(forward, data, NOISE, case.prior), bounds)
    expected = optimize.least_squares(
        lambda x: np.append((case.K @ np.exp(x) - data) / NOISE, case.root @ (x - 0.1)),
        0 * case.x,
        bounds=bounds,
        ftol=1e-14,
        xtol=1e-14,
        gtol=1e-12,
    )
    assert best.cost == pytest.approx(expected.cost, rel=1e-7)
    assert nodal(best.value)[1] == pytest.approx(expected.x, abs=1e-3)


def test_a_step_into_nan_is_shortened():
    problem = feinv.Problem(feinv.NonlinearMap(1, 1, np.log), [-5.0], 0.1)
    assert feinv.map_estimate(problem, start=1.0).value == pytest.approx([np.exp(-5)])


@pytest.mark.ranks(3)
def test_a_cost_that_turns_nan_is_not_a_success():
    model = feinv.NonlinearMap(1, 1, lambda x: np.where(x < 1, x, np.nan), lambda _: [[1.0]])
    with pytest.raises(feinv.ConvergenceError) as failure:
        feinv.map_estimate(feinv.Problem(model, [5.0], 0.1), max_iterations=2)
    assert 0 < failure.value.best.value[0] < 1


def test_a_short_run_raises_with_its_best_point_and_can_be_resumed(case, shared_tmp):
    path = shared_tmp / "state"
    with pytest.raises(feinv.ConvergenceError, match="max_iterations = 1") as failure:
        feinv.map_estimate(case.problem, (0, 0.5), max_iterations=1, checkpoint=path)
    best = feinv.map_estimate(case.problem, (0, 0.5))
    assert best.cost < failure.value.best.cost < np.sum(case.data**2) / NOISE**2
    resumed = feinv.map_estimate(case.problem, (0, 0.5), checkpoint=path)
    assert resumed.cost == pytest.approx(best.cost, rel=1e-9)
    assert feinv.map_estimate(case.problem, (0, 0.5), start=best).iterations == 1
    with pytest.raises(feinv.FeinvError, match="another problem"):
        feinv.map_estimate(case.problem, (0, 0.6), checkpoint=path)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("tao_max_it", 1, "not converged"),
        ("tao_maxit", 9, "misspelt"),
        ("tao_type", "lmvm", "type"),
    ],
)
def test_options_for_tao_are_heeded_or_refused(case, options, key, value, cause):
    options(f"feinv_map_{key}", value)
    with pytest.raises(feinv.FeinvError, match=cause):
        feinv.map_estimate(case.problem, (0, 0.5))


@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    ("bounds", "cause"),
    [
        ((1, 0), "crossed"),
        ((lambda x: x[0], 0.9), "crossed"),
        ((np.inf, None), "empty"),
        ((np.nan, 1), "NaN"),
        (0, "pair"),
        (("0", 1), "must be a field"),
    ],
)
def test_bad_bounds_are_refused(case, bounds, cause):
    with pytest.raises(feinv.FeinvError, match=cause):
        feinv.map_estimate(case.problem, bounds)


def test_what_cannot_be_enforced_or_determined_is_refused(case):
    V = interval(4, P2)
    problem = feinv.Problem(feinv.PointValues(V, [0.5]), [1.0], 0.1)
    with pytest.raises(feinv.FeinvError, match="degree 0 or 1"):
        feinv.map_estimate(problem, (0, None))
    with pytest.raises(feinv.FeinvError, match="cannot determine"):
        feinv.map_estimate(problem)
    pinned = feinv.EllipticField(case.V, 0.5, 0, 1, "dirichlet")
    with pytest.raises(feinv.FeinvError, match="prior fixes"):
        feinv.map_estimate(feinv.Problem(case.forward, case.data, NOISE, pinned), (0.1, 1))


@pytest.mark.skipif(WORLD.size > 1, reason="starts a process")
def test_measured_sandstone_and_dye(measured, tmp_path):
    def summary(demo, path):
        result = launch(1, f"demos/{demo}.py", measured / path, "--out", tmp_path / demo)
        assert result.returncode == 0, result.stderr
        return json.loads((tmp_path / demo / "summary.json").read_text())

    rock = summary("nmr_relaxation", "nmr/CPMG_bunter.txt")
    assert rock["t2_log_mean_ms"] == pytest.approx(12.777, rel=0.03)
    dye = summary("fluorescence", "fluorescence/Atto550_DNA.txt")
    assert dye["reduced_chi_square"] <= 2.0
    assert dye["shift_ns"] == pytest.approx(0.11, abs=0.015)
