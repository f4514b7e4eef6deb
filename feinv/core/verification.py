"""Checks of a model's adjoint and derivative."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feinv.core.errors import ConvergenceError, FeinvError, InputError
from feinv.core.joint import magnitudes
from feinv.core.layout import Block
from feinv.core.operator import Map
from feinv.core.random import Random

_STEPS = 0.1 / 4.0 ** np.arange(9)
_NOISE = 1e-9
"""A remainder below this share of the model's value may be its solvers' error."""


@dataclass(frozen=True)
class TaylorTest:
    """The remainders ‖F(x + h v) − F(x) − h F′(x) v‖ for the `steps` h.

    `order` is their rate of decrease at the shortest steps that rounding allows: 2 for a right
    derivative, 1 for a wrong one, and infinite for a linear model.
    """

    steps: np.ndarray
    remainders: np.ndarray
    order: float


def check_adjoint(model: Map, at: Any = 0.0, *, tolerance: float = 1e-8) -> float:
    """The relative error of ⟨A x, y⟩ = ⟨x, A* y⟩ for random x and y. Collective.

    A is the model, or for a nonlinear one its derivative `at` a point. An error above `tolerance`
    raises a `FeinvError`.
    """
    A = model.linearise(_point(model, at))[1]
    X, Y = A.domain, A.codomain
    x, y = Random("x").normal(X.keys, range(3)), Random("y").normal(Y.keys, range(3))
    left, right = Y.pair(y, A.apply(x)), X.pair(A.apply_transpose(y), x)
    error = float(np.linalg.norm(left - right) / (np.linalg.norm([left, right]) or 1))
    if not error <= tolerance:
        raise FeinvError(
            f"The adjoint is wrong: ⟨A x, y⟩ and ⟨x, A* y⟩ differ by {error:.2g} of their size. "
            "The transpose must be that of the matrix on nodal values, without a mass matrix."
        )
    return error


def check_derivative(model: Map, at: Any, direction: Any = None) -> TaylorTest:
    """Taylor's test of the derivative `at` a point; raises unless it is second order. Collective.

    The default `direction` is random, and in each part of the unknown as large as the point.
    """
    x, X, Y = _point(model, at), model.domain, model.codomain
    if direction is None:
        v = magnitudes(X, x) * Random("direction").uniform(X.keys, range(1))
    else:
        v = X.read(direction, "direction")
    value, derivative = model.linearise(x)
    slope, remainders = derivative.apply(v), np.full(len(_STEPS), np.nan)
    for i, step in enumerate(_STEPS):
        try:
            remainders[i] = Y.norms(model.apply(x + step * v) - value - step * slope)[0]
        except ConvergenceError:
            if step < 1e-4:
                raise
    clear = np.flatnonzero(remainders > _NOISE * (Y.norms(value)[0] + Y.norms(slope)[0]))[-3:]
    order = np.inf
    if len(clear) > 1:
        order = np.polyfit(np.log(_STEPS[clear]), np.log(remainders[clear]), 1)[0]
    if order < 1.8 or not np.isfinite(remainders[-1]):
        raise FeinvError(
            f"The derivative is wrong: the Taylor remainder falls at order {order:.2f}, not 2."
        )
    return TaylorTest(_STEPS, remainders, float(order))


def _point(model: Map, at: Any) -> Block:
    if not isinstance(model, Map):
        raise InputError(f"Expected a feinv model; got a {type(model).__name__}.")
    return model.domain.read(at, "at")
