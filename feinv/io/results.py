"""Saves fields and numbers in a folder, and loads them again on any number of ranks."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import basix
import basix.ufl
import numpy as np
from dolfinx import fem
from dolfinx.mesh import Mesh
from mpi4py import MPI

from feinv.core.archive import Archive, KeyOrder, archive
from feinv.core.errors import InputError
from feinv.core.parallel import total
from feinv.core.random import scramble
from feinv.core.storage import Funnel, Pieces, Writer, write_atomically
from feinv.fem.space import L2
from feinv.io.grids import Grid, distribute, grid_of
from feinv.io.views import views

ARCHIVE = "fields.npz"
_VERSION = 1


def save(path: str | os.PathLike, overwrite: bool = False, **fields: Any) -> None:
    """Write results into the folder `path`, which is made if need be. Collective.

    ``fields.npz`` is what `load` reads, ``fields.vtu`` opens in ParaView, and in 1D there is
    ``fields.csv``. No file is ever seen half-written, and others' files are left alone.

    Parameters
    ----------
    overwrite
        Whether to replace an earlier result in that folder.
    **fields
        `Function`s of Lagrange or DG spaces, arrays, numbers, text, and lists or dicts of these.
        Rank 0's arrays and numbers are the ones stored.
    """
    if not isinstance(overwrite, bool | np.bool_) or not fields:
        raise InputError("save takes what to write by name, as in save(path, mean=field).")
    contents = _Contents()
    tree = {name: contents.add(name, value) for name, value in fields.items()}
    files = contents.views()
    header = {"entries": tree, "meshes": contents.grids, "spaces": contents.elements}
    files[ARCHIVE] = archive("result", _VERSION, {**header, "files": [*files]}, contents.arrays)
    contents.funnel.write(f"Saving to {path}", lambda: _replace(Path(path), files, overwrite))


def load(
    path: str | os.PathLike, mesh: Mesh | None = None, *, comm: MPI.Intracomm = MPI.COMM_WORLD
) -> dict[str, Any]:
    """What `save` wrote into the folder `path`, by name and to the last bit. Collective.

    Parameters
    ----------
    mesh
        The mesh for the fields; it must have the very vertices and cells that they were saved
        on. By default the stored mesh is rebuilt, on `comm`.
    """
    mesh = getattr(mesh, "mesh", mesh)
    if not isinstance(mesh, Mesh | None):
        raise InputError(f"mesh must be a DOLFINx mesh; got a {type(mesh).__name__}.")
    comm = comm if mesh is None else mesh.comm
    place = comm.bcast(Path(path) if Path(path).is_file() else Path(path) / ARCHIVE)
    with Archive(comm, place, "result", _VERSION) as file:
        refusal = f"{path} was saved on another mesh. Leave out `mesh` to get the stored one."
        return _restored(file, list(_meshes(comm, file, mesh, refusal)), refusal)


def _restored(file: Archive, meshes: list[Mesh], refusal: str) -> dict[str, Any]:
    spaces = [_space(meshes[entry.pop("mesh")], **entry) for entry in file.header["spaces"]]
    orders = [(KeyOrder(space), file.share(f"keys{i}")) for i, space in enumerate(spaces)]

    def restore(entry: dict[str, Any]) -> Any:
        match entry:
            case {"field": key, "space": index, "name": name}:
                order, keys = orders[index]
                field = spaces[index].write(order.restore(keys, file.share(key), refusal)[:, None])
                field.name = name
                return field
            case {"array": key}:
                return file.whole(key)
            case {"list": items}:
                return [restore(item) for item in items]
            case {"dict": items}:
                return {name: restore(item) for name, item in items.items()}
        return entry["value"]

    return restore({"dict": file.header["entries"]})


class _Contents:
    """Takes values apart into JSON and arrays, with each mesh and space stored once."""

    def __init__(self) -> None:
        self.meshes: list[Mesh] = []
        self.grids: list[dict[str, Any]] = []
        self.elements: list[dict[str, Any]] = []
        self.arrays: dict[str, np.ndarray | Pieces] = {}
        self._spaces: list[L2] = []
        self._orders: list[KeyOrder] = []
        self._fields: dict[str, fem.Function] = {}

    @cached_property
    def funnel(self) -> Funnel:
        return Funnel(self.meshes[0].comm if self.meshes else MPI.COMM_WORLD)

    def add(self, name: str, value: Any) -> dict[str, Any]:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, fem.Function):
            return self._add_field(name, value)
        if isinstance(value, np.ndarray) and not (value.dtype.hasobject or np.ma.is_masked(value)):
            return {"array": self._keep(value)}
        if isinstance(value, list | tuple):
            return {"list": [self.add(f"{name}_{i}", item) for i, item in enumerate(value)]}
        if isinstance(value, Mapping):
            return {"dict": {str(k): self.add(f"{name}_{k}", item) for k, item in value.items()}}
        if isinstance(value, int | float | str | None):
            return {"value": value}
        raise InputError(
            f"Cannot save {name}, a {type(value).__name__}. Give Functions, arrays or numbers, "
            "such as a result's .mean, .std() or .value."
        )

    def views(self) -> dict[str, Writer]:
        files: dict[str, Writer] = {}
        for index, mesh in enumerate(self.meshes):
            fields = {k: u for k, u in self._fields.items() if u.function_space.mesh is mesh}
            files |= views(f"fields-{index + 1}" if index else "fields", fields, self.funnel)
        return files

    def _keep(self, array: np.ndarray | Pieces) -> str:
        self.arrays[key := f"values{len(self.arrays)}"] = array
        return key

    def _add_field(self, name: str, field: fem.Function) -> dict[str, Any]:
        field = lagrange_field(field, name)
        space = L2(field.function_space)
        if self.meshes and space.comm != self._spaces[0].comm:
            raise InputError(f"{name} is on other ranks than the fields before it; save it apart.")
        if space not in self._spaces:
            self._add_space(space)
        index = self._spaces.index(space)
        label = name
        while label in self._fields:
            label += "_"
        self._fields[label] = field
        rows = self.funnel.add(self._orders[index].sort(field.x.array[: space.local_size]))
        return {"field": self._keep(rows), "space": index, "name": name}

    def _add_space(self, space: L2) -> None:
        if space.mesh not in self.meshes:
            grid, index = grid_of(space.mesh), len(self.meshes)
            self.meshes.append(space.mesh)
            self.grids.append({"shape": grid.shape, "degree": grid.degree, "variant": grid.variant})
            self.arrays[f"nodes{index}"] = self.funnel.add(grid.nodes)
            self.arrays[f"cells{index}"] = self.funnel.add(grid.cells)
        self._orders.append(KeyOrder(space))
        self.arrays[f"keys{len(self._spaces)}"] = self.funnel.add(self._orders[-1].keys)
        self._spaces.append(space)
        element = space.V.ufl_element()
        self.elements.append(
            {
                "mesh": self.meshes.index(space.mesh),
                "degree": element.degree,
                "variant": element.basix_element.lagrange_variant.name,
                "discontinuous": element.discontinuous,
                "shape": space.V.value_shape,
                "symmetry": element.is_symmetric or None,
            }
        )


def lagrange_field(field: fem.Function, name: str) -> fem.Function:
    """The field, collapsed if it is part of another; refused unless it has nodal values."""
    if field.function_space.component():
        field = field.collapse()
    element = field.function_space.ufl_element()
    if element.is_mixed or element.family_name != "P":
        raise InputError(
            f"{name} must be in a Lagrange or DG space; got {element}. Interpolate it into one, "
            "or give the parts of a mixed function as field.split()."
        )
    return field


def _replace(folder: Path, files: dict[str, Writer], overwrite: bool) -> None:
    if (taken := [name for name in files if (folder / name).exists()]) and not overwrite:
        raise InputError(
            f"{folder / taken[-1]} exists already. Pass overwrite=True, or choose another folder."
        )
    earlier = []
    with (
        contextlib.suppress(InputError),
        Archive(MPI.COMM_SELF, folder / ARCHIVE, "result", _VERSION) as file,
    ):
        earlier = file.header["files"]
    write_atomically({folder / name: writer for name, writer in files.items()})
    for path in folder.iterdir():
        if path.name in earlier and path.name not in files:
            path.unlink()


def _meshes(comm: MPI.Intracomm, file: Archive, given: Mesh | None, refusal: str) -> Iterator[Mesh]:
    """The stored meshes, with the `given` one in place of those that it equals."""
    grids = [
        Grid(file.share(f"nodes{i}"), file.share(f"cells{i}"), **entry)
        for i, entry in enumerate(file.header["meshes"])
    ]
    here = given and _digest(comm, grid_of(given))
    same = [here is not None and here == _digest(comm, grid) for grid in grids]
    if given is not None and grids and not any(same):
        raise InputError(refusal)
    for grid, is_given in zip(grids, same, strict=True):
        yield given if given and is_given else distribute(comm, grid)


def _digest(comm: MPI.Intracomm, grid: Grid) -> tuple:
    """Equal for the same nodes in any order. That the cells agree is shown by the fields' keys."""
    sums = scramble(np.add(grid.nodes, 0.0, dtype=float).view(np.uint64)).sum(axis=0)  # −0 is 0
    return grid.shape, total(comm, grid.cells.size), *total(comm, sums)


def _space(mesh: Mesh, degree: int, variant: str, shape: list[int], **options: Any) -> L2:
    cell, nodes = mesh.basix_cell(), basix.LagrangeVariant[variant]
    element = basix.ufl.element("P", cell, degree, nodes, shape=tuple(shape) or None, **options)
    return L2(fem.functionspace(mesh, element))
