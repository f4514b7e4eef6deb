"""The whole search: a starting point, continuation, and the discrepancy principle."""

from dataclasses import replace

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.gaussian import White
from feinv.core.joint import identity
from feinv.core.layout import Block
from feinv.inference.bounds import read_bounds
from feinv.inference.likelihood import GaussianLikelihood
from feinv.inference.minimise.gauss_newton import Outcome, gauss_newton
from feinv.inference.minimise.model import Goal
from feinv.inference.minimise.objective import Objective

_STAGE_TOLERANCE = 0.05
_STAGE_STEPS = 5


class Search:
    """Counts its `iterations` over all the minimisations that it runs."""

    def __init__(self, objective: Objective, tolerance: float | None, most: int | None) -> None:
        self._objective, self.iterations = objective, 0
        if tolerance is None:
            tolerance = 1e-10 if objective.is_linear else 1e-9
        self._goal = Goal(
            checks.positive("tolerance", tolerance),
            1e-18 * objective.fit.size,
            1000 if most is None else checks.whole_number("max_iterations", most),
        )

    def run(self, start: Block | None, radius: float | str | None) -> tuple[Objective, Outcome]:
        """The objective with its weight and radius settled, and its minimum."""
        objective = self._objective.varied()
        theta = objective.box.clip(self._parameters(start))
        if start is None:
            loose = replace(self._goal, tolerance=_STAGE_TOLERANCE, max_iterations=_STAGE_STEPS)
            for stage in objective.forward.stages(objective.form.unknown(theta)):
                theta = self._minimise(objective.varied(forward=stage), theta, loose).point.theta
        return objective, self._minimise(objective, theta, self._goal)

    def _minimise(self, objective: Objective, theta: Block, goal: Goal) -> Outcome:
        outcome = gauss_newton(
            objective, objective.at(objective.box.clip(theta)), goal, lambda _: None
        )
        self.iterations += outcome.iterations
        return outcome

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
