"""Nonlinear equations on blocks, by PETSc's SNES."""

from collections.abc import Callable
from typing import Any

from petsc4py import PETSc

from feinv.core import petsc
from feinv.core.errors import ConvergenceError
from feinv.core.layout import Block, Layout
from feinv.core.operator import Action


def newton(
    name: str,
    layout: Layout,
    residual: Callable[[Block], Block],
    system: Callable[[Block], tuple[Action, Action]],
    start: Block,
) -> Block:
    """A zero of `residual`, to rounding, by Newton's method with a line search.

    ``system(u)`` gives the actions of the Jacobian at u and of its inverse.
    """
    actions: list[Action] = []
    failures: list[ConvergenceError] = []

    def evaluate(_: Any, u: PETSc.Vec, out: PETSc.Vec) -> None:
        out.array[:] = residual(u.array_r[:, None])[:, 0]

    def differentiate(_: Any, u: PETSc.Vec, *__: Any) -> None:
        actions.clear()
        try:
            actions.extend(system(u.array_r[:, None]))
        except ConvergenceError as error:  # an exception would leave PETSc's vectors locked
            failures.append(error)
            actions.extend([lambda x: x, lambda x: x * float("nan")])

    matrix = petsc.Shell(lambda x: actions[0](x)).matrix(layout)
    solution, work = matrix.createVecs()
    snes, ksp = PETSc.SNES().create(layout.comm), PETSc.KSP().create(layout.comm)
    with petsc.destroying(snes, ksp, solution, work, matrix):
        snes.setFunction(evaluate, work)
        snes.setJacobian(differentiate, matrix)
        # Convergence is quadratic, so the error after a step of 1e-8 is rounding.
        snes.setTolerances(rtol=1e-14, atol=1e-300, stol=1e-8, max_it=100)
        petsc.apply_options(snes, name)
        ksp.setType("preonly")  # made after the options, which are meant for the inverse
        ksp.pc.setType("python")
        ksp.pc.setPythonContext(petsc.Shell(lambda x: actions[1](x)))
        snes.setKSP(ksp)
        solution.array[:] = start[:, 0]
        with petsc.translated_errors(name):
            snes.solve(None, solution)
        petsc.refuse_unused_options(name)
        if (reason := snes.getConvergedReason()) < 0 or failures:
            label = next(k for k, v in vars(PETSc.SNES.ConvergedReason).items() if v == reason)
            raise ConvergenceError(
                f"Newton's method has not converged after {snes.getIterationNumber()} steps. "
                f"{failures[0] if failures else f'It ended with {label}.'} If a solution exists, "
                "give a closer guess, or take shorter time steps."
            )
        return solution.array_r[:, None].copy()
