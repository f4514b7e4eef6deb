"""The matrix of a kernel: polynomials between distant clusters, and dense tiles for the rest."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from feinv.core.errors import InputError
from feinv.core.kernels.expansions import Expansions, polynomials
from feinv.core.kernels.function import Kernel
from feinv.core.kernels.near import near_field
from feinv.core.kernels.partition import Partition
from feinv.core.kernels.sites import Points, Sites
from feinv.core.kernels.tiles import Batch, Tiles, merged
from feinv.core.kernels.tree import Tree
from feinv.core.layout import Block
from feinv.core.memory import require_memory
from feinv.core.parallel import anywhere, largest, together, total
from feinv.core.space import Euclidean

_LEAF = {1: 32, 2: 64, 3: 128}
"""Unknowns in a leaf, by dimension."""

_SMALL = {1: 2**22, 2: 2**25, 3: 2**25}
"""A matrix that needs no more values of its kernel than this is left dense."""

_FEW = 4
"""So is one with no more rows than this for each polynomial, whose moments would cost as much."""

_SCRUTINY = 1, 16, 256
"""How closely the fits are tested, in each attempt at passing the final check."""

_OVERHEAD = 1.3
"""Memory at the peak of the set-up, over that of the entries."""


class KernelMatrix:
    """Each source's rule applied to k(t, ·), with a row for each target t. Collective.

    This is an H² matrix, of size and cost nearly linear for a kernel that is smooth in most places.
    If `targets` is `sources` the kernel must be symmetric, and the matrix is exactly so.

    Attributes
    ----------
    nbytes
        The memory of its entries, over all ranks.
    error
        The largest error of the rows that were checked, relative to the row, in the 1-norm.
    """

    def __init__(self, kernel: Kernel, targets: Points, sources: Sites, tolerance: float) -> None:
        comm, dimension = sources.layout.comm, max(targets.dimension, sources.dimension)
        self._is_symmetric = targets is sources
        is_small = len(targets) * len(sources) * sources.rule_size <= _SMALL[dimension]
        if (
            is_small
            or tolerance < 1e-13
            or len(targets) <= _FEW * len(polynomials(sources.dimension, tolerance))
        ):
            tolerance = 0
        depth = _depth(max(len(targets), sources.layout.size) / _LEAF[dimension])
        rows = _tree(targets, depth if tolerance else _depth(len(targets) / 192))
        columns = rows
        if not self._is_symmetric:
            columns = _tree(sources, depth if tolerance else _depth(len(sources) / 192))
        some = targets.at(np.arange(min(8, len(targets))))
        sizes = sources.choose_rule(lambda: _row_sums(kernel, some, columns))
        typical = max(sizes.min(), 1e-3 * sizes.max())
        exact = Partition(kernel, rows, columns, 0, typical / sources.measure, 0)
        attempts = [replace(exact, tolerance=tolerance / n**0.25, scrutiny=n) for n in _SCRUTINY]
        for partition in [*attempts, exact] if tolerance else [exact]:
            self._far, self.error = None, 0.0
            _require_room(partition)
            fits, pairs = partition.divide()
            if not partition.tolerance:
                break
            self._far = _Far(partition, fits)
            del fits
            self.error = self._check(partition, targets, pairs, typical)
            if self.error <= tolerance:
                break
        self._near = near_field(kernel, rows, columns, pairs)
        self.nbytes = int(total(comm, self._near.nbytes + (self._far.nbytes if self._far else 0)))

    def apply(self, block: Block) -> Block:
        if self._is_symmetric:
            return self.apply_transpose(block)
        result = self._near.apply(block)
        return result + self._far.apply(block) if self._far else result

    def apply_transpose(self, block: Block) -> Block:
        result = self._near.apply_transpose(block)
        if self._is_symmetric:
            result += self._near.apply(block)
        return result + self._far.apply(block, transposed=True) if self._far else result

    def _check(
        self, partition: Partition, targets: Points, dense: np.ndarray, typical: float
    ) -> float:
        """The error of the fitted part of some whole rows, which no fit has seen."""
        assert self._far is not None
        tree, sources, comm = partition.targets, partition.sources.own, partition.comm
        places = np.random.default_rng(partition.scrutiny).integers(tree.size, size=64)
        places = places[tree.members(places) < len(targets)][:16]
        sites, leaves = tree.members(places), places // (tree.size >> tree.depth)
        t = targets.at(sites)[:, None, None]
        dense = np.hstack([dense, dense[::-1]]) if self._is_symmetric else dense
        i, j = np.hstack(comm.allgather(dense[:, np.isin(dense[0], leaves)]))
        own = partition.sources.shares.indices
        is_dense = np.column_stack([np.isin(own, j[i == leaf]) for leaf in leaves])

        def tiles() -> Iterator[Batch]:
            for run in sources.runs(len(sites)):
                points, sums = sources.rule(run)
                values = partition.kernel(t, points[..., None])
                values = np.where(is_dense[run, None], 0, values).reshape(-1, len(sites))
                values = (sums @ values).reshape(len(run), -1, len(sites))
                yield Batch(sources.numbers[run], np.indices(is_dense[run].shape)[1], (values,))

        with together(comm, "The kernel"):
            batches = merged(tiles())
        probes = Euclidean(len(sites), comm)
        rows = Tiles(sources.sites.layout, probes, batches).apply(np.eye(len(sites))[probes.owned])
        del batches
        numbers = targets.shares.take(targets.numbers[:, 0], sites)
        units = (targets.layout.indices[:, None] == numbers).astype(float)
        errors = total(comm, np.abs(self._far.apply(units, transposed=True) - rows).sum(axis=0))
        sizes = np.maximum(total(comm, np.abs(rows).sum(axis=0)), max(typical, 1e-300))
        return float((errors / sizes).max()) if np.isfinite(errors).all() else np.inf


class _Far:
    """The fitted blocks: from moments of the sources to polynomials at the targets."""

    def __init__(self, partition: Partition, fits: list[list[Batch]]) -> None:
        targets, sources = partition.targets, partition.sources
        comm, self._is_symmetric = sources.sites.layout.comm, targets is sources
        shapes = [(fit.shape[0], fit.shape[-1]) for step in fits for fit in step]
        sizes = np.array([(1, 1), *shapes], dtype=float)
        m, n = (int(largest(comm, sizes if self._is_symmetric else each)) for each in sizes.T)
        rows = Expansions(targets, partition.basis(targets), m)
        columns = rows if self._is_symmetric else Expansions(sources, partition.basis(sources), n)
        self._rows, self._columns, self._couplings = rows, columns, []
        for step, found in enumerate(fits):
            if not anywhere(comm, bool(found)):
                continue
            batches = []
            for fit in found:
                (i, j, factors), (m, *_, n) = fit, fit.shape
                if self._is_symmetric:
                    factors[0][i == j] /= 2
                batches.append(Batch(rows.numbers(i, m), columns.numbers(j, n), factors))
            up, down = partition.levels(step)
            tiles = Tiles(rows.layouts[up], columns.layouts[down], batches)
            self._couplings.append((up, down, tiles))
        self.nbytes = sum(part.nbytes for part in {rows, columns})
        self.nbytes += sum(tiles.nbytes for *_, tiles in self._couplings)

    def apply(self, block: Block, *, transposed: bool = False) -> Block:
        into, out_of = (self._columns, self._rows) if transposed else (self._rows, self._columns)
        moments = out_of.gather(block)
        sums = [layout.zeros(block.shape[1]) for layout in into.layouts]
        for row, column, tiles in self._couplings:
            if self._is_symmetric or not transposed:
                sums[row] += tiles.apply(moments[column])
            if self._is_symmetric or transposed:
                sums[column] += tiles.apply_transpose(moments[row])
        return into.spread(sums)


def _depth(leaves: float) -> int:
    return max(0, round(np.log2(leaves)))


def _tree(sites: Sites, depth: int) -> Tree:
    return Tree(sites, min(depth, len(sites).bit_length() - 1))


def _row_sums(kernel: Kernel, t: np.ndarray, sources: Tree) -> np.ndarray:
    """The sums of the rows of these targets, and below them the sums of their magnitudes."""
    comm, sums = sources.sites.layout.comm, np.zeros((2, t.shape[1]))
    with together(comm, "The kernel"):
        for run in sources.own.runs(t.shape[1]):
            tiles = sources.own.entries(kernel, np.repeat(t[:, None], len(run), axis=1), run)
            sums += [tiles.sum(axis=(0, 1)), np.abs(tiles).sum(axis=(0, 1))]
    return total(comm, sums)


def _require_room(partition: Partition) -> None:
    rows, columns = (tree.sites.layout for tree in (partition.targets, partition.sources))
    what = f"The {rows.size:,} × {columns.size:,} matrix of this kernel, after compression,"
    remedy = "Use a coarser mesh, a larger tolerance or more machines."
    try:
        require_memory(rows.comm, _OVERHEAD * 8 * rows.size * columns.size, what, remedy)
    except InputError:  # only then is a survey worth its time
        require_memory(rows.comm, _OVERHEAD * partition.estimate_bytes(), what, remedy)
