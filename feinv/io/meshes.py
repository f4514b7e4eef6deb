"""Reads meshes, with their named regions and boundaries."""

import contextlib
import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.etree import ElementTree

import dolfinx
import meshio
import numpy as np
from dolfinx.mesh import Mesh, MeshTags
from mpi4py import MPI

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.memory import require_memory
from feinv.core.parallel import together
from feinv.core.random import scramble
from feinv.io.grids import MESHIO_CELLS, Grid, distribute, vtk_order

type Members = Mapping[int, np.ndarray]
"""The entities that carry each tag."""


@dataclass(frozen=True)
class TaggedMesh:
    """A mesh with the groups that its file defines.

    Attributes
    ----------
    cell_tags, facet_tags
        For ``ufl.Measure(..., subdomain_data=)``; empty if the file has no groups. Where groups
        overlap, the smallest one's tag is taken; `cells` and `facets` give each group in full.
    regions, boundaries
        The tag of each named group of cells, and of facets.
    """

    mesh: Mesh
    cell_tags: MeshTags
    facet_tags: MeshTags
    regions: Mapping[str, int]
    boundaries: Mapping[str, int]
    _cells: Members = field(repr=False)
    _facets: Members = field(repr=False)

    def cells(self, region: str | int) -> np.ndarray:
        """This rank's cells in a region, given by name or tag."""
        return _look_up("region", region, self.regions, self._cells)

    def facets(self, boundary: str | int) -> np.ndarray:
        """This rank's facets on a boundary, given by name or tag."""
        return _look_up("boundary", boundary, self.boundaries, self._facets)


def read_mesh(
    path: str | os.PathLike, comm: MPI.Intracomm = MPI.COMM_WORLD, *, scale: float = 1.0
) -> TaggedMesh:
    """Read a mesh from Gmsh, XDMF, VTU or any other file that meshio reads. Collective.

    The cells must be of one type: intervals, triangles, quadrilaterals, tetrahedra or hexahedra,
    of first or second order. A flat mesh loses its constant z, and a straight one its y too.

    Parameters
    ----------
    scale
        A factor for the coordinates, such as 1e-3 for millimetres to metres.
    """
    scale = checks.positive("scale", scale)
    grid, groups = None, None
    with together(comm, f"Reading the mesh {path}"):
        if comm.rank == 0:
            grid, groups = _take_apart(_parse(Path(path)), Path(path))
            grid = replace(grid, nodes=scale * grid.nodes)
    mesh = distribute(comm, grid)
    regions, boundaries = comm.bcast(groups)
    dim = mesh.topology.dim
    mesh.topology.create_connectivity(dim - 1, dim)

    corners = np.ascontiguousarray(boundaries.entities[: None if comm.rank == 0 else 0])
    rows = np.arange(len(corners), dtype=np.int32)
    corners, rows = dolfinx.io.distribute_entity_data(mesh, dim - 1, corners, rows)
    found = dolfinx.mesh.meshtags_from_entities(
        mesh, dim - 1, dolfinx.graph.adjacencylist(corners.astype(np.int32)), rows
    )
    origins = np.asarray(mesh.topology.original_cell_index)
    cell_tags, cells = _localise(mesh, dim, np.arange(len(origins)), origins, regions.members)
    facet_tags, facets = _localise(mesh, dim - 1, found.indices, found.values, boundaries.members)
    return TaggedMesh(mesh, cell_tags, facet_tags, regions.names, boundaries.names, cells, facets)


@dataclass(frozen=True)
class _Groups:
    """The distinct entities of one dimension, and which of those rows carry each tag."""

    entities: np.ndarray
    members: Members
    names: Mapping[str, int]


def _parse(path: Path) -> meshio.Mesh:
    if not path.is_file():
        raise InputError(f"There is no mesh file {path}.")
    if not (size := path.stat().st_size):
        raise InputError(f"The mesh file {path} is empty.")
    require_memory(MPI.COMM_SELF, 3 * size, f"Reading {path}", "Use a coarser mesh.")
    said = io.StringIO()  # meshio prints its complaints, and then exits or carries on
    try:
        with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
            is_xdmf = path.suffix.lower() in (".xdmf", ".xmf")
            source = (is_xdmf and _tagged_xdmf(path)) or meshio.read(path)
        if "not closed" not in said.getvalue():
            return source
        cause = "it is cut short"
    except SystemExit:
        cause = " ".join(said.getvalue().split()).removeprefix("Error: ").rstrip(".")
    except Exception as error:
        cause = f"it is damaged, or not in the format of its suffix ({error})"
        if "Incompatible cell data" in str(error):
            cause = "only some of its elements are in physical groups; unset Mesh.SaveAll in Gmsh"
    raise InputError(f"Cannot read the mesh {path}: {cause}.")


def _tagged_xdmf(path: Path) -> meshio.Mesh | None:
    """DOLFINx writes each set of tags as a grid of its own, and meshio reads only one grid."""
    grids = ElementTree.parse(path).findall("Domain/Grid")
    if len(grids) < 2:
        return None
    read = meshio.xdmf.main.XdmfReader(str(path))._read_data_item
    kinds = {name.lower(): kind for name, kind in meshio.xdmf.common.xdmf_to_meshio_type.items()}
    blocks, tags = [], []
    for grid in grids:
        if (topology := grid.find("Topology")) is not None:
            cells, values = read(topology[0]), grid.find("Attribute[@Center='Cell']/DataItem")
            blocks.append((kinds[topology.attrib["TopologyType"].lower()], cells))
            tags.append(np.full(len(cells), _UNTAGGED) if values is None else read(values).ravel())
    return meshio.Mesh(read(grids[0].find("Geometry/DataItem")), blocks, cell_data={"tags": tags})


