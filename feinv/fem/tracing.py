"""Cuts segments into the pieces that lie in each of this rank's cells."""

import itertools
from typing import Any, NamedTuple

import basix
import numba
import numpy as np
from dolfinx.mesh import Mesh
from mpi4py import MPI

from feinv.core.errors import InputError
from feinv.core.parallel import anywhere, largest
from feinv.fem.geometry import cell_nodes, coordinate_element, tabulate

_SLACK = 1e-11
"""A segment this near a facet, as a share of the largest coordinate, runs along it."""

_LEAF = 2
"""So few cells share one list of the segments that may cross them."""


class Pieces(NamedTuple):
    """Pieces `first[c]` to `first[c + 1]` lie in cell c.

    A piece is the part of segment `segments[i]` between the two distances `spans[i]` from its
    start. It counts for `lengths[i]`: its length, divided among the cells that share it.
    """

    first: np.ndarray
    segments: np.ndarray
    spans: np.ndarray
    lengths: np.ndarray
    are_whole: bool
    """Whether a segment has one piece at most in each cell."""


def cell_corners(mesh: Mesh) -> np.ndarray:
    """The vertices of each owned cell, which must have straight edges: (cells, corners, gdim)."""
    nodes, shape = cell_nodes(mesh), coordinate_element(mesh)
    linear = basix.create_element(basix.ElementFamily.P, mesh.basix_cell(), 1)
    corners = np.ascontiguousarray(nodes[:, : linear.dim])
    if shape.degree > 1:
        bulges = np.abs(tabulate(linear, 0, shape.points)[0] @ corners - nodes)
        if anywhere(mesh.comm, bulges > _SLACK * largest(mesh.comm, np.abs(nodes))):
            raise InputError("Rays need cells with straight edges; use a first-order mesh.")
    return corners


def trace(
    mesh: Mesh, starts: np.ndarray, directions: np.ndarray, lengths: np.ndarray, with_spans: bool
) -> Pieces:
    """The pieces of the segments from `starts` along unit `directions`. Collective.

    Without spans, which are half of their memory, that attribute is empty.
    """
    corners, kind, d = cell_corners(mesh), mesh.basix_cell(), mesh.geometry.dim
    slack = _SLACK * max(largest(mesh.comm, np.abs(corners)), np.abs(starts).max(), lengths.max())
    facets, parts = _facets(corners, kind), 1
    if kind == basix.CellType.hexahedron and _is_warped(mesh.comm, corners, facets, slack):
        corners, parts = _tetrahedra(corners), 24
        facets = _facets(corners, basix.CellType.tetrahedron)

    axes = (0,) * d  # numba knows the length of a tuple when it compiles
    boxes = np.stack([corners.min(axis=1) - 4 * slack, corners.max(axis=1) + 4 * slack], axis=1)
    slowness = 1 / np.where(np.abs(directions) < 1e-100, 1e-100, directions)
    pool, ranges = _candidates(boxes, _rows(starts, slowness, lengths), axes)
    most = int(np.sum(ranges[:, 1] - ranges[:, 0]))  # pages that stay unwritten cost nothing
    found = np.empty(most, np.int32), np.empty((most, 2)), np.empty(most), np.empty(most, bool)
    rays = _rows(starts, directions, lengths)
    first = _clip(facets.copy(), rays, pool, ranges, slack, with_spans, *found, axes)
    segments, spans, weights, is_grazing = (array[: first[-1]] for array in found)
    grazing = np.flatnonzero(is_grazing)
    stretches = spans[grazing] if with_spans else spans[: len(grazing)]
    weights[grazing] = _shares(mesh.comm, segments[grazing], stretches)
    spans = spans if with_spans else np.empty((0, 2))
    return Pieces(first[::parts].copy(), segments, spans, weights, parts == 1)


def _rows(*columns: np.ndarray) -> np.ndarray:
    """Always in C order, since numba compiles anew for each memory layout."""
    return np.ascontiguousarray(np.column_stack(columns))


def _facets(corners: np.ndarray, kind: basix.CellType) -> np.ndarray:
    """A vertex, the outward unit normal and the size of each facet: (cells, facets, 2 d + 1).

    Vertices are taken in the order of their coordinates, so that the two cells of a facet round
    alike, and a segment enters one exactly where it leaves the other.
    """
    d = corners.shape[2]
    vertices = corners[:, basix.topology(kind)[d - 1]]
    order = np.lexsort(np.moveaxis(vertices, -1, 0))
    vertices = np.take_along_axis(vertices, order[..., None], axis=2)
    anchors, edges = vertices[:, :, 0], vertices[:, :, 1:] - vertices[:, :, :1]
    along = edges[:, :, 0]
    normals = along[..., ::-1] * [1, -1] if d == 2 else np.cross(along, edges[:, :, 1])
    outward = np.einsum("cfg,cfg->cf", normals, anchors - corners.mean(axis=1, keepdims=True))
    normals /= np.copysign(np.maximum(np.linalg.norm(normals, axis=2), 1e-300), outward)[..., None]
    sizes = np.linalg.norm(edges, axis=3).max(axis=2)
    return np.concatenate([anchors, normals, sizes[..., None]], axis=2)


def _is_warped(comm: MPI.Intracomm, corners: np.ndarray, facets: np.ndarray, slack: float) -> bool:
    offsets = corners[:, basix.topology(basix.CellType.hexahedron)[2]] - facets[:, :, None, :3]
    return anywhere(comm, np.abs(np.einsum("cfvg,cfg->cfv", offsets, facets[..., 3:6])) > slack)


