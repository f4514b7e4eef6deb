"""Real powers of a positive definite elliptic operator, and their diagonals."""

from functools import cached_property

import numpy as np
import scipy

from feinv.core.chebyshev import Function, Series
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.pencil import Pencil, Resolvent
from feinv.core.selected_inverse import inverse_diagonal
from feinv.core.solver import EXACT, Solver, solver_for

_SERIES_TOLERANCE = 1e-9


class Powers:
    """Real powers of a positive definite pencil."""

    def __init__(self, pencil: Pencil) -> None:
        self._pencil = pencil
        self._fractions: dict[float, Series] = {}

    def inverse(self, power: float, dual: Block, tolerance: float = EXACT) -> Block:
        """Λ^−power M⁻¹ times a dual block, for a positive power, to a relative `tolerance`."""
        whole, fraction = divmod(power, 1)
        if fraction:
            block = self._resolvent.spread(self._series(fraction), dual)
            if not whole:
                return block
            dual = self._pencil.mass.apply(block)

        def task(x: np.ndarray) -> np.ndarray:
            for _ in range(int(whole) - 1):
                x = self._mass(self._solver.invert(x, tolerance))
            return self._solver.invert(x, tolerance)

        return self._solver.run(task, self._pencil.free * dual)

    def direct(self, power: float, block: Block) -> Block:
        """M Λ^power times a primal block: the inverse of `inverse`."""
        pencil, whole = self._pencil, int(np.ceil(power))
        block = pencil.free * block
        if whole > power:
            block = self.inverse(whole - power, pencil.mass.apply(block))
        for _ in range(whole - 1):
            block = self._mass_solver.solve(pencil.stiffness.apply(block))
        return pencil.stiffness.apply(block)

    def variance(self, power: float, readout: Matrix) -> Block | None:
        """diag(T Λ^−power M⁻¹ Tᵀ), or None if no factor fits.

        Each row of the matrix T, `readout`, may touch the unknowns of one cell.
        """
        pencil, order = self._pencil, int(np.ceil(power))
        terms = [(0.0, 1.0)] if power == order else self._partial_fractions(power, order)
        readout = readout.scaled(right=pencil.free)
        return inverse_diagonal(pencil.stiffness, pencil.mass, readout, order, terms)

    def _partial_fractions(self, power: float, order: int) -> list[tuple[float, float]]:
        """Shifts and weights for which Σ weight (λ + shift)^−order is λ^−power on the spectrum."""
        low, high = self.spectrum
        count = int(np.log2(1000 * high / low))
        shifts = np.append(0, np.geomspace(low / 30, 30 * high, count))
        points = np.geomspace(low, high, 10 * count)[:, None]
        terms = (points / (points + shifts)) ** order * points ** (power - order)
        sizes = terms.max(axis=0)
        weights, _ = scipy.optimize.nnls(terms / sizes, np.ones(len(points)), maxiter=100 * count)
        return [(s, w) for s, w in zip(shifts, weights / sizes, strict=True) if w > 0]

    def _series(self, fraction: float) -> Series:
        if fraction not in self._fractions:
            tau = self._resolvent.tau
            high, low = (1 / (1 + tau * bound) for bound in self.spectrum)
            self._fractions[fraction] = Resolvent.fit(
                [lambda x: x**-fraction], tau, low, high, _SERIES_TOLERANCE
            )
        return self._fractions[fraction]

    @cached_property
    def spectrum(self) -> tuple[float, float]:
        """Bounds on the eigenvalues of Λ."""
        low = 1 / self._pencil.top_eigenvalue(self._solver)
        return low, max(self._pencil.highest, 2 * low)

    @cached_property
    def _resolvent(self) -> Resolvent:
        return Resolvent(self._pencil, 1 / np.sqrt(np.prod(self.spectrum)))

    @cached_property
    def _solver(self) -> Solver:
        return solver_for(self._pencil.stiffness, self._pencil.name)

    @cached_property
    def _mass(self) -> Function:
        return self._solver.multiplier(self._pencil.mass)

    @cached_property
    def _mass_solver(self) -> Solver:
        return solver_for(self._pencil.mass, "mass")
