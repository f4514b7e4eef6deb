"""Assembles the operator δ − ∇·γ∇ with its boundary condition."""

from typing import Any

import numpy as np
import ufl
from dolfinx import fem, mesh

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.layout import Exchange
from feinv.core.parallel import anywhere, together
from feinv.core.pencil import Pencil
from feinv.fem.forms import assemble_matrix
from feinv.fem.regions import Where, boundary_facets
from feinv.fem.space import L2, Field

BOUNDARIES = ("dirichlet", "neumann", "robin")


def elliptic_pencil(
    space: L2,
    name: str,
    *,
    gamma: Any,
    delta: Any = 0,
    robin: Any = 0,
    dirichlet: bool = False,
    where: Where | None = None,
) -> Pencil:
    """δ − ∇·γ∇ in the inner product of `space`, for UFL coefficients.

    On the boundary facets chosen by `where` (by default all), the solution is zero if
    `dirichlet`, and obeys γ ∂u/∂n + robin u = 0 otherwise. On the rest no flux passes.
    """
    domain, facet_dim = space.mesh, space.mesh.topology.dim - 1
    facets = boundary_facets(space, where)
    ds = ufl.Measure("ds", domain, subdomain_data=mesh.meshtags(domain, facet_dim, facets, 1))
    u, v = ufl.TrialFunction(space.V), ufl.TestFunction(space.V)
    form = space.weight * (ufl.inner(gamma * ufl.grad(u), ufl.grad(v)) + delta * u * v) * ufl.dx
    if robin != 0:
        form += space.weight * robin * u * v * ds(1)
    pinned = np.zeros((space.local_size, 1), dtype=bool)
    if dirichlet:
        numbers = np.unique(space.numbers[fem.locate_dofs_topological(space.V, facet_dim, facets)])
        pinned = Exchange(space, numbers).add(np.ones((len(numbers), 1))) > 0
    stiffness = assemble_matrix(form, space, space)
    return Pencil(stiffness, space.mass, pinned, space.mass_spectrum[0], name)


def conductivity(space: L2, value: Field, name: str) -> Any:
    """A positive field, or a symmetric positive definite matrix or matrix field, for a form."""
    d = space.mesh.geometry.dim
    if not callable(value):
        array = checks.finite_array(name, value)
        if array.ndim == 0:
            return space.coefficient(value, name)
        if array.shape != (d, d):
            raise InputError(
                f"{name} must be a field or a {d}×{d} matrix; got shape {array.shape}."
            )
        _require_definite(space, array[None], name)
        return fem.Constant(space.mesh, array)
    if not _is_matrix_field(space, value, name):
        return space.coefficient(value, name)
    matrices = L2(fem.functionspace(space.mesh, ("DG", 0, (d, d))))
    column = matrices.read(value, name)
    _require_definite(space, column.reshape(-1, d, d), name)
    return matrices.write(column)


def geometric_mean(gamma: Any) -> Any:
    """det(γ)^(1/d) of a matrix; a scalar stays as it is."""
    return ufl.det(gamma) ** (1 / gamma.ufl_shape[0]) if gamma.ufl_shape else gamma


def _is_matrix_field(space: L2, field: Field, name: str) -> bool:
    if isinstance(field, ufl.core.expr.Expr):
        return len(field.ufl_shape) == 2
    x, size = space.mesh.geometry.x[:1].T.repeat(2, axis=1), 0
    with together(space.comm, f"Evaluating {name}"):
        if x.size:
            size = np.size(field(x))
    return anywhere(space.comm, 2 < size == 2 * space.mesh.geometry.dim**2)


def _require_definite(space: L2, matrices: np.ndarray, name: str) -> None:
    sizes = np.abs(matrices).max(axis=(1, 2), keepdims=True)
    if anywhere(space.comm, np.abs(matrices - matrices.mT) > 1e-10 * sizes):
        raise InputError(f"{name} must be a symmetric matrix.")
    if anywhere(space.comm, np.linalg.eigvalsh(matrices) <= 0):
        raise InputError(f"{name} must be a positive definite matrix.")
