"""Distributed matrices that are sums of small dense tiles."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from feinv.core import sweeps
from feinv.core.layout import Block, Exchange, Layout, compact

_BATCH_LINES = 4096
"""Tiles are multiplied together until they have so many rows and columns between them."""

_SHORT = 2**14
"""SciPy sums into results up to this length, for which numba would take too long to start."""


class Batch(NamedTuple):
    """Tiles of one shape, with the global numbers of their rows and columns.

    Each tile is the product of its `factors`, which are stacked as (tiles, m, n).
    """

    rows: np.ndarray
    columns: np.ndarray
    factors: tuple[np.ndarray, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.factors[0].shape[1], *(factor.shape[2] for factor in self.factors)

    @property
    def nbytes(self) -> int:
        return sum(factor.nbytes for factor in self.factors)


def merged(batches: Iterable[Batch]) -> list[Batch]:
    """The same tiles, in batches that are worth a call to NumPy each."""
    done: list[Batch] = []
    waiting: dict[tuple[int, ...], list[Batch]] = {}

    def join(shape: tuple[int, ...]) -> Batch:
        rows, columns, factors = zip(*waiting.pop(shape), strict=True)
        stacks = tuple(map(np.concatenate, zip(*factors, strict=True)))
        return Batch(np.concatenate(rows), np.concatenate(columns), stacks)

    for batch in batches:
        if len(batch.rows):
            alike = waiting.setdefault(batch.shape, [])
            alike.append(batch)
            if sum(len(each.rows) for each in alike) * sum(batch.shape) >= _BATCH_LINES:
                done.append(join(batch.shape))
    return done + [join(shape) for shape in list(waiting)]


class Tiles:
    """The sum over ranks of each rank's tiles, which may overlap. All methods are collective."""

    def __init__(self, rows: Layout, columns: Layout, batches: Sequence[Batch]) -> None:
        self._factors = [batch.factors[::-1] for batch in batches]
        self._transposed = [tuple(factor.mT for factor in batch.factors) for batch in batches]
        self._rows = _Side(rows, [batch.rows for batch in batches])
        self._columns = _Side(columns, [batch.columns for batch in batches])
        self.nbytes = sum(batch.nbytes for batch in batches)

    def apply(self, block: Block) -> Block:
        return _product(self._rows, self._factors, self._columns, block)

    def apply_transpose(self, block: Block) -> Block:
        return _product(self._columns, self._transposed, self._rows, block)


class _Side:
    """The rows or the columns that a rank's tiles touch; a sparse matrix picks each batch's."""

    def __init__(self, layout: Layout, numbers: list[np.ndarray]) -> None:
        every = [np.zeros(0, np.int32), *numbers]
        touched, places = compact(np.concatenate(every, axis=None, dtype=np.int32), layout)
        self.exchange, self.size = Exchange(layout, touched), len(touched)
        most = max((batch.size for batch in numbers), default=0)
        ones, starts = np.ones(most), np.arange(most + 1, dtype=np.int32)
        self.picks = [
            sparse.csr_array((ones[:n], batch, starts[: n + 1]), (n, self.size))
            for batch in np.split(places, np.cumsum([batch.size for batch in every]))
            if (n := batch.size)
        ]
        self._transposed = [pick.T for pick in self.picks] if self.size <= _SHORT else []

    def add(self, batch: int, terms: np.ndarray, result: np.ndarray) -> None:
        """Add the rows that a batch has produced to their places in `result`."""
        if self._transposed:
            result += self._transposed[batch] @ terms
        else:
            sweeps.add_transposed(self.picks[batch], terms, result)


def _product(
    rows: _Side, batches: list[tuple[np.ndarray, ...]], columns: _Side, block: Block
) -> Block:
    def task(x: np.ndarray) -> np.ndarray:
        width = x.shape[1]
        result = sweeps.zeros(rows.size, width)
        for batch, (factors, pick) in enumerate(zip(batches, columns.picks, strict=True)):
            terms = x.take(pick.indices, axis=0).reshape(len(factors[0]), -1, width)
            for factor in factors:
                terms = factor @ terms
            rows.add(batch, terms.reshape(-1, width), result)
        return result

    return rows.exchange.add(sweeps.by_tiles(task, columns.exchange.fetch(block), rows.size))
