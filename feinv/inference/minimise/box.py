"""Quadratic models in a box, by TAO's projected Newton method."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from petsc4py import PETSc

from feinv.core import petsc
from feinv.core.errors import InputError
from feinv.core.layout import Block
from feinv.core.parallel import anywhere
from feinv.inference.minimise.contact import Contact
from feinv.inference.minimise.model import Goal, Model, OnStep, Step

_BOUNDED = "bnls", "bntr", "bntl", "tron"
"""The Newton methods of TAO that heed bounds; some other types ignore them silently."""

_ROUGH, _FINE = 0.05, 1e-5
_PATIENCE = 10
_FAIR_GAIN = 0.02
"""Of the fall that Newton's method promises, were there no further bounds."""


def newton_step(model: Model, goal: Goal) -> Step:
    """The minimiser of a quadratic model that has no bounds, though it may fix some unknowns."""
    missed = goal.forcing or goal.tolerance
    change = model.hessian.solver(model.free)(-model.gradient, missed)
    fall = -model.hessian.space.dots(model.gradient, change)[0] / 2
    return Step(change, model.smooth - fall, missed * fall, 1)


def minimise_in_box(model: Model, goal: Goal, on_step: OnStep) -> Step:
    """Projected Newton steps, while they make headway.

    Under a smooth prior, TAO's step is taken only where that of `Contact` gains too little.
    The error is measured here, since TAO's own reasons for stopping prove nothing.
    """
    problem, contact = BoxProblem(model), model.hessian.contact()
    is_steered = bool(petsc.user_options("map"))
    step, errors, fall = model.hessian.space.zeros(), [], 0.0
    with _newton_method(problem, model) as (tao, x):
        most = min(goal.max_iterations, tao.getMaximumIterations())
        while True:
            cost = model.smooth + problem.change(step)[0]
            errors.append(problem.error(step, fall, goal.error(cost)))
            is_slow = len(errors) > _PATIENCE and errors[-1] > 0.5 * errors[-1 - _PATIENCE]
            if (
                errors[-1] <= goal.error(cost)
                or len(errors) > most
                or is_slow
                or problem.has_failed
            ):
                break
            ends, is_fair = [], False
            if contact and not is_steered:
                end, is_fair = problem.pressed(step, contact)
                ends.append(end)
            if not is_fair:
                x.array[:] = (step / problem.scale)[:, 0]
                tao.solve(x)
                petsc.refuse_unused_options("map")
                end = problem.unscaled(x)
                ends.append(problem.relaxed(end, contact) if contact else end)
            step = min(ends, key=lambda end: problem.change(end)[0])
            fall = cost - model.smooth - problem.change(step)[0]
            problem.has_failed |= not fall > 0
            on_step(step)
    return Step(step, cost, errors[-1], len(errors) - 1)


@contextlib.contextmanager
def _newton_method(problem: "BoxProblem", model: Model) -> Iterator[tuple[PETSc.TAO, PETSc.Vec]]:
    """A TAO whose every solve is one step, and a vector for it."""
    space = model.hessian.space
    matrix = PETSc.Mat().createPython(
        [(space.local_size, space.size)] * 2, problem, comm=space.comm
    )
    x, lower, upper = vectors = [matrix.createVecRight() for _ in range(3)]
    for vector, limit in (lower, model.box.lower), (upper, model.box.upper):
        vector.array[:] = np.clip(limit / problem.scale, PETSc.NINFINITY, PETSc.INFINITY)[:, 0]
    tao, done = PETSc.TAO().create(space.comm), PETSc.TAO.Reason.CONVERGED_USER
    with petsc.destroying(tao, matrix, *vectors), petsc.translated_errors("map"):
        tao.setType("bnls")
        tao.setObjectiveGradient(problem.evaluate, None)
        tao.setHessian(lambda *_: None, matrix)
        tao.setVariableBounds(lower, upper)
        tao.setMaximumIterations(10**6)
        tao.setConvergenceTest(lambda t: t.setConvergedReason(done if t.its else 0))
        ksp = tao.getKSP()
        ksp.setType("preonly")
        ksp.pc.setType("python")
        ksp.pc.setPythonContext(problem)
        options, key = PETSc.Options(), f"{petsc.prefix('map')}tao_bnk_as_type"
        if is_ours := key not in petsc.user_options("map"):
            options[key] = "none"  # the default rule needs four times the steps on fine meshes
        try:
            petsc.apply_options(tao, "map")
        finally:
            if is_ours:
                del options[key]
        if tao.getType() not in _BOUNDED:
            raise InputError(
                f"TAO's type must be one of {', '.join(_BOUNDED)}; got {tao.getType()}."
            )
        yield tao, x


