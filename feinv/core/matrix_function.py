"""Functions of a well-conditioned sparse matrix, by a Chebyshev series in the matrix itself."""

import numpy as np

from feinv.core import sweeps
from feinv.core.chebyshev import Series
from feinv.core.layout import Block, Exchange
from feinv.core.matrix import Matrix, narrowed, refilled


class Balanced:
    """B = D^−½ A D^−½: a symmetric matrix scaled to a unit diagonal, for repeated products.

    It acts on *padded* tiles, which have room for the other ranks' rows that this rank needs. A
    product is one pass over memory and one exchange with the neighbours; nothing is reduced.

    Attributes
    ----------
    scale
        D^½.
    own
        This rank's rows of a padded tile.
    """

    def __init__(self, matrix: Matrix) -> None:
        self.scale = np.sqrt(matrix.diagonal)
        numbers, rows = narrowed(matrix.owned_rows(), matrix.rows)
        self._exchange = Exchange(matrix.rows, numbers)
        self.own = self._exchange.own
        values = rows.data / np.repeat(self.scale, np.diff(rows.indptr))
        values /= self._exchange.fetch(self.scale)[rows.indices, 0]
        self._rows = refilled(rows, values)

    def padded(self, columns: int) -> np.ndarray:
        return sweeps.zeros(self._rows.shape[1], columns)

    def combine(self, x: np.ndarray, y: Block, out: np.ndarray, *weights: float) -> None:
        """Set `out` to the weighted sum of B x, x, y and itself; x and `out` are padded."""
        self._exchange.complete(x)
        sweeps.combine(self._rows, x, (x[self.own], y, out[self.own]), weights)


class BalancedSeries:
    """f(B), for the `Balanced` form B of a matrix."""

    def __init__(self, matrix: Matrix, series: Series) -> None:
        self._matrix, self._series = Balanced(matrix), series
        self.scale = self._matrix.scale

    def apply(self, block: Block) -> Block:
        return sweeps.by_tiles(self._clenshaw, block, len(block))

    def _clenshaw(self, tile: np.ndarray) -> np.ndarray:
        matrix, series, coefficients = self._matrix, self._series, self._series.coefficients[0]
        before, current = matrix.padded(tile.shape[1]), matrix.padded(tile.shape[1])
        np.multiply(coefficients[-1], tile, out=current[matrix.own])
        for term in range(len(series) - 2, -1, -1):
            slope = (4 if term else 2) / (series.high - series.low)
            shift = -slope * (series.high + series.low) / 2
            matrix.combine(current, tile, before, slope, shift, coefficients[term], -1)
            before, current = current, before
        return current[matrix.own]
