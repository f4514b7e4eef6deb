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
from feinv.core.parallel import anywhere
from feinv.core.pattern import Pattern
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
        self._last: tuple[np.ndarray, Pattern] | None = None
        local = _local_pattern(self._form, rows, columns)
        places = np.repeat(rows.numbers, np.diff(local.indptr)), columns.numbers[local.indices]
        labels = sparse.coo_array((np.arange(local.nnz), places), (rows.size, columns.size))
        labelled = Pattern(rows, columns, labels)
        self._order, self.pattern = labelled.values.astype(np.int32), labelled.filled(local.data)

        # DOLFINx's own matrices cannot pair a vector with a scalar space. This one is each rank's
        # own, and writes straight into our array.
        self._values = local.data
        self._is_blocked = rows.V.dofmap.bs * columns.V.dofmap.bs > 1
        csr = local.indptr.astype(PETSc.IntType), local.indices.astype(PETSc.IntType), local.data
        self._target = PETSc.Mat().createAIJWithArrays(local.shape, csr, comm=PETSc.COMM_SELF)
        self._target.setLGMap(*map(_identity_map, local.shape))

    def __call__(self) -> Pattern:
        functions, constants = self._sources
        arrays = [[], *(f.x.array for f in functions), *(c.value for c in constants)]
        inputs = np.concatenate(arrays, axis=None)
        if self._last is None or anywhere(self._comm, inputs != self._last[0]):
            self._last, form = None, self._form._cpp_object
            self._values[:] = 0
            packed = cpp.fem.pack_constants(form), cpp.fem.pack_coefficients(form)
            cpp.fem.petsc.assemble_matrix(self._target, form, *packed, [], self._is_blocked)
            if anywhere(self._comm, ~np.isfinite(self._values)):
                raise not_finite("A derivative of the residual")
            self._last = inputs, self.pattern.filled(self._values[self._order])
        return self._last[1]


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
    graph = sparse.csr_array((np.ones(len(indices)), indices, starts), shape)[:, :nodes]
    local = graph if sizes == [1, 1] else sparse.kron(graph, np.ones(sizes), format="csr")
    local.sort_indices()
    return local


def _identity_map(size: int) -> PETSc.LGMap:
    return PETSc.LGMap().create(np.arange(size, dtype=PETSc.IntType), comm=PETSc.COMM_SELF)
