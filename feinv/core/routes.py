"""Rows that travel once between the ranks, to be sorted or searched. All of it is collective."""

import math

import numpy as np
from mpi4py import MPI

from feinv.core.parallel import total

_SAMPLES = 128
"""The keys of each rank from which the ranks' shares of a sort are estimated."""


class Route:
    """Takes each row to the rank named for it, or for −1 nowhere. Rank 0's rows arrive first."""

    def __init__(self, comm: MPI.Intracomm, ranks: np.ndarray) -> None:
        ranks = (ranks + 1).astype(np.min_scalar_type(comm.size))  # which NumPy sorts in one pass
        counts = np.bincount(ranks, minlength=comm.size + 1)
        self._comm, self._sent = comm, counts[1:]
        self._received = np.array(comm.alltoall(self._sent.tolist()))
        self._order = np.argsort(ranks, kind="stable")[counts[0] :].astype(np.int32)

    def forth(self, rows: np.ndarray) -> np.ndarray:
        return self._trade(rows.take(self._order, axis=0), self._sent, self._received)

    def back(self, answers: np.ndarray) -> np.ndarray:
        """Return an answer for each row to the place that it came from; all must have gone."""
        returned = self._trade(np.ascontiguousarray(answers), self._received, self._sent)
        placed = np.empty_like(returned)
        placed[self._order] = returned
        return placed

    def _trade(self, rows: np.ndarray, sent: np.ndarray, received: np.ndarray) -> np.ndarray:
        arrived = np.empty((received.sum(), *rows.shape[1:]), dtype=rows.dtype)
        width = math.prod(rows.shape[1:])
        self._comm.Alltoallv([rows, sent * width], [arrived, received * width])
        return arrived


def sorted_places(comm: MPI.Intracomm, keys: np.ndarray, *ties: np.ndarray) -> np.ndarray:
    """Where each of this rank's keys stands among all; equal ones are ordered by the `ties`."""
    stride = total(comm, len(keys)) // (_SAMPLES * comm.size) + 1
    samples = np.sort(np.concatenate(comm.allgather(keys[::stride])))
    cuts = [part[0] for part in np.array_split(samples, comm.size)[1:] if len(part)]
    route = Route(comm, np.searchsorted(np.array(cuts, dtype=keys.dtype), keys, side="right"))
    columns = [route.forth(column) for column in (keys, *ties)]
    order = np.lexsort(columns[::-1]) if ties else np.argsort(columns[0])
    places = np.empty(len(order), dtype=np.int64)
    places[order] = np.arange(len(order)) + (comm.exscan(len(order)) or 0)
    return route.back(places)
