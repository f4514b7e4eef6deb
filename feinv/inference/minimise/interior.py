"""Models with norms, counts or limits on combinations of the unknowns.

Each such term is split off with a slack variable of its own, and a primal-dual interior-point
method drives the duality gap to zero. It takes 10 to 30 Newton steps, however fine the mesh and
however ill-conditioned the problem.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from feinv.core.errors import InputError
from feinv.core.joint import identity, magnitudes
from feinv.core.layout import Block
from feinv.core.parallel import anywhere, largest, total
from feinv.core.terms import Counts, Limits, Norms
from feinv.inference.minimise.cones import Cone, HalfLines, SecondOrder
from feinv.inference.minimise.curvature import Curvature
from feinv.inference.minimise.hessian import Solve
from feinv.inference.minimise.model import Goal, Model, OnStep, Piece, Step

_MISSED = 1e-4
_FEASIBLE = 1e-10
"""The relative violation of limits that may remain."""

_PATIENCE = 5
"""So many iterations near the end without a better point mean that rounding allows no more."""


def minimise_with_cones(model: Model, goal: Goal, on_step: OnStep) -> Step:
    path, comm = _Path(model), model.hessian.space.comm
    best, first, since, iteration = None, 0.0, 0.0, 0
    while iteration < goal.max_iterations and since < _PATIENCE:
        iteration += 1
        solve = path.solver()
        direction, longest, decrement = path.direction(solve, 0.0, 0.0)
        error = total(comm, sum(cone.gap() for cone in path.cones)) + decrement / 2
        first = first or error
        if not error <= 1e30 * first:  # as where the limits cannot be met
            break
        cost = path.cost()
        if largest(comm, [c.violation() for c in path.cones]) <= _FEASIBLE and cost < np.inf:
            since += 1 if error <= 1e2 * goal.fair_error(cost) else 0.2
            if best is None or error < best.error:
                since *= best is not None and error > 0.7 * best.error
                best = Step(path.step, cost, error, 0, tuple(c.sides() for c in path.cones))
            if error <= goal.error(cost):
                break
        if path.count:
            before, after = (path.products(length) for length in (0.0, min(longest, 1.0)))
            mu = min(max(after / before, 0), 1) ** 3 * before / path.count
            direction, longest, _ = path.direction(solve, mu, min(3 * longest, 1.0))
        path.advance(direction, min(0.99 * longest, 1.0))
        on_step(path.step)
        del solve  # so that two factors are never held
    if best is None:
        if iteration < goal.max_iterations or path.is_stuck:
            raise InputError(
                "No unknown that the prior allows lies within the bounds and gives no negative "
                "Poisson rate. Widen the bounds or the prior."
            )
        return Step(path.step, path.cost(), np.inf, iteration)
    return _snapped(model, replace(best, iterations=iteration, is_final=True), goal)


def _snapped(model: Model, step: Step, goal: Goal) -> Step:
    """With unknowns exactly on the limits and zeros that they approach, if that is safe."""
    change, sides = step.change, step.sides[: len(model.pieces)]
    for piece, vanishes in zip(model.pieces, sides, strict=True):
        if isinstance(piece.term, Norms) and piece.operator.is_selection:
            where, values = (piece.operator.apply_transpose(x) for x in (vanishes, piece.start))
            change = np.where(where > 0, -values, change)
    for side in step.sides[len(sides) :]:
        change = np.select([side < 0, side > 0], [model.box.lower, model.box.upper], change)
    change = model.box.clip(change)
    cost = model.cost(change)
    if cost > step.cost + goal.fair_error(step.cost):
        return replace(step, change=model.box.clip(step.change), sides=sides)
    return replace(step, change=change, cost=cost, sides=sides)


class _Path:
    """The iterate: the step, and a cone for each piece of the model and for its box."""

    def __init__(self, model: Model) -> None:
        self._model, self._space = model, model.hessian.space
        space, free = self._space, model.free
        box = Limits(*np.where(free, [model.box.lower, model.box.upper], [[[-np.inf]], [[np.inf]]]))
        self._pieces = list(model.pieces)
        if anywhere(space.comm, box.is_finite):
            self._pieces.append(Piece(box, Curvature(identity(space), True, None), space.zeros()))
        self.step, self.is_stuck = space.zeros(), False
        self._values = [piece.start for piece in self._pieces]
        self._changes = self._values
        self._smooth, self._gradient = model.smooth, model.gradient
        self.cones = self._start()
        self.count = total(space.comm, sum(cone.count for cone in self.cones))

    def cost(self) -> float:
        return self._smooth + self._model.piece_costs(self._values)

    def products(self, length: float) -> float:
        return total(self._space.comm, float(sum(cone.products(length) for cone in self.cones)))

    def solver(self) -> Solve:
        extras = [(p.operator, c.weights()) for p, c in zip(self._pieces, self.cones, strict=True)]
        return self._model.hessian.solver(self._model.free, extras)

    def direction(self, solve: Solve, mu: float, correction: float) -> tuple[Block, float, float]:
        """The Newton direction towards μ, the step to the boundary, and the squared decrement."""
        pairs = list(zip(self._pieces, self.cones, strict=True))
        pulls = (piece.operator.apply_transpose(cone.aim(mu, correction)) for piece, cone in pairs)
        gradient = sum(pulls, self._gradient)
        direction = solve(-gradient, _MISSED)
        self._changes = [piece.operator.apply(direction) for piece in self._pieces]
        urgency = [cone.follow(z) for cone, z in zip(self.cones, self._changes, strict=True)]
        longest = 1 / max(largest(self._space.comm, urgency), 1e-3)
        return direction, longest, abs(self._space.dots(gradient, direction)[0])

    def advance(self, direction: Block, length: float) -> None:
        self.step = self.step + length * direction
        self._values = [z + length * dz for z, dz in zip(self._values, self._changes, strict=True)]
        for cone in self.cones:
            cone.advance(length)
        self.is_stuck = length < 1e-6
        change, self._gradient = self._model.smooth_change(self.step)
        self._smooth = self._model.smooth + change

    def _start(self) -> list[Cone]:
        """Slacks as large as the moves to come, so that nothing depends on units."""
        model, space = self._model, self._space
        stand_ins = [
            (piece.operator, *_stand_in(piece.term, piece.start))
            for piece in self._pieces
            if piece.operator is model.hessian.jacobian
        ]
        gradient = sum((B.apply_transpose(w * r) for B, w, r in stand_ins), model.gradient)
        extras = [(B, sparse.diags_array(w[:, 0], shape=(len(w),) * 2)) for B, w, _ in stand_ins]
        if covariance := model.hessian.prior.covariance:
            move = model.free * covariance(gradient)
        else:
            diagonal = model.hessian.diagonal(extras)
            move = model.free * gradient / np.where(diagonal > 0, diagonal, np.inf)
        image = sum((B.product(w, move) for B, w in extras), model.hessian.apply(move))
        slope, curvature = (space.dots(x, move)[0] for x in (gradient, image))
        move = move * (slope / curvature if curvature > 0 else 0)
        cost = self.cost()
        if not np.isfinite(cost):
            cost = model.smooth + total(space.comm, sum(np.vdot(w, r**2) for _, w, r in stand_ins))
        rows = sum(piece.operator.codomain.size for piece in self._pieces)
        mu = (cost or 1.0) / rows
        return [
            SecondOrder(piece.term, piece.start, mu)
            if isinstance(piece.term, Norms)
            else HalfLines(piece.term, piece.start, _reach(piece, move), mu)
            for piece in self._pieces
        ]


def _stand_in(term: Norms | Counts | Limits, z: Block) -> tuple[Block, Block]:
    """Weights and residuals of a least-squares fit that resembles this misfit."""
    if isinstance(term, Counts):
        return 1 / (term.counts + 1), z + term.background - term.counts
    assert isinstance(term, Norms)
    residual, weights = z - term.centre, term.weights[:, None]
    return weights / (np.abs(residual) + 1 / weights), residual


def _reach(piece: Piece, move: Block) -> Block:
    """For each row, how far the values in its part of the space may be expected to move."""
    if not isinstance(piece.term, Limits):
        return piece.start
    violation = np.abs(piece.term.clip(piece.start) - piece.start)
    return magnitudes(piece.operator.codomain, np.abs(piece.operator.apply(move)) + violation)
