"""One implicit equation F(u, m) = 0 in UFL: its solution, and the derivative of that."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from ufl.algorithms import expand_derivatives, extract_coefficients, extract_type

from feinv.core.errors import InputError
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.newton import newton
from feinv.core.parallel import anywhere, together
from feinv.core.pattern import Factoriser, Inverse
from feinv.fem.assembly import MatrixForm, VectorForm, assign, not_finite, with_fixed_quadrature
from feinv.fem.dirichlet import Boundary
from feinv.fem.space import L2

type Slot = tuple[L2, fem.Function]
"""A function in a form, with its space."""


def weak_form(residual: Callable[..., Any], space: L2, call: str, **symbols: Any) -> ufl.Form:
    """The form that a user's `residual` makes of the symbols, among them the test function v."""
    with together(space.comm, f"Calling {call}"):
        form = _symbolically(residual, *symbols.values())
        if not isinstance(form, ufl.Form):
            raise InputError(
                f"{call} must return a UFL form, such as (u - m) * v * dx; "
                f"got a {type(form).__name__}."
            )
        form = with_fixed_quadrature(form)
        if form.empty() or any(
            ufl.Form([i]).arguments() != (symbols["v"],) for i in form.integrals()
        ):
            raise InputError(
                f"Every term of {call} must hold the given test function v, and no trial function."
            )
    return form


class _FieldAsNumber(BaseException):
    """Not an `Exception`, since UFL would swallow that."""


def _symbolically(residual: Callable[..., Any], *symbols: Any) -> Any:
    """Asked for the float of a field, UFL warns and then recurses almost for ever."""
    show = warnings.showwarning

    def stop_or_show(message: Any, *args: Any, **options: Any) -> None:
        if "Couldn't map" in str(message):
            raise _FieldAsNumber
        show(message, *args, **options)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", "Couldn't map")
        warnings.showwarning = stop_or_show
        try:
            return residual(*symbols)
        except _FieldAsNumber:
            raise InputError(
                "The residual uses a field as a number. Write ufl.exp for math.exp, and so on."
            ) from None


@dataclass(frozen=True)
class Sensitivity:
    """The derivative of the solution: A δu + Σ Cᵢ δᵢ = 0 in free rows, δu = B δ₀ in the others."""

    inverse: Inverse
    jacobian: Matrix
    partials: Sequence[Matrix | None]
    coupling: Matrix | None

    def tangent(self, *changes: Block) -> Block:
        """δu for a change in each input."""
        pairs = list(zip(self.partials, changes, strict=True))
        if self.coupling is not None:
            pairs.append((self.jacobian, data := self.coupling.apply(changes[0])))
        load, *others = (matrix.apply(change) for matrix, change in pairs if matrix is not None)
        response = self.inverse.apply(sum(others, load))
        return -response if self.coupling is None else data - response

    def adjoint(self, dual: Block) -> list[Any]:
        """The transpose of `tangent`: a dual block for each input, or 0 if it has no effect."""
        weights = self.inverse.apply_transpose(dual)
        duals = [0 if c is None else -c.apply_transpose(weights) for c in self.partials]
        if self.coupling is not None:
            duals[0] += self.coupling.apply_transpose(dual - self.jacobian.apply_transpose(weights))
        return duals


