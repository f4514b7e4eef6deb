"""A function applied to each value of a field."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import ufl
from dolfinx import fem

from feinv.core.errors import ConvergenceError, InputError
from feinv.core.layout import Block
from feinv.core.operator import Diagonal, Map, Operator
from feinv.core.parallel import largest, together
from feinv.fem.space import as_space

type Elementwise = Callable[[np.ndarray], np.ndarray]

_UFL_TWINS = {ufl.exp: np.exp, ufl.ln: np.log, ufl.sqrt: np.sqrt, ufl.tanh: np.tanh}


class Pointwise(Map):
    """x ↦ f(x) at each node. Under a Gaussian prior, ``Pointwise(V, np.exp)`` is log-normal.

    Parameters
    ----------
    V
        The space of x and of f(x).
    f
        A function of each entry of a NumPy array.
    derivative
        f′, likewise. By default it is found numerically, to rounding if f is analytic.
    """

    def __init__(
        self, V: fem.FunctionSpace, f: Elementwise, derivative: Elementwise | None = None
    ) -> None:
        space = as_space(V)
        super().__init__(space, space)
        if not callable(f):
            raise InputError(f"f must be a function, such as np.exp; got a {type(f).__name__}.")
        self._f, self._derivative = _UFL_TWINS.get(f, f), derivative

    def apply(self, block: Block) -> Block:
        return self._evaluate(self._f, block, "f")

    def linearise(self, point: Block) -> tuple[Block, Operator]:
        size = largest(self.domain.comm, np.abs(point)) or 1.0
        derivative = self._derivative or (lambda x: _slope(self._f, x, size))
        return self.apply(point), Diagonal(self.domain, self._evaluate(derivative, point, "f′"))

    def _evaluate(self, f: Elementwise, block: Block, name: str) -> Block:
        with (
            together(self.domain.comm, f"Calling {name} on a NumPy array"),
            np.errstate(all="ignore"),
        ):
            values = np.broadcast_to(f(block.copy()), block.shape).astype(float)
            if (bad := ~np.isfinite(values)).any():  # optimisers answer this with a shorter step
                raise ConvergenceError(f"{name}({block[bad][0]:g}) is {values[bad][0]}.")
        return values


def _slope(f: Any, x: np.ndarray, size: float) -> np.ndarray:
    """By a complex step where a central difference confirms it, else by that difference."""
    step = 1e-5 * (np.abs(x) + 1e-2 * size)
    above, below = f(x + step), f(x - step)
    slope = (above - below) / (2 * step)
    with contextlib.suppress(TypeError, ValueError), warnings.catch_warnings(action="ignore"):
        exact = np.imag(f(x + 1e-20j * step)) / (1e-20 * step)
        doubt = 1e-4 * np.abs(slope) + 1e-14 * np.abs(above) / step
        return np.where(np.abs(exact - slope) > doubt, slope, exact)
    return slope
