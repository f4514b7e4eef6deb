"""A steady PDE written in UFL, as the map from its unknown to its solution."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import ufl
from dolfinx import fem

from feinv.core.errors import InputError
from feinv.core.layout import Block
from feinv.core.operator import Linear, Map, Operator
from feinv.core.space import Product
from feinv.fem.dirichlet import Boundary
from feinv.fem.equation import Equation, weak_form
from feinv.fem.implicit import Implicit, as_list
from feinv.fem.space import Field, as_space
from feinv.fem.unknown import Unknown

type Residual = Callable[[Any, Any, Any], ufl.Form]


def PDE(
    residual: Residual | Sequence[Residual],
    state: fem.FunctionSpace,
    parameter: fem.FunctionSpace | int,
    bcs: Sequence[Any] = (),
    *,
    guess: Field = 0.0,
) -> Map:
    """The model m ↦ u, where ``residual(u, m, v)`` vanishes for all test functions v.

    Parameters
    ----------
    residual
        Returns a UFL form, linear in u or not. A list of such functions stands for several
        experiments with one unknown; the model then gives a list of states.
    state
        The space of u: scalar, vector or mixed.
    parameter
        The space of m, on any mesh that covers the state's; or a count n, for the numbers
        ``m[0]`` to ``m[n - 1]``.
    bcs
        Conditions made by ``fem.dirichletbc`` or `Dirichlet`, or a list of them for each
        experiment.
    guess
        Where Newton's method starts, if the residual is nonlinear in u.

    Notes
    -----
    One factorisation of ∂F/∂u serves the forward, adjoint and incremental solves, and all
    experiments that have the same one. If u is linear in m, the result is a linear operator with
    an `adjoint`. Functions and constants in the residual must not be changed afterwards.
    """
    return _Steady(residual, state, parameter, bcs, guess).simplest()


class _Steady(Implicit):
    def __init__(self, residual: Any, state: Any, parameter: Any, bcs: Any, guess: Field) -> None:
        space = as_space(state)
        self._unknown = unknown = Unknown(parameter, space)
        self._guess = space.read(guess, "guess")
        u, v = fem.Function(space.V), ufl.TestFunction(space.V)
        experiments, is_list = _experiments(residual, bcs)
        self._equations: list[Equation] = []
        for function, conditions in experiments:
            form = weak_form(function, space, "residual(u, m, v)", u=u, m=unknown.function, v=v)
            boundary = Boundary(conditions, space, unknown.carrier)
            inputs = [(unknown.carrier, unknown.function)]
            self._equations.append(Equation(form, (space, u), inputs, boundary, self._equations))
            if not self._equations[-1].uses_unknown:
                raise self.unknown_is_unused()
        super().__init__(unknown.domain, Product([space] * len(experiments)) if is_list else space)
        self.is_affine = all(equation.is_affine for equation in self._equations)

    def solve(self, point: Block) -> Block:
        m = self._unknown.lift.apply(point)
        return np.vstack([equation.solve([m], self._guess) for equation in self._equations])

    def linearise(self, point: Block) -> tuple[Block, Operator]:
        lift = self._unknown.lift
        m = lift.apply(point)
        solved = [(e.solve([m], self._guess), e.sensitivity()) for e in self._equations]
        states, parts = zip(*solved, strict=True)

        def tangent(block: Block) -> Block:
            return np.vstack([part.tangent(block) for part in parts])

        def adjoint(block: Block) -> Block:
            pairs = zip(parts, np.split(block, len(parts)), strict=True)
            first, *others = (part.adjoint(dual)[0] for part, dual in pairs)
            return sum(others, first)

        return np.vstack(states), Linear(lift.codomain, self.codomain, tangent, adjoint).after(lift)


def _experiments(residual: Any, bcs: Any) -> tuple[list[tuple[Residual, list[Any]]], bool]:
    """The residual and the conditions of each experiment, and whether they came as a list."""
    residuals, conditions = as_list(residual), as_list(bcs)
    is_nested = bool(conditions) and all(isinstance(part, list | tuple) for part in conditions)
    if not is_nested:
        conditions = [conditions] * len(residuals)
    elif callable(residual):
        residuals *= len(conditions)
    if not residuals or len(residuals) != len(conditions):
        raise InputError(
            f"Each experiment needs a residual and a list of bcs; got {len(residuals)} "
            f"residuals and {len(conditions)} lists."
        )
    return list(zip(residuals, conditions, strict=True)), is_nested or not callable(residual)
