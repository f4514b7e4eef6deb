"""Copies of fields for other programs: VTU for ParaView, and CSV in 1D."""

import csv
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from xml.sax.saxutils import escape

import meshio
import numpy as np
from dolfinx import fem

from feinv.core.storage import Writer
from feinv.fem.geometry import owned_cells
from feinv.io.grids import MESHIO_CELLS, collect_cells, on_first_rank, vtk_order

type Columns = Mapping[str, np.ndarray]


def views(stem: str, fields: Mapping[str, fem.Function]) -> dict[str, Writer]:
    """File names and rank 0's writers, for fields on one mesh. Collective.

    They share one grid of at most second order, which is broken up if any field of degree 1 or
    more is discontinuous. Piecewise constants are cell data.
    """
    mesh = next(iter(fields.values())).function_space.mesh
    elements = {name: u.function_space.ufl_element() for name, u in fields.items()}
    nodal = {name: element for name, element in elements.items() if element.degree > 0}
    degree = min(2, max([mesh.geometry.cmaps[0].degree, *(e.degree for e in nodal.values())]))
    family = "DG" if any(e.discontinuous for e in nodal.values()) else "Lagrange"
    shapes = {(), *(fields[name].ufl_shape for name in nodal)}
    spaces = {shape: fem.functionspace(mesh, (family, degree, shape)) for shape in sorted(shapes)}

    def values(name: str) -> np.ndarray:
        u = fields[name]
        if name in nodal and elements[name] != spaces[u.ufl_shape].ufl_element():
            u = fem.Function(spaces[u.ufl_shape])
            u.interpolate(fields[name])
        dofmap = u.function_space.dofmap
        rows = slice(dofmap.index_map.size_local)
        picked = rows if name in nodal else dofmap.list[owned_cells(mesh), 0]
        return on_first_rank(mesh.comm, u.x.array.reshape(-1, dofmap.bs)[picked])

    dofmap, shape = spaces[()].dofmap, mesh.topology.cell_name()
    places = spaces[()].tabulate_dof_coordinates()[: dofmap.index_map.size_local]
    nodes = on_first_rank(mesh.comm, places)
    cells = collect_cells(mesh, dofmap.index_map, dofmap.list)
    at_nodes = {name: values(name) for name in nodal}
    in_cells = {name: values(name) for name in fields if name not in nodal}

    def write_vtu(path: Path) -> None:
        kind = next(kind for kind, cell in MESHIO_CELLS.items() if cell == (shape, degree))
        grid = meshio.Mesh(
            nodes,
            [(kind, cells[:, np.argsort(vtk_order(shape, cells.shape[1]))])],
            _for_vtk(at_nodes),
            {name: [array] for name, array in _for_vtk(in_cells).items()},
        )
        meshio.vtu.write(path, grid, compression=None, header_type=None)

    files: dict[str, Writer] = {f"{stem}.vtu": write_vtu}
    if mesh.topology.dim == 1:
        ends = nodes[cells[:, :2]].mean(axis=1)[:, : mesh.geometry.dim]
        side = np.zeros(len(nodes))  # at a jump, the left cell's value comes first
        side[cells] = ends[:, :1]
        tables = [(nodes[:, : mesh.geometry.dim], side, at_nodes), (ends, ends[:, 0], in_cells)]
        for suffix, (x, ties, data) in zip(
            ("", "-cells"), [table for table in tables if table[2]], strict=False
        ):
            files[f"{stem}{suffix}.csv"] = partial(_write_profile, x, ties, data)
    return files


def write_csv(path: Path, names: list[str], rows: np.ndarray) -> None:
    """Numbers with all their digits, under names that a spreadsheet will not take for formulas."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(f"'{name}" if name.lstrip()[:1] in "=+-@" else name for name in names)
        writer.writerows(rows.tolist())


def _write_profile(x: np.ndarray, ties: np.ndarray, data: Columns, path: Path) -> None:
    names = list("xyz"[: x.shape[1]])
    for name, array in data.items():
        width = array.shape[1]
        names += [name] if width == 1 else [f"{name}_{i}" for i in range(width)]
    write_csv(path, names, np.hstack([x, *data.values()])[np.lexsort([ties, *x.T[::-1]])])


def _for_vtk(data: Columns) -> dict[str, np.ndarray]:
    """ParaView wants vectors of three components; meshio escapes no names."""
    return {
        escape(name, {'"': "&quot;"}).encode("ascii", "xmlcharrefreplace").decode(): (
            array[:, 0]
            if array.shape[1] == 1
            else np.pad(array, [(0, 0), (0, max(0, 3 - array.shape[1]))])
        )
        for name, array in data.items()
    }
