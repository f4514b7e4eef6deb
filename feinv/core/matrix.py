"""Distributed sparse matrices."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from feinv.core import sweeps
from feinv.core.layout import Block, Exchange, Layout


class Matrix:
    """The sum over ranks of each rank's `part`, a SciPy sparse array in global numbering.

    A rank holds whichever entries it computed, such as those of its own cells; nothing has to be
    sent to the owners of their rows. All methods are collective.
    """

    def __init__(self, rows: Layout, columns: Layout, part: Any) -> None:
        self.rows, self.columns = rows, columns
        entries: tuple[Any, ...]
        if sparse.issparse(part) and part.format == "csr":  # kept in its order: sorting is slow
            self._row_numbers, _ = compact(np.flatnonzero(np.diff(part.indptr)), rows)
            self._column_numbers, j = compact(part.indices, columns)
            entries = part.data, j, np.append(part.indptr[self._row_numbers], part.indptr[-1:])
        else:
            part = sparse.coo_array(part)
            self._row_numbers, i = compact(part.row, rows)
            self._column_numbers, j = compact(part.col, columns)
            entries = part.data, (i, j)
        shape = len(self._row_numbers), len(self._column_numbers)
        self._local = sparse.csr_array(entries, shape=shape, dtype=float)
        self._row_exchange = Exchange(rows, self._row_numbers)
        self._column_exchange = Exchange(columns, self._column_numbers)

    @classmethod
    def from_entries(cls, rows: Layout, columns: Layout, values: Any, i: Any, j: Any) -> Self:
        """From this rank's values and their global rows and columns, broadcast together."""
        values, i, j = (array.ravel() for array in np.broadcast_arrays(values, i, j))
        return cls(rows, columns, sparse.coo_array((values, (i, j)), (rows.size, columns.size)))

    @classmethod
    def from_owned_rows(cls, rows: Layout, columns: Layout, owned: sparse.csr_array) -> Self:
        """The inverse of `owned_rows`."""
        part = owned.tocoo()
        return cls.from_entries(rows, columns, part.data, part.row + rows.owned.start, part.col)

    @classmethod
    def from_diagonal(cls, layout: Layout, diagonal: Block | float) -> Self:
        indices = layout.indices[:, None]
        return cls.from_entries(layout, layout, diagonal, indices, indices)

    def apply(self, block: Block) -> Block:
        fetched = self._column_exchange.fetch(block)
        return self._row_exchange.add(self._sweep(sweeps.add_product, fetched, 0))

    def apply_transpose(self, block: Block) -> Block:
        fetched = self._row_exchange.fetch(block)
        return self._column_exchange.add(self._sweep(sweeps.add_transposed, fetched, 1))

    def _sweep(self, sweep: Any, array: np.ndarray, axis: int) -> np.ndarray:
        rows = self._local.shape[axis]
        return sweeps.by_tiles(
            lambda tile: sweep(self._local, tile, sweeps.zeros(rows, tile.shape[1])), array, rows
        )

    @property
    def part(self) -> sparse.coo_array:
        local = self._local.tocoo()
        places = self._row_numbers[local.row], self._column_numbers[local.col]
        return sparse.coo_array((local.data, places), (self.rows.size, self.columns.size))

    def __add__(self, other: "Matrix") -> "Matrix":
        return Matrix(self.rows, self.columns, sum_of([self.part, other.part]))

    def __rmul__(self, factor: float) -> "Matrix":
        return Matrix(self.rows, self.columns, factor * self.part)

    def scaled(self, left: Block | None = None, right: Block | None = None) -> "Matrix":
        """diag(left) A diag(right)."""
        part, local = self.part, self._local.tocoo()
        if left is not None:
            part.data = part.data * self._row_exchange.fetch(left)[local.row, 0]
        if right is not None:
            part.data = part.data * self._column_exchange.fetch(right)[local.col, 0]
        return Matrix(self.rows, self.columns, part)

    @property
    def T(self) -> "Matrix":
        return Matrix(self.columns, self.rows, self.part.T)

    def __matmul__(self, other: "Matrix") -> "Matrix":
        return Matrix(self.rows, other.columns, self.T.owned_rows().T @ other.owned_rows())

    @cached_property
    def diagonal(self) -> Block:
        return self.owned_rows().diagonal(self.rows.owned.start)[:, None]

    def absolute_row_sums(self) -> Block:
        return abs(self.owned_rows()).sum(axis=1)[:, None]

    def owned_rows(self) -> sparse.csr_array:
        """The complete rows that this rank owns, with global column numbers."""
        comm, starts = self.rows.comm, self.rows.starts
        cuts = np.searchsorted(self._row_numbers, starts)
        pieces: list[Any] = []
        for rank, count in enumerate(self.rows.counts):
            piece = self._local[cuts[rank] : cuts[rank + 1]].tocoo()
            i = self._row_numbers[cuts[rank] + piece.row] - starts[rank]
            places = np.array([i, self._column_numbers[piece.col]], dtype=np.int32)
            pieces.append(sparse.coo_array((piece.data, places), (count, self.columns.size)))
        own, pieces[comm.rank] = pieces[comm.rank], None  # not worth pickling
        return sum_of([own if piece is None else piece for piece in comm.alltoall(pieces)]).tocsr()

    def whole(self) -> sparse.csr_array:
        """The complete matrix, the same on every rank."""
        return sum_of(self.rows.comm.allgather(self.part)).tocsr()


def compact(numbers: np.ndarray, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `layout` that are owned or among `numbers`, and each number's place in them."""
    if len(numbers) + layout.local_size < layout.size // 8:  # a mask of all rows would be too large
        used = np.union1d(numbers, layout.indices).astype(np.int32)
        return used, np.searchsorted(used, numbers).astype(np.int32)
    is_used = np.zeros(layout.size, dtype=bool)
    is_used[numbers] = is_used[layout.owned] = True
    places = np.cumsum(is_used, dtype=np.int32) - 1
    return np.flatnonzero(is_used).astype(np.int32), places[numbers]


def sum_of(parts: list[sparse.coo_array]) -> sparse.coo_array:
    """Unlike SciPy's sum this keeps stored zeros, so that patterns do not depend on values."""
    values, i, j = (np.concatenate([getattr(p, k) for p in parts]) for k in ("data", "row", "col"))
    return sparse.coo_array((values, (i, j)), parts[0].shape)
