"""Sparse matrices whose values change while their pattern stays, and solves with them."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from petsc4py import PETSc
from scipy import sparse
from scipy.sparse.linalg import splu

from feinv.core import cholesky, petsc
from feinv.core.errors import ConvergenceError, InputError
from feinv.core.layout import Block, Layout
from feinv.core.matrix import Matrix
from feinv.core.operator import Action
from feinv.core.parallel import anywhere, total
from feinv.core.random import Random
from feinv.core.solver import PetscSolver, SharedFactor

_SMALL_FACTOR = 1_000_000
"""Up to so many entries, SuperLU on each rank is quicker than MUMPS across them."""


class Pattern(Matrix):
    """The distinct global places (i, j) of this rank's entries, to be filled again and again."""

    def __init__(self, rows: Layout, columns: Layout, i: np.ndarray, j: np.ndarray) -> None:
        labels = np.arange(len(i), dtype=float)
        super().__init__(
            rows, columns, sparse.coo_array((labels, (i, j)), (rows.size, columns.size))
        )
        self.places, self.count = (i, j), int(total(rows.comm, len(i)))
        self._order = self._local.data.astype(np.int32)
        self.values = labels

    def filled(self, values: np.ndarray) -> "Pattern":
        """A new matrix with a value for each place. It shares the pattern and costs no sorting."""
        matrix = copy.copy(self)
        matrix.values, matrix._local = values, copy.copy(self._local)
        matrix._local.data = values[self._order]
        return matrix


@dataclass(frozen=True)
class Inverse:
    """A⁻¹ and A⁻ᵀ from one factorisation, and roughly the number of entries that it holds."""

    apply: Action
    apply_transpose: Action
    count: int