def _tetrahedra(hexahedra: np.ndarray) -> np.ndarray:
    """24 for each cell, each spanned by an edge, the middle of a face and the cell's middle."""
    parts, middle = [], hexahedra.mean(axis=1)
    for a, b, c, d in basix.topology(basix.CellType.hexahedron)[2]:
        face = np.sort(hexahedra[:, [a, b, c, d]], axis=1).mean(axis=1)  # sorted, to round alike
        for i, j in itertools.pairwise([a, b, d, c, a]):
            parts.append(np.stack([hexahedra[:, i], hexahedra[:, j], face, middle], axis=1))
    return np.stack(parts, axis=1).reshape(-1, 4, 3)


def _shares(comm: MPI.Intracomm, segments: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """∫ ds / (number of pieces, on any rank, that cover s) over each of this rank's pieces."""
    mine = segments[:, None] + 1j * spans  # complex numbers sort by segment, then by distance
    begins, ends = np.sort(np.concatenate(comm.allgather(mine)).T)
    marks = np.union1d(begins, ends)
    covers = np.searchsorted(begins, marks, "right") - np.searchsorted(ends, marks, "right")
    steps = np.diff(marks.imag, append=0) / np.maximum(covers, 1)
    return np.add.reduceat(steps, np.searchsorted(marks, mine).ravel())[::2]


@numba.njit(cache=True, error_model="numpy")
def _candidates(boxes: np.ndarray, rays: np.ndarray, axes: Any) -> tuple[np.ndarray, np.ndarray]:
    """A pool of ray numbers, and for each cell the range of the pool that may cross its box.

    The cells are halved again and again, and each half keeps the rays that meet its box. A ray
    meets few boxes for each cell that it crosses, however the mesh is graded.
    """
    d = len(axes)
    order, ranges = np.arange(len(boxes)), np.zeros((len(boxes), 2), np.int64)
    low, high = np.empty(d), np.empty(d)
    stack = [(0, len(boxes), np.arange(len(rays)).astype(np.uint32))]
    leaves, pooled = [stack[0][2][:0]], 0
    while stack:
        begin, end, offered = stack.pop()
        axis, widest, middle = 0, -1.0, 0.0
        for k in range(d):
            low[k], high[k], least, most = np.inf, -np.inf, np.inf, -np.inf
            for cell in order[begin:end]:
                a, b = boxes[cell, 0, k], boxes[cell, 1, k]
                low[k], high[k] = min(low[k], a), max(high[k], b)
                least, most = min(least, a + b), max(most, a + b)
            if most - least > widest:
                axis, widest, middle = k, most - least, (most + least) / 2
        kept, count = np.empty(len(offered), np.uint32), 0
        for ray in offered:
            near, far = 0.0, rays[ray, 2 * d]
            for k in range(d):
                a = (low[k] - rays[ray, k]) * rays[ray, d + k]
                b = (high[k] - rays[ray, k]) * rays[ray, d + k]
                near, far = max(near, min(a, b)), min(far, max(a, b))
            kept[np.uint64(count)] = ray
            count += near <= far
        split = begin
        for place in range(begin, end):
            cell = order[place]
            if boxes[cell, 0, axis] + boxes[cell, 1, axis] < middle:
                order[place], order[split] = order[split], cell
                split += 1
        if count and end - begin > _LEAF and begin < split < end:
            stack.append((split, end, kept[:count]))
            stack.append((begin, split, kept[:count]))
        else:
            for cell in order[begin:end]:
                ranges[cell, 0], ranges[cell, 1] = pooled, pooled + count
            leaves.append(kept[:count])
            pooled += count
    pool, pooled = np.empty(pooled, np.uint32), 0
    for leaf in leaves:
        for ray in leaf:
            pool[pooled] = ray
            pooled += 1
    return pool, ranges


@numba.njit(cache=True, error_model="numpy")
def _clip(
    facets: np.ndarray,
    rays: np.ndarray,
    pool: np.ndarray,
    ranges: np.ndarray,
    slack: float,
    with_spans: bool,
    segments: np.ndarray,
    spans: np.ndarray,
    lengths: np.ndarray,
    is_grazing: np.ndarray,
    axes: Any,
) -> np.ndarray:
    """Fill in the pieces, cell by cell, and return where each cell's begin.

    Cells are closed, so a ray along a facet is in all that touch it, and is marked as grazing.
    The spans of grazing pieces are always kept.
    """
    d, count, kept = len(axes), 0, 0
    first = np.zeros(len(facets) + 1, np.int64)
    for cell in range(len(facets)):
        sides = facets[cell]
        for ray in pool[ranges[cell, 0] : ranges[cell, 1]]:
            near, far, grazes = 0.0, rays[ray, 2 * d], False
            for side in range(len(sides)):
                depth = slope = 0.0
                for k in range(d):
                    depth += sides[side, d + k] * (sides[side, k] - rays[ray, k])
                    slope += sides[side, d + k] * rays[ray, d + k]
                drift = abs(slope) * sides[side, 2 * d]
                if drift < 100 * slack:
                    gap = -depth  # outside the facet, where the ray passes its vertex
                    for k in range(d):
                        gap += slope * (sides[side, k] - rays[ray, k]) * rays[ray, d + k]
                    grazes |= abs(gap) < 200 * slack
                    if drift < slack:
                        far = -1.0 if gap > slack else far
                        continue
                crossing = depth / slope
                near = max(near, crossing if slope < 0 else 0.0)
                far = min(far, crossing if slope > 0 else np.inf)
            i, j, is_hit = np.uint64(count), np.uint64(kept), far - near > 1e-4 * slack
            segments[i], spans[j, 0], spans[j, 1] = ray, near, far
            lengths[i], is_grazing[i] = far - near, grazes
            count += is_hit
            kept += is_hit & (with_spans | grazes)
        first[cell + 1] = count
    return first
