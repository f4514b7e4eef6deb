"""DOLFINx function spaces as Hilbert spaces."""

import numbers
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import basix
import basix.ufl
import numpy as np
import ufl
from dolfinx import fem

from feinv.core import checks
from feinv.core.chebyshev import Series
from feinv.core.errors import InputError
from feinv.core.layout import Block, Exchange
from feinv.core.matrix import Matrix
from feinv.core.matrix_function import BalancedSeries
from feinv.core.parallel import anywhere, largest, smallest, together
from feinv.core.random import Random, scramble
from feinv.core.solver import Solver, solver_for
from feinv.core.space import Space
from feinv.fem.forms import assemble_matrix, compile_expression, global_numbers
from feinv.fem.geometry import owned_cells

type Field = Any
"""A `Function`, a number, a callable of x, or a UFL expression."""


class L2(Space):
    """The functions of V with the inner product ∫ u v weight dx.

    Operators and priors take this in place of V; a plain V has weight 1.

    Parameters
    ----------
    V
        A Lagrange space, continuous or not.
    weight
        A non-negative field, such as a probability density.
    """

    def __init__(self, V: fem.FunctionSpace, weight: Field | None = None) -> None:
        if not isinstance(V, fem.FunctionSpace):
            raise InputError(f"Expected a DOLFINx function space; got a {type(V).__name__}.")
        if V.component() or V.mesh.geometry.x.dtype != np.float64:
            raise InputError("The space must be in double precision, and collapsed if a subspace.")
        super().__init__(V.mesh.comm, V.dofmap.index_map.size_local * V.dofmap.index_map_bs)
        self.V, self.mesh = V, V.mesh
        self.weight = 1 if weight is None else self.coefficient(weight, "weight", zero_allowed=True)

    def __eq__(self, other: object) -> bool:
        """Whether coefficients mean the same function in both; weights do not matter for that."""
        if not isinstance(other, L2) or self.mesh is not other.mesh:
            return False
        if self.V.ufl_element() != other.V.ufl_element():
            return False
        # A collapsed subspace may number its unknowns in another way than a new space.
        return self.V is other.V or not anywhere(
            self.comm, self.cell_unknowns != other.cell_unknowns
        )

    def __repr__(self) -> str:
        kind = "continuous" if self.is_continuous else "discontinuous"
        return (
            f"{kind} fields of degree {self.degree} with {self.size} unknowns "
            f"on mesh {self.mesh.ufl_domain().ufl_id()}"
        )

    @property
    def degree(self) -> int:
        return self.V.ufl_element().degree

    @property
    def is_continuous(self) -> bool:
        return self.V.ufl_element().sobolev_space == ufl.H1

    @cached_property
    def numbers(self) -> np.ndarray:
        """The global number of each unknown of a `Function`'s array, ghosts included."""
        return global_numbers(self.V.dofmap.index_map, self.V.dofmap.index_map_bs)

    @cached_property
    def cell_unknowns(self) -> np.ndarray:
        """The global numbers of the unknowns of each owned cell: (cells, nodes, components)."""
        nodes = self.V.dofmap.list[owned_cells(self.mesh)]
        return self.numbers.reshape(-1, self.V.dofmap.index_map_bs)[nodes]

    @cached_property
    def coordinates(self) -> np.ndarray:
        """The place of each owned unknown: (unknowns, gdim)."""
        nodes = self._within(self.V.tabulate_dof_coordinates())[:, : self.mesh.geometry.dim]
        return np.repeat(nodes, self.V.dofmap.index_map_bs, axis=0)[: self.local_size]

    @cached_property
    def keys(self) -> np.ndarray:  # type: ignore[override]
        """Hashed from the exact coordinates of vertices, the only labels that survive `refine`."""
        element, unknowns = self.V.element.basix_element, self.cell_unknowns
        linear = basix.create_element(basix.ElementFamily.P, element.cell_type, 1)
        shares = np.rint(4096 * linear.tabulate(0, element.points)[0, :, :, 0]).astype(np.uint64)
        points = np.zeros(len(self.mesh.geometry.x), dtype=np.uint64)
        for axis in (self.mesh.geometry.x + 0.0).view(np.uint64).T:  # adding 0.0 turns −0 into 0
            points = scramble(points ^ axis)
        corners = points[self.mesh.geometry.dofmaps[0][: len(unknowns), : linear.dim]]
        nodes = scramble(corners @ shares.T) + corners.sum(axis=1, keepdims=True)
        components = np.arange(unknowns.shape[2], dtype=np.uint64)
        touched, places = np.unique(unknowns.ravel(), return_inverse=True)
        sums = np.zeros(len(touched), dtype=np.uint64)
        np.add.at(sums, places, scramble(nodes[:, :, None] + components).ravel())
        return Exchange(self, touched).add(sums[:, None])[:, 0]

    @cached_property
    def mass(self) -> Matrix:
        u, v = ufl.TrialFunction(self.V), ufl.TestFunction(self.V)
        rows = self.bare()
        mass = assemble_matrix(self.weight * ufl.inner(u, v) * ufl.dx, rows, rows)
        if not smallest(self.comm, mass.diagonal) > 0:
            raise InputError(
                "The mesh has a cell of no size, or the weight is zero on whole cells."
            )
        return mass

    @cached_property
    def mass_spectrum(self) -> tuple[float, float]:
        """Bounds on the eigenvalues of diag(M)⁻¹M, from the reference cell (Wathen, 1987)."""
        element = self.V.element.basix_element
        points, weights = basix.make_quadrature(element.cell_type, 2 * element.degree)
        values = element.tabulate(0, points)[0, :, :, 0] * np.sqrt(weights)[:, None]
        low = np.linalg.svdvals(values / np.linalg.norm(values, axis=0))[-1] ** 2
        high = largest(self.comm, self.mass.absolute_row_sums() / self.mass.diagonal)
        return 0.8 * low, high  # a margin for curved cells and weights

    @cached_property
    def _mass_solver(self) -> Solver:
        return solver_for(self.mass, "mass")

    def to_dual(self, block: Block) -> Block:
        return self.mass.apply(block)

    def to_primal(self, block: Block) -> Block:
        return self._mass_solver.solve(block)

    def white_noise(self, random: Random, draws: Sequence[int]) -> Block:
        return self._mass_root.scale * self._mass_root.apply(random.normal(self.keys, draws))

    @cached_property
    def _mass_root(self) -> BalancedSeries:
        """Scaled to a unit diagonal, M is so well conditioned that its root is a short series."""
        return BalancedSeries(self.mass, Series.fit([np.sqrt], *self.mass_spectrum, tolerance=1e-7))

    def read(self, value: Field, name: str) -> Block:
        column = self.interpolate(value, name)
        with together(self.comm, f"Reading {name}"):
            if (bad := np.flatnonzero(~np.isfinite(column))).size:
                place = self.coordinates[bad[0]].tolist()
                raise InputError(f"{name} must be finite, but is {column[bad[0], 0]} at {place}.")
        return column

    def interpolate(self, value: Field, name: str) -> Block:
        """As `read`, but infinite values pass."""
        if isinstance(value, numbers.Real) or (isinstance(value, np.ndarray) and value.ndim == 0):
            return np.full((self.local_size, 1), float(value))
        source = value
        if isinstance(value, fem.Function):
            if value.function_space.mesh is not self.mesh:
                raise InputError(
                    f"{name} is a Function on another mesh. Give it on the operator's own mesh."
                )
        elif isinstance(value, ufl.core.expr.Expr):
            source = compile_expression(value, self.V)
        elif callable(value):

            def source(x: np.ndarray) -> np.ndarray:
                return _call_field(value, self._within(x.T).T, self.V.value_shape, name)

        else:
            raise InputError(
                f"{name} must be a field: a Function, a number or a callable of x; "
                f"got a {type(value).__name__}."
            )
        function = fem.Function(self.V)
        with together(self.comm, f"Evaluating {name}"):
            function.interpolate(source)
        return function.x.array[: self.local_size, None].copy()

    def _within(self, points: np.ndarray) -> np.ndarray:
        """Undo the rounding that puts a node just outside the mesh's box, where √x is NaN."""
        nodes = self.mesh.geometry.x
        inside = np.clip(
            points, nodes.min(axis=0, initial=np.inf), nodes.max(axis=0, initial=-np.inf)
        )
        # A curved cell may truly bulge out of it.
        return np.where(
            np.abs(inside - points) <= 1e-14 * np.abs(nodes).max(initial=0), inside, points
        )

    def write(self, column: Block) -> fem.Function:
        function = fem.Function(self.V)
        function.x.array[: self.local_size] = column[:, 0]
        function.x.scatter_forward()
        return function

    def coefficient(self, value: Field, name: str, *, zero_allowed: bool = False) -> Any:
        """A positive scalar field, for use in a form."""
        if not callable(value):
            check = checks.non_negative if zero_allowed else checks.positive
            return fem.Constant(self.mesh, check(name, value))
        is_here = isinstance(value, fem.Function) and value.function_space.mesh is self.mesh
        # Nodes inside the cells keep a jump along facets sharp.
        inside = basix.LagrangeVariant.gl_centroid
        cellwise = basix.ufl.element("DG", self.mesh.basix_cell(), 1, lagrange_variant=inside)
        V = value.function_space if is_here else fem.functionspace(self.mesh, cellwise)
        space = scalar_space(V, name)
        column = space.read(value, name)
        least = smallest(self.comm, column)
        if least < 0 or (least == 0 and not zero_allowed):
            wanted = "must not be negative" if zero_allowed else "must be positive"
            raise InputError(f"{name} {wanted} everywhere; its least value is {least:g}.")
        # Between nodes a polynomial can undershoot, next to a jump even below zero.
        return ufl.max_value(space.write(column), fem.Constant(self.mesh, least / 2))


