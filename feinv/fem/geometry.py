"""Where a mesh's cells are: their nodes, and the maps from and to the reference cell."""

import basix
import numpy as np
from dolfinx.mesh import Mesh

from feinv.core.parallel import largest, smallest

type Element = basix.finite_element.FiniteElement


def owned_cells(mesh: Mesh) -> np.ndarray:
    return np.arange(mesh.topology.index_map(mesh.topology.dim).size_local, dtype=np.int32)


def cell_nodes(mesh: Mesh, cells: np.ndarray | None = None) -> np.ndarray:
    """The nodes of these cells, by default the owned ones: (cells, nodes, gdim)."""
    numbers = mesh.geometry.dofmaps[0][owned_cells(mesh) if cells is None else cells]
    return mesh.geometry.x[:, : mesh.geometry.dim][numbers]


def coordinate_element(mesh: Mesh) -> Element:
    return mesh.ufl_domain().ufl_coordinate_element().basix_element


def is_affine(shape: Element) -> bool:
    """Whether a coordinate element is that of a straight simplex."""
    return shape.dim == shape.points.shape[1] + 1


def bounding_box(mesh: Mesh) -> np.ndarray:
    """The least and the greatest value of each coordinate: (2, gdim). Collective."""
    axes = mesh.geometry.x.T[: mesh.geometry.dim]
    return np.array([[bound(mesh.comm, axis) for axis in axes] for bound in (smallest, largest)])


def tabulate(element: Element, order: int, points: np.ndarray) -> np.ndarray:
    """Values and derivatives: (derivatives, *points.shape[:-1], basis functions)."""
    table = element.tabulate(order, points.reshape(-1, points.shape[-1]))
    return table.reshape(len(table), *points.shape[:-1], element.dim)


def pull_back(shape: Element, nodes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The reference coordinates of each point (n, gdim) in its cell (n, nodes, gdim), by Newton.

    A point may lie outside its cell, or beside a surface. For one far outside a cell that is not
    affine, the result is only roughly right.
    """
    nodes, points = nodes - nodes[:, :1], points - nodes[:, 0]
    guess = shape.points.mean(axis=0, keepdims=True)
    for _ in range(1 if is_affine(shape) else 20):
        table = tabulate(shape, 1, guess).transpose(1, 0, 2) @ nodes
        tangents = table[:, 1:]
        metric, misses = tangents @ tangents.mT, tangents @ (points - table[:, 0])[:, :, None]
        reference = guess + _solve(metric, misses)[:, :, 0]
        before, guess = guess, np.clip(reference, -0.25, 1.25)
        if np.abs(guess - before).max(initial=0) < 1e-13:
            break
    return reference


def _solve(matrices: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A singular matrix, as of a cell with no size, counts as the identity."""
    if matrices.shape[1] == 1:
        return columns / np.where(matrices == 0, 1, matrices)
    matrices[np.linalg.det(matrices) == 0] = np.eye(matrices.shape[1])
    return np.linalg.solve(matrices, columns)
