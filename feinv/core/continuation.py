"""The schedule on which sharp steps are narrowed.

A narrow step has no slope far from its threshold, so an optimiser would stay where it starts. It
therefore solves the problem with wide steps first, and each narrower one from the last solution.
A map offers such a sequence through `Map.stages`.
"""

import numpy as np
from mpi4py import MPI

from feinv.core.layout import Block
from feinv.core.parallel import largest

_RATIO = 0.6
"""No stage is narrower than this share of the one before, so that their slopes overlap."""

_REACH = 1.3
"""The first step extends this far past the start; at its very end it would have no slope."""

_LEAST_WIDENING = 8


def first_width(comm: MPI.Intracomm, start: Block, thresholds: np.ndarray, width: float) -> float:
    """A width at which each step has a slope at every node of the column `start`. Collective."""
    return max(_REACH * largest(comm, np.abs(start - thresholds)), _LEAST_WIDENING * width)


def widths(widest: float, narrowest: float) -> np.ndarray:
    """A geometric sequence from `widest` down to `narrowest`, which it leaves out."""
    count = max(0, int(np.ceil(np.log(narrowest / widest) / np.log(_RATIO))))
    return np.geomspace(widest, narrowest, count, endpoint=False)
