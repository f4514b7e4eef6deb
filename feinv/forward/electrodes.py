"""Where the electrodes are, and the patterns in which they drive and measure."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from dolfinx import mesh as meshes
from mpi4py import MPI

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.parallel import anywhere, together, total
from feinv.core.space import same_everywhere

_PATTERNS = ("adjacent", "opposite", "skip n", "common", "trigonometric")


def eit_pattern(name: str, electrodes: int) -> np.ndarray:
    """A usual pattern of currents or measurements: a row for each electrode, a column for each use.

    Parameters
    ----------
    name
        ``"adjacent"``, ``"opposite"``, or such as ``"skip 2"``: column l is +1 at electrode l and
        −1 at the next, the opposite one, or the one after two others. ``"common"``: each other
        electrode against the first. ``"trigonometric"``: all cosines, then all sines.
    electrodes
        Their number.
    """
    count = checks.whole_number("electrodes", electrodes, least=2)
    each = np.eye(count)
    if skipped := re.fullmatch(r"skip[ -]?(\d+)", str(name).lower()):
        step = int(skipped[1]) + 1
    elif (name := checks.one_of("The pattern", name, _PATTERNS)) == "common":
        return each[:, 1:] - each[:, :1]
    elif name == "trigonometric":
        phases = 2 * np.pi / count * np.outer(np.arange(count), np.arange(1, count // 2 + 1))
        return np.hstack([np.cos(phases), np.sin(phases)])[:, : count - 1]
    else:
        step = {"adjacent": 1, "opposite": count // 2}.get(name, 0)
    if not 0 < step < count:
        raise InputError(f'In "skip n", n must be a number from 0 to {count - 2}; got {name!r}.')
    return each - np.roll(each, step, axis=0)


def as_pattern(comm: MPI.Intracomm, name: str, value: Any, electrodes: int) -> np.ndarray:
    """A pattern's name, matrix or single column, as a matrix."""
    if isinstance(value, str):
        return eit_pattern(value, electrodes)
    matrix = same_everywhere(comm, name, value)
    if matrix.ndim not in (1, 2) or len(matrix) != electrodes:
        raise InputError(
            f"{name} must have a row for each of the {electrodes} electrodes, and a column for "
            f"each pattern; got shape {matrix.shape}."
        )
    if not matrix.any():
        raise InputError(f"{name} are all zero.")
    return matrix.reshape(electrodes, -1)


def electrode_facets(
    mesh: meshes.Mesh, electrodes: Any, labels: Sequence[int | str] | None
) -> list[np.ndarray]:
    """The facets of each electrode that this rank owns, from any form that `EIT` takes."""
    comm, topology, d = mesh.comm, mesh.topology, mesh.topology.dim
    for pair in (d - 1, d), (d, d - 1), (d - 1, 0):
        topology.create_connectivity(*pair)
    boundary, index_map = meshes.exterior_facet_indices(topology), topology.index_map(d - 1)
    if isinstance(electrodes, list | tuple) and labels is None:
        named = list(enumerate(electrodes))
    else:
        named = _tagged(mesh, electrodes, labels)
    if len(named) < 2:
        raise InputError(f"EIT needs at least two electrodes; got {len(named)}.")
    found, is_taken = [], np.zeros(index_map.size_local, dtype=bool)
    for label, place in named:
        with together(comm, f"Finding electrode {label!r}"):
            if callable(place):
                place = np.intersect1d(meshes.locate_entities(mesh, d - 1, place), boundary)
            facets = np.unique(place)
            if not np.isin(facets, np.arange(index_map.size_local + index_map.num_ghosts)).all():
                raise InputError(f"Electrode {label!r} must be facet indices or a function of x.")
        facets = facets[facets < index_map.size_local].astype(np.int32)
        if not total(comm, len(facets)):
            raise InputError(
                f"Electrode {label!r} has no facets. Check its tag or place; a facet counts only "
                "if it lies wholly in the electrode, so the mesh may be too coarse."
            )
        if anywhere(comm, ~np.isin(facets, boundary)):
            raise InputError(
                f"Electrode {label!r} has facets inside the mesh; all must be on its boundary."
            )
        if anywhere(comm, is_taken[facets]):
            raise InputError(f"Electrode {label!r} shares a facet with an earlier one.")
        is_taken[facets] = True
        found.append(facets)
    return found


def _tagged(
    mesh: meshes.Mesh, source: Any, labels: Sequence[int | str] | None
) -> list[tuple[Any, np.ndarray]]:
    tags = getattr(source, "facet_tags", source)
    if not isinstance(tags, meshes.MeshTags):
        found = "no facet tags" if tags is None else f"a {type(source).__name__}"
        raise InputError(
            "electrodes must be facet tags, a tank, a mesh from read_mesh with tagged facets, or "
            f"(without labels) a list of facet indices or functions of x; got {found}."
        )
    if tags.dim != mesh.topology.dim - 1 or tags.topology is not mesh.topology._cpp_object:
        raise InputError("The electrodes' tags must mark facets, of the same mesh as V.")
    if labels is None:
        labels = np.unique(np.concatenate(mesh.comm.allgather(np.unique(tags.values)))).tolist()
    if hasattr(source, "facets"):  # from read_mesh, which knows names and overlapping groups
        return [(label, source.facets(label)) for label in labels]
    return [(label, tags.find(checks.whole_number("A label", label, 0))) for label in labels]
