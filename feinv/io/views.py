"""Copies of fields for other programs: VTU for ParaView, and CSV in 1D."""

import csv
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from dolfinx import fem
from mpi4py import MPI

from feinv.core.layout import Layout
from feinv.core.routes import sorted_places
from feinv.core.storage import Funnel, Writer
from feinv.fem.geometry import owned_cells
from feinv.io.grids import Grid, global_cells
from feinv.io.vtu import Columns, vtu


def views(stem: str, fields: Mapping[str, fem.Function], funnel: Funnel) -> dict[str, Writer]:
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
        return u.x.array.reshape(-1, dofmap.bs)[picked]

    dofmap, places = spaces[()].dofmap, spaces[()].tabulate_dof_coordinates()
    nodes, cells = places[: dofmap.index_map.size_local], dofmap.list[owned_cells(mesh)]
    at_nodes = {name: values(name) for name in nodal}
    in_cells = {name: values(name) for name in fields if name not in nodal}
    numbers = global_cells(mesh, dofmap.index_map, dofmap.list)
    grid = Grid(nodes, numbers, mesh.topology.cell_name(), degree)
    files = {f"{stem}.vtu": vtu(mesh.comm, grid, at_nodes, in_cells, funnel)}
    if mesh.topology.dim == 1:
        middles = places[cells[:, :2]].mean(axis=1)
        side = np.zeros(len(places))  # at a jump, the left cell's value comes first
        side[cells] = middles[:, :1]
        tables = [(nodes, side[: len(nodes)], at_nodes), (middles, middles[:, 0], in_cells)]
        for suffix, (x, ties, data) in zip(
            ("", "-cells"), [table for table in tables if table[2]], strict=False
        ):
            names, rows = _profile(mesh.comm, x[:, : mesh.geometry.dim], ties, data)
            files[f"{stem}{suffix}.csv"] = partial(write_csv, names=names, pieces=funnel.add(rows))
    return files


def write_csv(path: Path, names: list[str], pieces: Iterable[np.ndarray]) -> None:
    """Numbers with all their digits, under names that a spreadsheet will not take for formulas."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(f"'{name}" if name.lstrip()[:1] in "=+-@" else name for name in names)
        for rows in pieces:
            writer.writerows(rows.tolist())


def _profile(
    comm: MPI.Intracomm, x: np.ndarray, ties: np.ndarray, data: Columns
) -> tuple[list[str], np.ndarray]:
    """The names of the columns, and this rank's run of the rows from left to right."""
    names = list("xyz"[: x.shape[1]])
    for name, array in data.items():
        width = array.shape[1]
        names += [name] if width == 1 else [f"{name}_{i}" for i in range(width)]
    rows = np.hstack([x, *data.values()])
    return names, Layout(comm, len(x)).put(rows, sorted_places(comm, *x.T, ties))
