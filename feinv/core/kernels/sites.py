"""The places between which a kernel acts, and their division into clusters."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from feinv.core.kernels.function import Kernel, chunks, require_finite
from feinv.core.kernels.tiles import share
from feinv.core.layout import Layout


class Sites(ABC):
    """Small boxes, each with a rule that turns a function into a value for each of its unknowns.

    Every rank knows all sites, sorted by keys that do not depend on the number of ranks.

    Attributes
    ----------
    low, high
        The corners of the boxes: (dimension, sites).
    numbers
        The rows of `layout` to which each site contributes: (sites, unknowns).
    rule_size
        The number of points in each rule.
    measure
        The sum of all weights.
    """

    layout: Layout
    low: np.ndarray
    high: np.ndarray
    numbers: np.ndarray
    measure: float
    rule_size = 1

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def dimension(self) -> int:
        return len(self.low)

    @abstractmethod
    def rule(self, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points (dimension, *sites.shape, q) and weights (*sites.shape, q, unknowns)."""

    def choose_rule(self, row_sums: Callable[[], np.ndarray]) -> np.ndarray:
        """Settle on a rule, by what it gives for ∫ k and ∫ |k| at some t; return the latter."""
        return row_sums()[1]

    def close_calls(self, kernel: Kernel, t: np.ndarray, sites: np.ndarray) -> "CloseCalls | None":
        """Where `rule` is not good enough for k(t, ·), what it should have given.

        Each row of `sites`, (tiles, n), meets the points in its row of t, (dimension, tiles, m).
        """
        return None


class CloseCalls(NamedTuple):
    """Pairs of a site and a point, by their places in a tile, and a row of values for each."""

    tile: np.ndarray
    site: np.ndarray
    point: np.ndarray
    values: np.ndarray


class Points(Sites):
    """A point for each row of a layout; each rank passes its own, as (rows, dimension)."""

    def __init__(self, layout: Layout, coordinates: np.ndarray, keys: np.ndarray) -> None:
        order = np.argsort(layout.gather(keys))
        self.layout, self.numbers, self.measure = layout, order[:, None], len(order)
        self.low = self.high = np.ascontiguousarray(layout.gather(coordinates)[order].T)

    def rule(self, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.low[:, sites, None], np.ones((*sites.shape, 1, 1))


class Tree:
    """Sites halved `depth` times, each cluster across its longest side.

    So that all leaves have one shape, a few sites are repeated with no weight.

    Attributes
    ----------
    members, is_real
        The sites of each leaf, and whether they count: (leaves, n).
    numbers
        The unknowns of each leaf, some of them only padding.
    boxes
        For each level, the low and high corners of its clusters: (2, dimension, clusters).
        Cluster i has the children 2i and 2i + 1.
    """

    def __init__(self, sites: Sites, depth: int) -> None:
        self.sites, self.depth, count = sites, depth, len(sites)
        padded = np.arange(count + -count % 2**depth)
        centres = (sites.low + sites.high)[:, padded % count]
        centres -= centres.min(axis=1, keepdims=True)
        # As whole numbers, so that rounding errors cannot break a tie differently on other ranks.
        centres = np.rint(centres * (2**30 / (centres.max() or 1))).astype(np.int32)
        for level in range(depth):
            clusters = centres.reshape(len(centres), 2**level, -1)
            size = clusters.shape[2]
            along = clusters[np.ptp(clusters, axis=2).argmax(axis=0), np.arange(2**level)]
            order = np.argpartition(along, size // 2, axis=1) + size * np.arange(2**level)[:, None]
            padded, centres = padded[order.ravel()], centres.take(order.ravel(), axis=1)
        padded = padded.reshape(2**depth, -1)
        self.members, self.is_real = padded % count, padded < count
        low, high = sites.low[:, self.members], sites.high[:, self.members]
        self.boxes: list[np.ndarray] = []
        for level in reversed(range(depth + 1)):
            low = low.reshape(len(low), 2**level, -1).min(axis=2)
            high = high.reshape(len(high), 2**level, -1).max(axis=2)
            self.boxes.insert(0, np.array([low, high]))
        self.numbers, places = distinct(sites.numbers[self.members].reshape(2**depth, -1))
        self._places = places.reshape(*self.members.shape, -1)

    @property
    def leaf_points(self) -> int:
        return self.members.shape[1] * self.sites.rule_size

    def runs(self, targets: int) -> list[np.ndarray]:
        """This rank's share of the leaves, in runs of a size to be met with so many targets."""
        mine = share(self.sites.layout.comm, np.arange(len(self.members)))
        return [mine[run] for run in chunks(len(mine), targets * self.leaf_points)]

    def centres(self, level: int, clusters: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Of the sites at these places in each cluster: (dimension, clusters, places)."""
        sites = self.members.reshape(2**level, -1)[clusters[:, None], places]
        return (self.sites.low[:, sites] + self.sites.high[:, sites]) / 2

    def rule(self, leaves: np.ndarray) -> tuple[np.ndarray, sparse.csc_array]:
        """Points (dimension, leaves, n), and the matrix from their values to the `numbers`."""
        points, weights = self.sites.rule(self.members[leaves])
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
        close = self.sites.close_calls(kernel, t, self.members[leaves])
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
    each = np.repeat(ordered[:, :1], ranks.max() + 1, axis=1)
    np.put_along_axis(each, ranks, ordered, axis=1)
    places = np.empty(numbers.shape, dtype=np.int32)
    np.put_along_axis(places, order, ranks, axis=1)
    return each, places
