"""Sparse matrices whose values change while their pattern stays, and solves with them."""

from dataclasses import dataclass

import numpy as np
from petsc4py import PETSc
from scipy import sparse

from feinv.core import petsc
from feinv.core.errors import ConvergenceError, InputError
from feinv.core.layout import Block, Layout
from feinv.core.matrix import Matrix
from feinv.core.operator import Action
from feinv.core.parallel import anywhere, total
from feinv.core.random import Random
from feinv.core.routes import Route
from feinv.core.solver import DirectSolver, PetscSolver
from feinv.core.subdomain import Subdomain

_SMALL_FACTOR = 1_000_000
"""Up to so many entries, SuperLU on each rank is quicker than MUMPS across them."""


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

    def __init__(self, space: Layout, pattern: Matrix, free: Block, name: str) -> None:
        self._space, self._name, self.free = space, name, free
        self._probe = free * (0.5 + Random("probe").uniform(space.indices.astype(np.uint64), [0]))
        self._last: tuple[Matrix, Inverse] | None = None
        self._was_definite: bool | None = None  # if never, Cholesky is not tried again
        self._route(pattern)
        self._subdomain = subdomain = Subdomain(space, self._owned(self._columns))
        self._entries = pattern.count
        if subdomain.fits:
            self._entries += int(total(space.comm, subdomain.analysis.counts.sum()))
        options = [key for key in petsc.user_options(name) if "_snes_" not in key]
        self._is_ours = subdomain.fits and not options

    def __call__(self, matrix: Matrix) -> Inverse:
        """The inverse, which takes and gives zeros in the fixed rows. Raises if it is singular."""
        if self._last is None or self._last[0] is not matrix:
            self._last = None  # frees the old factor before the new one is made
            self._last = matrix, self._invert(matrix)
        return self._last[1]

    def _route(self, pattern: Matrix) -> None:
        """Find where each entry falls in its owner's rows. Fixed rows become the identity's."""
        space, (i, j) = self._space, pattern.part.coords
        self._to_owners = Route(
            space.comm, np.where(pattern.within(self.free), space.owners(i), -1)
        )
        own = space.indices.astype(np.int32)
        i, j = (np.append(self._to_owners.forth(k), own) for k in (i, j))
        i -= space.owned.start
        rows = sparse.csr_array((np.ones(len(i), dtype=bool), (i, j)), (len(own), space.size))
        self._columns, self._starts = rows.indices, rows.indptr
        rows.data = np.arange(rows.nnz, dtype=np.int32)
        self._targets, self._diagonal = np.split(rows[i, j] if len(i) else i, [len(i) - len(own)])

    def _invert(self, matrix: Matrix) -> Inverse:
        comm, free = self._space.comm, self.free
        sizes = free * matrix.filled(np.abs(matrix.values)).apply(self._probe)
        if not anywhere(comm, sizes < np.finfo(float).tiny * free):
            sign = self._sign(matrix, sizes) if self._was_definite is not False else 0.0
            for kind in [sign, 0.0] if sign else [0.0]:
                values = self._summed(matrix, kind or 1.0)
                try:
                    solve, transposed = self._definite(values, kind) if kind else self._lu(values)
                except _NoFactor:
                    continue
                # A singular matrix often factorises, by rounding, but cannot meet a random load.
                miss = free * matrix.apply(solve(sizes)) - sizes
                if not anywhere(comm, ~(np.abs(miss) <= 0.01 * sizes)):
                    if sign:
                        self._was_definite = self._was_definite or bool(kind)
                    return Inverse(self._masked(solve), self._masked(transposed), self._entries)
        raise ConvergenceError(
            "The forward problem is singular: it does not determine the state. Is a boundary "
            "condition missing, or is a coefficient zero (such as the unknown, at its start)?"
        )

    def _sign(self, matrix: Matrix, sizes: Block) -> float:
        """±1 for a symmetric matrix that may be definite with that sign, and otherwise 0."""
        comm, probe = self._space.comm, self._probe
        image = self.free * matrix.apply(probe)
        if anywhere(
            comm, np.abs(image - self.free * matrix.apply_transpose(probe)) > 1e-12 * sizes
        ):
            return 0.0
        return float(np.sign(total(comm, np.vdot(probe, image))))

    def _masked(self, solve: Action) -> Action:
        free = self.free
        return lambda block: solve(free * block)

    def _definite(self, values: np.ndarray, sign: float) -> tuple[Action, Action]:
        if anywhere(self._space.comm, sign * values[self._diagonal] <= 0):
            raise _NoFactor
        if self._is_ours:
            try:
                with np.errstate(all="ignore"):
                    solve = DirectSolver(self._subdomain, sign * values).solve
            except InputError:
                raise _NoFactor from None
        else:
            matrix = Matrix(self._space, self._space, self._owned(sign * values))
            method = "cholesky" if self._subdomain.fits else "hypre"
            solve = PetscSolver(matrix, self._name, method).solve
        signed = solve if sign > 0 else lambda block: -solve(block)
        return signed, signed

    def _lu(self, values: np.ndarray) -> tuple[Action, Action]:
        space, rows = self._space, self._owned(values)
        if not self._is_ours or self._entries > _SMALL_FACTOR:
            solver = _PetscLU(Matrix(space, space, rows), self._name)
            return solver.solve, lambda block: solver.solve(block, transposed=True)
        try:
            factor = sparse.linalg.splu(sparse.vstack(space.comm.allgather(rows), format="csr").T)
        except RuntimeError:
            raise _NoFactor from None

        def action(mode: str) -> Action:
            return lambda block: factor.solve(space.gather(block), mode)[space.owned].copy()

        return action("T"), action("N")

    def _summed(self, matrix: Matrix, unit: float) -> np.ndarray:
        """The values in this rank's own rows, with `unit` on the diagonal of the fixed ones."""
        sums = np.zeros(len(self._columns))
        sums[self._diagonal] = unit * (1 - self.free[:, 0])
        np.add.at(sums, self._targets, self._to_owners.forth(matrix.values))
        return sums

    def _owned(self, values: np.ndarray) -> sparse.csr_array:
        shape = self._space.local_size, self._space.size
        return sparse.csr_array((values, self._columns, self._starts), shape)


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
