"""Polynomials on the boxes of a tree, in which distant clusters see each other."""

import math
from functools import cache

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.linalg import qr

from feinv.core.kernels.function import chunks
from feinv.core.kernels.tiles import Batch, Tiles, merged
from feinv.core.kernels.tree import Tree
from feinv.core.layout import Block, Layout


class Polynomials:
    """Products of Chebyshev polynomials up to a total degree, the lowest degrees first.

    Attributes
    ----------
    counts
        The number of terms below each degree, from 0 to one past the highest.
    nodes, inverse
        Points of [−1, 1]^d, and the matrix from values there to coefficients.
    """

    def __init__(self, dimension: int, degree: int) -> None:
        self.degree = degree
        grid = np.indices([degree + 1] * dimension).reshape(dimension, -1)
        self.counts = np.array([math.comb(p + dimension - 1, dimension) for p in range(degree + 2)])
        self._exponents = grid[:, np.argsort(grid.sum(axis=0), kind="stable")[: len(self)]]
        # Nearly Fekete points, with the corners, where a feature first cuts into a box.
        candidates = np.cos(np.pi * grid / degree)
        bias = 1 + np.sin(np.arange(grid.shape[1])) / 100 + (grid % degree == 0).all(axis=0)
        pivots = qr(self.unit_values(candidates, len(self)).T * bias, mode="r", pivoting=True)[1]
        self.nodes = candidates[:, pivots[: len(self)]]
        self.inverse = np.linalg.inv(self.unit_values(self.nodes, len(self)))

    def __len__(self) -> int:
        return int(self.counts[-1])

    def unit_values(self, points: np.ndarray, terms: int) -> np.ndarray:
        """The first terms at points (dimension, ...) of [−1, 1]^d, along a new last axis."""
        exponents = self._exponents[:, :terms]
        factors = np.moveaxis(chebvander(points, exponents.max()), -1, 1)
        values = factors[0][exponents[0]]
        for factor, exponent in zip(factors[1:], exponents[1:], strict=True):
            values *= factor[exponent]
        return np.moveaxis(values, 0, -1)

    def values(self, points: np.ndarray, boxes: np.ndarray, terms: int) -> np.ndarray:
        """The terms of each box at its own points (dimension, boxes, n): (boxes, n, terms)."""
        low, high = boxes[..., None]
        unit = 2 * (points - low) / np.where(high > low, high - low, np.inf) - 1
        return self.unit_values(np.clip(unit, -1, 1), terms)

    def nodes_in(self, boxes: np.ndarray) -> np.ndarray:
        low, high = boxes[..., None]
        return np.minimum(low + (high - low) * (self.nodes[:, None] + 1) / 2, high)


@cache
def polynomials(dimension: int, tolerance: float) -> Polynomials:
    """Of a degree that resolves a singular kernel between boxes that do not touch."""
    return Polynomials(dimension, max(3, round(-1.5 * math.log10(tolerance))))


class Expansions:
    """The moments of a block on every cluster: its sums against the cluster's polynomials.

    A cluster's polynomials are combinations of its children's, so the cost is linear. Each level
    is shared among the ranks, in runs of clusters. All methods are collective.
    """

    def __init__(self, tree: Tree, basis: Polynomials, terms: int) -> None:
        self._basis, self._terms = basis, terms
        comm = tree.sites.layout.comm
        mine = [Layout.even(comm, 2**level).indices for level in range(tree.depth + 1)]
        self.layouts = [Layout(comm, terms * len(clusters)) for clusters in mine]
        leaves = (self._leaves(tree, run) for run in tree.own.runs(terms))
        self._steps = [Tiles(self.layouts[-1], tree.sites.layout, merged(leaves))]
        for level in reversed(range(tree.depth)):
            runs = chunks(len(mine[level]), 2 * terms * len(basis))
            parents = merged(self._parents(tree, level, mine[level][run]) for run in runs)
            self._steps.insert(0, Tiles(self.layouts[level], self.layouts[level + 1], parents))
        self.nbytes = sum(step.nbytes for step in self._steps)

    def numbers(self, clusters: np.ndarray, terms: int) -> np.ndarray:
        """The rows of the first moments of these clusters, in the layout of their level."""
        return self._terms * clusters[:, None] + np.arange(terms)

    def gather(self, block: Block) -> list[Block]:
        """The moments on each level, from the root down."""
        moments = []
        for step in reversed(self._steps):
            moments.append(block := step.apply(block))
        return moments[::-1]

    def spread(self, coefficients: list[Block]) -> Block:
        """The transpose of `gather`: the sum of all clusters' polynomials."""
        block = np.zeros_like(coefficients[0])
        for step, level in zip(self._steps, coefficients, strict=True):
            block = step.apply_transpose(block + level)
        return block

    def _leaves(self, tree: Tree, own: np.ndarray) -> Batch:
        terms, leaves = self._terms, own + tree.shares.owned.start
        points, sums = tree.own.rule(own)
        values = self._basis.values(points, tree.boxes[-1][:, :, leaves], terms)
        tiles = (sums @ values.reshape(-1, terms)).reshape(len(leaves), -1, terms)
        return Batch(self.numbers(leaves, terms), tree.own.numbers[own], (tiles.mT,))

    def _parents(self, tree: Tree, level: int, parents: np.ndarray) -> Batch:
        basis, terms, boxes = self._basis, self._terms, tree.boxes
        children = (2 * parents[:, None] + np.arange(2)).ravel()
        nodes = basis.nodes_in(boxes[level + 1][:, :, children])
        values = basis.values(nodes, boxes[level][:, :, children // 2], terms)
        tiles = (basis.inverse[:terms] @ values).reshape(len(parents), 2 * terms, terms)
        return Batch(
            self.numbers(parents, terms), self.numbers(2 * parents, 2 * terms), (tiles.mT,)
        )
