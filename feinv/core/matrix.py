"""Distributed sparse matrices."""

import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from feinv.core import sweeps
from feinv.core.layout import Block, Exchange, Layout, compact
from feinv.core.parallel import anywhere, total


class Matrix:
    """The sum over ranks of each rank's `part`, whose rows have the ascending global `numbers`.

    A rank holds whichever entries it computed, such as those of its own cells; nothing has to be
    sent to the owners of their rows. By default the numbers are those of the owned rows. Columns
    are numbered globally. `count` is the number of entries on all ranks. Methods are collective.
    """

    def __init__(
        self,
        rows: Layout,
        columns: Layout,
        part: sparse.csr_array,
        numbers: np.ndarray | None = None,
    ) -> None:
        self.rows, self.columns = rows, columns
        self._row_numbers, places = compact(rows.indices if numbers is None else numbers, rows)
        self._column_numbers, part = narrowed(part, columns)
        self._local = _spread(part, places, len(self._row_numbers)).astype(float, copy=False)
        self.count = int(total(rows.comm, self._local.nnz))
        self._row_exchange = Exchange(rows, self._row_numbers)
        self._column_exchange = Exchange(columns, self._column_numbers)

    @classmethod
    def from_entries(cls, rows: Layout, columns: Layout, values: Any, i: Any, j: Any) -> Self:
        """From this rank's values and their global rows and columns, broadcast together."""
        values, i, j = (array.ravel() for array in np.broadcast_arrays(values, i, j))
        numbers, i = compact(i, rows)
        part = sparse.csr_array((values, (i, j)), (len(numbers), columns.size), dtype=float)
        return cls(rows, columns, part, numbers)

    @classmethod
    def from_diagonal(cls, layout: Layout, diagonal: Block | float) -> Self:
        indices = layout.indices[:, None]
        return cls.from_entries(layout, layout, diagonal, indices, indices)

    @classmethod
    def from_gram(cls, layout: Layout, part: sparse.csr_array, weights: Any) -> Self:
        """The sum over ranks of partᵀ weights part, for a part with global column numbers."""
        numbers, part = narrowed(part, layout)
        gram = (part.T @ (weights @ part)).T  # by rows, since it is symmetric
        return cls(layout, layout, _widened(gram, numbers, layout), numbers)

    @property
    def values(self) -> np.ndarray:
        """This rank's entries, in the order of `part`."""
        return self._local.data

    def filled(self, values: np.ndarray) -> Self:
        """A new matrix on the same places."""
        matrix = copy.copy(self)
        matrix._local = refilled(self._local, values)
        vars(matrix).pop("diagonal", None)
        return matrix

    def apply(self, block: Block) -> Block:
        def task(tile: np.ndarray) -> np.ndarray:
            return sweeps.product(self._local, tile)

        fetched = self._column_exchange.fetch(block)
        return self._row_exchange.add(sweeps.by_tiles(task, fetched, self._local.shape[0]))

    def apply_transpose(self, block: Block) -> Block:
        def task(tile: np.ndarray) -> np.ndarray:
            return sweeps.add_transposed(self._local, tile, sweeps.zeros(size, tile.shape[1]))

        fetched, size = self._row_exchange.fetch(block), self._local.shape[1]
        return self._column_exchange.add(sweeps.by_tiles(task, fetched, size))

    @property
    def part(self) -> sparse.coo_array:
        """This rank's entries, in global numbering."""
        i = self._row_numbers.repeat(np.diff(self._local.indptr))
        places = i, self._column_numbers[self._local.indices]
        return sparse.coo_array((self.values, places), (self.rows.size, self.columns.size))

    def __add__(self, other: "Matrix") -> "Matrix":
        mine, theirs = (
            (m._row_numbers, m._column_numbers, m._local.indptr, m._local.indices)
            for m in (self, other)
        )
        if not anywhere(self.rows.comm, not all(map(np.array_equal, mine, theirs))):
            return self.filled(self.values + other.values)
        both = sum_of([self.part, other.part])
        return Matrix.from_entries(self.rows, self.columns, both.data, both.row, both.col)

    def __rmul__(self, factor: float) -> "Matrix":
        return self.filled(factor * self.values)

    def scaled(self, left: Block | None = None, right: Block | None = None) -> "Matrix":
        """diag(left) A diag(right)."""
        values = self.values
        if left is not None:
            values = values * self._row_exchange.fetch(left).repeat(np.diff(self._local.indptr))
        if right is not None:
            values = values * self._column_exchange.fetch(right)[self._local.indices, 0]
        return self.filled(values)

    def within(self, chosen: Block) -> np.ndarray:
        """Whether the row and the column of each of the `values` are among the chosen ones."""
        rows = (self._row_exchange.fetch(chosen) > 0).repeat(np.diff(self._local.indptr))
        return rows & (self._column_exchange.fetch(chosen)[:, 0] > 0)[self._local.indices]

    @property
    def T(self) -> "Matrix":
        part = _widened(self._local.T.tocsr(), self._row_numbers, self.rows)
        return Matrix(self.columns, self.rows, part, self._column_numbers)

    def __matmul__(self, other: "Matrix") -> "Matrix":
        i, left = narrowed(self.T.owned_rows(), self.rows)
        j, right = narrowed(other.owned_rows(), other.columns)
        return Matrix(self.rows, other.columns, _widened((right.T @ left).T, j, other.columns), i)

    @cached_property
    def diagonal(self) -> Block:
        return self.owned_rows().diagonal(self.rows.owned.start)[:, None]

    def absolute_row_sums(self) -> Block:
        return abs(self.owned_rows()).sum(axis=1)[:, None]

    def owned_rows(self) -> sparse.csr_array:
        """The complete rows that this rank owns, with global column numbers."""
        comm, starts = self.rows.comm, self.rows.starts
        cuts, pieces = np.searchsorted(self._row_numbers, starts), []
        for rank, count in enumerate(self.rows.counts):
            run = slice(cuts[rank], cuts[rank + 1])
            piece = _widened(self._local[run], self._column_numbers, self.columns)
            if rank == comm.rank:
                own = piece
            elif piece.nnz:
                piece = piece.tocoo()
                places = self._row_numbers[run][piece.row] - int(starts[rank]), piece.col
                piece = sparse.coo_array((piece.data, places), (count, self.columns.size))
            pieces.append(piece if rank != comm.rank and piece.nnz else None)
        if received := [piece for piece in comm.alltoall(pieces) if piece is not None]:
            return sum_of([own.tocoo(), *received]).tocsr()
        own.sum_duplicates()
        return own


