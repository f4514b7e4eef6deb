"""Solves with a sparse positive definite matrix, set up once and repeated on many columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
from petsc4py import PETSc
from scipy import sparse

from feinv.core import petsc, sweeps
from feinv.core.chebyshev import blend, iteration
from feinv.core.cholesky import Cholesky
from feinv.core.interface import Interface
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.matrix_function import Balanced
from feinv.core.multigrid import Cycle, coarsening
from feinv.core.parallel import together, total
from feinv.core.random import Random, scramble
from feinv.core.subdomain import Subdomain

type Task = Callable[[np.ndarray], np.ndarray]

EXACT = 1e-10
"""The relative error of an iterative solve, unless its caller can do with less."""

# The costs of solves are counted in products of the matrix with a tile.
_MULTIGRID_COST = 130
_CYCLE_COST = 10
_PETSC_COST = 600
_LEAST_POLYNOMIAL_COST = 30

_DEAR_ROW = 120
"""Entries in a row of a factor; those of 2D meshes stay below, those of 3D ones soon pass it."""


class Solver(ABC):
    """Applies A⁻¹. Make one with `solver_for`.

    A solver may rearrange blocks to suit itself. To pay for that once in a chain of solves and
    products, write the chain with `invert` and `multiplier`, and hand it to `run`.
    """

    def solve(self, block: Block) -> Block:
        return self.run(self.invert, block)

    @abstractmethod
    def invert(self, array: np.ndarray, tolerance: float = EXACT) -> np.ndarray:
        """A⁻¹ times a dual array in the solver's arrangement, which it may overwrite.

        The result may have the relative error `tolerance`.
        """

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
    cost = _MULTIGRID_COST
    if subdomain.fits:
        values = matrix.owned_rows().data
        factor, entries = total(matrix.rows.comm, [subdomain.analysis.counts.sum(), len(values)])
        cost = 2 * factor // max(entries, 1)
    if cost > _LEAST_POLYNOMIAL_COST and (polynomial := PolynomialSolver.within(matrix, cost)):
        return polynomial
    if subdomain.fits:
        return DirectSolver(subdomain, values)
    return MultigridSolver.within(matrix, name, _PETSC_COST) or PetscSolver(matrix, name, "hypre")


def preconditioner_for(matrix: Matrix, name: str, *, is_loose: bool) -> Task:
    """Nearly A⁻¹, for blocks: the factor, or one of hypre's V-cycles where none fits.

    If A itself `is_loose` as a stand-in for the system, a cycle does as well as a dear factor.
    """
    subdomain = Subdomain.of(matrix)
    entries = total(matrix.rows.comm, subdomain.analysis.counts.sum()) if subdomain.fits else 0
    is_dear = is_loose and entries > _DEAR_ROW * matrix.rows.size
    if petsc.user_options(name) or (subdomain.fits and not is_dear):
        return solver_for(matrix, name).solve
    return PetscSolver(matrix, name, "hypre", method="preonly").solve


class DirectSolver(Solver):
    """Each rank factors its interior, and all of them the Schur complement on the interface.

    A solve sums and then gathers the interface rows. In this solver's arrangement, the local
    rows of `Subdomain`, each rank has the full value of a shared row of a primal array, and a
    summand of that of a dual one.
    """

    def __init__(self, subdomain: Subdomain, values: np.ndarray) -> None:
        local, pivots, shared = subdomain.filled(values), subdomain.pivots, subdomain.shared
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
            self._interface = Interface(subdomain.comm, schur, shared)

    def invert(self, array: np.ndarray, tolerance: float = EXACT) -> np.ndarray:
        pivots = self._subdomain.pivots
        self._interior.forward(array)
        if self._subdomain.interface_size:
            array[pivots:] = self._interface.solve(array[pivots:])
        self._interior.backward(array)
        return array

    def multiplier(self, matrix: Matrix) -> Task:
        local = self._subdomain.localise(matrix)
        return partial(sweeps.product, local)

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
        rows = len(block) // inputs * outputs
        return sweeps.by_tiles(lambda tile: task(sweeps.copy(tile)), block, rows)


class PolynomialSolver(_Iterative):
    """Chebyshev's iteration on a well-conditioned matrix, such as M + τS in 3D."""

    def __init__(self, matrix: Matrix, spectrum: tuple[float, float]) -> None:
        self._matrix, self._spectrum = Balanced(matrix), spectrum

    @classmethod
    def within(cls, matrix: Matrix, cost: int) -> Self | None:
        """The solver, unless a solve would cost more."""
        if not (ends := _spectrum(matrix, None, cost)):
            return None
        spectrum = 0.9 * ends[0], 1.03 * ends[1]
        return cls(matrix, spectrum) if len([*iteration(*spectrum, EXACT)]) <= cost else None

    def invert(self, array: np.ndarray, tolerance: float = EXACT) -> np.ndarray:
        matrix, steps = self._matrix, iteration(*self._spectrum, tolerance)
        before, x = matrix.padded(array.shape[1]), matrix.padded(array.shape[1])
        array /= matrix.scale
        np.multiply(array, next(steps)[1], out=x[matrix.own])
        for momentum, weight in steps:
            matrix.combine(x, array, before, -weight, 1 + momentum, weight, -momentum)
            before, x = x, before
        return np.divide(x[matrix.own], matrix.scale, out=array)


