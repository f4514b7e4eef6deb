"""Minimises an objective by a line search towards the minimum of one convex model after another."""

from dataclasses import dataclass, replace

import numpy as np

from feinv.core import petsc
from feinv.core.errors import ConvergenceError
from feinv.core.layout import Block
from feinv.core.parallel import anywhere
from feinv.core.progress import Progress
from feinv.inference.minimise.box import minimise_in_box, newton_step
from feinv.inference.minimise.interior import minimise_with_cones
from feinv.inference.minimise.model import Goal, Model, OnStep, Step
from feinv.inference.minimise.objective import Objective, Point

_MOST_INTERIOR_STEPS = 150
_MOST_TRIALS = 30
_FORCING = 1e-2


@dataclass(frozen=True)
class Outcome:
    """Where a search ended: `error` and `sides` as in `Step`, and why, if it stopped short."""

    point: Point
    error: float
    iterations: int
    sides: tuple[Block, ...] = ()
    failure: str = ""


def gauss_newton(objective: Objective, point: Point, goal: Goal, on_step: OnStep) -> Outcome:
    """`on_step` is shown each θ. For a linear model, the iterations are those spent on models."""
    outcome, is_linear = Outcome(point, np.inf, 0), objective.is_linear
    with Progress("MAP estimate") as progress:
        while (left := goal.max_iterations - outcome.iterations) > 0:
            point = outcome.point
            before = point.cost if objective.is_feasible(point) else np.inf
            inner = replace(goal, start=before, max_iterations=left)
            if not is_linear:
                inner = replace(inner, forcing=_FORCING, max_iterations=1000)

            def on_inner_step(change: Block, point: Point = point) -> None:
                progress.advance()
                if is_linear:  # one model is then the whole search
                    on_step(point.theta + change)

            step = minimise_model(objective.model(point), inner, on_inner_step)
            del point.jacobian  # frees a model's factor before the trials make theirs
            fall = before - step.cost
            error = max(fall, 0) + step.error
            is_last = error <= goal.error(point.cost) < np.inf
            slack = goal.error(point.cost) if is_last or is_linear else 0.0
            moved = _line_search(objective, point, step, before + slack, fall, is_last)
            if is_linear and moved:  # the model was exact, and what it missed is rounding
                error = step.error + max(moved.cost - step.cost, 0)
            iterations = outcome.iterations + (max(step.iterations, 1) if is_linear else 1)
            outcome = Outcome(moved or point, error, iterations, step.sides)
            cost = outcome.point.cost
            is_stuck = not moved or not cost < before - 1e-3 * goal.error(cost)
            is_spent = is_stuck or (
                is_linear and step.is_final and iterations < goal.max_iterations
            )
            if error <= (goal.fair_error(cost) if is_spent else goal.error(cost)) < np.inf:
                return outcome
            if step.failure or (is_stuck and iterations < goal.max_iterations):
                return replace(outcome, failure=step.failure or "no step lowers the cost")
            on_step(outcome.point.theta)
            progress.advance(note=f"cost {cost:.8g}")
    return replace(outcome, failure=f"it has taken max_iterations = {goal.max_iterations} steps")


def minimise_model(model: Model, goal: Goal, on_step: OnStep) -> Step:
    interior = replace(goal, max_iterations=min(goal.max_iterations, _MOST_INTERIOR_STEPS))
    if model.pieces:
        return minimise_with_cones(model, interior, on_step)
    is_steered = bool(petsc.user_options("map"))
    if not anywhere(model.hessian.space.comm, model.free & model.box.is_finite) and not is_steered:
        return newton_step(model, goal)
    step = minimise_in_box(model, goal, on_step)
    if step.error <= goal.error(step.cost) or step.iterations >= goal.max_iterations:
        return step
    if is_steered and step.error > goal.fair_error(step.cost):
        return replace(step, failure=f"TAO stopped short with the options -{petsc.prefix('map')}")
    # Projected steps crawl where the Hessian is nearly singular on the free unknowns.
    left = min(interior.max_iterations, goal.max_iterations - step.iterations)
    other = minimise_with_cones(model, replace(goal, max_iterations=left), on_step)
    best = min(step, other, key=lambda s: s.cost + s.error)
    return replace(best, iterations=step.iterations + other.iterations)


def _line_search(
    objective: Objective, point: Point, step: Step, before: float, fall: float, once: bool
) -> Point | None:
    """The first point along the step, from its end backwards, that lowers the cost enough."""
    length, end = 1.0, objective.box.reached(point.theta, step.change)
    fall = max(fall, 0) if np.isfinite(before) else 0.0
    for _ in range(1 if once or objective.is_linear else _MOST_TRIALS):
        try:
            trial = objective.at(end if length == 1 else point.theta + length * (end - point.theta))
        except ConvergenceError:
            length /= 4
            continue
        if trial.cost <= before - 1e-2 * length * fall:
            return trial
        # The minimum of the parabola that starts with the model's slope.
        excess = trial.cost - before + 2 * length * fall
        length *= np.clip(length * fall / excess, 0.1, 0.5) if excess > 0 else 0.5
    return None