class Equation:
    """F(u, inputs) = 0 with Dirichlet data. The first input is the model's unknown.

    Equations among `peers` that have the same Jacobian share its matrix and factorisation.

    Attributes
    ----------
    is_affine
        Whether the solution is an affine function of the inputs.
    uses_unknown
        Whether the solution depends on the first input.
    """

    def __init__(
        self,
        form: ufl.Form,
        state: Slot,
        inputs: Sequence[Slot],
        boundary: Boundary,
        peers: Sequence["Equation"] = (),
    ) -> None:
        self.space, self._u = space, u = state
        self._inputs, self._boundary = [function for _, function in inputs], boundary
        self._derivative, *partials = (_derivative(form, f) for f in (u, *self._inputs))
        if self._derivative.empty():
            raise InputError("The residual does not involve the state u.")
        switches = extract_type(form, ufl.classes.Condition)
        varying = {f for part in (self._derivative, *switches) for f in extract_coefficients(part)}
        self._is_linear = u not in varying
        varying.update(f for partial in partials for f in partial.coefficients())
        self.is_affine = varying.isdisjoint([u, *self._inputs])

        self._residual = VectorForm(form, space)
        self._partials = [
            None if partial.empty() else MatrixForm(partial, space, columns)
            for partial, (columns, _) in zip(partials, inputs, strict=True)
        ]
        first = self._partials[0]  # it has no entries if its integrals are over empty regions
        self.uses_unknown = boundary.coupling is not None or bool(first and first.pattern.count)
        twin = next((peer for peer in peers if self._shares_jacobian(peer)), None)
        self._jacobian: MatrixForm = (
            twin._jacobian if twin else MatrixForm(self._derivative, space, space)
        )
        self._factorise: Factoriser = (
            twin._factorise
            if twin
            else Factoriser(space, self._jacobian.pattern, boundary.free, "pde")
        )

    def solve(self, inputs: Sequence[Block], guess: Block, *time: float) -> Block:
        """The solution; `guess` starts Newton's method, if the equation is nonlinear in u."""
        for function, values in zip(self._inputs, inputs, strict=True):
            assign(function, values)
        free, data = self._boundary.free, self._boundary.values(inputs[0], *time)
        if self._is_linear:
            u = data - self._inverse(data).apply(self._finite_residual(data))
        else:
            u = guess
            if anywhere(self.space.comm, jump := data - (1 - free) * guess):
                # A jump in the boundary cells alone would be a poor start on a fine mesh.
                u = u + jump - self._inverse(u).apply(self._jacobian().apply(jump))
            self._finite_residual(u)
            u = newton("pde", self.space, self._residual_at, self._newton_system, u)
        if anywhere(self.space.comm, ~np.isfinite(u)):
            raise not_finite("The solution")
        assign(self._u, u)
        return u

    def sensitivity(self) -> Sensitivity:
        """The derivative at the solution just found. It stays valid after later solves."""
        jacobian = self._jacobian()
        partials = [partial() if partial else None for partial in self._partials]
        return Sensitivity(self._factorise(jacobian), jacobian, partials, self._boundary.coupling)

    def _residual_at(self, u: Block) -> Block:
        assign(self._u, u)
        return np.where(self._boundary.free, self._residual(), 0)

    def _finite_residual(self, u: Block) -> Block:
        residual = self._residual_at(u)
        if anywhere(self.space.comm, ~np.isfinite(residual)):
            raise not_finite("The residual")
        return residual

    def _inverse(self, u: Block) -> Inverse:
        assign(self._u, u)
        return self._factorise(self._jacobian())

    def _newton_system(self, u: Block) -> tuple[Callable[[Block], Block], Callable[[Block], Block]]:
        inverse, jacobian = self._inverse(u), self._jacobian()
        return lambda step: self._boundary.free * jacobian.apply(step), inverse.apply

    def _shares_jacobian(self, other: "Equation") -> bool:
        differs = self._boundary.free != other._boundary.free
        return not anywhere(
            self.space.comm,
            differs.any() or _identity(self._derivative) != _identity(other._derivative),
        )


def _identity(form: ufl.Form) -> tuple[str, list[int]]:
    """Equal for forms with one value, even if UFL has numbered their indices differently."""
    regions = (integral.subdomain_data() for integral in form.integrals())
    return form.signature(), list(map(id, (*form.coefficients(), *form.constants(), *regions)))


def _derivative(form: ufl.Form, function: fem.Function) -> ufl.Form:
    direction = ufl.TrialFunction(function.function_space)
    return expand_derivatives(ufl.derivative(form, function, direction))
