"""Integrals of basis functions of degree 0 or 1 along segments."""

from typing import Any

import basix
import numba
import numpy as np
from scipy import sparse
from scipy.special import roots_sh_legendre

from feinv.core.layout import compact
from feinv.fem.space import L2
from feinv.fem.tracing import Pieces, cell_corners, trace

type Triple = tuple[float, float, float]

_DISTORTED_POINTS = 8
"""Gauss points on a piece in a box that is no parallelogram, where fields are not polynomials."""


def line_integrals(
    space: L2, starts: np.ndarray, ends: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """Over this rank's cells, with a column for each segment; and the unknown of each row."""
    lengths = np.linalg.norm(ends - starts, axis=1)
    directions = (ends - starts) / np.where(lengths > 0, lengths, 1)[:, None]
    pieces = trace(space.mesh, starts, directions, lengths, with_spans=space.degree > 0)
    numbers, unknowns = compact(space.cell_unknowns.ravel(), space)
    shape = len(numbers), len(starts)
    if space.degree == 0:
        integrals = pieces.lengths[:, None]
    else:
        integrals = _hat_integrals(space, pieces, np.hstack([starts, directions]).copy())
        element = space.V.element.basix_element
        table = element.tabulate(0, basix.geometry(element.cell_type))[0, :, :, 0]
        if not np.allclose(table, np.eye(len(table))):  # a DG basis with nodes inside the cells
            integrals = integrals @ table
    counts = np.zeros(len(numbers) + 1, sparse.get_index_dtype(maxval=integrals.size))
    # Usually the pieces are the rows already; warped cells are met in several pieces.
    if space.degree == 0 and pieces.are_whole and (np.diff(unknowns) > 0).all():
        values, columns, counts[unknowns + 1] = (
            pieces.lengths,
            pieces.segments,
            np.diff(pieces.first),
        )
    else:
        values, columns = np.empty(integrals.size), np.empty(integrals.size, np.int32)
        _merge(pieces, integrals, unknowns, np.argsort(unknowns), shape[1], values, columns, counts)
        for array in values, columns:
            array.resize(counts.sum(), refcheck=False)
    return sparse.csr_array(
        (values, columns, np.cumsum(counts, dtype=counts.dtype)), shape
    ), numbers


@numba.njit(cache=True)
def _merge(
    pieces: Any,
    integrals: np.ndarray,
    unknowns: np.ndarray,
    order: np.ndarray,
    rays: int,
    values: np.ndarray,
    columns: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Fill the matrix row by row, summing what a ray collects in the cells around an unknown."""
    first, segments = pieces.first, pieces.segments
    places = np.full(rays, -1)  # each ray's latest entry
    row = begin = end = 0
    for corner in order:
        if unknowns[corner] != row:
            row, begin = unknowns[corner], end
        cell, node = divmod(corner, integrals.shape[1])
        for piece in range(np.uint64(first[cell]), np.uint64(first[cell + 1])):
            ray = np.uint32(segments[piece])
            if places[ray] < begin:
                places[ray], columns[end], values[end] = end, ray, integrals[piece, node]
                end += 1
            else:
                values[places[ray]] += integrals[piece, node]
        counts[row + 1] = end - begin


def _hat_integrals(space: L2, pieces: Pieces, rays: np.ndarray) -> np.ndarray:
    """The integral of each corner's hat function over each piece: (pieces, corners)."""
    corners, reference = cell_corners(space.mesh), basix.geometry(space.mesh.basix_cell())
    offsets = corners - corners[:, :1]
    misfits = np.abs(reference @ offsets[:, reference.sum(axis=1) == 1] - offsets)
    is_distorted = misfits.max(axis=(1, 2)) > 1e-11 * np.abs(offsets).max(axis=(1, 2))
    counts = 1 if space.mesh.ufl_cell().is_simplex else 2, _DISTORTED_POINTS
    rules = tuple(np.array(roots_sh_legendre(count)) for count in counts)
    integrals = np.zeros((len(pieces.segments), len(reference)))
    _integrate(pieces, rays, corners, is_distorted, rules, integrals)
    return integrals


@numba.njit(cache=True, error_model="numpy")
def _integrate(
    pieces: Any,
    rays: np.ndarray,
    corners: np.ndarray,
    is_distorted: np.ndarray,
    rules: Any,
    integrals: np.ndarray,
) -> None:
    """Gauss quadrature on each piece. Points are triples; in the plane the last entry is idle."""
    first, segments, spans, lengths, _ = pieces
    _, nodes, d = corners.shape
    for cell in range(len(corners)):
        vertices, rule = corners[cell], rules[int(is_distorted[cell])]
        inverse = _inverse_jacobian(vertices, (0.0, 0.0, 0.0))
        for piece in range(np.uint64(first[cell]), np.uint64(first[cell + 1])):
            ray, near, far = np.uint32(segments[piece]), spans[piece, 0], spans[piece, 1]
            for point in range(rule.shape[1]):
                distance = near + rule[0, point] * (far - near)
                x = (
                    rays[ray, 0] - vertices[0, 0] + distance * rays[ray, d],
                    rays[ray, 1] - vertices[0, 1] + distance * rays[ray, d + 1],
                    rays[ray, 2] - vertices[0, 2] + distance * rays[ray, 5] if d == 3 else 0.0,
                )
                place = _pull_back(vertices, x) if is_distorted[cell] else _times(inverse, x)
                weight = lengths[piece] * rule[1, point]
                for node in range(nodes):
                    integrals[piece, node] += weight * _hat(node, nodes, d, place)


@numba.njit(cache=True, forceinline=True)
def _hat(node: int, nodes: int, d: int, place: Triple) -> float:
    """A corner's shape function on the reference simplex or box, numbered as in Basix."""
    u, v, w = place
    if nodes == d + 1:
        return 1 - u - v - w if node == 0 else u if node == 1 else v if node == 2 else w
    return (u if node & 1 else 1 - u) * (v if node & 2 else 1 - v) * (w if node & 4 else 1 - w)


@numba.njit(cache=True)
def _push_forward(vertices: np.ndarray, place: Triple) -> Triple:
    """The point with these reference coordinates, from the cell's first vertex."""
    nodes, d = vertices.shape
    x, y, z = 0.0, 0.0, place[2] if d == 2 else 0.0
    for node in range(1, nodes):
        hat = _hat(node, nodes, d, place if d == 3 else (place[0], place[1], 0.0))
        x += hat * (vertices[node, 0] - vertices[0, 0])
        y += hat * (vertices[node, 1] - vertices[0, 1])
        z += hat * (vertices[node, 2] - vertices[0, 2]) if d == 3 else 0.0
    return x, y, z


@numba.njit(cache=True, error_model="numpy")
def _inverse_jacobian(vertices: np.ndarray, place: Triple) -> tuple[Triple, Triple, Triple]:
    """By Cramer's rule. The map is linear in each coordinate, so differences are derivatives."""
    u, v, w = place
    here = _push_forward(vertices, place)
    a = _minus(_push_forward(vertices, (u + 1, v, w)), here)
    b = _minus(_push_forward(vertices, (u, v + 1, w)), here)
    c = _minus(_push_forward(vertices, (u, v, w + 1)), here)
    scale = 1 / _dot(a, _cross(b, c, 1.0))
    return _cross(b, c, scale), _cross(c, a, scale), _cross(a, b, scale)


@numba.njit(cache=True)
def _pull_back(vertices: np.ndarray, x: Triple) -> Triple:
    """Newton's method, from the middle of a box."""
    place = 0.5, 0.5, 0.5
    for _ in range(30):
        miss = _minus(_push_forward(vertices, place), x)
        step = _times(_inverse_jacobian(vertices, place), miss)
        place = _minus(place, step)
        if _dot(step, step) < 1e-16:
            break
    return place


@numba.njit(cache=True)
def _minus(a: Triple, b: Triple) -> Triple:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@numba.njit(cache=True)
def _dot(a: Triple, b: Triple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@numba.njit(cache=True)
def _times(rows: tuple[Triple, Triple, Triple], x: Triple) -> Triple:
    return _dot(rows[0], x), _dot(rows[1], x), _dot(rows[2], x)


@numba.njit(cache=True)
def _cross(a: Triple, b: Triple, scale: float) -> Triple:
    return (
        scale * (a[1] * b[2] - a[2] * b[1]),
        scale * (a[2] * b[0] - a[0] * b[2]),
        scale * (a[0] * b[1] - a[1] * b[0]),
    )
