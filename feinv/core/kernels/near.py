"""The part of a kernel's matrix that is stored entry by entry."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from feinv.core.kernels.function import Kernel, chunks
from feinv.core.kernels.sites import Tree, distinct
from feinv.core.kernels.tiles import Batch, Tiles, merged, share
from feinv.core.parallel import together
from feinv.core.progress import Progress

_WIDEST = 64
"""The most source leaves in one tile."""


def near_field(kernel: Kernel, targets: Tree, sources: Tree, pairs: np.ndarray) -> Tiles:
    """The matrix between pairs of leaves, (2, n); if the trees are one, with half its diagonal."""
    comm = sources.sites.layout.comm
    i, j = share(comm, pairs.T[np.lexsort(pairs[::-1])]).T
    # A target leaf has one tile for many source leaves, so that their common unknowns merge.
    firsts = np.flatnonzero((np.arange(len(i)) - np.searchsorted(i, i)) % _WIDEST == 0)
    widths = np.diff(firsts, append=len(i))

    def tiles(progress: Progress) -> Iterator[Batch]:
        for width in np.unique(widths):
            alike = firsts[widths == width]
            for run in chunks(len(alike), width * targets.leaf_points * sources.leaf_points // 4):
                partners = j[alike[run, None] + np.arange(width)]
                yield _tiles(kernel, targets, sources, i[alike[run]], partners)
                progress.advance(partners.size)

    with together(comm, "The kernel"), Progress("kernel quadrature", len(i)) as progress:
        batches = merged(tiles(progress))
    return Tiles(targets.sites.layout, sources.sites.layout, batches)


def _tiles(
    kernel: Kernel, targets: Tree, sources: Tree, leaves: np.ndarray, partners: np.ndarray
) -> Batch:
    """Between each target leaf and its row of source leaves, without the tiles that are zero."""
    i, j = np.repeat(leaves, partners.shape[1]), partners.ravel()
    t = targets.sites.low[:, targets.members[i]]
    runs = chunks(len(i), targets.leaf_points * sources.leaf_points // 4)
    values = np.concatenate([sources.entries(kernel, t[:, run], j[run]) for run in runs])
    if targets is sources:
        values[i == j] /= 2
    numbers, places = distinct(sources.numbers[partners].reshape(len(leaves), -1))
    places = (places + numbers.shape[1] * np.arange(len(leaves))[:, None]).ravel()
    sums = sparse.csc_array(
        (np.ones(len(places)), places, np.arange(len(places) + 1)), (numbers.size, len(places))
    )
    values = (sums @ values.reshape(len(places), -1)).reshape(*numbers.shape, -1)
    values *= targets.is_real[leaves, None]
    kept = values.any(axis=(1, 2))
    rows = targets.sites.numbers[targets.members[leaves[kept]], 0]
    return Batch(rows, numbers[kept], (values[kept].mT,))
