"""Divides a kernel's matrix into blocks on which it is a polynomial, and small dense ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from mpi4py import MPI

from feinv.core.kernels.expansions import Polynomials, polynomials
from feinv.core.kernels.function import Kernel, chunks
from feinv.core.kernels.tiles import Batch, merged
from feinv.core.kernels.tree import Tree
from feinv.core.layout import Layout
from feinv.core.parallel import together, total
from feinv.core.progress import Progress

_LEAST_PROBES = 2**17
"""The blocks of one step are tested at no fewer entries than this, all told."""

_PEAK = 16
"""A single entry may err by so many times the mean that is allowed."""

_SCREEN_ABOVE = 1000
"""Fits with more coefficients than this are only tried where a cheap test gives hope."""

_SURVEYED = 384
"""The blocks of each step from which the size of the whole is estimated."""


@dataclass(frozen=True)
class Partition:
    """Pairs of a target and a source cluster are halved both ways until a polynomial fits.

    Nothing is assumed about where the kernel is smooth: each block is tested, also at entries
    that the fit has not seen. All methods are collective, and each rank takes a share of each step.

    Attributes
    ----------
    tolerance, floor
        On average a fit may err by `tolerance` times the mean size of its block, or times
        `floor` if that is larger. With no tolerance nothing is fitted.
    scrutiny
        The entries tested in a block, for each of its rows and columns.

    If `targets` is `sources`, only the upper triangle of blocks is covered.
    """

    kernel: Kernel
    targets: Tree
    sources: Tree
    tolerance: float
    floor: float
    scrutiny: int

    @property
    def comm(self) -> MPI.Intracomm:
        return self.sources.shares.comm

    @property
    def steps(self) -> range:
        return range(max(self.targets.depth, self.sources.depth) + 1)

    def levels(self, step: int) -> tuple[int, int]:
        return min(step, self.targets.depth), min(step, self.sources.depth)

    def basis(self, tree: Tree) -> Polynomials:
        return polynomials(tree.sites.dimension, self.tolerance)

    def divide(self) -> tuple[list[list[Batch]], np.ndarray]:
        """This rank's fits of each step, and its pairs of leaves that are left, (2, n).

        A fit holds coefficients, and in place of rows and columns the numbers of its clusters.
        """
        pairs, fits = self._roots(), []
        with Progress("kernel compression", len(self.steps)) as progress:
            for step in self.steps:
                found, pairs = self._try(step, self._halves(step, pairs))
                fits.append(found)
                progress.advance()
        return fits, pairs

    def estimate_bytes(self) -> float:
        """The size of the blocks, from a random part of each step."""
        pairs, weight, size = self._roots(), 1.0, 0.0
        for step in self.steps:
            pairs = self._halves(step, pairs)
            if (held := Layout(self.comm, pairs.shape[1])).size > _SURVEYED:
                weight *= held.size / _SURVEYED
                chosen = np.random.default_rng(step).choice(held.size, _SURVEYED, False)
                pairs = pairs[:, np.isin(held.indices, chosen)]
            found, pairs = self._try(step, pairs)
            size += weight * sum(batch.nbytes for batch in found)
        tile = 8 * self.targets.own.points * self.sources.sites.layout.size / 2**self.sources.depth
        return total(self.comm, size + weight * pairs.shape[1] * tile)

    def _roots(self) -> np.ndarray:
        return np.zeros((2, int(self.comm.rank == 0)), dtype=int)

    def _halves(self, step: int, pairs: np.ndarray) -> np.ndarray:
        """The blocks of this step, within those that the one before has left."""
        ways = np.array([[1 + (0 < step <= tree.depth)] for tree in (self.targets, self.sources)])
        parts = np.indices(tuple(ways.ravel())).reshape(2, 1, -1)
        pairs = ((ways * pairs)[:, :, None] + parts).reshape(2, -1)
        return pairs[:, pairs[0] <= pairs[1]] if self.targets is self.sources else pairs

    def _try(self, step: int, pairs: np.ndarray) -> tuple[list[Batch], np.ndarray]:
        """This rank's fits, and its pairs that have none, once all are shared out evenly."""
        trees, levels = (self.targets, self.sources), self.levels(step)
        sizes = np.array([t.size >> level for t, level in zip(trees, levels, strict=True)])
        terms = len(self.basis(trees[0])) * len(self.basis(trees[1])) if self.tolerance else np.inf
        entries = np.prod([t.width << t.depth - k for t, k in zip(trees, levels, strict=True)])
        held = Layout(self.comm, pairs.shape[1])
        mine = Layout.even(self.comm, held.size).put(pairs.T, held.indices).T
        if terms > 3 * entries or not held.size:
            return [], mine
        wanted = max(self.scrutiny * sizes.sum(), _LEAST_PROBES // held.size)
        random = np.random.default_rng([step, self.scrutiny])
        probes = []
        for tree, level, size, side in zip(trees, levels, sizes, mine, strict=True):
            clusters, which = np.unique(side, return_inverse=True)
            places = _spread_out(random, size, int(np.sqrt(wanted)))
            probes.append((tree.centres(level, clusters, places), which))
        is_left = np.ones(mine.shape[1], dtype=bool)

        def fits() -> Iterator[Batch]:
            hopeful = np.flatnonzero(is_left)
            if terms > _SCREEN_ABOVE:
                runs = chunks(len(hopeful), 12 * int(np.sqrt(terms)))
                passed = [self._screen(levels, mine[:, run]) for run in runs]
                hopeful = np.flatnonzero(np.concatenate([is_left[:0], *passed]))
            for run in chunks(len(hopeful), max(int(terms), wanted) // 4):
                blocks = mine[:, hopeful[run]]
                t, s = (centres[:, which[hopeful[run]]] for centres, which in probes)
                coefficients, allowed, is_good = self._fit(levels, blocks, t, s)
                kept = self._needed_terms(coefficients, allowed)
                is_left[hopeful[run]] = ~is_good
                for m, n in np.unique(kept[:, is_good & kept.all(axis=0)], axis=1).T:
                    alike = is_good & (kept[0] == m) & (kept[1] == n)
                    cut = coefficients[alike, :m, :n]
                    yield from _factored(blocks[:, alike], cut, allowed[alike])

        with together(self.comm, "The kernel"), np.errstate(all="ignore"):
            found = merged(fits())
        return found, mine[:, is_left]

    def _screen(self, levels: tuple[int, int], pairs: np.ndarray) -> np.ndarray:
        """Whether polynomials resolve a few rows and a few columns of each block."""
        rows, columns = self.basis(self.targets), self.basis(self.sources)
        t = rows.nodes_in(self.targets.boxes[levels[0]][:, :, pairs[0]])
        s = columns.nodes_in(self.sources.boxes[levels[1]][:, :, pairs[1]])
        some_rows = self.kernel(t[:, :, :: -(-len(rows) // 6), None], s[:, :, None])
        some_columns = self.kernel(t[:, :, None], s[:, :, :: -(-len(columns) // 6), None])
        has_hope = np.ones(pairs.shape[1], dtype=bool)
        for basis, values in (columns, some_rows), (rows, some_columns):
            highest = np.linalg.norm(values @ basis.inverse[basis.counts[-2] :].T, axis=2)
            has_hope &= highest.mean(axis=1) <= 3 * self._allowed(values)
        return has_hope

    def _allowed(self, values: np.ndarray) -> np.ndarray:
        return self.tolerance * np.maximum(np.abs(values).mean(axis=(1, 2)), self.floor)

    def _fit(
        self, levels: tuple[int, int], pairs: np.ndarray, t: np.ndarray, s: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Coefficients, the error allowed to each block, and whether it is met between t and s."""
        rows, columns = self.basis(self.targets), self.basis(self.sources)
        t_box = self.targets.boxes[levels[0]][:, :, pairs[0]]
        s_box = self.sources.boxes[levels[1]][:, :, pairs[1]]
        values = self.kernel(rows.nodes_in(t_box)[..., None], columns.nodes_in(s_box)[:, :, None])
        coefficients = rows.inverse @ values @ columns.inverse.T
        allowed = self._allowed(values)

        if len(t) == len(s):  # the closest pairs, where a narrow peak would be
            t = np.dstack([np.clip(s_box.mean(axis=0), *t_box), t])
            s = np.dstack([np.clip(t[:, :, :: -(-t.shape[2] // 3)], *s_box[..., None]), s])
        misses = self.kernel(t[..., None], s[:, :, None])
        left = rows.values(t, t_box, len(rows)) @ coefficients
        misses -= left @ columns.values(s, s_box, len(columns)).mT
        misses = np.abs(misses).reshape(len(misses), -1)
        is_good = np.isfinite(allowed) & (misses.mean(axis=1) <= allowed / 2)
        is_good &= misses.max(axis=1) <= _PEAK * allowed
        # The highest terms show what only the nodes have met, such as a jump across a corner.
        for highest in coefficients[:, rows.counts[-2] :], coefficients[:, :, columns.counts[-2] :]:
            is_good &= np.linalg.norm(highest, axis=(1, 2)) <= _PEAK * allowed
        return coefficients, allowed, is_good

    def _needed_terms(self, coefficients: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """How many rows and columns of each block's coefficients matter."""
        kept = []
        for tree, sums in (self.targets, "bij,bij->bi"), (self.sources, "bij,bij->bj"):
            counts, squares = self.basis(tree).counts, np.einsum(sums, coefficients, coefficients)
            tails = np.cumsum(squares[:, ::-1], axis=1)[:, ::-1][:, counts[:-1]]
            needed = counts[(tails > allowed[:, None] ** 2).sum(axis=1)]
            kept.append(np.minimum(needed + -needed % 4, counts[-1]))  # few shapes, large batches
        return np.array(kept)


def _factored(pairs: np.ndarray, blocks: np.ndarray, allowed: np.ndarray) -> Iterator[Batch]:
    """The blocks, each as a product of two thin factors if that is accurate and much smaller."""
    is_whole = np.ones(len(blocks), dtype=bool)
    if (width := min(blocks.shape[1:]) // 3) >= 12:
        sketch = np.random.default_rng(0).standard_normal((blocks.shape[2], min(width, 48)))
        ranges = np.linalg.qr(blocks @ sketch)[0]
        projected = ranges.mT @ blocks
        squares, vectors = np.linalg.eigh(projected @ projected.mT)
        needed = (np.cumsum(squares, axis=1) > allowed[:, None] ** 2 / 4).sum(axis=1)
        ranks = needed + 4 - needed % 4
        for rank in np.unique(ranks):
            alike = np.flatnonzero(ranks == rank)
            turn = vectors[alike, :, -rank:]
            left, right = ranges[alike] @ turn, turn.mT @ projected[alike]
            good = np.linalg.norm(blocks[alike] - left @ right, axis=(1, 2)) <= allowed[alike]
            is_whole[alike[good]] = False
            yield Batch(pairs[0, alike[good]], pairs[1, alike[good]], (left[good], right[good]))
    yield Batch(pairs[0, is_whole], pairs[1, is_whole], (blocks[is_whole],))


def _spread_out(random: np.random.Generator, size: int, count: int) -> np.ndarray:
    """A random place in each of `count` equal parts of range(size)."""
    return np.unique(((np.arange(count) + random.random(count)) * size / count).astype(int))