class MultigridSolver(_Iterative):
    """Chebyshev's iteration on V-cycles. Unlike conjugate gradients it needs no reductions.

    `lowest` bounds the eigenvalues of the cycle times the matrix from below.
    """

    def __init__(self, cycle: Cycle, lowest: float) -> None:
        self._cycle, self._lowest = cycle, lowest

    @classmethod
    def within(cls, matrix: Matrix, name: str, cost: int) -> Self | None:
        """The solver, unless the matrix does not coarsen or a solve would cost more."""
        if not (levels := coarsening(matrix)):
            return None
        interpolations, coarser = zip(*levels, strict=True)
        below = solver_for(coarser[-1], name).solve
        for finer, interpolation in [*zip([matrix, *coarser], interpolations, strict=False)][::-1]:
            cycle = Cycle(finer, interpolation, below)
            below = cycle.on_block
        ends = _spectrum(matrix, below, cost // _CYCLE_COST)
        return cls(cycle, 0.9 * ends[0]) if ends else None

    def invert(self, array: np.ndarray, tolerance: float = EXACT) -> np.ndarray:
        matrix = self._cycle.matrix
        residual, change = matrix.padded(array.shape[1]), matrix.padded(array.shape[1])
        np.divide(array, matrix.scale, out=residual[matrix.own])
        array[:] = 0
        for momentum, weight in iteration(self._lowest, 1, tolerance):
            if momentum:
                matrix.combine(change, array, residual, -1, 0, 0, 1)
            blend(change, momentum, [(weight, self._cycle.apply(residual))])
            array += change[matrix.own]
        return np.divide(array, matrix.scale, out=array)


class PetscSolver(_Iterative):
    """A distributed PETSc KSP: conjugate gradients with a MUMPS factor or hypre's multigrid."""

    def __init__(self, matrix: Matrix, name: str, preconditioner: str, method: str = "cg") -> None:
        self._name, self._is_users = name, bool(petsc.user_options(name))
        self._ksp = ksp = _conjugate_gradients(matrix, preconditioner, EXACT / 10, 2000)
        ksp.setType(method)
        ksp.pc.setFactorSolverType("mumps")
        petsc.apply_options(ksp, name)

    def invert(self, array: np.ndarray, tolerance: float = EXACT) -> np.ndarray:
        if not self._is_users:
            self._ksp.setTolerances(rtol=tolerance / 10)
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


def _spectrum(matrix: Matrix, inverse: Task | None, steps: int) -> tuple[float, float] | None:
    """The extreme eigenvalues of a near inverse, by default the diagonal's, times the matrix.

    A trial solve by conjugate gradients shows them, if it converges in so many steps.
    """
    ksp = _conjugate_gradients(matrix, "python" if inverse else "jacobi", 1e-8, steps)
    operator = ksp.getOperators()[0]
    solution, right = operator.createVecs()
    with petsc.destroying(ksp, operator, solution, right):
        if inverse:
            ksp.pc.setPythonContext(petsc.Shell(inverse))
        ksp.setNormType(PETSc.KSP.NormType.NATURAL)
        ksp.setComputeSingularValues(True)
        noise = Random("spectrum").normal(scramble(matrix.rows.indices.astype(np.uint64)), [0])
        right.array[:] = (noise * np.sqrt(np.abs(matrix.diagonal)))[:, 0]
        ksp.solve(right, solution)
        return ksp.computeExtremeSingularValues()[::-1] if ksp.getConvergedReason() > 0 else None