def as_space(V: fem.FunctionSpace | L2) -> L2:
    return V if isinstance(V, L2) else L2(V)


def scalar_space(V: fem.FunctionSpace | L2, user: str, *, continuous: bool = False) -> L2:
    """`as_space`, for a `user` that needs one value at each node."""
    space = as_space(V)
    element = space.V.ufl_element()
    if element.reference_value_shape or element.is_mixed or element.family_name != "P":
        raise InputError(f"{user} needs a scalar Lagrange or DG space; got {element}.")
    if continuous and not space.is_continuous:
        raise InputError(f"{user} needs a continuous space, such as ('Lagrange', 1); got {space}.")
    return space


def _call_field(field: Any, x: np.ndarray, shape: Sequence[int], name: str) -> np.ndarray:
    values = np.asarray(field(x))
    if np.iscomplexobj(values):
        raise InputError(f"{name} must be real; got complex numbers.")
    size = int(np.prod(shape))
    if values.ndim and values.size != size * x.shape[1]:
        raise InputError(
            f"{name} must return {size} value(s) for each column of x, whose rows are the "
            f"coordinates x[0], x[1], x[2]; got shape {values.shape} for x of shape {x.shape}."
        )
    return (
        values.astype(float).reshape(size, -1)
        if values.ndim
        else np.full((size, x.shape[1]), float(values))
    )
