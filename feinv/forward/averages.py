"""Observations of a field over regions, and of one part of a mixed state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import ufl
from dolfinx import fem, mesh

from feinv.core.errors import InputError
from feinv.core.matrix import Matrix
from feinv.core.operator import SparseOperator
from feinv.core.parallel import total
from feinv.core.space import Euclidean
from feinv.fem.assembly import VectorForm
from feinv.fem.forms import compile_form
from feinv.fem.implicit import as_list
from feinv.fem.regions import Where, entities, subspace
from feinv.fem.space import L2, as_space


class Averages(SparseOperator):
    """The mean of a field over each of several regions, or parts of the boundary.

    Parameters
    ----------
    V
        The space of the field. For a vector space, each region gives all its components in turn.
    regions
        Tags of cells or of exterior facets (``MeshTags``), or a list of functions of x, each true
        at all vertices of the cells of its region.
    values
        The tag of each region. By default all that occur, in ascending order.
    boundary
        Whether the functions choose facets of the boundary, not cells.
    """

    def __init__(
        self,
        V: fem.FunctionSpace,
        regions: mesh.MeshTags | Sequence[Where],
        values: Sequence[int] | None = None,
        *,
        boundary: bool = False,
    ) -> None:
        space = as_space(V)
        if isinstance(regions, mesh.MeshTags):
            boundary, named = _tagged(space, regions, values)
        else:
            named = [(f"Region {i}", where) for i, where in enumerate(as_list(regions))]
        if not named:
            raise InputError("Averages needs at least one region.")
        v = ufl.TestFunction(space.V)
        components = [v[index] if index else v for index in np.ndindex(v.ufl_shape)]
        codomain = Euclidean(len(named) * len(components), space.comm)
        entries: list[tuple[np.ndarray, ...]] = []
        for name, where in named:
            measure = _measure(space, where, name, boundary)
            size = total(space.comm, fem.assemble_scalar(compile_form(1 * measure)))
            if not size > 0:
                kind = "facet of the boundary" if boundary else "cell"
                raise InputError(f"{name} holds no whole {kind}.")
            for component in components:
                weights = VectorForm(component * measure, space)()[:, 0] / size
                (used,) = weights.nonzero()
                entries.append(
                    (weights[used], np.full(len(used), len(entries)), space.indices[used])
                )
        arrays = map(np.concatenate, zip(*entries, strict=True))
        super().__init__(space, codomain, Matrix.from_entries(codomain, space, *arrays))


class Component(SparseOperator):
    """One part of a vector or mixed field, in the space `V` of its own, on which to put sensors."""

    def __init__(self, V: fem.FunctionSpace, index: int) -> None:
        whole = as_space(V)
        self.V, places = subspace(whole, index)
        part = L2(self.V)
        columns = whole.numbers[places[: part.local_size]]
        super().__init__(whole, part, Matrix.from_entries(part, whole, 1.0, part.indices, columns))


def _tagged(space: L2, tags: mesh.MeshTags, values: Any) -> tuple[bool, list[tuple[str, Where]]]:
    """Whether the tags are on facets, and the name and the entities of each region."""
    topology = space.mesh.topology
    if tags.dim < topology.dim - 1 or tags._cpp_object.topology is not topology._cpp_object:
        raise InputError("The tags must mark cells or facets of the field's own mesh.")
    if values is None:
        values = np.unique(np.concatenate(space.comm.allgather(np.unique(tags.values))))
    named = [(f"The tag {value}", tags.indices[tags.values == value]) for value in np.ravel(values)]
    return tags.dim < topology.dim, named


def _measure(space: L2, where: Where, name: str, boundary: bool) -> ufl.Measure:
    """Every region is number 1 of its own tags, so that all share one compiled form."""
    dim = space.mesh.topology.dim - boundary
    tags = mesh.meshtags(space.mesh, dim, entities(space, dim, where, name), 1)
    return ufl.Measure("ds" if boundary else "dx", space.mesh, subdomain_data=tags)(1)
