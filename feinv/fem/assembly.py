"""Forms that are compiled once and assembled many times, as their coefficients change."""

from collections import defaultdict
from typing import Any

import numpy as np
import ufl
from dolfinx import cpp, fem, la
from petsc4py import PETSc
from scipy import sparse
from ufl.algorithms import estimate_total_polynomial_degree, expand_derivatives
from ufl.algorithms.apply_integral_scaling import compute_integrand_scaling_factor

from feinv.core.errors import ConvergenceError
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.parallel import anywhere
from feinv.fem.forms import compile_form
from feinv.fem.space import L2


def with_fixed_quadrature(form: ufl.Form) -> ufl.Form:
    """The form with its automatic quadrature degrees written out.

    Its derivatives would otherwise choose other rules, and not be those of the discrete residual.
    """
    integrals = expand_derivatives(form).integrals()
    keys = [(i.integral_type(), i.subdomain_id(), str(i.metadata())) for i in integrals]
    degrees: dict[Any, int] = defaultdict(int)
    for key, integral in zip(keys, integrals, strict=True):
        degree = np.max(estimate_total_polynomial_degree(integral.integrand()))
        degree += np.max(compute_integrand_scaling_factor(integral)[1])
        degrees[key] = max(degrees[key], int(degree))
    return ufl.Form(
        [
            integral.reconstruct(metadata={"quadrature_degree": degrees[key]} | integral.metadata())
            for key, integral in zip(keys, integrals, strict=True)
        ]
    )


def assign(function: fem.Function, column: Block) -> None:
    """Set a function's owned values, and its ghosts from their owners."""
    function.x.array[: len(column)] = column[:, 0]
    function.x.scatter_forward()


class VectorForm:
    """A linear form on `space`. Calling it gives the dual block of its present value."""

    def __init__(self, form: ufl.Form, space: L2) -> None:
        self._form, self._owned = compile_form(form), space.local_size
        self._vector = fem.create_vector(space.V)

    def __call__(self) -> Block:
        self._vector.array[:] = 0
        fem.assemble_vector(self._vector.array, self._form)
        self._vector.scatter_reverse(la.InsertMode.add)
        return self._vector.array[: self._owned, None].copy()


class MatrixForm:
    """A bilinear form. Calling it gives its present matrix, the same object until that changes."""

    def __init__(self, form: ufl.Form, rows: L2, columns: L2) -> None:
        self._form, self._comm = compile_form(form), rows.comm
        self._sources = form.coefficients(), form.constants()
        self._last: tuple[np.ndarray, Matrix] | None = None
        local = _local_pattern(self._form, rows, columns)
        i, j = (space.numbers.astype(np.int32) for space in (rows, columns))
        places = i.repeat(np.diff(local.indptr)), j[local.indices]
        labelled = Matrix.from_entries(rows, columns, np.arange(float(local.nnz)), *places)
        self._order = labelled.values.astype(np.int32)
        self.pattern = labelled.filled(np.broadcast_to(0.0, local.nnz))
        self._shape, self._is_blocked = local.shape, rows.V.dofmap.bs * columns.V.dofmap.bs > 1
        self._places = [np.asarray(a, PETSc.IntType) for a in (local.indptr, local.indices)]
        self._maps = [_identity_map(size) for size in local.shape]

    def __call__(self) -> Matrix:
        functions, constants = self._sources
        arrays = [[], *(f.x.array for f in functions), *(c.value for c in constants)]
        inputs = np.concatenate(arrays, axis=None)
        if self._last is None or anywhere(self._comm, inputs != self._last[0]):
            self._last = None
            self._last = inputs, self.pattern.filled(self._assemble()[self._order])
        return self._last[1]

    def _assemble(self) -> np.ndarray:
        # DOLFINx's own matrices cannot pair a vector with a scalar space. This one is each rank's
        # own, and writes straight into our array.
        values, form = np.zeros(len(self._order)), self._form._cpp_object
        csr = *self._places, values
        target = PETSc.Mat().createAIJWithArrays(self._shape, csr, comm=PETSc.COMM_SELF)
        target.setLGMap(*self._maps)
        packed = cpp.fem.pack_constants(form), cpp.fem.pack_coefficients(form)
        cpp.fem.petsc.assemble_matrix(target, form, *packed, [], self._is_blocked)
        if anywhere(self._comm, ~np.isfinite(values)):
            raise not_finite("A derivative of the residual")
        return values


def not_finite(what: str) -> ConvergenceError:
    return ConvergenceError(
        f"{what} is NaN or infinite at these values of the unknown and the state. "
        "Look for an overflow, a division by zero, or a root or logarithm of a negative number."
    )


def _local_pattern(form: fem.Form, rows: L2, columns: L2) -> sparse.csr_array:
    """The entries that this rank's cells can touch, numbered as in the arrays of functions."""
    pattern = fem.create_sparsity_pattern(form)
    pattern.finalize()
    indices, starts = pattern.graph
    sizes = [space.V.dofmap.index_map_bs for space in (rows, columns)]
    nodes = len(columns.numbers) // sizes[1]
    shape = len(starts) - 1, max(nodes, indices.max(initial=-1) + 1)
    graph = sparse.csr_array((np.ones(len(indices)), indices, starts.astype(np.int32)), shape)[
        :, :nodes
    ]
    local = graph if sizes == [1, 1] else sparse.kron(graph, np.ones(sizes), format="csr")
    local.sort_indices()
    return local


def _identity_map(size: int) -> PETSc.LGMap:
    return PETSc.LGMap().create(np.arange(size, dtype=PETSc.IntType), comm=PETSc.COMM_SELF)
