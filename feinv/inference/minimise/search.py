"""The whole search: a starting point, continuation, and the discrepancy principle."""

from dataclasses import replace
from typing import Any

import numpy as np

from feinv.core import checks
from feinv.core.checkpoint import Keeper, Rows
from feinv.core.errors import InputError
from feinv.core.gaussian import White
from feinv.core.joint import identity
from feinv.core.layout import Block
from feinv.core.parallel import anywhere
from feinv.core.random import Random
from feinv.inference.bounds import read_bounds
from feinv.inference.likelihood import GaussianLikelihood
from feinv.inference.minimise.discrepancy import by_discrepancy
from feinv.inference.minimise.gauss_newton import Outcome, gauss_newton
from feinv.inference.minimise.model import Goal
from feinv.inference.minimise.objective import Objective
from feinv.inference.minimise.quasi_newton import quasi_newton, suits
from feinv.inference.problem import Problem

_STAGE_TOLERANCE = 0.05
_STAGE_STEPS = 5
_TRIAL_TOLERANCE = 1e-5


class Search:
    """A run of minimisations, each from the end of the last; `iterations` counts over them all.

    A checkpoint holds the latest θ and the misfits of the finished minimisations. From these a
    resumed search makes the same decisions again, without the work.
    """

    def __init__(
        self,
        objective: Objective,
        start: Block | None,
        radius: float | str | None,
        tolerance: float | None,
        max_iterations: int | None,
    ) -> None:
        if tolerance is None:
            tolerance = 1e-10 if objective.is_linear else 1e-9
        most = 1000 if max_iterations is None else max_iterations
        self._goal = Goal(
            checks.positive("tolerance", tolerance),
            1e-18 * objective.fit.size,
            checks.whole_number("max_iterations", most),
        )
        self._unknown = _left_open(objective, radius)
        if radius is not None and self._unknown != "radius":
            objective = objective.varied(radius=checks.positive("radius", radius))
        self._objective, self._is_staged = objective, start is None
        self._start = self._theta = objective.box.clip(self._parameters(start))
        self._finished: list[list[float]] = []
        self.iterations = self._count = 0

    def run(self, problem: Problem, checkpoint: Any) -> tuple[Objective, Outcome]:
        """The objective with its weight and radius settled, and its minimum."""
        objective = self._objective
        x = objective.form.unknown(self._start)
        self._keeper = Keeper(checkpoint, problem, x, **(self._settings() if checkpoint else {}))
        if state := self._keeper.restore(theta=objective.space):
            self._theta, self._finished = state["theta"], state["finished"]
            self.iterations = state["iterations"]
        if self._unknown == "weight":
            objective = objective.varied(weight=self._first_weight())
        loose = replace(self._goal, tolerance=_STAGE_TOLERANCE, max_iterations=_STAGE_STEPS)
        for stage in objective.forward.stages(x) if self._is_staged else []:
            self._misfits(objective.varied(forward=stage), loose)
        if self._unknown:
            objective = self._by_discrepancy(objective)
        outcome = self._minimise(objective, self._goal)
        self._keeper.save(self._state(self._theta))
        return objective, outcome

    def _by_discrepancy(self, objective: Objective) -> Objective:
        def stronger(factor: float) -> Objective:
            if self._unknown == "radius":
                return objective.varied(radius=1 / factor)
            return objective.varied(weight=factor * (objective.weight or 1.0))

        goal = replace(self._goal, tolerance=max(self._goal.tolerance, _TRIAL_TOLERANCE))
        return stronger(by_discrepancy(self._unknown, lambda t: self._misfits(stronger(t), goal)))

    def _misfits(self, objective: Objective, goal: Goal) -> list[float]:
        """The misfit at the minimum, and what the noise makes expected there."""
        self._count += 1
        if self._count > len(self._finished):
            point = self._minimise(objective, goal).point
            self._finished.append([point.misfit, objective.fit.expected(point.prediction)])
        return self._finished[self._count - 1]

    def _minimise(self, objective: Objective, goal: Goal) -> Outcome:
        outcome = (quasi_newton if suits(objective, goal) else gauss_newton)(
            objective,
            objective.at(objective.box.clip(self._theta)),
            goal,
            lambda theta: self._keeper.offer(lambda: self._state(theta)),
        )
        self._theta, self.iterations = outcome.point.theta, self.iterations + outcome.iterations
        return outcome

    def _state(self, theta: Block) -> dict[str, Any]:
        rows = Rows(self._objective.space, theta)
        return {"theta": rows, "finished": self._finished, "iterations": self.iterations}

    def _settings(self) -> dict[str, Any]:
        """What tells this search from others on the same data and forward model."""
        objective, space = self._objective, self._objective.space
        probe, domain = Random("settings").normal(space.keys, range(1)), objective.forward.domain
        return {
            "method": f"map {self._unknown}",
            "bounds": Rows(domain, np.hstack([objective.bounds.lower, objective.bounds.upper])),
            "radii": Rows(space, objective.box.upper),
            "basis": Rows(domain, objective.form.unknown(probe)),
            "weight": float(objective.penalty(probe)),
            "likelihood": objective.fit.size,
        }

    def _first_weight(self) -> float:
        """The weight at which a step down the residual's gradient costs the expected misfit."""
        objective, space = self._objective, self._objective.space
        point, fit = objective.at(self._start), objective.fit
        residual = point.prediction - fit.data
        gradient = point.jacobian.apply_transpose(fit.space.to_dual(residual))
        move, size = space.to_primal(gradient), fit.space.norms(residual)[0] ** 2
        slope, penalty = space.dots(gradient, move)[0], objective.varied(weight=1.0).penalty(move)
        return float(fit.expected(fit.data) * slope / (size * penalty)) if penalty else 1.0

    def _parameters(self, start: Block | None) -> Block:
        """The θ of `start`, or one whose x is near it."""
        form = self._objective.form
        if start is None:
            return form.space.zeros()
        if start.shape != form.centre.shape:
            raise InputError("start is an estimate of an unknown in another space.")
        if form.synthesis is None:
            return start - form.centre
        domain, shift = form.synthesis.codomain, start - form.centre
        if not (size := domain.norms(shift)[0]):
            return form.space.zeros()
        fit = GaussianLikelihood(domain, shift, White(domain, 1e-5 * size), 0.0)
        plain = replace(form, centre=domain.zeros(), penalties=())
        nearest = Objective(identity(domain), fit, plain, read_bounds(domain, None))
        goal = Goal(1e-4, 1e-3, 20)
        return gauss_newton(
            nearest, nearest.at(form.space.zeros()), goal, lambda _: None
        ).point.theta


def _left_open(objective: Objective, radius: float | str | None) -> str:
    """What the discrepancy principle is to choose: "weight", "radius" or nothing."""
    has_open_weight = any(penalty.weight is None for penalty in objective.form.penalties)
    if radius is not None and objective.form.radii is None:
        bounds, comm = objective.bounds, objective.space.comm
        sizes, misses_zero = np.abs([bounds.lower, bounds.upper]), bounds.clip(np.zeros(1)) != 0
        if not anywhere(comm, (sizes > 0) & (sizes < np.inf)) or anywhere(comm, misses_zero):
            raise InputError("radius scales a UniformSeries, or bounds around zero such as (0, 1).")
    if not isinstance(radius, str):
        return "weight" if has_open_weight else ""
    checks.one_of("radius, unless a number,", radius, ("discrepancy",))
    if has_open_weight:
        raise InputError("The discrepancy principle chooses a weight or a radius; give the other.")
    return "radius"
