"""Meshes as plain arrays, which is how files hold them."""

from dataclasses import dataclass
from typing import Any

import basix
import basix.ufl
import dolfinx
import numpy as np
import ufl
from dolfinx.mesh import GhostMode, Mesh
from mpi4py import MPI

from feinv.core.memory import require_memory
from feinv.fem.geometry import owned_cells

MESHIO_CELLS = {
    "line": ("interval", 1),
    "line3": ("interval", 2),
    "triangle": ("triangle", 1),
    "triangle6": ("triangle", 2),
    "quad": ("quadrilateral", 1),
    "quad9": ("quadrilateral", 2),
    "tetra": ("tetrahedron", 1),
    "tetra10": ("tetrahedron", 2),
    "hexahedron": ("hexahedron", 1),
    "hexahedron27": ("hexahedron", 2),
}
"""The shape and degree of each of meshio's cell types."""


@dataclass(frozen=True)
class Grid:
    """This rank's run of the nodes, and of the cells that list them in DOLFINx's order."""

    nodes: np.ndarray
    cells: np.ndarray
    shape: str
    degree: int
    variant: str = "equispaced"


def vtk_order(shape: str, nodes: int) -> np.ndarray:
    """The columns of cells in VTK's order that give DOLFINx's order."""
    return np.array(dolfinx.cpp.io.perm_vtk(dolfinx.mesh.to_type(shape), nodes))


def global_cells(mesh: Mesh, index_map: Any, cells: np.ndarray) -> np.ndarray:
    """The owned cells, with the global numbers of their nodes."""
    cells = cells[owned_cells(mesh)]
    return index_map.local_to_global(cells.ravel()).reshape(cells.shape)


def grid_of(mesh: Mesh) -> Grid:
    geometry, element = mesh.geometry, mesh.geometry.cmaps[0]
    return Grid(
        geometry.x[: geometry.index_map().size_local, : geometry.dim],
        global_cells(mesh, geometry.index_map(), geometry.dofmaps[0]),
        mesh.topology.cell_name(),
        element.degree,
        basix.LagrangeVariant(element.variant).name,
    )


def require_room(comm: MPI.Intracomm, cells: int) -> None:
    """Building a mesh and one matrix on it takes at least a kilobyte for each cell."""
    remedy = "Use a coarser mesh, or more machines."
    require_memory(comm, 1000.0 * cells, f"A mesh of {cells:,} cells", remedy)


def distribute(comm: MPI.Intracomm, grid: Grid | None) -> Mesh:
    """The inverse of `grid_of`. Ranks after the first may pass None."""
    empty = grid and Grid(grid.nodes[:0], grid.cells[:0], grid.shape, grid.degree, grid.variant)
    empty = comm.bcast(empty)
    mine = grid or empty
    require_room(comm, count := comm.allreduce(len(mine.cells)))
    element = basix.ufl.element(
        "Lagrange",
        mine.shape,
        mine.degree,
        basix.LagrangeVariant[mine.variant],
        shape=mine.nodes.shape[1:],
    )
    # ParMETIS, the default, fails on a mesh whose cells have no neighbours.
    method = dolfinx.graph.partitioner_scotch() if count == 1 else dolfinx.graph.partitioner()
    partitioner = dolfinx.mesh.create_cell_partitioner(method, GhostMode.shared_facet, 2)
    cells, nodes = np.ascontiguousarray(mine.cells, np.int64), np.ascontiguousarray(mine.nodes)
    return dolfinx.mesh.create_mesh(comm, cells, ufl.Mesh(element), nodes, partitioner)
