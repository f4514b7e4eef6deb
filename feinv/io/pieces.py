"""Fields cut into straight pieces that matplotlib can draw: segments in 1D, else triangles."""

from dataclasses import dataclass

import basix
import numpy as np
from dolfinx import fem
from dolfinx.mesh import Mesh
from scipy.spatial import Delaunay

from feinv.core.errors import InputError
from feinv.fem.geometry import bounding_box, cell_nodes, coordinate_element, owned_cells, tabulate

_PIECES = {1: 1_000, 2: 20_000, 3: 100_000}
"""Coarser meshes are cut finer, to about so many pieces, because colours blend linearly."""


@dataclass(frozen=True)
class Pieces:
    """Simplices, the same on every rank. A vector field is given by its magnitude."""

    corners: np.ndarray  # (pieces, corners, axes)
    values: np.ndarray  # (pieces, corners)
    axes: str
    note: str = ""


def pieces(field: fem.Function, through: np.ndarray | None = None) -> list[Pieces]:
    """One set of pieces; in 3D, one for each plane `through` a point, by default the centre."""
    mesh = field.function_space.mesh
    low, high = bounding_box(mesh)
    axes = np.flatnonzero(high - low > 1e-12 * (high - low).max())
    if len(axes) != mesh.topology.dim:
        raise InputError("plot cannot draw a curve or surface in space; save it for ParaView.")
    cells = owned_cells(mesh)
    if len(axes) < 3:
        return [_joined(mesh, _simplices(field, cells), axes)]
    slices = []
    nodes = cell_nodes(mesh)
    for axis, level in enumerate((low + high) / 2 if through is None else through):
        if not low[axis] <= level <= high[axis]:
            raise InputError(f"The plane {'xyz'[axis]} = {level:g} misses the mesh.")
        # Just off the level, which often runs along facets.
        margin = 1e-7 * (high - low)[axis]
        plane = min(level + margin, high[axis] - margin)
        heights = nodes[:, :, axis] - plane
        crossed = cells[(heights.min(axis=1) < 0) & (heights.max(axis=1) >= 0)]
        cut = _cut(_simplices(field, crossed), axis, plane)
        slices.append(_joined(mesh, cut, np.delete(axes, axis), f"{'xyz'[axis]} = {level:.3g}"))
    return slices


def _simplices(field: fem.Function, cells: np.ndarray) -> np.ndarray:
    """The coordinates and the value at each corner of each piece of these cells."""
    V = field.function_space
    mesh, element = V.mesh, V.element.basix_element
    dim, count = mesh.topology.dim, mesh.topology.index_map(mesh.topology.dim).size_global
    shape = coordinate_element(mesh)
    cuts = max(element.degree, shape.degree, min(16, int((_PIECES[dim] / count) ** (1 / dim))))
    lattice = basix.create_lattice(element.cell_type, cuts, basix.LatticeType.equispaced, True)
    parts = np.c_[:cuts, 1 : cuts + 1] if dim == 1 else Delaunay(lattice).simplices
    coefficients = field.x.array.reshape(-1, V.dofmap.bs)[V.dofmap.list[cells]]
    x = tabulate(shape, 0, lattice)[0] @ cell_nodes(mesh, cells)
    values = tabulate(element, 0, lattice)[0] @ coefficients
    if field.ufl_shape:
        values = np.linalg.norm(values, axis=2, keepdims=True)
    return np.concatenate([x, values], axis=2)[:, parts].reshape(-1, dim + 1, x.shape[2] + 1)


def _cut(tetrahedra: np.ndarray, axis: int, level: float) -> np.ndarray:
    """The triangles in which a plane meets tetrahedra."""
    order = np.argsort(tetrahedra[:, :, axis], axis=1)
    tetrahedra = np.take_along_axis(tetrahedra, order[:, :, None], axis=1)
    below = (tetrahedra[:, :, axis] < level).sum(axis=1)
    triangles = []
    for count, lower, upper in (  # the corners below the plane, and the edges that cross it
        (1, [0, 0, 0], [1, 2, 3]),
        (2, [0, 0, 1], [2, 3, 2]),
        (2, [0, 1, 1], [3, 2, 3]),
        (3, [0, 1, 2], [3, 3, 3]),
    ):
        a, b = (tetrahedra[below == count][:, ends] for ends in (lower, upper))
        triangles.append(a + (b - a) * ((level - a) / (b - a + (b == a)))[:, :, [axis]])
    return np.concatenate(triangles)


def _joined(mesh: Mesh, simplices: np.ndarray, axes: np.ndarray, note: str = "") -> Pieces:
    whole = np.concatenate(mesh.comm.allgather(simplices))
    return Pieces(whole[:, :, axes], whole[:, :, -1], "".join("xyz"[i] for i in axes), note)
