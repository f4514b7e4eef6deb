"""Classical regularisation: x = Σ f(σⱼ²) ⟨y, uⱼ⟩ vⱼ / σⱼ, for the singular system of K."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from feinv.core import checks
from feinv.core.errors import ConvergenceError, InputError
from feinv.core.gaussian import GaussianMeasure, White
from feinv.core.layout import Block
from feinv.core.operator import Operator
from feinv.core.random import Random
from feinv.inference import rules
from feinv.inference.bidiagonal import Bidiagonal
from feinv.inference.noise_parts import trace_sketch
from feinv.inference.problem import as_noise
from feinv.inference.rules import Choice, Family

type Filter = Callable[[np.ndarray, Any], np.ndarray]
"""f(σ², α), the share of a singular component that is kept."""

_MOST_FOUND, _PROBES = 400, 4
"""Past so many singular values, traces are estimated with so many probes."""


@dataclass(frozen=True)
class Solution:
    """A regularised solution.

    Attributes
    ----------
    alpha, choice
        The regularisation, and how it was chosen. For Landweber's scheme α = 1/(step × iterations).
    residual
        ‖data − K value‖.
    """

    value: Any
    alpha: float
    residual: float
    choice: Choice
    iterations: int = 1


def tikhonov(
    K: Operator, data: Any, alpha: float | str, iterations: int = 1, *, noise: Any = None
) -> Solution:
    """The minimiser of ‖K x − data‖² + α ‖x − x'‖², where x' is 0 or the last iterate. Collective.

    `alpha` may name a rule, as in `posterior`. ``"discrepancy"`` needs the `noise`, in any form
    that `Problem` takes; ``"gcv"`` needs it if it is not white.
    """
    iterations = checks.whole_number("iterations", iterations)
    process, kept = Bidiagonal(K, data), _tikhonov(iterations)
    choice = _choice(process, alpha, noise, kept, iterations)
    return replace(_solution(process, kept, choice), iterations=iterations)


def spectral_cutoff(K: Operator, data: Any, alpha: float | str, *, noise: Any = None) -> Solution:
    """The least-squares solution in the components with σ² ≥ α; see `tikhonov`. Collective."""
    process = Bidiagonal(K, data)
    return _solution(process, _cutoff, _choice(process, alpha, noise, _cutoff))


def landweber(
    K: Operator, data: Any, iterations: int | str, step: float | None = None, *, noise: Any = None
) -> Solution:
    """The result of repeating x ← x + step K* (data − K x), from zero. Collective.

    `step` must be below 2/‖K‖², and is 1/‖K‖² by default. `iterations` may name a rule; see
    `tikhonov`. Any number of iterations costs about its square root in applications of K.
    """
    process, leading = Bidiagonal(K, data), Bidiagonal(K)
    leading.find_leading(1, 1e-7)
    top = leading.values.max(initial=0) ** 2
    rate = 1 / (top or 1) if step is None else checks.positive("step", step)
    if rate * top >= 2:
        raise InputError(
            f"Landweber's iteration is unstable for step = {rate:g}: "
            f"it must be below 2/‖K‖² = {2 / top:g}."
        )

    def counts(alphas: Any) -> Any:
        return np.maximum(np.rint(1 / (rate * alphas)), 1)

    def kept(squares: np.ndarray, alphas: Any) -> np.ndarray:
        x, count = rate * squares, counts(alphas)
        small = -np.expm1(count * np.log1p(-np.minimum(x, 0.5)))  # keeps its digits as σ → 0
        return np.where(x < 0.5, small, 1 - (1 - x) ** count)

    if isinstance(iterations, str):
        choice = _choice(process, iterations, noise, kept)
    else:
        choice = Choice(1 / (rate * checks.whole_number("iterations", iterations)))
    return replace(_solution(process, kept, choice), iterations=int(counts(choice.alpha)))


def best_approximate(K: Operator, data: Any, *, cutoff: float = 1e-10) -> Solution:
    """The least-squares solution of least norm, K⁺ data. Collective.

    It amplifies noise without bound. Singular values below `cutoff` times the largest count as
    zero.
    """
    process, cutoff = Bidiagonal(K, data), checks.positive("cutoff", cutoff)

    def kept(squares: np.ndarray, _: Any) -> np.ndarray:
        return _cutoff(squares, cutoff**2 * squares.max(initial=0))

    return _solution(process, kept, Choice(0.0))


def _tikhonov(iterations: int) -> Filter:
    return lambda squares, alphas: -np.expm1(-iterations * np.log1p(squares / alphas))


def _cutoff(squares: np.ndarray, alphas: Any) -> np.ndarray:
    return 1.0 * (squares >= alphas)


def _gains(kept: Filter, alphas: Any) -> Callable[[np.ndarray], np.ndarray]:
    """σ ↦ f/σ, a column for each α."""
    return lambda sigma: kept(sigma[:, None] ** 2, alphas) / np.where(sigma, sigma, 1)[:, None]


def _solution(process: Bidiagonal, kept: Filter, choice: Choice) -> Solution:
    gains = _gains(kept, choice.alpha)
    if not process.converge(gains, 1e-8):
        raise ConvergenceError(
            f"The solution has not settled in {process.rank} Krylov steps. Regularise more."
        )
    coefficients = gains(process.values) * process.coefficients[:, None]
    misses = process.coefficients - process.values * coefficients[:, 0]
    value = process.K.domain.write(process.right(coefficients))
    return Solution(value, choice.alpha, float(np.sqrt(misses @ misses + process.rest)), choice)


def _choice(
    process: Bidiagonal, alpha: float | str, noise: Any, kept: Filter, order: int | None = None
) -> Choice:
    """`order` is that of iterated Tikhonov regularisation, and None for a filter with steps."""
    if not isinstance(alpha, str):
        return Choice(checks.positive("alpha", alpha))
    rule = rules.named("alpha", alpha)
    noise = None if noise is None else as_noise(process.K.codomain, noise)
    if noise is None and rule.name == "discrepancy":
        raise InputError("The discrepancy principle needs the size of the noise; give noise=.")
    if not isinstance(noise, GaussianMeasure | None):
        raise InputError("The rules for alpha need Gaussian noise.")
    if rule.name == "likelihood" and not isinstance(noise, White | None):
        raise InputError('Here "likelihood" needs white noise; posterior takes other kinds.')
    if rule.name == "lcurve" and order is None:
        kept = _tikhonov(1)  # a staircase has no curvature
    family = _Filtered(process, kept, order or 1, noise, rule.name == "residual")
    return rules.choose(family, rule)


class _Filtered(Family):
    def __init__(
        self, process: Bidiagonal, kept: Filter, order: int, noise: Any, stays_in_spectrum: bool
    ) -> None:
        self._process, self._kept, self._order = process, kept, order
        self._noise, self.space = noise, process.K.codomain
        self._stays_in_spectrum, self._leftover = stays_in_spectrum, 0.0
        self._is_sampled = False
        leading = Bidiagonal(process.K)
        leading.find_leading(1, 1e-4)
        if not leading.values.any():
            raise InputError("K is zero, so no rule can choose alpha.")
        self._top = order * leading.values[0] ** 2

    @property
    def rank(self) -> int:
        return self._process.rank

    @property
    def limits(self) -> tuple[float, float]:
        least, process = 1e-12 * self._top, self._process
        if self._stays_in_spectrum and process.is_exhausted and process.rank:
            # Below the last singular value of an invertible K, ‖e‖²/α falls to zero.
            least = np.clip(self._order * process.values[-1] ** 2, least, 1e-2 * self._top)
        return least, self._top

    def resolve(self, alphas: np.ndarray, *, traces: bool) -> bool:
        process = self._process
        # Steps in the filter would keep it waiting for single singular values.
        gains, weak = _gains(_tikhonov(1), alphas / self._order), 0.03 * alphas.min() / self._order
        if traces and not self._is_sampled and self._has_many_above(weak):
            self._is_sampled = True
            process.restart()
        if self._is_sampled:
            is_traced = all(probe.converge(gains, 1e-2) for probe in self._probes)
            return is_traced and process.converge(gains, 1e-4)
        if traces and not process.find_above(np.sqrt(weak)):
            return False
        is_settled = process.converge(gains, 1e-4)
        self._leftover = process.leftover() if traces else 0.0
        return is_settled

    def residuals(self, alphas: np.ndarray) -> np.ndarray:
        process = self._process
        return process.coefficients**2 @ (1 - self._shares(alphas)) ** 2 + process.rest

    def norms(self, alphas: np.ndarray) -> np.ndarray:
        return self._process.coefficients**2 @ _gains(self._kept, alphas)(self._process.values) ** 2

    def misfits(self, alphas: np.ndarray) -> np.ndarray:
        if isinstance(self._noise, White | None):
            level = self._noise.level if self._noise else 1.0
            return self.residuals(alphas) / (self.space.size * level**2)
        return self.residuals(alphas) / self.space.dots(*self._sketch).sum()

    def absorbed(self, alphas: np.ndarray) -> np.ndarray:
        space = self.space
        if isinstance(self._noise, White | None):
            slopes = self._kept(1e-9 * alphas, alphas) / (1e-9 * alphas)
            return self._trace(lambda squares: self._kept(squares, alphas), slopes) / space.size
        (dual, primal), left = self._sketch, self._process.left()
        variances = np.sum(space.pair(left, dual) * space.pair(left, space.to_dual(primal)), axis=1)
        return variances @ self._shares(alphas) / space.dots(dual, primal).sum()

    def deviances(self, alphas: np.ndarray) -> np.ndarray:
        """For a white prior and white noise, with variances in the ratio α and of any size."""
        process, size, ratios = self._process, self.space.size, self._order / alphas
        signals = np.outer(process.values**2, ratios)
        variance = (process.coefficients**2 @ (1 / (1 + signals)) + process.rest) / size
        spread = self._trace(lambda squares: np.log1p(squares * ratios), ratios)
        return size * (1 + np.log(2 * np.pi * variance)) + spread

    def _trace(self, f: Callable[[np.ndarray], np.ndarray], slopes: np.ndarray) -> np.ndarray:
        """Σ f(σ²) for each α, where f(0) = 0 and f has these slopes there."""
        if not self._is_sampled:
            return f(self._process.values[:, None] ** 2).sum(axis=0) + slopes * self._leftover
        return np.mean([p.coefficients**2 @ f(p.values[:, None] ** 2) for p in self._probes], 0)

    def _has_many_above(self, square: float) -> bool:
        """Whether too many singular values count to find them all, and probes can stand in."""
        is_large = min(self.space.size, self._process.K.domain.size) > _MOST_FOUND
        if not (is_large and isinstance(self._noise, White | None)):
            return False
        probe = self._probes[0]
        probe.converge(_gains(_tikhonov(1), square), 0.1)
        return bool(probe.coefficients**2 @ _tikhonov(1)(probe.values**2, square) > _MOST_FOUND)

    @cached_property
    def _probes(self) -> list[Bidiagonal]:
        """Processes from white data z; each gives ⟨z, f(K K*) z⟩, whose mean is the trace."""
        space = self.space
        draws = space.to_primal(space.white_noise(Random("traces"), range(_PROBES)))
        return [Bidiagonal(self._process.K, space.write(z[:, None])) for z in draws.T]

    def _shares(self, alphas: np.ndarray) -> np.ndarray:
        return self._kept(self._process.values[:, None] ** 2, alphas)

    @cached_property
    def _sketch(self) -> tuple[Block, Block]:
        return trace_sketch(self._noise, self.space)
