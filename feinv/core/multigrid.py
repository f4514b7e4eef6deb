"""Multigrid cycles on whole tiles, with the levels that PETSc's smoothed aggregation finds."""

from collections.abc import Callable

import numpy as np
from petsc4py import PETSc

from feinv.core import petsc
from feinv.core.layout import Block, Layout
from feinv.core.matrix import Matrix
from feinv.core.matrix_function import Balanced
from feinv.core.parallel import largest

_COARSEST = 2000
"""A level of so many rows is not worth coarsening."""

_WEAK = 0.01
"""Couplings below this join no aggregate. PETSc's default, 0, needs nearly twice the cycles."""

_ROUGH = 0.1
"""The smoother damps the eigenvalues above this share of the largest."""


def coarsening(matrix: Matrix) -> list[tuple[Matrix, Matrix]]:
    """From fine to coarse: the interpolation from each level, and that level's matrix."""
    operator, gamg = petsc.assembled(matrix), PETSc.PC().create(matrix.rows.comm)
    with petsc.destroying(gamg, operator):
        operator.setOption(PETSc.Mat.Option.SPD, True)
        gamg.setOperators(operator)
        gamg.setType("gamg")
        gamg.setOptionsPrefix("tile_")
        options = PETSc.Options("tile_")
        options["pc_gamg_threshold"] = _WEAK  # petsc4py has no setter
        gamg.setFromOptions()
        del options["pc_gamg_threshold"]
        gamg.setUp()
        levels, fine = [], matrix.rows
        for level in range(gamg.getMGLevels() - 1, 0, -1):
            smoother = gamg.getMGSmoother(level - 1)
            between, (system, twin) = gamg.getMGInterpolation(level), smoother.getOperators()
            with petsc.destroying(smoother, between, system, twin):
                coarse = Layout(fine.comm, system.getLocalSize()[0])
                levels.append(
                    (petsc.copied(between, fine, coarse), petsc.copied(system, coarse, coarse))
                )
            fine = coarse
            if fine.size <= _COARSEST:
                break
        return levels


class Cycle:
    """A symmetric V-cycle for the `Balanced` form B of a matrix, with two Chebyshev steps each way.

    `below` is nearly the inverse of the next level's matrix. The eigenvalues of the cycle times B
    lie in (0, 1].
    """

    def __init__(
        self, matrix: Matrix, interpolation: Matrix, below: Callable[[Block], Block]
    ) -> None:
        self.matrix, self._below = Balanced(matrix), below
        self._interpolation = interpolation.scaled(left=self.matrix.scale)
        top = largest(matrix.rows.comm, matrix.absolute_row_sums() / matrix.diagonal)
        self._weights = 2 / top / (1 + _ROUGH + (1 - _ROUGH) * np.array([1, -1]) / np.sqrt(2))

    def apply(self, right: np.ndarray) -> np.ndarray:
        """Nearly B⁻¹ times a padded tile, as a padded tile."""
        matrix, (first, second), own = self.matrix, self._weights, self.matrix.own
        x, other = matrix.padded(right.shape[1]), matrix.padded(right.shape[1])
        matrix.combine(right, right[own], x, -first * second, first + second, 0, 0)
        matrix.combine(x, right[own], other, -1, 0, 1, 0)
        coarse = self._below(self._interpolation.apply_transpose(other[own]))
        x[own] += self._interpolation.apply(coarse)
        matrix.combine(x, right[own], other, -first, 1, first, 0)
        matrix.combine(other, right[own], x, -second, 1, second, 0)
        return x

    def on_block(self, block: Block) -> Block:
        """Nearly the inverse of the matrix itself, times a block as wide as a tile."""
        matrix = self.matrix
        right = matrix.padded(block.shape[1])
        np.divide(block, matrix.scale, out=right[matrix.own])
        return self.apply(right)[matrix.own] / matrix.scale
