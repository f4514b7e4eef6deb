"""How the rows of a block are shared among ranks, and how they travel."""

import math

import numpy as np
from mpi4py import MPI

from feinv.core.parallel import anywhere, lasting
from feinv.core.routes import Route

type Block = np.ndarray
"""k vectors in one C-ordered array of shape (rows of this rank, k). One vector has k = 1."""


def even_share(comm: MPI.Intracomm, count: int) -> int:
    return (comm.rank + 1) * count // comm.size - comm.rank * count // comm.size


class Layout:
    """Rows numbered from 0 to `size`, of which each rank owns one contiguous run."""

    def __init__(self, comm: MPI.Intracomm, local_size: int) -> None:
        self.comm = lasting(comm)
        self.counts = np.array(self.comm.allgather(local_size))
        self.starts = np.concatenate([[0], np.cumsum(self.counts)])
        self.size = int(self.starts[-1])
        self.local_size = local_size
        self.owned = slice(*map(int, self.starts[self.comm.rank : self.comm.rank + 2]))

    @staticmethod
    def even(comm: MPI.Intracomm, size: int) -> "Layout":
        return Layout(comm, even_share(comm, size))

    @property
    def indices(self) -> np.ndarray:
        """The numbers of this rank's rows."""
        return np.arange(self.owned.start, self.owned.stop)

    def bare(self) -> "Layout":
        """These rows alone, for a space's own matrices: a cycle would keep the space alive."""
        return Layout(self.comm, self.local_size)

    def zeros(self, columns: int = 1) -> Block:
        return np.zeros((self.local_size, columns))

    def gather(self, block: Block) -> np.ndarray:
        """All rows, on every rank."""
        whole = np.empty((self.size, *block.shape[1:]), dtype=block.dtype)
        width = int(np.prod(block.shape[1:]))
        self.comm.Allgatherv(np.ascontiguousarray(block), [whole, self.counts * width])
        return whole

    def owners(self, numbers: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, numbers, side="right") - 1

    def take(self, rows: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """``gather(rows)[numbers]``, where each rank gets only the rows that it names."""
        wanted, places = compact(numbers.ravel(), self)
        found = Exchange(self, wanted).fetch(rows.reshape(len(rows), math.prod(rows.shape[1:])))
        return found.take(places, axis=0).reshape(*numbers.shape, *rows.shape[1:])

    def put(self, rows: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """The inverse of `take`, for numbers that name each row once between the ranks."""
        route = Route(self.comm, self.owners(numbers))
        owned = np.empty((self.local_size, *rows.shape[1:]), dtype=rows.dtype)
        owned[route.forth(numbers) - self.owned.start] = route.forth(rows)
        return owned


class Exchange:
    """Brings each rank the rows that it names, in ascending order, and returns sums to owners.

    Attributes
    ----------
    own
        Where, among the named rows, are those that this rank owns.
    """

    def __init__(self, layout: Layout, wanted: np.ndarray) -> None:
        self._comm, self._local_size, self._size = layout.comm, layout.local_size, len(wanted)
        rank, cuts = layout.comm.rank, np.searchsorted(wanted, layout.starts)
        self.own = slice(cuts[rank], cuts[rank + 1])
        self._kept = as_slice(wanted[self.own] - layout.owned.start)
        requests = np.split(wanted, cuts[1:-1])
        requests[rank] = wanted[:0]
        self._wanted = np.array([[len(rows) for rows in requests], cuts[:-1]])  # counts and starts
        requests = layout.comm.alltoall(requests)
        self._served_counts = np.array([len(rows) for rows in requests])
        self._served = [as_slice(rows - layout.owned.start) for rows in requests if len(rows)]
        self._keeps_all = cuts[rank + 1] - cuts[rank] == layout.local_size
        self._rows_travel = anywhere(layout.comm, self._served_counts)

    def fetch(self, block: Block) -> np.ndarray:
        if self._keeps_all and self._size == self._local_size:
            rows = block
        else:
            rows = np.empty((self._size, block.shape[1]), dtype=block.dtype)
            rows[self.own] = block[self._kept]
        self._send(block, rows)
        return rows

    def complete(self, rows: np.ndarray) -> None:
        """`fetch` in place, for named rows that include all owned ones and hold their values."""
        self._send(rows[self.own], rows)

    def add(self, rows: np.ndarray) -> Block:
        """The transpose of `fetch`: each owner gets the sum of all ranks' values."""
        width = rows.shape[1]
        if self._keeps_all:
            block = rows[self.own].copy() if self._served else rows[self.own]
        else:
            block = np.zeros((self._local_size, width), dtype=rows.dtype)
            block[self._kept] = rows[self.own]
        if self._rows_travel:
            received = np.empty((self._served_counts.sum(), width), dtype=rows.dtype)
            sent = [np.ascontiguousarray(rows), tuple(self._wanted * width)]
            self._comm.Alltoallv(sent, [received, self._served_counts * width])
            ends = np.cumsum(self._served_counts[self._served_counts > 0])
            for served, piece in zip(self._served, np.split(received, ends), strict=False):
                block[served] += piece
        return block

    def _send(self, block: Block, rows: np.ndarray) -> None:
        if self._rows_travel:
            width = block.shape[1]
            sent = np.concatenate(
                [block[:0], *(block[served] for served in self._served)], axis=None
            )
            target = rows if self._wanted[0].any() else sent[:0].copy()
            self._comm.Alltoallv(
                [sent, self._served_counts * width], [target, tuple(self._wanted * width)]
            )


def compact(numbers: np.ndarray, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `layout` that are owned or among `numbers`, and each number's place in them."""
    start, stop = layout.owned.start, layout.owned.stop
    is_foreign = (numbers < start) | (numbers >= stop)
    if (count := np.count_nonzero(is_foreign)) > layout.size:  # a mask is smaller, and faster
        is_used = np.zeros(layout.size, dtype=bool)
        is_used[numbers] = is_used[layout.owned] = True
        places = np.cumsum(is_used, dtype=np.int32) - np.int32(1)
        return np.flatnonzero(is_used).astype(np.int32), places[numbers]
    foreign, among = np.unique(numbers[is_foreign], return_inverse=True)
    below = int(np.searchsorted(foreign, start))
    places = numbers.astype(np.int32, copy=bool(count or start))
    if count or start:
        places += below - start
        places[is_foreign] = among + layout.local_size * (among >= below)
    return np.insert(foreign.astype(np.int32), below, layout.indices), places


def as_slice(rows: np.ndarray) -> np.ndarray | slice:
    """Ascending rows as a slice where they are a run, since NumPy then copies nothing."""
    is_run = len(rows) > 0 and rows[-1] - rows[0] + 1 == len(rows)
    return slice(rows[0], rows[-1] + 1) if is_run else rows
