"""The mesh of a problem file, and its fields on that mesh."""

import math
from typing import Any

import numpy as np
from dolfinx import fem, mesh
from mpi4py import MPI

import feinv
from feinv.cli import formulas, schema
from feinv.core.errors import InputError
from feinv.core.parallel import anywhere
from feinv.io.grids import require_room
from feinv.io.meshes import TaggedMesh

_ELEMENTS = {"P1": ("Lagrange", 1), "P2": ("Lagrange", 2), "DG0": ("DG", 0)}


class Domain:
    """`source` is what gave the mesh, with its tags; `V` is the space of the unknown."""

    def __init__(self, settings: schema.Settings) -> None:
        self.constants, section = settings.constants, settings.mesh
        self.source: Any = None
        if section.file:
            self.source = feinv.read_mesh(section.file, scale=section.scale)
        elif section.tank:
            self.source = feinv.tank(**section.tank.model_dump())
        self.mesh = self.source.mesh if self.source else _box(section)
        self.V = fem.functionspace(self.mesh, _ELEMENTS[settings.unknown.element])

    @property
    def groups(self) -> TaggedMesh:
        if not isinstance(self.source, TaggedMesh):
            raise InputError("Regions and boundaries have names only in a mesh from mesh.file.")
        return self.source

    def field(self, name: str, value: float | str | dict[str, float] | None) -> Any:
        """A number, a formula or a number for each region, as the library takes fields."""
        if isinstance(value, str):
            return formulas.field(name, value, self.mesh.geometry.dim, self.constants)
        if not isinstance(value, dict):
            return value
        field = fem.Function(fem.functionspace(self.mesh, ("DG", 0)))
        field.x.array[:] = np.nan
        for region, number in value.items():
            is_tag = region.isdigit() and region not in self.groups.regions
            cells = self.groups.cells(int(region) if is_tag else region)
            field.x.array[field.function_space.dofmap.list[cells, 0]] = number
        if anywhere(self.mesh.comm, np.isnan(field.x.array)):
            regions = ", ".join(self.groups.regions)
            raise InputError(f"{name} leaves cells without a value; the regions are {regions}.")
        return field

    def kernel(self, name: str, text: str, dim: int | None = None) -> Any:
        """`dim` is that of t, if it is not the mesh's."""
        own = self.mesh.geometry.dim
        return formulas.kernel(name, text, (dim or own, own), self.constants)


def _box(section: schema.Mesh) -> mesh.Mesh:
    comm, corners = MPI.COMM_WORLD, np.transpose(section.box or [])
    dim = corners.shape[1]
    counts = section.cells if isinstance(section.cells, list) else [section.cells] * dim
    cells = math.prod(counts) * (math.factorial(dim) if section.simplices else 1)
    require_room(comm, cells)
    if cells < 2:
        raise InputError("mesh.cells must be at least 2.")
    if dim == 1:
        return mesh.create_interval(comm, counts[0], corners[:, 0])
    shapes = ("triangle", "tetrahedron") if section.simplices else ("quadrilateral", "hexahedron")
    create = mesh.create_rectangle if dim == 2 else mesh.create_box
    return create(comm, corners, counts, mesh.to_type(shapes[dim - 2]))
