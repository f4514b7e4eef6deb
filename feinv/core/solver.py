"""Solves with a sparse positive definite matrix, set up once and repeated on many columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc
from scipy import sparse

from feinv.core import petsc, sweeps
from feinv.core.chebyshev import Series
from feinv.core.cholesky import Cholesky, analyse, reordered
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.matrix_function import BalancedSeries
from feinv.core.parallel import together, total
from feinv.core.random import Random, scramble
from feinv.core.subdomain import Subdomain

type Task = Callable[[np.ndarray], np.ndarray]

_MULTIGRID_COST = 600
"""Of a solve, in products with a tile: multigrid treats the tile's columns one by one."""
_LEAST_POLYNOMIAL_COST = 30


class Solver(ABC):
    """Applies A⁻¹. Make one with `solver_for`.

    A solver may rearrange blocks to suit itself. To pay for that once in a chain of solves and
    products, write the chain with `invert` and `multiplier`, and hand it to `run`.
    """

    def solve(self, block: Block) -> Block:
        return self.run(self.invert, block)

    @abstractmethod
    def invert(self, array: np.ndarray) -> np.ndarray:
        """A⁻¹ times a dual array in the solver's arrangement, which it may overwrite."""

    @abstractmethod
    def multiplier(self, matrix: Matrix) -> Task:
        """From primal to dual arrays: the product with a symmetric matrix within A's pattern."""

    @abstractmethod
    def run(self, task: Task, block: Block, inputs: int = 1, outputs: int = 1) -> Block:
        """Apply a task that treats each column alike, and may overwrite its argument.

        The task takes `inputs` dual arrays, stacked one above the other, and returns `outputs`
        primal ones; `block` and the result are stacked in the same way.
        """


def solver_for(matrix: Matrix, name: str) -> Solver:
    """The cheapest of a direct solver, a polynomial in the matrix, and multigrid.

    Any PETSc option for `name` hands the system to PETSc's own solvers, set up by those options.
    """
    subdomain = Subdomain.of(matrix)
    if petsc.user_options(name):
        return PetscSolver(matrix, name, "cholesky" if subdomain.fits else "hypre")
    # The cost of a solve with the best other method, in products with the matrix.
    cost = _MULTIGRID_COST
    if subdomain.fits:
        factor, entries = total(
            matrix.rows.comm, [subdomain.analysis.counts.sum(), subdomain.matrix.nnz]
        )
        cost = 2 * factor // max(entries, 1)
    if cost > _LEAST_POLYNOMIAL_COST and (series := _inverse_series(matrix, cost)):
        return PolynomialSolver(matrix, series)
    return DirectSolver(subdomain) if subdomain.fits else PetscSolver(matrix, name, "hypre")


class DirectSolver(Solver):
    """Each rank factors its interior, and all of them the Schur complement on the interface.

    A solve needs one reduction, of the interface rows. In this solver's arrangement, the local
    rows of `Subdomain`, each rank has the full value of a shared row of a primal array, and a
    summand of that of a dual one.
    """

    def __init__(self, subdomain: Subdomain) -> None:
        local, pivots, shared = subdomain.matrix, subdomain.pivots, subdomain.shared
        self._subdomain, self._places = subdomain, subdomain.places
        if subdomain.interface_size:
            # This rank's summand on the shared rows need not be definite, but their sum is.
            own = local[pivots:, pivots:]
            others = subdomain.on_interface(own)[shared][:, shared] - own
            local = local + sparse.block_diag([sparse.csr_array((pivots, pivots)), others], "csr")
        with together(subdomain.comm, "A sparse factorisation"):
            self._interior = Cholesky(local, pivots)
        if subdomain.interface_size:
            schur = subdomain.on_interface(self._interior.schur() - others.toarray())
            order = analyse(schur, schur.shape[0]).order
            self._interface = Cholesky(reordered(schur, order), len(order))
            self._shared = np.argsort(order)[shared]

    def invert(self, array: np.ndarray) -> np.ndarray:
        subdomain = self._subdomain
        self._interior.forward(array)
        if subdomain.interface_size:
            interface = sweeps.zeros(subdomain.interface_size, array.shape[1])
            interface[self._shared] = array[subdomain.pivots :]
            subdomain.comm.Allreduce(MPI.IN_PLACE, interface)
            self._interface.forward(interface)
            self._interface.backward(interface)
            array[subdomain.pivots :] = interface[self._shared]
        self._interior.backward(array)
        return array

    def multiplier(self, matrix: Matrix) -> Task:
        local = self._subdomain.localise(matrix)
        return lambda tile: sweeps.add_product(local, tile, sweeps.zeros(*tile.shape))

    def run(self, task: Task, block: Block, inputs: int = 1, outputs: int = 1) -> Block:
        size = len(self._subdomain.numbers)
        entering, leaving = (
            (size * np.arange(count)[:, None] + self._places).ravel() for count in (inputs, outputs)
        )

        def on_local_rows(tile: np.ndarray) -> np.ndarray:
            local = sweeps.zeros(inputs * size, tile.shape[1])
            local[entering] = tile
            return task(local).take(leaving, axis=0)

        return sweeps.by_tiles(on_local_rows, block, len(leaving))