def narrowed(part: sparse.csr_array, columns: Layout) -> tuple[np.ndarray, sparse.csr_array]:
    """The columns that are owned or in use, and the part with these alone."""
    numbers, places = compact(part.indices, columns)
    return numbers, _csr(part.data, places, part.indptr, len(numbers))


def refilled(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    result = copy.copy(matrix)
    result.data = values
    return result


def sum_of(parts: list[sparse.coo_array]) -> sparse.coo_array:
    """Unlike SciPy's sum this keeps stored zeros, so that patterns do not depend on values."""
    values, i, j = (np.concatenate([getattr(p, k) for p in parts]) for k in ("data", "row", "col"))
    return sparse.coo_array((values, (i, j)), parts[0].shape)


def _widened(part: sparse.csr_array, numbers: np.ndarray, columns: Layout) -> sparse.csr_array:
    """The inverse of `narrowed`."""
    return _csr(part.data, numbers[part.indices], part.indptr, columns.size)


def _spread(part: sparse.csr_array, places: np.ndarray, rows: int) -> sparse.csr_array:
    """With its rows at these ascending places among empty ones."""
    lengths = np.zeros(rows + 1, dtype=np.int64)
    lengths[places + 1] = np.diff(part.indptr)
    return _csr(part.data, part.indices, lengths.cumsum(), part.shape[1])


def _csr(values: Any, columns: np.ndarray, starts: np.ndarray, width: int) -> sparse.csr_array:
    """SciPy would widen the columns to the type of the starts."""
    starts = starts.astype(sparse.get_index_dtype(maxval=len(values)), copy=False)
    return sparse.csr_array((values, columns, starts), (len(starts) - 1, width))
