"""Functions of a linear map with a real spectrum, as Chebyshev series in that map."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.fft import dct
from scipy.linalg.blas import daxpy

from feinv.core.errors import ConvergenceError

type Function = Callable[[np.ndarray], np.ndarray]

_MOST_TERMS = 2**16


@dataclass(frozen=True)
class Series:
    """Several functions on one interval, with a row of `coefficients` each."""

    low: float
    high: float
    coefficients: np.ndarray

    @classmethod
    def fit(cls, functions: Sequence[Function], low: float, high: float, tolerance: float) -> Self:
        """The shortest series with errors below `tolerance` times each function's maximum."""
        count = 64
        while count <= 2 * _MOST_TERMS:
            nodes = np.cos(np.pi * (np.arange(count) + 0.5) / count)
            values = np.array([f(low + (high - low) * (nodes + 1) / 2) for f in functions])
            coefficients = dct(values) / count
            coefficients[:, 0] /= 2
            tails = np.cumsum(np.abs(coefficients[:, ::-1]), axis=1)
            needed = tails > tolerance * np.abs(values).max(axis=1, keepdims=True)
            terms = max(1, needed.any(axis=0).sum())
            if terms <= count // 2:
                return cls(low, high, coefficients[:, :terms])
            count *= 2
        raise ConvergenceError(f"No Chebyshev series of {_MOST_TERMS} terms is accurate enough.")

    def __len__(self) -> int:
        return self.coefficients.shape[1]

    def spread(self, step: Function, x: np.ndarray) -> np.ndarray:
        """fᵢ(Z) x for each function, along a new first axis. `step` returns a new array Z x."""
        results = np.multiply(self.coefficients[:, 0, None, None], x, order="C")
        before, current = None, x
        for weights in self.coefficients.T[1:]:
            following = self._doubled(step, current)
            if before is None:
                following /= 2
            else:
                following -= before
            before, current = current, following
            for result, weight in zip(results, weights, strict=True):
                _add_multiple(result, weight, current)
        return results

    def collect(self, step: Function, xs: np.ndarray) -> np.ndarray:
        """Σ fᵢ(Z) xs[i], by Clenshaw's recurrence."""
        before, current = np.zeros(xs.shape[1:]), np.tensordot(self.coefficients[:, -1], xs, 1)
        for term in range(len(self) - 2, -1, -1):
            following = self._doubled(step, current)
            if term == 0:
                following /= 2
            following -= before
            for x, weight in zip(xs, self.coefficients[:, term], strict=True):
                _add_multiple(following, weight, x)
            before, current = current, following
        return current

    def _doubled(self, step: Function, x: np.ndarray) -> np.ndarray:
        """Twice Z x, with the interval mapped to [−1, 1]."""
        result = np.ascontiguousarray(step(x))
        result *= 4 / (self.high - self.low)
        _add_multiple(result, -2 * (self.high + self.low) / (self.high - self.low), x)
        return result


def _add_multiple(target: np.ndarray, factor: float, x: np.ndarray) -> None:
    """target += factor * x, without NumPy's temporary array; `target` is C-ordered."""
    if target.size:
        daxpy(x.ravel(), target.ravel(), a=factor)
