"""Solves with a sparse positive definite matrix, set up once and repeated on many columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from petsc4py import PETSc

from feinv.core import cholesky, petsc, sweeps
from feinv.core.layout import Block
from feinv.core.matrix import Matrix

type Task = Callable[[np.ndarray], np.ndarray]


class Solver(ABC):
    """Applies A⁻¹. Make one with `solver_for`.

    A solver may rearrange blocks to suit itself. To pay for that once in a chain of solves and
    products, write the chain with `invert` and `multiplier`, and hand it to `run`.
    """

    def solve(self, block: Block) -> Block:
        return self.run(self.invert, block)

    @abstractmethod
    def invert(self, array: np.ndarray) -> np.ndarray:
        """A⁻¹ times an array in the solver's arrangement, which it may overwrite."""

    @abstractmethod
    def multiplier(self, matrix: Matrix) -> Task:
        """The product with a matrix of the same layout, in the solver's arrangement."""

    @abstractmethod
    def run(self, task: Task, block: Block, inputs: int = 1, outputs: int = 1) -> Block:
        """Apply a task that treats each column alike, and may overwrite its argument.

        The task takes `inputs` arrays stacked one above the other and returns `outputs` of them;
        `block` and the result are stacked in the same way.
        """


def solver_for(matrix: Matrix, name: str) -> Solver:
    """A direct solver where the factor fits, and multigrid where it does not.

    Any PETSc option for `name` hands the system to PETSc's own solvers, set up by those options.
    """
    if matrix.rows.size > cholesky.MOST_ROWS:
        return PetscSolver(matrix, name, direct=False)
    whole = matrix.whole()
    analysis = cholesky.analyse(whole)
    if analysis is None or petsc.user_options(name):
        return PetscSolver(matrix, name, direct=analysis is not None)
    return SharedFactor(matrix, cholesky.Cholesky(whole, analysis))


class SharedFactor(Solver):
    """Every rank holds the factor, and solves for its share of the columns."""

    def __init__(self, matrix: Matrix, factor: cholesky.Cholesky) -> None:
        self._layout, self._factor = matrix.rows, factor
        self._places = np.argsort(factor.order)

    def invert(self, array: np.ndarray) -> np.ndarray:
        return self._factor.solve_in_place(array)

    def multiplier(self, matrix: Matrix) -> Task:
        reordered = cholesky.reordered(matrix.whole(), self._factor.order)
        return lambda tile: sweeps.add_product(reordered, tile, sweeps.zeros(*tile.shape))

    def run(self, task: Task, block: Block, inputs: int = 1, outputs: int = 1) -> Block:
        layout, order = self._layout, self._factor.order
        mine = _stack([layout.to_columns(part).take(order, 0) for part in np.split(block, inputs)])
        parts = np.split(sweeps.by_tiles(task, mine, outputs * layout.size), outputs)
        return _stack([layout.to_rows(p.take(self._places, 0), block.shape[1]) for p in parts])


class PetscSolver(Solver):
    """A distributed PETSc KSP: conjugate gradients with a MUMPS factor or hypre's multigrid."""

    def __init__(self, matrix: Matrix, name: str, *, direct: bool) -> None:
        self._name = name
        self._matrix = petsc.assembled(matrix)
        self._matrix.setOption(PETSc.Mat.Option.SPD, True)
        self._ksp = ksp = PETSc.KSP().create(matrix.rows.comm)
        ksp.setOperators(self._matrix)
        ksp.setType("cg")
        ksp.setTolerances(rtol=1e-11, atol=0, max_it=2000)
        if direct:
            ksp.pc.setType("cholesky")
            ksp.pc.setFactorSolverType("mumps")
        else:
            ksp.pc.setType("jacobi" if name == "mass" else "hypre")
        petsc.apply_options(ksp, name)

    def invert(self, array: np.ndarray) -> np.ndarray:
        solution, right = self._matrix.createVecs()
        with petsc.destroying(solution, right), petsc.translated_errors(self._name):
            for column in array.T:
                right.array[:] = column
                self._ksp.solve(right, solution)
                petsc.check_convergence(self._ksp, self._name)
                column[:] = solution.array_r
        return array

    def multiplier(self, matrix: Matrix) -> Task:
        return matrix.apply

    def run(self, task: Task, block: Block, inputs: int = 1, outputs: int = 1) -> Block:
        return task(block.copy())


def _stack(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.vstack(arrays)  # one array needs no copy