class BoxProblem:
    """TAO's callbacks, matrix and preconditioner, in units that give the Hessian a unit diagonal.

    TAO takes the rows of the free unknowns from the matrix; this remembers which, so that the
    preconditioner can solve the Newton system on them.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._space, self.has_failed = model, model.hessian.space, False
        diagonal = model.hessian.diagonal()
        self._unit = (model.smooth or 1.0) / self._space.size
        self.scale = np.sqrt(self._unit / np.where(diagonal > 0, diagonal, self._unit))
        self._rows: Any = slice(None)
        self._last = self._space.zeros(), (0.0, model.gradient)
        self._newton = model.free, self._space.zeros()

    def change(self, step: Block) -> tuple[float, Block]:
        if anywhere(self._space.comm, step != self._last[0]):
            self._last = step, self._model.smooth_change(step)
        return self._last[1]

    def error(self, step: Block, fall: float, wanted: float) -> float:
        """Half the squared Newton decrement on the unknowns that no bound holds back.

        While those still change, it is at least the last step's `fall`.
        """
        gradient, model = self.change(step)[1], self._model
        free = model.free & (model.box.sides(step) * gradient >= 0)
        is_settled = not anywhere(self._space.comm, free != self._newton[0])
        solve = model.hessian.solver(free)
        for missed in [_FINE] if is_settled else [_ROUGH, _FINE]:
            self._newton = free, solve(gradient, missed)
            error = float(self._space.dots(gradient, self._newton[1])[0]) / 2
            if error > wanted:
                break
        return error if is_settled else max(error, fall)

    def pressed(self, step: Block, contact: Contact) -> tuple[Block, bool]:
        """The end of the Newton step that `error` has found, and whether it gains enough."""
        (before, gradient), (free, newton) = self.change(step), self._newton
        end = contact.pressed(step - newton, self._model.box, free)
        end = self.relaxed(end, contact)
        promise = self._space.dots(gradient, newton)[0] / 2
        return end, before - self.change(end)[0] > _FAIR_GAIN * promise

    def relaxed(self, step: Block, contact: Contact) -> Block:
        (before, gradient), box = self.change(step), self._model.box
        end = box.reached(step, contact.relaxation(gradient, box.less(step)))
        return end if self.change(end)[0] < before else step

    def unscaled(self, x: PETSc.Vec) -> Block:
        box, scaled, last = self._model.box, x.array_r[:, None], self._last[0]
        step = np.where(scaled == last / self.scale, last, scaled * self.scale)
        step = np.where(scaled <= box.lower / self.scale, box.lower, step)
        return np.where(scaled >= box.upper / self.scale, box.upper, step)

    def evaluate(self, _: Any, x: PETSc.Vec, gradient: PETSc.Vec) -> float:
        change, slope = self.change(self.unscaled(x))
        gradient.array[:] = (slope * self.scale / self._unit)[:, 0]
        return change / self._unit

    def mult(self, _: Any, x: PETSc.Vec, y: PETSc.Vec) -> None:
        whole = self._space.zeros()
        whole[self._rows, 0] = x.array_r
        image = self.scale * self._model.hessian.apply(self.scale * whole) / self._unit
        y.array[:] = image[self._rows, 0]

    def shift(self, *_: Any) -> None:
        """TAO's remedy after a Newton step has failed, which is too slow to wait for."""
        self.has_failed = True

    def createSubMatrix(self, _: Any, rows: PETSc.IS, *__: Any) -> PETSc.Mat:
        self._rows = rows.indices - self._space.owned.start
        size = rows.getLocalSize(), rows.getSize()
        return PETSc.Mat().createPython((size, size), self, comm=self._space.comm)

    def apply(self, _: Any, right: PETSc.Vec, x: PETSc.Vec) -> None:
        """Mostly `error` has just solved this very system."""
        if right.getSize() == self._space.size:
            self._rows = slice(None)
        free, gradient = self._space.zeros() > 0, self._space.zeros()
        free[self._rows], gradient[self._rows, 0] = True, right.array_r
        free, gradient = free & self._model.free, gradient * self._unit / self.scale
        known, direction = self._newton
        is_same = (free == known) & (~free | np.isclose(gradient, self._last[1][1], 1e-9, 0))
        if anywhere(self._space.comm, ~is_same):
            direction = self._model.hessian.solver(free)(gradient, _FINE)
        x.array[:] = (direction / self.scale)[self._rows, 0]