class _Iterative(Solver):
    """Works on blocks as they are."""

    def multiplier(self, matrix: Matrix) -> Task:
        return matrix.apply

    def run(self, task: Task, block: Block, inputs: int = 1, outputs: int = 1) -> Block:
        return task(block.copy())


class PolynomialSolver(_Iterative):
    """A fixed polynomial in a well-conditioned matrix, such as M + τS in 3D."""

    def __init__(self, matrix: Matrix, inverse: Series) -> None:
        self._inverse = BalancedSeries(matrix, inverse)

    def invert(self, array: np.ndarray) -> np.ndarray:
        array /= self._inverse.scale
        return np.divide(self._inverse.apply(array), self._inverse.scale, out=array)


class PetscSolver(_Iterative):
    """A distributed PETSc KSP: conjugate gradients with a MUMPS factor or hypre's multigrid."""

    def __init__(self, matrix: Matrix, name: str, preconditioner: str) -> None:
        self._name = name
        self._ksp = ksp = _conjugate_gradients(matrix, preconditioner, 1e-11, 2000)
        ksp.pc.setFactorSolverType("mumps")
        petsc.apply_options(ksp, name)

    def invert(self, array: np.ndarray) -> np.ndarray:
        solution, right = self._ksp.getOperators()[0].createVecs()
        with petsc.destroying(solution, right), petsc.translated_errors(self._name):
            for column in array.T:
                right.array[:] = column
                self._ksp.solve(right, solution)
                petsc.check_convergence(self._ksp, self._name)
                column[:] = solution.array_r
        return array


def _conjugate_gradients(matrix: Matrix, preconditioner: str, rtol: float, steps: int) -> PETSc.KSP:
    operator, ksp = petsc.assembled(matrix), PETSc.KSP().create(matrix.rows.comm)
    with petsc.destroying(operator):  # the KSP keeps its own reference
        operator.setOption(PETSc.Mat.Option.SPD, True)
        ksp.setOperators(operator)
    ksp.setType("cg")
    ksp.setTolerances(rtol=rtol, atol=0, max_it=steps)
    ksp.pc.setType(preconditioner)
    return ksp


def _inverse_series(matrix: Matrix, most_terms: int) -> Series | None:
    """The series of 1/x on the spectrum of the balanced matrix, if it is that short.

    A trial solve by conjugate gradients shows the ends of the spectrum.
    """
    ksp = _conjugate_gradients(matrix, "jacobi", 1e-8, most_terms)
    operator = ksp.getOperators()[0]
    solution, right = operator.createVecs()
    with petsc.destroying(ksp, operator, solution, right):
        ksp.setNormType(PETSc.KSP.NormType.NATURAL)
        ksp.setComputeSingularValues(True)
        noise = Random("spectrum").normal(scramble(matrix.rows.indices.astype(np.uint64)), [0])
        right.array[:] = (noise * np.sqrt(np.abs(matrix.diagonal)))[:, 0]
        ksp.solve(right, solution)
        if ksp.getConvergedReason() <= 0:
            return None
        high, low = ksp.computeExtremeSingularValues()
    series = Series.fit([np.reciprocal], 0.9 * low, 1.03 * high, tolerance=1e-10)
    return series if len(series) <= most_terms else None
