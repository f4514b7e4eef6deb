"""The bridge to PETSc: users' options, shells around actions on blocks, and checked solves."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from petsc4py import PETSc
from scipy import sparse

from feinv.core import checks
from feinv.core.errors import ConvergenceError, FeinvError, InputError
from feinv.core.layout import Block, Layout
from feinv.core.matrix import Matrix

SOLVERS = ("mass", "prior", "heat", "pde", "eit", "posterior", "noise", "map", "hessian", "eigen")
"""The solver NAME takes the PETSc options that begin with ``-feinv_NAME_``."""


def prefix(name: str) -> str:
    return f"feinv_{name}_"


def user_options(name: str) -> list[str]:
    """The options given for a solver, on the command line or in PETSc's database."""
    database = PETSc.Options()
    for word, following in zip(sys.argv, [*sys.argv[1:], "-end"], strict=False):
        if word.startswith("-feinv_") and word[1:] not in database:
            is_flag = following.startswith("-") and following.lstrip("-")[:1].isalpha()
            database[word[1:]] = None if is_flag else following
    given = [key for key in database.getAll() if key.startswith("feinv_")]
    for key in given:
        checks.one_of(f"The solver named in the option -{key}", key.split("_")[1], SOLVERS)
    return [key for key in given if key.startswith(prefix(name))]


def apply_options(solver: Any, name: str) -> None:
    """Let the user's options override the set-up of a KSP, TAO, SNES or EPS."""
    user_options(name)
    solver.setOptionsPrefix(prefix(name))
    with translated_errors(name):
        solver.setFromOptions()


def refuse_unused_options(name: str) -> None:
    """Call after a solve, when PETSc has read every option that it knows."""
    for key in user_options(name):
        if not PETSc.Options().used(key):
            raise InputError(f"PETSc did not use the option -{key}. Is it misspelt?")


@contextlib.contextmanager
def translated_errors(name: str) -> Iterator[None]:
    """Re-raise what a callback raised, and PETSc's own errors as `FeinvError`."""
    try:
        yield
    except PETSc.Error as error:
        cause = error.__cause__
        while isinstance(cause, PETSc.Error):
            cause = cause.__cause__
        if cause is not None:
            raise cause from cause.__cause__
        raise FeinvError(f"PETSc failed in the solver -{prefix(name)}: {error}") from error


def check_convergence(ksp: PETSc.KSP, name: str) -> None:
    refuse_unused_options(name)
    reason = ksp.getConvergedReason()
    if reason < 0:
        label = next(k for k, v in vars(PETSc.KSP.ConvergedReason).items() if v == reason)
        raise ConvergenceError(
            f"The {name} solve has not converged after {ksp.getIterationNumber()} iterations "
            f"({label}). Its PETSc options begin with -{prefix(name)}."
        )


@contextlib.contextmanager
def destroying(*objects: Any) -> Iterator[None]:
    """Free PETSc objects at the end: on several ranks, Python's collector does not."""
    try:
        yield
    finally:
        for item in objects:
            item.destroy()


def assembled(matrix: Matrix) -> PETSc.Mat:
    PETSc.garbage_cleanup(matrix.rows.comm)  # matrices and solvers dropped since the last one
    rows = matrix.owned_rows()
    sizes = [(layout.local_size, layout.size) for layout in (matrix.rows, matrix.columns)]
    csr = rows.indptr.astype(PETSc.IntType), rows.indices.astype(PETSc.IntType), rows.data
    return PETSc.Mat().createAIJ(sizes, csr=csr, comm=matrix.rows.comm)


def copied(matrix: PETSc.Mat, rows: Layout, columns: Layout) -> Matrix:
    """The inverse of `assembled`."""
    owned = sparse.csr_array(matrix.getValuesCSR()[::-1], (rows.local_size, columns.size))
    return Matrix(rows, columns, owned)


class Shell:
    """An action on blocks of so many columns as a PETSc matrix or preconditioner.

    PETSc sees such a block as one long vector, so its Krylov methods apply the action to all
    columns at once.
    """

    def __init__(self, action: Callable[[Block], Block], columns: int = 1) -> None:
        self._action, self._columns = action, columns

    def mult(self, _: Any, x: PETSc.Vec, y: PETSc.Vec) -> None:
        y.array[:] = self._action(x.array_r.reshape(-1, self._columns).copy()).ravel()

    apply = mult

    def matrix(self, layout: Layout) -> PETSc.Mat:
        size = layout.local_size * self._columns, layout.size * self._columns
        return PETSc.Mat().createPython((size, size), self, comm=layout.comm)


def conjugate_gradients(
    name: str,
    layout: Layout,
    action: Callable[[Block], Block],
    preconditioner: Callable[[Block], Block],
    block: Block,
    *,
    tolerance: float,
    max_iterations: int = 10_000,
    on_step: Callable[[], None] = lambda: None,
) -> tuple[Block, int]:
    """Solve a positive definite system for columns of like size, and count the iterations.

    The solve ends when the residual, in the preconditioner's norm, is below the absolute
    `tolerance`.
    """
    matrix = Shell(action, block.shape[1]).matrix(layout)
    solution, right = matrix.createVecs()
    ksp = PETSc.KSP().create(layout.comm)
    with destroying(ksp, solution, right, matrix):
        ksp.setOperators(matrix)
        ksp.setType("cg")
        ksp.setNormType(PETSc.KSP.NormType.NATURAL)
        ksp.setTolerances(rtol=0, atol=tolerance, divtol=1e30, max_it=max_iterations)
        ksp.pc.setType("python")
        ksp.pc.setPythonContext(Shell(preconditioner, block.shape[1]))
        ksp.setMonitor(lambda *_: on_step())
        apply_options(ksp, name)
        right.array[:] = block.ravel()
        with translated_errors(name):
            ksp.solve(right, solution)
        check_convergence(ksp, name)
        return solution.array.reshape(block.shape).copy(), ksp.getIterationNumber()
