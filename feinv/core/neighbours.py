"""Finds what lies close to a rank's points, among the other ranks' too."""

import math
from functools import reduce

import numpy as np
import scipy

from feinv.core.layout import Layout

_GROUPS = 512
"""A rank tells the others where its boxes are by the hulls of about so many groups of them."""


def nearby(layout: Layout, points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Ascending rows, among them all whose `points` are in one of this rank's boxes.

    Points and the boxes' corners are (n, dimension). Collective.
    """
    groups, starts, ends = _hulls(points, points)
    offers = []
    for below, above in layout.comm.allgather(_hulls(low, high)[1:]):
        meets = ((starts[..., None] <= above[:, None]) & (below[:, None] <= ends[..., None])).all(0)
        offers.append(layout.indices[meets.any(axis=1)[groups]] if meets.any() else groups[:0])
    return np.concatenate(layout.comm.alltoall(offers))


def nearest(layout: Layout, points: np.ndarray, count: int) -> np.ndarray:
    """The rows of so many points nearest to each of this rank's, itself first: (n, count).

    The points lie in the unit cube, and no two distances from one of them may be equal. Collective.
    """
    distances, near = scipy.spatial.KDTree(points).query(points, count)
    reach = np.minimum(distances[:, -1:], 2)
    del distances
    rows = nearby(layout, points, points - reach, points + reach)
    known = layout.take(points, rows)
    if len(known) > len(points):
        near = scipy.spatial.KDTree(known).query(points, count)[1]
    return rows.astype(np.int32)[near]


def hull(points: np.ndarray) -> np.ndarray:
    """The least and the greatest along a short last axis, where NumPy's own are slow."""
    corners = np.moveaxis(points, -1, 0)
    return np.array([reduce(np.minimum, corners), reduce(np.maximum, corners)])


def _hulls(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each box's group, by its place on a grid, and the groups' corners: (dimension, groups)."""
    count, dimension = low.shape
    side = math.ceil(min(_GROUPS, count / 32) ** (1 / dimension))
    groups = np.zeros(count, dtype=int)
    for x in low.T if count else []:
        lines = (x - x.min()) * ((side - 0.5) / (np.ptp(x) or 1))
        groups = side * groups + lines.astype(int)
    starts, ends = (np.full((dimension, side**dimension), limit) for limit in (np.inf, -np.inf))
    for axis in range(dimension):
        np.minimum.at(starts[axis], groups, low[:, axis])
        np.maximum.at(ends[axis], groups, high[:, axis])
    return groups, starts, ends
