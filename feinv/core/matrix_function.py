"""Functions of a well-conditioned sparse matrix, by a Chebyshev series in the matrix itself."""

import numpy as np
from scipy import sparse

from feinv.core import sweeps
from feinv.core.chebyshev import Series
from feinv.core.layout import Block, Exchange
from feinv.core.matrix import Matrix, compact


class BalancedSeries:
    """f(B), where B = D^−½ A D^−½ is a symmetric matrix scaled to a unit diagonal.

    Each term is one pass over memory and one exchange with the neighbours; nothing is reduced.

    Attributes
    ----------
    scale
        D^½.
    """

    def __init__(self, matrix: Matrix, series: Series) -> None:
        layout, width = matrix.rows, series.high - series.low
        self.scale = np.sqrt(matrix.diagonal)
        shift = Matrix.from_diagonal(layout, -2 * (series.high + series.low) / width)
        rows = (matrix.scaled(4 / width / self.scale, 1 / self.scale) + shift).owned_rows()
        numbers, columns = compact(rows.indices, layout)
        self._doubled = sparse.csr_array(
            (rows.data, columns, rows.indptr), (rows.shape[0], len(numbers))
        )
        self._exchange, self._coefficients = Exchange(layout, numbers), series.coefficients[0]

    def apply(self, block: Block) -> Block:
        return sweeps.by_tiles(self._clenshaw, block, len(block))

    def _clenshaw(self, tile: np.ndarray) -> np.ndarray:
        own = self._exchange.own
        before, current = (sweeps.zeros(self._doubled.shape[1], tile.shape[1]) for _ in range(2))
        for term in range(len(self._coefficients) - 1, -1, -1):
            self._exchange.complete(current)
            factor = 1.0 if term else 0.5
            sweeps.recur(
                self._doubled, factor, current, self._coefficients[term], tile, before[own]
            )
            before, current = current, before
        return current[own]
