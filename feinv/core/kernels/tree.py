"""The division of sites into clusters, which is the same on any number of ranks."""

import numpy as np
from mpi4py import MPI

from feinv.core.kernels.leaves import Leaves
from feinv.core.kernels.sites import Sites
from feinv.core.layout import Layout, compact, even_share
from feinv.core.neighbours import hull
from feinv.core.parallel import anywhere, largest, smallest
from feinv.core.routes import sorted_places

_BITS = 32
"""A mark is a site's coordinate as a whole number, followed by so many bits of its own number."""


class Tree:
    """Sites halved `depth` times, each cluster across its longest side. Methods are collective.

    Attributes
    ----------
    shares, own
        The leaves of each rank, and this rank's.
    size, width
        The sites of all leaves, and the most unknowns of one.
    boxes
        For each level, the low and high corners of all its clusters: (2, dimension, clusters).
        Cluster i has the children 2i and 2i + 1.
    """

    def __init__(self, sites: Sites, depth: int) -> None:
        comm = sites.layout.comm
        self.sites, self.depth, self.size = sites, depth, len(sites) + -len(sites) % 2**depth
        self.shares = Layout.even(comm, 2**depth)
        top = min(depth, (comm.size - 1).bit_length())
        marks = _halve_across(comm, _marks(sites, self.size), self.size, top)
        members = _halve(marks, self.size >> top, self.size >> depth)
        self.own = Leaves(sites, self.shares.put(members, Layout(comm, len(members)).indices))
        self.width = int(largest(comm, self.own.numbers.shape[1]))
        low, high = self.own.boxes
        low, high = (self.shares.gather(each.T).T for each in (low.min(axis=2), high.max(axis=2)))
        self.boxes: list[np.ndarray] = []
        for level in reversed(range(depth + 1)):
            low = low.reshape(len(low), 2**level, -1).min(axis=2)
            high = high.reshape(len(high), 2**level, -1).max(axis=2)
            self.boxes.insert(0, np.array([low, high]))
        self._places = Layout(comm, self.own.members.size)

    def fetch(self, leaves: np.ndarray) -> tuple[Leaves, np.ndarray]:
        """This rank's leaves together with any others, and where those are among them."""
        wanted, places = compact(leaves, self.shares)
        if not anywhere(self.shares.comm, len(wanted) > self.shares.local_size):
            return self.own, places
        return Leaves(self.sites, self.shares.take(self.own.members, wanted)), places

    def members(self, places: np.ndarray) -> np.ndarray:
        """The sites at these places, counted through all leaves."""
        return self._places.take(self.own.members.ravel(), places)

    def centres(self, level: int, clusters: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Of the sites at these places in each cluster: (dimension, clusters, places)."""
        wanted = (self.size >> level) * clusters[:, None] + places
        boxes = self.own.boxes.reshape(2, self.sites.dimension, self.own.members.size)
        return np.array(
            [self._places.take((a + b) / 2, wanted) for a, b in zip(*boxes, strict=True)]
        )


def _marks(sites: Sites, size: int) -> np.ndarray:
    """For this rank's sites and their repeats: (dimension, n). No two are equal."""
    comm, numbers = sites.layout.comm, sites.shares.indices
    centres = hull(sites.nodes).sum(axis=0).T
    centres -= np.array([[smallest(comm, x)] for x in centres])
    # As whole numbers, so that rounding errors cannot break a tie differently on other ranks.
    centres = np.rint(centres * (2**30 / (largest(comm, centres) or 1))).astype(np.int64)
    marks = np.ascontiguousarray(centres << _BITS | numbers)
    return np.hstack([marks, marks[:, numbers + len(sites) < size] + len(sites)])


def _halve_across(comm: MPI.Intracomm, marks: np.ndarray, size: int, levels: int) -> np.ndarray:
    """Halve clusters that span the ranks, and give each rank the marks of some whole ones."""
    places = marks[0] % 2**_BITS
    for level in range(levels):
        clusters = places // (size >> level)
        ends = np.full((2, len(marks), 2**level), -(2**_BITS))
        for axis, x in enumerate(marks >> _BITS):
            np.maximum.at(ends[0, axis], clusters, -x)
            np.maximum.at(ends[1, axis], clusters, x)
        comm.Allreduce(MPI.IN_PLACE, ends, op=MPI.MAX)
        along = marks[ends.sum(axis=0).argmax(axis=0)[clusters], np.arange(len(places))]
        places = sorted_places(comm, clusters << _BITS | along >> _BITS, along)
    held = Layout(comm, even_share(comm, 2**levels) * (size >> levels))
    return np.array([held.put(row, places) for row in marks])


def _halve(marks: np.ndarray, size: int, leaf: int) -> np.ndarray:
    """Halve this rank's clusters, of `size` sites each, and return the sites of their leaves.

    These are sorted along each leaf, so that probes at even steps are spread out in space too.
    """
    while True:
        clusters = marks.reshape(len(marks), -1, size)
        sides = (clusters.max(axis=2) >> _BITS) - (clusters.min(axis=2) >> _BITS)
        each = np.arange(clusters.shape[1])
        along = clusters[sides.argmax(axis=0), each]
        if size == leaf:
            return np.sort(along, axis=1) % 2**_BITS
        order = np.argpartition(along, size // 2, axis=1) + size * each[:, None]
        marks, size = marks.take(order.ravel(), axis=1), size // 2
