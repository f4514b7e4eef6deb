"""Solves with the Schur complement on the interface between ranks."""

from functools import cached_property

import numpy as np
from mpi4py import MPI
from scipy import sparse

from feinv.core import sweeps
from feinv.core.cholesky import Cholesky, analyse, reordered
from feinv.core.space import Euclidean


class Interface:
    """Every rank factors the whole of `schur`, and names its own rows of it in `shared`.

    Sweeping that factor on every rank would keep any number of them from being over three times as
    fast as one. So once the solves have cost as much as it takes, each rank finds its share of the
    rows of the inverse, and from then on applies only those.
    """

    def __init__(self, comm: MPI.Intracomm, schur: sparse.csr_array, shared: np.ndarray) -> None:
        order = analyse(schur, schur.shape[0]).order
        self._factor = Cholesky(reordered(schur, order), len(order))
        self._shared = np.argsort(order)[shared]
        self._shares = Euclidean(len(order), comm)
        self._sweeps_left = len(order) // comm.size // sweeps.WIDEST + 1

    def solve(self, summand: np.ndarray) -> np.ndarray:
        """On this rank's shared rows, given its summand of the right-hand side there."""
        tile = sweeps.zeros(self._shares.size, summand.shape[1])
        tile[self._shared] = summand
        self._shares.comm.Allreduce(MPI.IN_PLACE, tile)
        if self._sweeps_left:
            self._sweeps_left -= 1
            return self._swept(tile)[self._shared]
        return self._shares.gather(self._inverse_rows @ tile)[self._shared]

    def _swept(self, tile: np.ndarray) -> np.ndarray:
        self._factor.forward(tile)
        self._factor.backward(tile)
        return tile

    @cached_property
    def _inverse_rows(self) -> np.ndarray:
        shares = self._shares
        units = np.eye(shares.size, shares.local_size, -shares.owned.start)
        return np.ascontiguousarray(sweeps.by_tiles(self._swept, units, shares.size).T)
