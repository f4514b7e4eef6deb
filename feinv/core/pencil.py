"""Functions of an elliptic operator M⁻¹S, given its sparse stiffness and mass matrices."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from feinv.core import petsc, sweeps
from feinv.core.chebyshev import Function, Series
from feinv.core.errors import ConvergenceError
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.parallel import anywhere, largest
from feinv.core.solver import Solver, solver_for


class Pencil:
    """The operator Λ = M⁻¹S on the vectors that vanish where `pinned`.

    `name` selects the PETSc options of its solvers. `mass_floor` is a lower bound on the
    eigenvalues of diag(M)⁻¹M.
    """

    def __init__(
        self, stiffness: Matrix, mass: Matrix, pinned: Block, mass_floor: float, name: str
    ) -> None:
        self.layout, self.name, self.pinned = mass.rows, name, pinned
        self.free = 1.0 - pinned
        self._mass_floor = mass_floor
        self.stiffness, self.mass = self._decoupled(stiffness), self._decoupled(mass)

    def _decoupled(self, matrix: Matrix) -> Matrix:
        """Pinned rows and columns keep their diagonal entry alone, so zeros there stay zeros."""
        if not anywhere(self.layout.comm, self.pinned):
            return matrix
        kept = matrix.within(self.free) | np.equal(*matrix.part.coords)
        return matrix.filled(matrix.values * kept)

    @cached_property
    def highest(self) -> float:
        """An upper bound on the eigenvalues, by Gershgorin's theorem."""
        ratios = self.stiffness.absolute_row_sums() / self.mass.diagonal
        return largest(self.layout.comm, ratios) / self._mass_floor

    def top_eigenvalue(self, solver: Solver) -> float:
        """A close upper bound on the eigenvalues of A⁻¹M, for the matrix A of `solver`."""
        from slepc4py import SLEPc  # few jobs need it

        shell = petsc.Shell(lambda x: solver.solve(self.mass.apply(self.free * x)))
        matrix = shell.matrix(self.layout)
        start = matrix.createVecRight()
        start.array[:] = 1  # the ground state has one sign
        eps = SLEPc.EPS().create(self.layout.comm)
        with petsc.destroying(eps, start, matrix), petsc.translated_errors("eigen"):
            eps.setOperators(matrix)
            eps.setProblemType(SLEPc.EPS.ProblemType.NHEP)
            eps.setInitialSpace(start)
            eps.setTolerances(1e-4, 1000)
            petsc.apply_options(eps, "eigen")
            eps.solve()
            if not eps.getConverged():
                raise ConvergenceError("The lowest eigenvalue of an operator has not converged.")
            return 1.001 * abs(eps.getEigenvalue(0))


class Resolvent:
    """Z = (M + τS)⁻¹M, whose eigenvalues z = 1/(1 + τλ) lie in (0, 1].

    A function f(Λ) that decays is a short Chebyshev series in Z, so one factorisation serves it.
    """

    def __init__(self, pencil: Pencil, tau: float) -> None:
        self.pencil, self.tau = pencil, tau
        self.solver = solver_for(pencil.mass + tau * pencil.stiffness, pencil.name)
        self._mass = self.solver.multiplier(pencil.mass)

    @staticmethod
    def fit(
        functions: Sequence[Function], tau: float, low: float, high: float, tolerance: float
    ) -> Series:
        """The series of f(λ)/z for z between `low` and `high`; the division saves a mass solve."""
        quotients = [lambda z, f=f: f((1 / z - 1) / tau) / z for f in functions]
        return Series.fit(quotients, low, high, tolerance)

    def spread(self, series: Series, dual: Block) -> Block:
        """fᵢ(Λ) M⁻¹ times a dual block, for each function, stacked one above the other."""
        count = len(series.coefficients)

        def task(x: np.ndarray) -> np.ndarray:
            return series.spread(self._step, self._end(series, x)).reshape(-1, x.shape[1])

        return self.solver.run(task, self.pencil.free * dual, outputs=count)

    def collect(self, series: Series, duals: Block) -> Block:
        """The transpose of `spread`."""
        count = len(series.coefficients)

        def task(x: np.ndarray) -> np.ndarray:
            parts = x.reshape(count, len(x) // count, x.shape[1])
            return self._end(series, series.collect(self._transposed_step, parts))

        return self.solver.run(task, np.tile(self.pencil.free, (count, 1)) * duals, inputs=count)

    def _end(self, series: Series, x: np.ndarray) -> np.ndarray:
        return self.solver.invert(x, series.tolerance / len(series))

    def _step(self, x: np.ndarray, tolerance: float) -> np.ndarray:
        return self.solver.invert(self._mass(x), tolerance)

    def _transposed_step(self, x: np.ndarray, tolerance: float) -> np.ndarray:
        return self._mass(self.solver.invert(sweeps.copy(x), tolerance))