_UNTAGGED = np.iinfo(np.int32).min


def _take_apart(source: meshio.Mesh, path: Path) -> tuple[Grid, tuple[_Groups, _Groups]]:
    dim = max((block.dim for block in source.cells if len(block)), default=0)
    kinds = sorted({block.type for block in source.cells if block.dim == dim and len(block)})
    if dim == 0:
        raise InputError(f"The mesh {path} has no cells.")
    if len(kinds) > 1:
        raise InputError(
            f"The mesh {path} has mixed cell types, {' and '.join(kinds)}. Mesh it with one type."
        )
    if kinds[0] not in MESHIO_CELLS:
        raise InputError(
            f"The mesh {path} has cells of type {kinds[0]}; use one of {', '.join(MESHIO_CELLS)}."
        )
    shape, degree = MESHIO_CELLS[kinds[0]]
    order = vtk_order(shape, next(b.data.shape[1] for b in source.cells if b.type == kinds[0]))
    regions = _groups(source, dim, order)
    corners = [0, 1, 3, 2] if shape == "hexahedron" else list(range(dim))
    boundaries = _groups(source, dim - 1, np.array(corners))
    cells = regions.entities
    if cells.min() < 0 or cells.max() >= len(source.points):
        raise InputError(f"The mesh {path} has a cell with a node that the file does not define.")

    nodes = checks.finite_array(f"The coordinates in {path}", source.points)
    extent = np.ptp(nodes[np.flatnonzero(np.bincount(cells.ravel()))], axis=0)
    gdim = 1 + np.flatnonzero(extent >= 1e-10 * extent.max()).max()
    if gdim < dim:
        raise InputError(f"The mesh {path} has {dim}D cells, but its nodes span only {gdim}D.")
    grid = Grid(nodes[:, :gdim], cells, shape, degree)
    return grid, (replace(regions, entities=cells[:0]), boundaries)


def _groups(source: meshio.Mesh, dim: int, columns: np.ndarray) -> _Groups:
    """Tags come from Gmsh's physical groups or else integer cell data, and from named sets."""
    blocks = [
        index
        for index, block in enumerate(source.cells)
        if block.dim == dim and len(block) and block.data.shape[1] >= len(columns)
    ]
    if not blocks:
        return _Groups(np.empty((0, len(columns)), np.int64), {}, {})
    listed = np.concatenate([source.cells[i].data[:, columns] for i in blocks], dtype=np.int64)
    starts = np.cumsum([0] + [len(source.cells[i]) for i in blocks])
    # An entity may be listed once for each group that it is in.
    keys = scramble(listed.astype(np.uint64)).sum(axis=1)
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    kept = np.sort(first)
    rows = np.searchsorted(kept, first)[inverse]

    members = {}
    if (label := _tag_array(source)) is not None:
        tags = np.concatenate([source.cell_data[label][i].ravel() for i in blocks])
        untagged = 0 if label == "gmsh:physical" else _UNTAGGED
        order = np.argsort(tags, kind="stable")
        values, cuts = np.unique(tags[order], return_index=True)
        members = dict(zip(values.tolist(), np.split(rows[order], cuts[1:]), strict=True))
        members.pop(untagged, None)
    names = {
        name: int(entry[0])
        for name, entry in source.field_data.items()
        if np.shape(entry) == (2,) and entry[1] == dim
    }
    for name, parts in source.cell_sets.items():
        if not name.startswith("gmsh:"):
            pairs = zip(blocks, starts, strict=False)
            chosen = [start + np.asarray(parts[i], int) for i, start in pairs if i < len(parts)]
            if sum(map(len, chosen)):
                tag = names.setdefault(name, 1 + max([0, *members, *names.values()]))
                members[tag] = rows[np.concatenate(chosen)]
    return _Groups(listed[kept], members, {name: t for name, t in names.items() if t in members})


def _tag_array(source: meshio.Mesh) -> str | None:
    if "gmsh:physical" in source.cell_data:
        return "gmsh:physical"
    for name, (array, *_) in source.cell_data.items():
        is_private = name.startswith(("gmsh:", "skfem:", "vtk"))
        if array.dtype.kind in "iu" and array.size == len(array) and not is_private:
            return name
    return None


def _localise(
    mesh: Mesh, dim: int, entities: np.ndarray, rows: np.ndarray, members: Members
) -> tuple[MeshTags, Members]:
    """Tags and groups on this rank, whose `entities` are those `rows` of the file."""
    place = np.full(1 + max(r.max(initial=0) for r in (rows, *members.values())), -1)
    place[rows] = np.arange(len(rows))
    values, local = np.full(len(rows), _UNTAGGED, np.int32), {}
    for tag in sorted(members, key=lambda tag: -len(members[tag])):
        here = place[members[tag]]
        here = np.unique(here[here >= 0])
        values[here], local[tag] = tag, entities[here].astype(np.int32)
    tagged = values != _UNTAGGED
    tags = dolfinx.mesh.meshtags(mesh, dim, entities[tagged].astype(np.int32), values[tagged])
    return tags, local


def _look_up(kind: str, key: str | int, names: Mapping[str, int], members: Members) -> np.ndarray:
    tag = names.get(key) if isinstance(key, str) else key
    if tag is None or tag not in members:
        known = [*names, *sorted(set(members) - set(names.values()))]
        raise InputError(f"The mesh has no {kind} {key!r}; it has {known or 'none'}.")
    return members[tag]