class Factoriser:
    """Inverts the `free` rows and columns of square matrices of one pattern, analysed once.

    A symmetric definite matrix gets a Cholesky factor, or multigrid where that does not fit; any
    other gets an LU factor. `name` selects the PETSc options, which override these choices.
    """

    def __init__(self, space: Layout, pattern: Pattern, free: Block, name: str) -> None:
        self._space, self._name, self.free = space, name, free
        self._probe = free * (0.5 + Random("probe").uniform(space.indices.astype(np.uint64), [0]))
        self._last: tuple[Pattern, Inverse] | None = None
        self._analysis: Any = None
        if space.size <= cholesky.MOST_ROWS:
            self._analyse(pattern)
        self._entries = (
            pattern.count if self._analysis is None else int(self._analysis.counts.sum())
        )

    def __call__(self, matrix: Pattern) -> Inverse:
        """The inverse, which takes and gives zeros in the fixed rows. Raises if it is singular."""
        if self._last is None or self._last[0] is not matrix:
            self._last = None  # frees the old factor before the new one is made
            self._last = matrix, self._invert(matrix)
        return self._last[1]

    def _analyse(self, pattern: Pattern) -> None:
        """Find where each rank's entries fall in the whole matrix, and a fill-reducing order."""
        space, n = self._space, self._space.size
        self._shares = Layout(space.comm, len(pattern.places[0]))
        i, j = map(self._shares.gather, pattern.places)
        free = space.gather(self.free)[:, 0] > 0
        self._kept = free[i] & free[j]
        codes = np.concatenate([(i * n + j)[self._kept], np.arange(n) * (n + 1)])
        codes, self._targets = np.unique(codes, return_inverse=True)
        self._units = 1.0 - free
        starts = np.searchsorted(codes, np.arange(n + 1) * n)
        self._whole = sparse.csr_array((np.ones(len(codes)), codes % n, starts), (n, n))
        self._analysis = cholesky.analyse(self._whole)

    def _invert(self, matrix: Pattern) -> Inverse:
        comm, free, probe = self._space.comm, self.free, self._probe
        sizes = free * matrix.filled(np.abs(matrix.values)).apply(probe)
        if not anywhere(comm, sizes < np.finfo(float).tiny * free):
            image = free * matrix.apply(probe)
            asymmetry = np.abs(image - free * matrix.apply_transpose(probe))
            attempts: list[Callable[[], tuple[Action, Action]]] = [lambda: self._lu(matrix)]
            if not anywhere(comm, asymmetry > 1e-13 * sizes):
                sign = -1.0 if total(comm, np.vdot(probe, image)) < 0 else 1.0
                attempts.insert(0, lambda: self._definite(matrix, sign))
            for attempt in attempts:
                try:
                    solve, transposed = attempt()
                except _NoFactor:
                    continue
                # A singular matrix often factorises, by rounding, but cannot meet a random load.
                miss = free * matrix.apply(solve(sizes)) - sizes
                if not anywhere(comm, ~(np.abs(miss) <= 0.01 * sizes)):
                    return Inverse(self._masked(solve), self._masked(transposed), self._entries)
        raise ConvergenceError(
            "The forward problem is singular: it does not determine the state. Is a boundary "
            "condition missing, or is a coefficient zero (such as the unknown, at its start)?"
        )

    def _masked(self, solve: Action) -> Action:
        free = self.free
        return lambda block: solve(free * block)

    def _definite(self, matrix: Pattern, sign: float) -> tuple[Action, Action]:
        if self._is_shared:
            try:
                with np.errstate(all="ignore"):
                    factor = cholesky.Cholesky(self._gathered(sign * matrix.values), self._analysis)
            except InputError:
                raise _NoFactor from None
            solve = SharedFactor(matrix, factor).solve
        else:
            spread = self._constrained(sign * matrix)
            if anywhere(self._space.comm, spread.diagonal <= 0):
                raise _NoFactor
            solve = PetscSolver(spread, self._name, direct=self._analysis is not None).solve
        signed = solve if sign > 0 else lambda block: -solve(block)
        return signed, signed

    def _lu(self, matrix: Pattern) -> tuple[Action, Action]:
        if not self._is_shared or self._entries > _SMALL_FACTOR:
            solver = _PetscLU(self._constrained(matrix), self._name)
            return solver.solve, lambda block: solver.solve(block, transposed=True)
        try:
            factor = splu(self._gathered(matrix.values).T)
        except RuntimeError:
            raise _NoFactor from None
        space = self._space

        def action(mode: str) -> Action:
            return lambda x: space.to_rows(factor.solve(space.to_columns(x), mode), x.shape[1])

        return action("T"), action("N")

    @cached_property
    def _is_shared(self) -> bool:
        options = [key for key in petsc.user_options(self._name) if "_snes_" not in key]
        return self._analysis is not None and not options

    def _gathered(self, values: np.ndarray) -> sparse.csr_array:
        whole = copy.copy(self._whole)
        entries = np.concatenate([self._shares.gather(values)[self._kept], self._units])
        whole.data = np.bincount(self._targets, entries)
        return whole

    def _constrained(self, matrix: Matrix) -> Matrix:
        return matrix.scaled(self.free, self.free) + Matrix.from_diagonal(
            self._space, 1 - self.free
        )


class _NoFactor(Exception):
    """This kind of factorisation does not exist for the matrix."""


class _PetscLU:
    """A distributed LU factor by MUMPS, or GMRES with the preconditioner that the user names."""

    def __init__(self, matrix: Matrix, name: str) -> None:
        self._name, self._layout = name, matrix.rows
        self._ksp = ksp = PETSc.KSP().create(matrix.rows.comm)
        ksp.setOperators(petsc.assembled(matrix))
        ksp.setType("gmres" if petsc.user_options(name) else "preonly")
        ksp.setTolerances(rtol=1e-11, atol=0, max_it=2000)
        ksp.pc.setType("lu")
        ksp.pc.setFactorSolverType("mumps")
        petsc.apply_options(ksp, name)
        with petsc.translated_errors(name):
            ksp.setUp()
        if anywhere(matrix.rows.comm, ksp.pc.getFailedReason()):
            raise _NoFactor

    def solve(self, block: Block, *, transposed: bool = False) -> Block:
        layout = self._layout
        sizes = (layout.local_size, layout.size), (None, block.shape[1])
        right, solution = (PETSc.Mat().createDense(sizes, comm=layout.comm) for _ in range(2))
        with petsc.destroying(right, solution), petsc.translated_errors(self._name):
            for dense in right, solution:
                dense.setUp().assemble()
            right.getDenseArray()[:] = block
            (self._ksp.matSolveTranspose if transposed else self._ksp.matSolve)(right, solution)
            petsc.check_convergence(self._ksp, self._name)
            return solution.getDenseArray().copy(order="C")
