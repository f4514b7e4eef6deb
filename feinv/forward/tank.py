"""A round tank with electrodes on its wall."""

from dataclasses import dataclass

import basix.ufl
import numpy as np
import ufl
from dolfinx import mesh as meshes
from mpi4py import MPI
from scipy.spatial import Delaunay

from feinv.core import checks
from feinv.core.errors import InputError

_GROWTH = 1.35
"""Of the cells, from one ring of vertices to the next one inwards."""

_MOST_CELLS = 2e7


@dataclass(frozen=True)
class Tank:
    """A mesh, whose electrodes have the `facet_tags` 1, 2, and so on."""

    mesh: meshes.Mesh
    facet_tags: meshes.MeshTags


def tank(
    electrodes: int = 16,
    radius: float = 1.0,
    *,
    coverage: float = 0.5,
    first_angle: float = 90.0,
    clockwise: bool = False,
    cell_size: float | None = None,
    segments: int | None = None,
    height: float | None = None,
    rings: int = 1,
    electrode_height: float | None = None,
    comm: MPI.Intracomm = MPI.COMM_WORLD,
) -> Tank:
    """A disc about the origin, or a cylinder on it, meshed finest at the edges of the electrodes.

    Parameters
    ----------
    electrodes
        Their number, in each ring.
    coverage
        The share of the circumference that they cover.
    first_angle, clockwise
        The centre of the first electrode, in degrees from the x axis, and the way to the second.
    cell_size
        That of the inner cells; by default radius/16, or radius/6 in 3D.
    segments
        The number of edges across an electrode; by default at least 4, or 2 in 3D.
    height
        Makes a cylinder from z = 0 up to this.
    rings, electrode_height
        The rings of electrodes, numbered from below, are centred in equal slices of the cylinder.
        By default an electrode is half as high as its slice.
    """
    count = checks.whole_number("electrodes", electrodes, least=2)
    radius, is_flat = checks.positive("radius", radius), height is None
    size = radius / (16 if is_flat else 6)
    size = size if cell_size is None else checks.positive("cell_size", cell_size)
    if not 0 < (coverage := checks.number("coverage", coverage)) < 1:
        raise InputError(f"coverage must lie between 0 and 1; got {coverage:g}.")
    slice_height = checks.positive("height", size if is_flat else height)
    slice_height /= checks.whole_number("rings", rings)
    if is_flat and (rings > 1 or electrode_height is not None):
        raise InputError("rings and electrode_height describe a cylinder; give its height too.")
    tall = slice_height / 2 if electrode_height is None else electrode_height
    if checks.positive("electrode_height", tall) > slice_height * (1 if rings == 1 else 0.999):
        raise InputError(f"Electrodes {tall:g} high touch each other or overtop the tank.")
    if 7 * (radius / size) ** 2 * (1 if is_flat else 3 * rings * slice_height / size) > _MOST_CELLS:
        raise InputError(f"cell_size {size:g} would make over {_MOST_CELLS:g} cells; raise it.")
    pitch = 2 * np.pi / count
    if segments is None:
        segments = max(4 if is_flat else 2, int(np.ceil(1.5 * coverage * pitch * radius / size)))
    segments = checks.whole_number("segments", segments)
    first = np.radians(checks.number("first_angle", first_angle))

    points, cells = np.empty((0, 3 - is_flat)), np.empty((0, 4 - is_flat), dtype=np.int64)
    if comm.rank == 0:
        points = radius * _disc(
            _rim(count, coverage, segments, size / radius) + first, size / radius
        )
        cells = Delaunay(points).simplices.astype(np.int64)
        if not is_flat:
            points, cells = _extrude(points, cells, _levels(slice_height, tall, rings, size))
    shape = "triangle" if is_flat else "tetrahedron"
    element = basix.ufl.element("Lagrange", shape, 1, shape=points.shape[1:])
    mesh = meshes.create_mesh(comm, cells, ufl.Mesh(element), points)

    d = mesh.topology.dim
    mesh.topology.create_connectivity(d - 1, d)
    facets = meshes.exterior_facet_indices(mesh.topology)
    x, y, z = meshes.compute_midpoints(mesh, d - 1, facets).T
    turns = (np.arctan2(y, x) - first) / (-pitch if clockwise else pitch)
    is_covered = np.abs(turns - np.rint(turns)) < coverage / 2
    if not is_flat:
        is_covered &= np.abs(z % slice_height - slice_height / 2) < tall / 2 * (1 - 1e-9)
    numbers = (1 + np.rint(turns) % count + count * (z // slice_height)).astype(np.int32)
    return Tank(mesh, meshes.meshtags(mesh, d - 1, facets[is_covered], numbers[is_covered]))


def _graded(start: float, length: float, parts: int) -> np.ndarray:
    """The left ends of parts that shrink towards both ends, where the current crowds."""
    even = np.arange(parts) / parts
    return start + length * (even - 0.6 * np.sin(2 * np.pi * even) / (2 * np.pi))


def _rim(count: int, coverage: float, segments: int, size: float) -> np.ndarray:
    """The angles of the vertices on the unit circle, for a first electrode at angle zero."""
    width, gap = 2 * np.pi / count * np.array([coverage, 1 - coverage])
    parts = max(min(round(segments * gap / width), 2 * segments), int(np.ceil(1.5 * gap / size)))
    period = np.concatenate([_graded(-width / 2, width, segments), _graded(width / 2, gap, parts)])
    return (period + (width + gap) * np.arange(count)[:, None]).ravel()


def _disc(rim: np.ndarray, size: float) -> np.ndarray:
    """Vertices on rings, whose spacing grows from that of the rim to `size`."""
    gaps = np.diff(rim, append=rim[0] + 2 * np.pi)
    circles, spacing = [np.exp(1j * rim), np.zeros(1)], float(gaps.mean())
    radius = np.cos(gaps.max() / 2) - 0.8 * spacing
    while radius > 0.6 * (spacing := min(size, _GROWTH * spacing)):
        count = max(5, round(2 * np.pi * radius / spacing))
        angles = 2 * np.pi * (np.arange(count) + len(circles) / 2) / count
        circles.append(radius * np.exp(1j * (rim[0] + angles)))
        radius -= np.sqrt(3) / 2 * spacing
    return np.concatenate(circles).view(float).reshape(-1, 2)


def _levels(slice_height: float, tall: float, rings: int, size: float) -> np.ndarray:
    margin = (slice_height - tall) / 2
    spans = [(0, margin), (margin, tall), (margin + tall, margin)]
    one = np.concatenate([_graded(z, h, int(np.ceil(1.5 * h / size))) for z, h in spans])
    return np.append(one + slice_height * np.arange(rings)[:, None], rings * slice_height)


def _extrude(
    points: np.ndarray, triangles: np.ndarray, levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Three tetrahedra to a prism, cut in the order of the vertices so that neighbours agree."""
    below = np.sort(triangles) + len(points) * np.arange(len(levels) - 1)[:, None, None]
    prisms = np.concatenate([below, below + len(points)], axis=2)
    cells = prisms[:, :, [[0, 1, 2, 3], [1, 2, 3, 4], [2, 3, 4, 5]]].reshape(-1, 4)
    heights = np.repeat(levels, len(points))
    return np.column_stack([np.tile(points, (len(levels), 1)), heights]), cells
