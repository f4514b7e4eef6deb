"""The smallest clusters of sites, and a kernel's entries on them."""

import numpy as np
from scipy import sparse

from feinv.core.kernels.function import Kernel, chunks, require_finite
from feinv.core.kernels.sites import Sites
from feinv.core.neighbours import hull


class Leaves:
    """Those that one rank holds, given by the numbers of their sites, (leaves, n).

    So that all have one shape, a few sites come again, with no weight and a number past the last.
    Only making them is collective.

    Attributes
    ----------
    is_real
        Whether each site counts: (leaves, n).
    boxes
        The low and high corners of each site: (2, dimension, leaves, n).
    site_numbers
        The unknowns of each site: (leaves, n, unknowns).
    numbers
        The unknowns of each leaf, some of them only padding.
    """

    def __init__(self, sites: Sites, members: np.ndarray) -> None:
        self.sites, self.members, self.is_real = sites, members, members < len(sites)
        nodes, self.site_numbers = (
            sites.shares.take(rows, members % len(sites)) for rows in (sites.nodes, sites.numbers)
        )
        self._nodes = np.ascontiguousarray(np.moveaxis(nodes, 2, 0))
        self.boxes = hull(self._nodes)
        width = members.shape[1] * sites.numbers.shape[1]
        self.numbers, places = distinct(self.site_numbers.reshape(len(members), width))
        self._places = places.reshape(self.site_numbers.shape)

    @property
    def points(self) -> int:
        """The size of each leaf's rule."""
        return self.members.shape[1] * self.sites.rule_size

    def runs(self, targets: int) -> list[np.ndarray]:
        """The leaves, in runs of a size to be met with so many targets."""
        leaves = np.arange(len(self.members))
        return [leaves[run] for run in chunks(len(leaves), targets * self.points)]

    def rule(self, leaves: np.ndarray) -> tuple[np.ndarray, sparse.csc_array]:
        """Points (dimension, leaves, n), and the matrix from their values to the `numbers`."""
        points, weights = self.sites.rule(self._nodes[:, leaves])
        weights = weights * self.is_real[leaves, :, None, None]
        width = self.numbers.shape[1]
        rows = self._places[leaves] + width * np.arange(len(leaves), dtype=np.int32)[:, None, None]
        rows = np.broadcast_to(rows[:, :, None], weights.shape).ravel()
        starts = np.arange(0, weights.size + 1, weights.shape[3], dtype=np.int32)
        sums = sparse.csc_array(
            (weights.ravel(), rows, starts), (width * len(leaves), len(starts) - 1)
        )
        return points.reshape(len(points), len(leaves), -1), sums

    def entries(self, kernel: Kernel, t: np.ndarray, leaves: np.ndarray) -> np.ndarray:
        """The rule of each leaf applied to k(t, ·) for each of its t: (leaves, unknowns, m)."""
        points, sums = self.rule(leaves)
        m = t.shape[2]
        pairs = t[:, :, None, :], points[:, :, :, None]
        values = kernel(*pairs)
        close = self.sites.close_calls(kernel, t, self._nodes[:, leaves], self.boxes[:, :, leaves])
        if close is not None:
            by_site = values.reshape(len(leaves), -1, self.sites.rule_size, m)
            by_site[close.tile, close.site, :, close.point] = 0
        require_finite(values, *pairs)
        tiles = (sums @ values.reshape(-1, m)).reshape(len(leaves), -1, m)
        if close is not None:
            site = leaves[close.tile], close.site
            places = close.tile[:, None], self._places[site], close.point[:, None]
            np.add.at(tiles, places, close.values * self.is_real[site][:, None])
        return tiles


def distinct(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct numbers of each row, padded with one of them, and each number's place there."""
    order = np.argsort(numbers, axis=1)
    ordered = np.take_along_axis(numbers, order, axis=1)
    ranks = np.cumsum(np.diff(ordered, axis=1, prepend=ordered[:, :1]) > 0, axis=1)
    each = np.repeat(ordered[:, :1], ranks.max(initial=0) + 1, axis=1)
    np.put_along_axis(each, ranks, ordered, axis=1)
    places = np.empty(numbers.shape, dtype=np.int32)
    np.put_along_axis(places, order, ranks, axis=1)
    return each, places
