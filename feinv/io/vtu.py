"""VTK's XML files. meshio would write them only from arrays that are whole on one rank."""

import base64
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TextIO
from xml.sax.saxutils import quoteattr

import numpy as np
from mpi4py import MPI

from feinv.core.layout import Layout
from feinv.core.storage import Funnel, Pieces, Writer
from feinv.io.grids import Grid, vtk_order

type Columns = Mapping[str, np.ndarray]

_CELL_TYPES = {
    "interval": (3, 21),
    "triangle": (5, 22),
    "quadrilateral": (9, 28),
    "tetrahedron": (10, 24),
    "hexahedron": (12, 29),
}
"""VTK's numbers for each shape, of degree 1 and 2."""


def vtu(
    comm: MPI.Intracomm, grid: Grid, at_nodes: Columns, in_cells: Columns, funnel: Funnel
) -> Writer:
    """Rank 0's writer, for each rank's nodes, cells and values on them. Collective."""
    cells, corners = Layout(comm, len(grid.cells)), grid.cells.shape[1]
    kind = _CELL_TYPES[grid.shape][grid.degree - 1]
    sections = {
        "Points": {"Points": grid.nodes},
        "Cells": {
            "connectivity": grid.cells[:, np.argsort(vtk_order(grid.shape, corners))].ravel(),
            "offsets": corners * (cells.indices + 1),
            "types": np.full(cells.local_size, kind, dtype=np.uint8),
        },
        "PointData": {name: _for_paraview(array) for name, array in at_nodes.items()},
        "CellData": {name: _for_paraview(array) for name, array in in_cells.items()},
    }
    parts = {tag: {k: funnel.add(v) for k, v in arrays.items()} for tag, arrays in sections.items()}
    counts = f'NumberOfPoints="{parts["Points"]["Points"].shape[0]}" NumberOfCells="{cells.size}"'
    form = f'version="1.0" byte_order="{sys.byteorder.title()}Endian" header_type="UInt64"'

    def write(path: Path) -> None:
        with path.open("w", encoding="ascii", errors="xmlcharrefreplace") as file:
            file.write(f'<?xml version="1.0"?>\n<VTKFile type="UnstructuredGrid" {form}>\n')
            file.write(f"<UnstructuredGrid>\n<Piece {counts}>\n")
            for tag, arrays in parts.items():
                file.write(f"<{tag}>\n")
                for name, array in arrays.items():
                    _write_array(file, name, array)
                file.write(f"</{tag}>\n")
            file.write("</Piece>\n</UnstructuredGrid>\n</VTKFile>\n")

    return write


def _for_paraview(array: np.ndarray) -> np.ndarray:
    """It wants vectors of three components."""
    width = array.shape[1]
    return array[:, 0] if width == 1 else np.pad(array, [(0, 0), (0, max(0, 3 - width))])


def _write_array(file: TextIO, name: str, array: Pieces) -> None:
    kind = array.dtype.name.title().replace("Uint", "UInt")
    width = f' NumberOfComponents="{array.shape[1]}"' if len(array.shape) > 1 else ""
    file.write(f'<DataArray type="{kind}" Name={quoteattr(name)}{width} format="binary">\n')
    left = np.uint64(np.prod(array.shape) * array.dtype.itemsize).tobytes()
    for piece in array:
        content = left + piece.tobytes()
        whole = len(content) - len(content) % 3  # base64 takes three bytes at a time
        file.write(base64.b64encode(content[:whole]).decode())
        left = content[whole:]
    file.write(f"{base64.b64encode(left).decode()}\n</DataArray>\n")
