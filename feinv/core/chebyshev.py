"""Functions of a linear map with a real spectrum, as Chebyshev series in that map."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg.blas import daxpy

from feinv.core.errors import ConvergenceError

type Function = Callable[[np.ndarray], np.ndarray]
type Step = Callable[[np.ndarray, float], np.ndarray]
"""Returns Z x as a new array, to the given relative error."""

type Terms = list[tuple[float, np.ndarray]]
"""Weights, and arrays of one shape."""

_MOST_TERMS = 2**16
_CACHED = 2**14


@dataclass(frozen=True)
class Series:
    """Several functions on one interval, with a row of `coefficients` each.

    `tails` bounds the relative error of leaving out each term with all later ones, and `tolerance`
    that of the whole series.
    """

    low: float
    high: float
    coefficients: np.ndarray
    tails: np.ndarray
    tolerance: float

    @classmethod
    def fit(cls, functions: Sequence[Function], low: float, high: float, tolerance: float) -> Self:
        """The shortest series with errors below `tolerance` times each function's maximum."""
        count = 64
        while count <= 2 * _MOST_TERMS:
            nodes = np.cos(angles := np.pi * (np.arange(count) + 0.5) / count)
            values = np.array([f(low + (high - low) * (nodes + 1) / 2) for f in functions])
            waves = np.fft.rfft(values, 2 * count)[:, :count]
            coefficients = 2 / count * (waves * np.exp(-1j * angles[0] * np.arange(count))).real
            coefficients[:, 0] /= 2
            tails = np.cumsum(np.abs(coefficients[:, ::-1]), axis=1)[:, ::-1]
            sizes = np.abs(values).max(axis=1, keepdims=True)
            tails = (tails / np.where(sizes > 0, sizes, 1)).max(axis=0)
            terms = max(1, int(np.count_nonzero(tails > tolerance)))
            if terms <= count // 2:
                return cls(low, high, coefficients[:, :terms], tails[:terms], tolerance)
            count *= 2
        raise ConvergenceError(f"No Chebyshev series of {_MOST_TERMS} terms is accurate enough.")

    def __len__(self) -> int:
        return self.coefficients.shape[1]

    def spread(self, step: Step, x: np.ndarray) -> np.ndarray:
        """fᵢ(Z) x for each function, along a new first axis."""
        results = np.multiply(self.coefficients[:, 0, None, None], x, order="C")
        before, current = x, x
        for term, weights in enumerate(self.coefficients.T[1:], 1):
            share, others = (1, [(-1.0, before)]) if term > 1 else (0.5, [])
            before, current = current, self._recur(step, current, term, share, others)
            for result, weight in zip(results, weights, strict=True):
                blend(result, 1, [(weight, current)])
        return results

    def collect(self, step: Step, xs: np.ndarray) -> np.ndarray:
        """Σ fᵢ(Z) xs[i], by Clenshaw's recurrence."""
        before: Terms = []
        current = np.tensordot(self.coefficients[:, -1], xs, 1)
        for term in range(len(self) - 2, -1, -1):
            others = [*before, *zip(self.coefficients[:, term], xs, strict=True)]
            before = [(-1.0, current)]
            current = self._recur(step, current, term + 1, 1 if term else 0.5, others)
        return current

    def _recur(
        self, step: Step, x: np.ndarray, term: int, share: float, others: Terms
    ) -> np.ndarray:
        """A share of twice Z x, with the interval mapped to [−1, 1], plus other terms.

        An error here reaches only this term and the later ones, so late steps may be rough.
        """
        factor = 4 / (self.high - self.low)
        allowed = self.tolerance / (len(self) * self.tails[term] * factor * self.high)
        result, middle = np.ascontiguousarray(step(x, allowed)), (self.high + self.low) / 2
        blend(result, share * factor, [(-share * factor * middle, x), *others])
        return result


def iteration(low: float, high: float, tolerance: float) -> Iterator[tuple[float, float]]:
    """The momentum and weight of each step of Chebyshev's iteration, for this spectrum.

    A step adds to the solution `momentum` times the step before and `weight` times the residual.
    """
    middle, ratio = (high + low) / 2, (high + low) / (high - low)
    yield 0.0, 1 / middle
    before, gain = 1.0, ratio  # the error is now at most 1/gain
    while gain * tolerance < 1:
        following = 2 * ratio * gain - before
        yield before / following, 2 * ratio * gain / following / middle
        before, gain = gain, following


def blend(target: np.ndarray, factor: float, terms: Terms) -> None:
    """Scale the C-ordered `target` and add the terms, in one pass through main memory."""
    flat, terms = target.ravel(), [(weight, x.ravel()) for weight, x in terms]
    for start in range(0, flat.size, _CACHED):
        run = slice(start, start + _CACHED)
        if factor != 1:
            flat[run] *= factor
        for weight, x in terms:
            daxpy(x[run], flat[run], a=weight)
