"""Dirichlet data: fixed, changing with time, or unknown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dolfinx import fem

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.parallel import anywhere, together
from feinv.fem.regions import Where, boundary_facets, subspace
from feinv.fem.space import L2
from feinv.fem.unknown import nodal_values

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Dirichlet:
    """The state's value on a part of the boundary, for the `bcs` of a `PDE` or `TransientPDE`.

    Parameters
    ----------
    value
        A number or a vector; a callable of x, or in a `TransientPDE` of x and t; or
        ``"unknown"``, for the value of the model's unknown.
    where
        A function of x that is true on that part, or an array of facets such as
        ``facet_tags.find(1)``. By default the whole boundary.
    component
        The index of the one part of a vector or mixed state that is set.
    """

    value: Any
    where: Where | None = None
    component: int | None = None


def is_unknown(value: Any, name: str) -> bool:
    return isinstance(value, str) and bool(checks.one_of(name, value, [UNKNOWN]))


class Boundary:
    """u = known(t) + B m in the rows that are not `free`. A later condition overrides an earlier.

    B is `coupling`, or None if the unknown m sets no value.
    """

    def __init__(self, bcs: Sequence[Any], space: L2, carrier: L2) -> None:
        self._space, self.free = space, space.zeros() + 1
        self.coupling: Matrix | None = None
        self._setters: list[Callable[..., None]] = []
        for bc in bcs:
            if isinstance(bc, Dirichlet):
                self._add(bc, carrier)
            elif isinstance(bc, fem.DirichletBC):
                self._add_native(bc)
            else:
                kind = type(bc).__name__
                raise InputError(f"bcs must hold fem.dirichletbc or feinv.Dirichlet; got a {kind}.")

    def values(self, m: Block, *time: float) -> Block:
        """The data for the carrier's values m, with zeros in the free rows."""
        array = np.zeros(len(self._space.numbers))
        with together(self._space.comm, "Evaluating the Dirichlet data"):
            for setter in self._setters:
                setter(array, *time)
            if not np.isfinite(array).all():
                raise InputError("The Dirichlet data must be finite; some are NaN or infinite.")
        known = array[: self._space.local_size, None]
        return known if self.coupling is None else known + self.coupling.apply(m)

    def _add_native(self, bc: fem.DirichletBC) -> None:
        if not self._space.V._cpp_object.contains(bc.function_space):
            raise InputError(
                "A condition in bcs is not on the state's space. Make it with that very space."
            )
        rows, owned = bc.dof_indices()
        self._fix(rows[:owned])
        self._setters.append(lambda array, *_: bc.set(array))

    def _add(self, bc: Dirichlet, carrier: L2) -> None:
        rows, points = _nodes(self._space, bc)
        self._fix(rows)
        value = bc.value
        if is_unknown(value, "A Dirichlet value given as text"):
            matrix = nodal_values(carrier, self._space, self._space.numbers[rows], points)
            self.coupling = matrix if self.coupling is None else self.coupling + matrix
            value = 0.0
        elif hasattr(value, "ufl_shape"):
            raise InputError("For a Function or Constant as Dirichlet data, use fem.dirichletbc.")

        def setter(array: np.ndarray, *time: float) -> None:
            if len(rows):
                data = value(points.T, *time) if callable(value) else value
                array[rows] = np.reshape(data, (rows.shape[1] if np.ndim(data) else 1, -1)).T

        self._setters.append(setter)

    def _fix(self, rows: np.ndarray) -> None:
        self.free[rows] = 0
        if self.coupling is not None:
            untouched = self._space.zeros() + 1
            untouched[rows] = 0
            self.coupling = self.coupling.scaled(left=untouched)


def _nodes(space: L2, bc: Dirichlet) -> tuple[np.ndarray, np.ndarray]:
    """The owned rows that a condition sets, (nodes, components), and the nodes' coordinates."""
    whole = space.V, np.arange(len(space.numbers))
    V, places = whole if bc.component is None else subspace(space, bc.component)
    element = V.ufl_element()
    if element.is_mixed or element.family_name != "P":
        raise InputError(
            f"Dirichlet needs a Lagrange space; got {element}. For a mixed one, give component."
        )
    facets = boundary_facets(space, bc.where)
    nodes = fem.locate_dofs_topological(V, V.mesh.topology.dim - 1, facets)
    rows = places.reshape(-1, V.dofmap.index_map_bs)
    nodes = nodes[rows[nodes, 0] < space.local_size]
    if not anywhere(space.comm, len(nodes)):
        raise InputError("The state has no nodes on that boundary; impose the condition weakly.")
    return rows[nodes], V.tabulate_dof_coordinates()[nodes]
