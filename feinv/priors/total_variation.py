"""The total-variation prior."""

import basix
import basix.ufl
import numpy as np
import ufl
from dolfinx import fem, mesh

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.layout import Layout
from feinv.core.matrix import Matrix
from feinv.core.model import Parametrisation, Penalty, Prior
from feinv.core.operator import SparseOperator
from feinv.core.space import Euclidean
from feinv.core.terms import Norms
from feinv.fem.forms import assemble_matrix, compile_form, global_numbers
from feinv.fem.space import L2, Field, scalar_space


class TotalVariation(Prior):
    """R(x) = weight ∫ |∇(x − mean)|, which favours flat regions with sharp edges.

    Parameters
    ----------
    V
        A Lagrange space of degree 1 or 2, or DG0, for which the integral is the sum over the
        facets of the jump times the facet's size.
    weight
        By default the discrepancy principle chooses it.
    mean
        A field.
    """

    def __init__(
        self, V: fem.FunctionSpace, weight: float | None = None, mean: Field = 0.0
    ) -> None:
        space = scalar_space(V, "TotalVariation")
        if space.degree > 2 * space.is_continuous:
            raise InputError(f"TotalVariation needs Lagrange degree 1 or 2, or DG0; got {space}.")
        super().__init__(space)
        self.weight = None if weight is None else checks.positive("weight", weight)
        self._centre = space.read(mean, "mean")
        self._variations = _gradients(space) if space.is_continuous else _jumps(space)
        self._width = space.mesh.geometry.dim if space.is_continuous else 1

    def parametrise(self) -> Parametrisation:
        norms = Norms(np.ones(self._variations.codomain.local_size // self._width), self._width)
        penalty = Penalty(self._variations, norms, self.weight)
        return Parametrisation(self.space, self._centre, penalties=(penalty,))


def _gradients(space: L2) -> SparseOperator:
    """∫ φ ∇x for each cell's shape functions φ of one degree less; on boxes, of Gauss points.

    The norms sum to ∫ |∇x|: exactly for linear elements on simplices, and else in the limit.
    """
    domain = space.mesh
    is_simplex, kinds = domain.ufl_cell().is_simplex, basix.LagrangeVariant
    variant, dim = kinds.unset if is_simplex else kinds.gl_warped, domain.geometry.dim
    element = basix.ufl.element("DG", domain.basix_cell(), space.degree - is_simplex, variant)
    scalars = L2(fem.functionspace(domain, element))
    vectors = L2(fem.functionspace(domain, basix.ufl.blocked_element(element, (dim,))))
    u, v = ufl.TrialFunction(space.V), ufl.TestFunction(scalars.V)
    direction, entries = fem.Constant(domain, np.zeros(dim)), []
    form = compile_form(ufl.dot(ufl.grad(u), direction) * v * ufl.dx)
    for axis in range(dim):  # DOLFINx cannot assemble between scalars and vectors at once
        direction.value = np.eye(dim)[axis]
        part = assemble_matrix(form, scalars, space).part
        entries.append((part.data, dim * part.row + axis, part.col))
    matrix = Matrix.from_entries(vectors, space, *map(np.concatenate, zip(*entries, strict=True)))
    return SparseOperator(space, vectors, matrix)


def _jumps(space: L2) -> SparseOperator:
    """From the cells' lists of facets, since a mesh need not have ghost cells."""
    topology, cells = space.mesh.topology, space.cell_unknowns[:, 0, :]
    dim = topology.dim
    topology.create_connectivity(dim, dim - 1)
    topology.create_connectivity(dim - 1, dim)
    index_map, sides = topology.index_map(dim - 1), space.mesh.ufl_cell().num_facets
    of_cells = topology.connectivity(dim, dim - 1).array.reshape(-1, sides)[: len(cells)]
    facets, numbers = Layout(space.comm, index_map.size_local), global_numbers(index_map, 1)
    touching = Matrix.from_entries(facets, space, 1.0, numbers[of_cells], cells).owned_rows()
    inner = np.flatnonzero(np.diff(touching.indptr) == 2).astype(np.int32)
    pairs = touching.indices[touching.indptr[inner, None] + [0, 1]]
    rows = Layout(space.comm, len(inner))
    jumps = Euclidean(rows.size, space.comm)
    values = _facet_sizes(space.mesh, inner)[:, None] * [1, -1]
    matrix = Matrix.from_entries(jumps, space, values, rows.indices[:, None], pairs)
    return SparseOperator(space, jumps, matrix)


def _facet_sizes(domain: mesh.Mesh, facets: np.ndarray) -> np.ndarray:
    dim = domain.topology.dim - 1
    x = domain.geometry.x[mesh.entities_to_geometry(domain, dim, facets)]
    if dim == 0 or not len(facets):
        return np.ones(len(facets))
    if dim == 1:
        return np.linalg.norm(x[:, 1] - x[:, 0], axis=1)
    last = 2 if domain.ufl_cell().is_simplex else 3  # a quadrilateral's area from its diagonals
    return np.linalg.norm(np.cross(x[:, last] - x[:, 0], x[:, 2] - x[:, 1]), axis=1) / 2
