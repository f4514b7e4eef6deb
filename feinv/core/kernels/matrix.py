"""The matrix of a kernel."""

import numpy as np

from feinv.core.kernels.function import Kernel, chunks
from feinv.core.kernels.sites import Points, Sites, Tree, dense_tiles
from feinv.core.kernels.tiles import Tiles
from feinv.core.layout import Block
from feinv.core.parallel import together


class KernelMatrix:
    """Each source's rule applied to k(t, ·), with a row for each target t. Collective."""

    error = 0.0

    def __init__(self, kernel: Kernel, targets: Points, sources: Sites, tolerance: float) -> None:
        comm = sources.layout.comm
        rows, columns = (
            Tree(sites, max(0, int(np.log2(len(sites) / 128)))) for sites in (targets, sources)
        )
        pairs = np.indices((2**rows.depth, 2**columns.depth)).reshape(2, -1)
        mine = np.array_split(pairs, comm.size, axis=1)[comm.rank]
        with together(comm, "The kernel"):
            runs = chunks(mine.shape[1], rows.leaf_points * columns.leaf_points)
            batches = [dense_tiles(kernel, rows, columns, mine[:, run]) for run in runs]
        self._near = Tiles(targets.layout, sources.layout, [b for b in batches if len(b.values)])

    def apply(self, block: Block) -> Block:
        return self._near.apply(block)

    def apply_transpose(self, block: Block) -> Block:
        return self._near.apply_transpose(block)
