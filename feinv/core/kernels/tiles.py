"""Distributed matrices that are sums of small dense tiles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from feinv.core import sweeps
from feinv.core.layout import Block, Exchange, Layout


class Batch(NamedTuple):
    """Tiles of one shape (tiles, m, n), with the global numbers of their rows and columns."""

    values: np.ndarray
    rows: np.ndarray
    columns: np.ndarray


class Tiles:
    """The sum over ranks of each rank's tiles, which may overlap. All methods are collective."""

    def __init__(self, rows: Layout, columns: Layout, batches: Sequence[Batch]) -> None:
        self._values = [batch.values for batch in batches]
        self._rows = _Side(rows, [batch.rows for batch in batches])
        self._columns = _Side(columns, [batch.columns for batch in batches])
        self.nbytes = sum(values.nbytes for values in self._values)

    def apply(self, block: Block) -> Block:
        return _product(self._rows, self._values, self._columns, block)

    def apply_transpose(self, block: Block) -> Block:
        return _product(self._columns, [values.mT for values in self._values], self._rows, block)


class _Side:
    """The rows or the columns that a rank's tiles touch; a sparse matrix picks each batch's."""

    def __init__(self, layout: Layout, numbers: list[np.ndarray]) -> None:
        touched = np.zeros(layout.size, dtype=bool)
        touched[layout.owned] = True
        for batch in numbers:
            touched[batch] = True
        self.exchange, self.size = Exchange(layout, np.flatnonzero(touched)), int(touched.sum())
        places = np.cumsum(touched, dtype=np.int32) - np.int32(1)
        most = max((batch.size for batch in numbers), default=0)
        ones, starts = np.ones(most), np.arange(most + 1, dtype=np.int32)
        self.picks = [
            sparse.csr_array((ones[:n], places[batch.ravel()], starts[: n + 1]), (n, self.size))
            for batch in numbers
            if (n := batch.size)
        ]


def _product(rows: _Side, batches: list[np.ndarray], columns: _Side, block: Block) -> Block:
    def task(x: np.ndarray) -> np.ndarray:
        width = x.shape[1]
        result = sweeps.zeros(rows.size, width)
        for into, values, out_of in zip(rows.picks, batches, columns.picks, strict=True):
            terms = values @ x.take(out_of.indices, axis=0).reshape(len(values), -1, width)
            sweeps.add_transposed(into, terms.reshape(-1, width), result)
        return result

    return rows.exchange.add(sweeps.by_tiles(task, columns.exchange.fetch(block), rows.size))
