"""Independent noise, plus a few patterns of unknown strength."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from feinv.core.errors import InputError
from feinv.core.gaussian import GaussianMeasure, row_squares
from feinv.core.layout import Block
from feinv.core.random import Random, scramble
from feinv.core.space import Euclidean, same_everywhere


class SystematicNoise(GaussianMeasure):
    """std·ε + Σ ξₖ patterns[k], for independent standard normal ε and ξ.

    This integrates out a drift, an offset or a calibration constant, with no further unknowns and
    no data-by-data matrix.

    Parameters
    ----------
    std
        A number, or one for each datum.
    patterns
        A list of arrays like the data, each the effect of one standard deviation of an error.
    comm
        The ranks of the forward model.
    """

    has_precision = True

    def __init__(self, std: Any, patterns: Any, *, comm: MPI.Intracomm = MPI.COMM_WORLD) -> None:
        patterns = np.atleast_2d(same_everywhere(comm, "patterns", patterns))
        if not patterns.size:
            raise InputError("patterns must hold at least one array like the data.")
        patterns = patterns.reshape(len(patterns), -1)
        super().__init__(space := Euclidean(patterns.shape[1], comm))
        std = same_everywhere(comm, "std", std)
        self._std = space.read(std.ravel() if std.ndim else std, "std")
        if std.min() <= 0:
            raise InputError(f"std must be positive; got {std.min():g}.")
        self._patterns = patterns.T[space.owned].copy()
        vectors, sizes, _ = np.linalg.svd(patterns.T / std.reshape(-1, 1), full_matrices=False)
        self._lost = vectors[space.owned] * sizes / np.hypot(1, sizes) / self._std

    def covariance(self, block: Block) -> Block:
        return self._std**2 * block + self._patterns @ self.space.pair(self._patterns, block)

    def precision(self, block: Block) -> Block:
        return block / self._std**2 - self._lost @ self.space.pair(self._lost, block)

    def deviations(self, random: Random, draws: Sequence[int]) -> Block:
        keys = scramble(np.arange(self._patterns.shape[1], dtype=np.uint64))
        strengths = random.child("patterns").normal(keys, draws)
        return self._std * self.space.white_noise(random, draws) + self._patterns @ strengths

    def exact_variance(self) -> Block:
        return self._std**2 + row_squares(self._patterns)

    def plus_white(self, alpha: float) -> GaussianMeasure:
        std, patterns = (self.space.gather(block) for block in (self._std, self._patterns))
        return SystematicNoise(np.sqrt(std**2 + alpha), patterns.T, comm=self.space.comm)

    @property
    def floor(self) -> GaussianMeasure:
        return self
