"""Quadratic models in a box, by TAO's projected Newton method."""

from typing import Any

import numpy as np
from petsc4py import PETSc

from feinv.core import petsc
from feinv.core.layout import Block
from feinv.core.parallel import anywhere
from feinv.inference.minimise.hessian import Solve
from feinv.inference.minimise.model import Goal, Model, OnStep, Step

_MISSED = 1e-4


def newton_step(model: Model, goal: Goal) -> Step:
    """The minimiser of a quadratic model that has no bounds, though it may fix some unknowns."""
    missed = goal.forcing or goal.tolerance
    change = model.hessian.solver(model.free)(-model.gradient, missed)
    fall = -model.hessian.space.dots(model.gradient, change)[0] / 2
    return Step(change, model.smooth - fall, missed * fall, 1)


def minimise_in_box(model: Model, goal: Goal, on_step: OnStep) -> Step:
    """Run TAO, and then measure the error afresh, since its reasons for stopping prove nothing."""
    space, box = model.hessian.space, model.box
    problem = BoxProblem(model, goal)
    matrix = petsc.Shell(problem.multiply).matrix(space)
    matrix.setPythonContext(problem)
    x, lower, upper = vectors = [matrix.createVecRight() for _ in range(3)]
    for vector, limit in (lower, box.lower), (upper, box.upper):
        vector.array[:] = np.clip(limit / problem.scale, PETSc.NINFINITY, PETSc.INFINITY)[:, 0]
    tao = PETSc.TAO().create(space.comm)
    with petsc.destroying(tao, matrix, *vectors), petsc.translated_errors("map"):
        tao.setType("bnls")
        tao.setObjectiveGradient(problem.evaluate, None)
        tao.setHessian(lambda *_: None, matrix)
        tao.setVariableBounds(lower, upper)
        tao.setMaximumIterations(goal.max_iterations)
        tao.setConvergenceTest(problem.test)
        tao.setMonitor(lambda _: on_step(problem.unscaled(x)))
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
        tao.solve(x)
        petsc.refuse_unused_options("map")
        step = problem.unscaled(x)
        iterations = tao.getIterationNumber()
    change, gradient = problem.change(step)
    return Step(step, model.smooth + change, problem.error(step, gradient), iterations)


class BoxProblem:
    """TAO's callbacks, matrix and preconditioner, in units that give the Hessian a unit diagonal.

    TAO takes the rows of the free unknowns from the matrix; this remembers which, so that the
    preconditioner can solve the Newton system on them.
    """

    def __init__(self, model: Model, goal: Goal) -> None:
        self._model, self._goal, self._space = model, goal, model.hessian.space
        diagonal = model.hessian.diagonal()
        self._unit = max(model.smooth, goal.floor, 1e-300) / self._space.size
        self.scale = np.sqrt(self._unit / np.where(diagonal > 0, diagonal, np.inf))
        self.scale[diagonal <= 0] = 1
        self._rows: Any = slice(None)
        self._has_failed = False
        self._last = self._space.zeros(), (0.0, model.gradient)
        self._solver: tuple[Block, Solve] | None = None
        self._newton: tuple[Block, Block, Block] | None = None

    def change(self, step: Block) -> tuple[float, Block]:
        if anywhere(self._space.comm, step != self._last[0]):
            self._last = step, self._model.smooth_change(step)
        return self._last[1]

    def error(self, step: Block, gradient: Block) -> float:
        """Half the squared Newton decrement on the unknowns that no bound holds back."""
        held = self._model.box.sides(step) * gradient < 0
        self._newton = None
        free = self._model.free & ~held
        direction = self._solve(free, gradient)
        self._newton = free, gradient, direction
        return float(self._space.dots(gradient, direction)[0]) / 2

    def unscaled(self, x: PETSc.Vec) -> Block:
        box, scaled = self._model.box, x.array_r[:, None]
        step = np.where(scaled <= box.lower / self.scale, box.lower, scaled * self.scale)
        return np.where(scaled >= box.upper / self.scale, box.upper, step)

    def evaluate(self, _: Any, x: PETSc.Vec, gradient: PETSc.Vec) -> float:
        change, slope = self.change(self.unscaled(x))
        gradient.array[:] = (slope * self.scale / self._unit)[:, 0]
        return change / self._unit

    def test(self, tao: PETSc.TAO) -> None:
        step = self.unscaled(tao.getSolution())
        change, gradient = self.change(step)
        if self.error(step, gradient) <= self._goal.error(self._model.smooth + change):
            tao.setConvergedReason(PETSc.TAO.Reason.CONVERGED_USER)
        elif self._has_failed or tao.getIterationNumber() >= tao.getMaximumIterations():
            tao.setConvergedReason(PETSc.TAO.Reason.DIVERGED_MAXITS)

    def multiply(self, block: Block) -> Block:
        whole = self._space.zeros()
        whole[self._rows] = block
        return (self.scale * self._model.hessian.apply(self.scale * whole))[self._rows] / self._unit

    def mult(self, _: Any, x: PETSc.Vec, y: PETSc.Vec) -> None:
        y.array[:] = self.multiply(x.array_r[:, None])[:, 0]

    def shift(self, *_: Any) -> None:
        """TAO's remedy after a Newton step has failed, which is too slow to wait for."""
        self._has_failed = True

    def createSubMatrix(self, _: Any, rows: PETSc.IS, *__: Any) -> PETSc.Mat:
        self._rows = rows.indices - self._space.owned.start
        size = rows.getLocalSize(), rows.getSize()
        return PETSc.Mat().createPython((size, size), self, comm=self._space.comm)

    def apply(self, _: Any, right: PETSc.Vec, x: PETSc.Vec) -> None:
        if right.getSize() == self._space.size:
            self._rows = slice(None)
        free, gradient = self._space.zeros() > 0, self._space.zeros()
        free[self._rows], gradient[self._rows, 0] = True, right.array_r
        direction = self._solve(free & self._model.free, gradient * self._unit / self.scale)
        x.array[:] = (direction / self.scale)[self._rows, 0]

    def _solve(self, free: Block, gradient: Block) -> Block:
        """The test has mostly solved this very system already."""
        comm = self._space.comm
        if self._newton is not None:
            known_free, known, direction = self._newton
            differs = free & (np.abs(gradient - known) > 1e-12 * np.abs(known))
            if not anywhere(comm, differs | (free != known_free)):
                return direction
        if self._solver is None or anywhere(comm, free != self._solver[0]):
            self._solver = None  # so that two factors are never held
            self._solver = free, self._model.hessian.solver(free)
        return self._solver[1](gradient, _MISSED)
