"""The unknown of a PDE, as a form sees it, and fields that take their values from it."""

import numbers
from collections.abc import Callable, Iterable
from typing import Any

import basix.ufl
import numpy as np
from dolfinx import fem

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.layout import Block, Layout
from feinv.core.matrix import Matrix
from feinv.core.operator import Linear, Operator, SparseOperator
from feinv.core.parallel import total
from feinv.core.space import Euclidean, Space
from feinv.fem.points import basis_values, point_matrix
from feinv.fem.space import L2, as_space


class Unknown:
    """An element of `domain`, carried into forms by `function`, which is on the state's mesh.

    A field on another mesh is interpolated. A few numbers become a field that is constant.
    """

    def __init__(self, parameter: Any, state: L2) -> None:
        self.domain: Space
        if isinstance(parameter, numbers.Integral):
            self.domain = Euclidean(checks.whole_number("parameter", parameter), state.comm)
            self.carrier = _like(state, 0, (self.domain.size,), continuous=False)
            self.lift = _broadcast(self.domain, self.carrier)
        else:
            self.domain = self.carrier = space = as_space(parameter)
            self.lift = Linear(space, space, np.asarray, np.asarray)
            if space.mesh is not state.mesh:
                _require_mesh(space, state, state.mesh.geometry.dim, "the state's mesh")
                shape = space.V.value_shape
                self.carrier = _like(state, space.degree, shape, continuous=space.is_continuous)
                self.lift = SparseOperator(space, self.carrier, interpolation(space, self.carrier))
        self.function = fem.Function(self.carrier.V)

    def spread(self, block: Block) -> Callable[[int], Block]:
        """The carrier's values at each instant of a run."""
        lifted = self.lift.apply(block)
        return lambda _: lifted

    def collect(self, duals: Iterable[tuple[int, Block]], columns: int) -> Block:
        """The transpose of `spread`, for pairs of an instant and a dual block."""
        return self.lift.apply_transpose(sum((d for _, d in duals), self.carrier.zeros(columns)))


class History(Unknown):
    """A function on an interval of time, of which forms see the value at one of the `instants`."""

    def __init__(self, parameter: Any, state: L2, instants: np.ndarray) -> None:
        self.domain = space = as_space(parameter)
        _require_mesh(space, state, 1, "an interval of time")
        try:
            self._samples, self._sampling = point_matrix(space, instants)
        except InputError as error:
            run = f"{instants[0]:g} to {instants[-1]:g}"
            raise InputError(f"The mesh of a history must cover the run, {run}. {error}") from None
        self._shape = len(instants), self._samples.size // len(instants)
        self.carrier = _like(state, 0, space.V.value_shape, continuous=False)
        self.function = fem.Function(self.carrier.V)

    def spread(self, block: Block) -> Callable[[int], Block]:
        values = self._samples.gather(self._sampling.apply(block)).reshape(*self._shape, -1)
        cells = self.carrier.local_size // self._shape[1]
        return lambda instant: np.tile(values[instant], (cells, 1))

    def collect(self, duals: Iterable[tuple[int, Block]], columns: int) -> Block:
        sums = np.zeros((*self._shape, columns))
        for instant, dual in duals:
            sums[instant] += dual.reshape(-1, *sums.shape[1:]).sum(axis=0)
        whole = total(self._samples.comm, sums.reshape(-1, columns))
        return self._sampling.apply_transpose(whole[self._samples.owned])


def interpolation(source: L2, target: L2) -> Matrix:
    """The matrix that takes a field to its values at the nodes of another space."""
    if source == target:
        return Matrix.from_diagonal(target, 1.0)
    size = target.V.dofmap.index_map_bs
    if target.V.ufl_element().is_mixed:
        raise InputError("An unknown that sets a whole mixed state must be in the state's space.")
    return nodal_values(
        source, target, target.indices.reshape(-1, size), target.coordinates[::size]
    )


def nodal_values(source: L2, target: L2, rows: np.ndarray, points: np.ndarray) -> Matrix:
    """The matrix that puts a field's components at this rank's `points` in `rows` of `target`."""
    if (size := int(np.prod(source.V.value_shape))) != rows.shape[1]:
        raise InputError(f"The unknown has {size} component(s), but must give {rows.shape[1]}.")
    shares = Layout(source.comm, len(points))
    found, unknowns, values = basis_values(source, shares, points[:, : source.mesh.geometry.dim])
    return Matrix.from_entries(target, source, values, shares.take(rows, found)[:, None], unknowns)


def _like(state: L2, degree: int, shape: tuple[int, ...], *, continuous: bool) -> L2:
    inside = basix.LagrangeVariant.gl_centroid  # nodes on a facet could fall on its wrong side
    options = {} if continuous or not degree else {"lagrange_variant": inside}
    family, cell = "P" if continuous else "DG", state.mesh.basix_cell()
    element = basix.ufl.element(family, cell, degree, shape=tuple(shape) or None, **options)
    return L2(fem.functionspace(state.mesh, element))


def _require_mesh(space: L2, state: L2, dimension: int, what: str) -> None:
    if space.comm != state.comm:
        raise InputError("The meshes of the parameter and the state must share their ranks.")
    if (found := space.mesh.geometry.dim) != dimension:
        raise InputError(f"The parameter's mesh is {found}D, but must be {dimension}D like {what}.")


def _broadcast(vector: Euclidean, constant: L2) -> Operator:
    rows = constant.indices[:, None]
    matrix = Matrix.from_entries(constant, vector, 1.0, rows, rows % vector.size)
    return SparseOperator(vector, constant, matrix)
