"""Limited-memory BFGS, for data that inform too many directions to solve Newton systems."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import cast

import numpy as np

from feinv.core.errors import ConvergenceError
from feinv.core.gaussian import row_squares
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.operator import Action
from feinv.core.parallel import anywhere, total
from feinv.core.progress import Progress
from feinv.core.solver import solver_for
from feinv.core.space import Space
from feinv.inference.likelihood import GaussianLikelihood
from feinv.inference.minimise.curvature import FEW_ROWS, dual_draws
from feinv.inference.minimise.gauss_newton import Outcome
from feinv.inference.minimise.model import Goal, OnStep
from feinv.inference.minimise.objective import Objective, Point

_STEPS = 100
"""In one round, which counts as an iteration."""

_FORMING_ROUNDS = 4
"""So many rounds pass before a nonlinear model is preconditioned node by node."""

_MEMORY = 10
_MOST_TRIALS = 30

_MEAN_SHARE, _NODAL_SHARE = 0.02, 0.2
"""Of the data term's diagonal, in the preconditioner. Results vary little within a factor of 5."""


def suits(objective: Objective, goal: Goal) -> bool:
    """Whether the cost is smooth and large, and the model says that it `is_high_rank`.

    For a linear model and many digits, Newton's method is as fast, and surer of its error.
    """
    forward = objective.forward
    return (
        forward.is_high_rank
        and min(forward.codomain.size, objective.space.size) > FEW_ROWS
        and isinstance(objective.fit, GaussianLikelihood)
        and not (objective.norms or objective.limits)
        and not (objective.is_linear and goal.tolerance < 1e-5)
    )


def quasi_newton(objective: Objective, point: Point, goal: Goal, on_step: OnStep) -> Outcome:
    """Rounds of projected steps, until the fall that is left seems to be within the goal."""
    outcome, precondition = Outcome(point, np.inf, 0), _preconditioner(objective, point)
    with Progress("MAP estimate") as progress:
        while outcome.iterations < goal.max_iterations:
            costs = [outcome.point.cost]
            for point in islice(_descent(objective, outcome.point, precondition), _STEPS):
                costs.append(point.cost)
                done = _STEPS * outcome.iterations + len(costs)
                # A convex cost has no plateaus, so its latest falls show what is left.
                if objective.is_linear and len(costs) > 5:
                    error = done * (costs[-6] - point.cost) / 5
                    if error <= goal.error(point.cost):
                        break
            else:
                error = costs[0] - point.cost
            outcome = Outcome(point, error, outcome.iterations + 1)
            if error <= goal.error(point.cost):
                return outcome
            on_step(point.theta)
            if not objective.is_linear and outcome.iterations >= _FORMING_ROUNDS:
                precondition = _preconditioner(objective, point, by_node=True)
            progress.advance(note=f"cost {point.cost:.8g}")
    return replace(outcome, failure=f"it has taken max_iterations = {goal.max_iterations} steps")


def _descent(objective: Objective, point: Point, precondition: Action) -> Iterator[Point]:
    """Points of falling cost. Unknowns that a bound holds back are left out of each step."""
    box, memory = objective.box, _Memory(objective.space)
    is_bounded = anywhere(objective.space.comm, box.is_finite)
    before = None
    while True:
        gradient = objective.gradient(point)
        free = np.where(gradient > 0, point.theta > box.lower, point.theta < box.upper)
        smoothed = precondition(free * gradient)
        if before is not None:
            change = free * (gradient - before[1])
            image = precondition(change) if is_bounded else smoothed - before[2]
            memory.add(point.theta - before[0], change, image)
        before = point.theta, gradient, smoothed
        step = free * memory.direction(free * gradient, smoothed)
        if (moved := _line_search(objective, point, gradient, step)) is None:
            return
        yield (point := moved)


class _Memory:
    """The latest steps s, with the changes y of the gradient and H y, for the preconditioner H."""

    def __init__(self, space: Space) -> None:
        self._comm, self._scale = space.comm, 1.0
        self._pairs: deque[tuple[Block, Block, Block, float]] = deque(maxlen=_MEMORY)

    def add(self, s: Block, y: Block, smoothed: Block) -> None:
        if (curvature := self._dot(s, y)) > 0:
            self._pairs.append((s, y, smoothed, curvature))
            self._scale = curvature / self._dot(y, smoothed)

    def direction(self, gradient: Block, smoothed: Block) -> Block:
        """The two-loop recursion, which needs no further product with H."""
        rest, step, shares = -gradient, -smoothed, []
        for s, y, image, curvature in reversed(self._pairs):
            shares.append(self._dot(s, rest) / curvature)
            rest -= shares[-1] * y
            step -= shares[-1] * image
        step *= self._scale
        for s, y, _, curvature in self._pairs:
            step += (shares.pop() - self._dot(y, step) / curvature) * s
        return step

    def _dot(self, a: Block, b: Block) -> float:
        return total(self._comm, np.vdot(a, b))


def _line_search(objective: Objective, point: Point, gradient: Block, step: Block) -> Point | None:
    """The first point along the projected step, backwards, that lowers the cost enough."""
    for _ in range(_MOST_TRIALS):
        theta = objective.box.clip(point.theta + step)
        fall = objective.space.dots(gradient, point.theta - theta)[0]
        if not abs(fall) > 1e-15 * point.cost:
            break
        try:
            # P times the small change has less rounding error than P θ.
            trial = objective.at(theta, point.slope + objective.prior.apply(theta - point.theta))
        except ConvergenceError:
            step = step / 10
            continue
        if trial.cost < point.cost - 1e-4 * max(fall, 0):
            return trial
        excess = trial.cost - point.cost + fall
        step = step * (np.clip(fall / (2 * excess), 0.01, 0.5) if fall > 0 else 0.5)  # a parabola
    return None


def _preconditioner(objective: Objective, point: Point, *, by_node: bool = False) -> Action:
    """The inverse of the prior's precision plus a diagonal that stands for the data.

    That is one number, or one for each node. Under a level set the data act only along its edges,
    so the latter converges far sooner; but the former finds better minima while edges still form.
    """
    space, noise = objective.space, cast(GaussianLikelihood, objective.fit).noise
    draws = range(32 if by_node else 8)
    probes = dual_draws(noise, noise.space, draws)
    squares = row_squares(point.jacobian.apply_transpose(probes)) / len(draws)
    diagonal = _MEAN_SHARE * total(space.comm, squares.sum()) / space.size or 1.0
    if by_node:
        diagonal = _NODAL_SHARE * squares + 1e-8 * diagonal  # definite even without a prior
    prior = Matrix(space, space, objective.prior.rows)
    return solver_for(prior + Matrix.from_diagonal(space, diagonal), "hessian").solve
