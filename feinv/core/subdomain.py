"""Cuts a distributed symmetric matrix into the ranks' interiors and the interface between them."""

from hashlib import sha1

import numpy as np
from scipy import sparse

from feinv.core import cholesky
from feinv.core.layout import Layout
from feinv.core.matrix import Matrix, refilled
from feinv.core.parallel import anywhere, largest, total

_recent: dict[tuple[int, tuple[bytes, ...]], "Subdomain"] = {}


class Subdomain:
    """One rank's part of a sparse direct method. All methods are collective.

    The *interface* is the rows coupled to a row of a lower rank. Without it the matrix falls into
    one block for each rank, so each can eliminate its *interior* alone. What remains on the
    interface is small, and every rank holds it. On one rank the interface is empty.

    It is made from the pattern of the owned rows. The *local rows* are the interior, in the order
    of elimination, and then the interface rows that this rank owns or touches.

    Attributes
    ----------
    pivots
        The number of interior rows.
    numbers
        The global number of each local row.
    places
        The local row of each owned row.
    shared
        The place in the interface of each local row after the interior.
    """

    def __init__(self, layout: Layout, pattern: sparse.csr_array) -> None:
        self._layout = layout = layout.bare()
        self.comm, start, stop = layout.comm, layout.owned.start, layout.owned.stop
        self._entries = np.inf
        if layout.counts.max() > cholesky.MOST_ROWS:
            return
        rows = refilled(pattern, np.arange(pattern.nnz, dtype=np.int32)).tocoo(copy=False)
        coupled = np.union1d(rows.row[rows.col < start] + start, rows.col[rows.col >= stop])
        interface = np.unique(np.concatenate(self.comm.allgather(coupled)))
        ghosts = rows.col[(rows.col < start) | (rows.col >= stop)]
        is_owned = (start <= interface) & (interface < stop)
        self.shared = np.flatnonzero(is_owned | np.isin(interface, ghosts))
        self.interface_size = len(interface)
        interior = np.delete(layout.indices, interface[is_owned] - start)
        self.pivots = len(interior)
        self.numbers = np.concatenate([interior, interface[self.shared]])

        self.places = self._places()
        unordered = self._localise(rows)
        self.analysis = cholesky.analyse(unordered, self.pivots)
        self.numbers[: self.pivots] = interior[self.analysis.order]
        self.places = self._places()
        self._sources = cholesky.reordered(unordered, self.analysis.order)
        entries = self.analysis.counts.sum() + 2 * total(self.comm, len(self.shared) ** 2)
        self._entries = largest(self.comm, entries)

    @classmethod
    def of(cls, matrix: Matrix) -> "Subdomain":
        """Quick for a recent pattern; the matrices of one mesh share theirs."""
        rows, comm = matrix.owned_rows(), matrix.rows.comm
        key = tuple(comm.allgather(sha1(rows.indptr.tobytes() + rows.indices.tobytes()).digest()))
        known = _recent.pop((id(comm), key), None)
        if anywhere(comm, known is None) or known is None:
            known = cls(matrix.rows, rows)
        _recent[id(comm), key] = known
        if len(_recent) > 3:
            del _recent[next(iter(_recent))]
        return known

    @property
    def fits(self) -> bool:
        """Whether the factor is within the limits on every rank. If not, use nothing else."""
        return self._entries <= cholesky.MOST_ENTRIES

    def filled(self, values: np.ndarray) -> sparse.csr_array:
        """What `localise` gives for the matrix with these values in its owned rows."""
        return refilled(self._sources, values[self._sources.data])

    def _places(self) -> np.ndarray:
        start, stop = self._layout.owned.start, self._layout.owned.stop
        owned = np.flatnonzero((start <= self.numbers) & (self.numbers < stop))
        places = np.empty(stop - start, dtype=np.int64)
        places[self.numbers[owned] - start] = owned
        return places

    def localise(self, matrix: Matrix) -> sparse.csr_array:
        """A symmetric matrix within the pattern, on the local rows; entries go to one rank."""
        return self._localise(matrix.owned_rows().tocoo())

    def globalise(self, local: sparse.csr_array) -> Matrix:
        """The inverse of `localise`."""
        part, layout = local.tocoo(), self._layout
        i, j = self.numbers[part.row], self.numbers[part.col]
        return Matrix.from_entries(layout, layout, part.data, i, j)

    def on_interface(self, corner: np.ndarray | sparse.csr_array) -> sparse.csr_array:
        """The sum of the ranks' matrices on their shared rows, whole on every rank.

        Dense corners keep their zeros, so that the pattern does not depend on the values.
        """
        if isinstance(corner, np.ndarray):
            count = len(corner)
            pattern = np.tile(np.arange(count, dtype=np.int32), count), count * np.arange(count + 1)
            corner = sparse.csr_array((corner.ravel(), *pattern), corner.shape)
        shares, corners = zip(*self.comm.allgather((self.shared, corner)), strict=True)
        numbers = np.concatenate(shares).astype(np.int32)
        starts = np.cumsum([0, *map(len, shares)])
        whole = sparse.vstack(
            [
                sparse.csr_array((c.data, c.indices + start, c.indptr), (c.shape[0], len(numbers)))
                for start, c in zip(starts, corners, strict=False)
            ]
        )
        for _ in range(2):  # transposing sorts long rows in linear time
            parts = whole.data, numbers[whole.indices], whole.indptr
            whole = sparse.csr_array(parts, (whole.shape[0], self.interface_size)).T.tocsr()
        whole.sum_duplicates()
        return whole

    def _localise(self, rows: sparse.coo_array) -> sparse.csr_array:
        start, stop = self._layout.owned.start, self._layout.owned.stop
        places, edge = self.places, self.numbers[self.pivots :]
        is_ghost = (rows.col < start) | (rows.col >= stop)
        i, j = places[rows.row], places.take(rows.col - start, mode="clip")
        ghosts = rows.col[is_ghost]
        j[is_ghost] = np.where(
            np.isin(ghosts, edge), self.pivots + np.searchsorted(edge, ghosts), -1
        )
        # An entry between a ghost and the interior stands here twice, and not at the ghost's owner.
        kept, mirrored = j >= 0, is_ghost & (i < self.pivots)
        values = np.concatenate([rows.data[kept], rows.data[mirrored]])
        pairs = np.concatenate([i[kept], j[mirrored]]), np.concatenate([j[kept], i[mirrored]])
        return sparse.csr_array((values, np.array(pairs, dtype=np.int32)), (len(self.numbers),) * 2)
