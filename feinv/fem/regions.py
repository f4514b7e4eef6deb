"""Parts of a mesh, and parts of a space."""

from collections.abc import Callable

import numpy as np
from dolfinx import fem, mesh

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.parallel import anywhere, together
from feinv.fem.space import L2

type Where = Callable[[np.ndarray], np.ndarray] | np.ndarray
"""A function of x that is true at all vertices of the chosen entities, or their local indices."""


def entities(space: L2, dim: int, where: Where, name: str = "where") -> np.ndarray:
    """This rank's chosen entities of one dimension, in ascending order."""
    topology = space.mesh.topology
    for pair in (dim, 0), (dim, topology.dim), (topology.dim, dim):
        topology.create_connectivity(*pair)
    index_map = topology.index_map(dim)
    with together(space.comm, f"Evaluating {name}"):
        found = np.asarray(
            mesh.locate_entities(space.mesh, dim, where) if callable(where) else where
        )
        count = index_map.size_local + index_map.num_ghosts
        if found.size and (found.dtype.kind not in "iu" or not found.ndim or found.max() >= count):
            raise InputError(
                f"{name} must be a function of x, or indices such as tags.find(1); got {where!r}."
            )
    return np.unique(found).astype(np.int32)


def boundary_facets(space: L2, where: Where | None) -> np.ndarray:
    """This rank's facets on a part of the boundary; by default on all of it."""
    topology = space.mesh.topology
    facets = entities(space, topology.dim - 1, np.zeros(0) if where is None else where)
    exterior = mesh.exterior_facet_indices(topology)
    if where is None:
        return exterior
    if callable(where):
        facets = np.intersect1d(facets, exterior)
    if not anywhere(space.comm, len(facets)):
        raise InputError("where selects no facet of the boundary.")
    return facets


def subspace(space: L2, index: int) -> tuple[fem.FunctionSpace, np.ndarray]:
    """One part of a vector or mixed space, and the place of its unknowns in the whole's arrays."""
    if checks.whole_number("component", index, least=0) >= space.V.num_sub_spaces:
        raise InputError(f"The space has {space.V.num_sub_spaces} components; got index {index}.")
    V, places = space.V.sub(index).collapse()
    return V, np.asarray(places[0], dtype=int)
