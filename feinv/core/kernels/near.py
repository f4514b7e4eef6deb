"""The part of a kernel's matrix that is stored entry by entry."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from feinv.core.kernels.function import Kernel, chunks
from feinv.core.kernels.leaves import Leaves, distinct
from feinv.core.kernels.tiles import Batch, Tiles, merged
from feinv.core.kernels.tree import Tree
from feinv.core.layout import Layout
from feinv.core.parallel import together, total
from feinv.core.progress import Progress
from feinv.core.routes import sorted_places

_WIDEST = 64
"""The most source leaves in one tile."""


def near_field(kernel: Kernel, targets: Tree, sources: Tree, pairs: np.ndarray) -> Tiles:
    """Between all ranks' pairs of leaves, (2, n); if the trees are one, with half the diagonal."""
    comm = sources.sites.layout.comm
    # Shared out along the larger tree, so that a rank touches only its part of the longer side.
    places = sorted_places(comm, *(pairs[::-1] if sources.depth > targets.depth else pairs))
    pairs = Layout.even(comm, total(comm, len(places))).put(pairs.T, places)
    i, j = pairs[np.lexsort(pairs.T[::-1])].T
    if targets is sources:
        rows, both = targets.fetch(np.concatenate([i, j]))
        columns, (i, j) = rows, np.split(both, 2)
    else:
        (rows, i), (columns, j) = targets.fetch(i), sources.fetch(j)
    # A target leaf has one tile for many source leaves, so that their common unknowns merge.
    firsts = np.flatnonzero((np.arange(len(i)) - np.searchsorted(i, i)) % _WIDEST == 0)
    widths = np.diff(firsts, append=len(i))

    def tiles(progress: Progress) -> Iterator[Batch]:
        for width in np.unique(widths):
            alike = firsts[widths == width]
            for run in chunks(len(alike), width * rows.points * columns.points // 4):
                partners = j[alike[run, None] + np.arange(width)]
                yield _tiles(kernel, rows, columns, i[alike[run]], partners)
                progress.advance(partners.size)

    with together(comm, "The kernel"), Progress("kernel quadrature", len(i)) as progress:
        batches = merged(tiles(progress))
    return Tiles(targets.sites.layout, sources.sites.layout, batches)


def _tiles(
    kernel: Kernel, targets: Leaves, sources: Leaves, leaves: np.ndarray, partners: np.ndarray
) -> Batch:
    """Between each target leaf and its row of source leaves, without the tiles that are zero."""
    i, j = np.repeat(leaves, partners.shape[1]), partners.ravel()
    t = targets.boxes[0][:, i]
    runs = chunks(len(i), targets.points * sources.points // 4)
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
    return Batch(targets.site_numbers[leaves[kept], :, 0], numbers[kept], (values[kept].mT,))
