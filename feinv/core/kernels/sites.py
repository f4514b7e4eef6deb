"""The places between which a kernel acts."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from feinv.core.kernels.function import Kernel
from feinv.core.layout import Layout
from feinv.core.routes import sorted_places


class Sites(ABC):
    """Small shapes, each with a rule that turns a function into a value for each of its unknowns.

    Each rank passes its own. They are numbered by their keys, so in no way that depends on the
    ranks, and shared out evenly. Methods take `nodes` as (dimension, ..., nodes of a site).

    Attributes
    ----------
    shares
        The sites of each rank.
    nodes
        The points that span each: (sites, dimension, nodes).
    numbers
        The rows of `layout` to which each contributes: (sites, unknowns).
    rule_size
        The number of points in each rule.
    measure
        The sum of all weights.
    """

    measure: float
    rule_size = 1

    def __init__(self, layout: Layout, keys: np.ndarray, nodes: np.ndarray, numbers: np.ndarray):
        places = sorted_places(layout.comm, keys)
        self.layout, self.dimension = layout, nodes.shape[1]
        self.shares = Layout.even(layout.comm, Layout(layout.comm, len(keys)).size)
        self.nodes, self.numbers = (self.shares.put(rows, places) for rows in (nodes, numbers))

    def __len__(self) -> int:
        return self.shares.size

    @abstractmethod
    def rule(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points (dimension, ..., q) and weights (..., q, unknowns)."""

    def choose_rule(self, row_sums: Callable[[], np.ndarray]) -> np.ndarray:
        """Settle on a rule, by what it gives for ∫ k and ∫ |k| at some t; return the latter."""
        return row_sums()[1]

    def close_calls(
        self, kernel: Kernel, t: np.ndarray, nodes: np.ndarray, boxes: np.ndarray
    ) -> "CloseCalls | None":
        """Where `rule` is not good enough for k(t, ·), what it should have given.

        Each row of sites, whose `boxes` are (2, dimension, tiles, n), meets the points in its row
        of t, (dimension, tiles, m).
        """
        return None


class CloseCalls(NamedTuple):
    """Pairs of a site and a point, by their places in a tile, and a row of values for each."""

    tile: np.ndarray
    site: np.ndarray
    point: np.ndarray
    values: np.ndarray


class Points(Sites):
    """A point for each row of a layout, as (rows, dimension)."""

    def __init__(self, layout: Layout, coordinates: np.ndarray, keys: np.ndarray) -> None:
        super().__init__(layout, keys, coordinates[:, :, None], layout.indices[:, None])
        self.measure = len(self)

    def rule(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return nodes, np.ones((*nodes.shape[1:], 1))

    def at(self, sites: np.ndarray) -> np.ndarray:
        """The places of any sites: (dimension, sites). Collective."""
        return np.ascontiguousarray(self.shares.take(self.nodes[:, :, 0], sites).T)
