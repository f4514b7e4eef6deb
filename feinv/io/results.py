"""Saves fields and numbers in a folder, and loads them again on any number of ranks."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import basix
import basix.ufl
import numpy as np
from dolfinx import fem
from dolfinx.mesh import Mesh
from mpi4py import MPI

from feinv.core.errors import InputError
from feinv.core.parallel import anywhere, together
from feinv.core.storage import (
    Writer,
    archive,
    gather_rows,
    read_archive,
    scatter_rows,
    write_atomically,
)
from feinv.fem.space import L2
from feinv.io.grids import Grid, collect, distribute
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
    comm = contents.meshes[0].comm if contents.meshes else MPI.COMM_WORLD
    files = contents.views()
    header = {"entries": tree, "meshes": contents.grids, "spaces": contents.elements}
    files[ARCHIVE] = archive("result", _VERSION, {**header, "files": [*files]}, contents.arrays)
    with together(comm, f"Saving to {path}"):
        if comm.rank == 0:
            _replace(Path(path), files, overwrite)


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
    header: Any = None
    arrays: dict[str, Any] = {}
    with together(comm, f"Loading {path}"):
        if comm.rank == 0:
            file = Path(path) if Path(path).is_file() else Path(path) / ARCHIVE
            header, arrays = read_archive(file, "result", _VERSION)
    header = comm.bcast(header)
    refusal = f"{path} was saved on another mesh. Leave out `mesh` to get the stored one."
    meshes = list(_meshes(comm, header["meshes"], arrays, mesh, refusal))
    spaces = [_space(meshes[entry.pop("mesh")], **entry) for entry in header["spaces"]]

    def restore(entry: dict[str, Any]) -> Any:
        match entry:
            case {"field": key, "space": index, "name": name}:
                keys, space = arrays.get(f"keys{index}"), spaces[index]
                field = space.write(scatter_rows(space, keys, arrays.get(key), refusal)[:, None])
                field.name = name
                return field
            case {"array": key}:
                return comm.bcast(arrays.get(key))
            case {"list": items}:
                return [restore(item) for item in items]
            case {"dict": items}:
                return {name: restore(item) for name, item in items.items()}
        return entry["value"]

    return restore({"dict": header["entries"]})


class _Contents:
    """Takes values apart into JSON and arrays, with each mesh and space stored once."""

    def __init__(self) -> None:
        self.meshes: list[Mesh] = []
        self.grids: list[dict[str, Any]] = []
        self.elements: list[dict[str, Any]] = []
        self.arrays: dict[str, np.ndarray] = {}
        self._spaces: list[L2] = []
        self._fields: dict[str, fem.Function] = {}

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
            files |= views(f"fields-{index + 1}" if index else "fields", fields)
        return files

    def _keep(self, array: np.ndarray) -> str:
        self.arrays[key := f"values{len(self.arrays)}"] = array
        return key

    def _add_field(self, name: str, field: fem.Function) -> dict[str, Any]:
        field = lagrange_field(field, name)
        space = L2(field.function_space)
        if space not in self._spaces:
            self._add_space(space)
        index = self._spaces.index(space)
        label = name
        while label in self._fields:
            label += "_"
        self._fields[label] = field
        rows = gather_rows(self._spaces[index], field.x.array[: space.local_size])
        return {"field": self._keep(rows), "space": index, "name": name}

    def _add_space(self, space: L2) -> None:
        if space.mesh not in self.meshes:
            grid, index = collect(space.mesh), len(self.meshes)
            self.meshes.append(space.mesh)
            self.grids.append({"shape": grid.shape, "degree": grid.degree, "variant": grid.variant})
            self.arrays |= {f"nodes{index}": grid.nodes, f"cells{index}": grid.cells}
        self.arrays[f"keys{len(self._spaces)}"] = gather_rows(space, space.keys)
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
    with contextlib.suppress(InputError):
        earlier = read_archive(folder / ARCHIVE, "result", _VERSION)[0]["files"]
    write_atomically({folder / name: writer for name, writer in files.items()})
    for path in folder.iterdir():
        if path.name in earlier and path.name not in files:
            path.unlink()


def _meshes(
    comm: MPI.Intracomm, entries: list[dict], arrays: dict, given: Mesh | None, refusal: str
) -> Iterator[Mesh]:
    """The stored meshes, with the `given` one in place of those that it equals."""
    grids = [
        Grid(arrays[f"nodes{i}"], arrays[f"cells{i}"], **entry) if comm.rank == 0 else None
        for i, entry in enumerate(entries)
    ]
    here = None if given is None else collect(given)
    same = [anywhere(comm, bool(here and grid and _is_same(here, grid))) for grid in grids]
    if given is not None and grids and not any(same):
        raise InputError(refusal)
    for grid, is_given in zip(grids, same, strict=True):
        yield given if is_given else distribute(comm, grid)


def _is_same(a: Grid, b: Grid) -> bool:
    """Whether the nodes agree. That the cells do too is shown by the keys of the fields."""
    return (a.shape, a.cells.shape, a.nodes.shape) == (b.shape, b.cells.shape, b.nodes.shape) and (
        np.array_equal(np.sort(a.nodes, axis=0), np.sort(b.nodes, axis=0))
    )


def _space(mesh: Mesh, degree: int, variant: str, shape: list[int], **options: Any) -> L2:
    cell, nodes = mesh.basix_cell(), basix.LagrangeVariant[variant]
    element = basix.ufl.element("P", cell, degree, nodes, shape=tuple(shape) or None, **options)
    return L2(fem.functionspace(mesh, element))
