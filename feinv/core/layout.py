"""How the rows of a block are shared among ranks, and how they travel."""

import numpy as np
from mpi4py import MPI

from feinv.core.parallel import lasting

type Block = np.ndarray
"""k vectors in one C-ordered array of shape (rows of this rank, k). One vector has k = 1."""


def even_shares(count: int, ranks: int) -> np.ndarray:
    return np.diff(np.arange(ranks + 1) * count // ranks)


class Layout:
    """Rows numbered from 0 to `size`, of which each rank owns one contiguous run."""

    def __init__(self, comm: MPI.Intracomm, local_size: int) -> None:
        self.comm = lasting(comm)
        self.counts = np.array(self.comm.allgather(local_size))
        self.starts = np.concatenate([[0], np.cumsum(self.counts)])
        self.size = int(self.starts[-1])
        self.local_size = local_size
        self.owned = slice(*map(int, self.starts[self.comm.rank : self.comm.rank + 2]))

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


class Exchange:
    """Brings each rank the rows that it names, in ascending order, and returns sums to owners."""

    def __init__(self, layout: Layout, wanted: np.ndarray) -> None:
        self._layout = layout
        cuts = np.searchsorted(wanted, layout.starts)
        requests = layout.comm.alltoall(np.split(wanted, cuts[1:-1]))
        self._wanted_counts = np.diff(cuts)
        self._served_counts = np.array([len(rows) for rows in requests])
        self._served = [_as_slice(rows - layout.owned.start) for rows in requests]
        only_own = len(wanted) == layout.local_size == self._wanted_counts[layout.comm.rank]
        self._nothing_moves = all(layout.comm.allgather(only_own))

    def fetch(self, block: Block) -> np.ndarray:
        if self._nothing_moves:
            return block
        sent = np.concatenate([block[rows] for rows in self._served])
        return self._swap(sent, self._served_counts, self._wanted_counts)

    def add(self, rows: np.ndarray) -> Block:
        """The transpose of `fetch`: each owner gets the sum of all ranks' values."""
        if self._nothing_moves:
            return rows
        received = self._swap(rows, self._wanted_counts, self._served_counts)
        block = np.zeros((self._layout.local_size, rows.shape[1]), dtype=rows.dtype)
        pieces = np.split(received, np.cumsum(self._served_counts)[:-1])
        for served, piece in zip(self._served, pieces, strict=True):
            block[served] += piece
        return block

    def _swap(self, rows: np.ndarray, sent: np.ndarray, received: np.ndarray) -> np.ndarray:
        width = rows.shape[1]
        result = np.empty((received.sum(), width), dtype=rows.dtype)
        outgoing = np.ascontiguousarray(rows), sent * width
        self._layout.comm.Alltoallv(outgoing, (result, received * width))
        return result


def _as_slice(rows: np.ndarray) -> np.ndarray | slice:
    """Ascending rows as a slice where they are a run, since NumPy then copies nothing."""
    is_run = len(rows) > 0 and rows[-1] - rows[0] + 1 == len(rows)
    return slice(rows[0], rows[-1] + 1) if is_run else rows
