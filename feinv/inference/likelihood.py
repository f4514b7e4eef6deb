"""The negative log-likelihood Φ of a problem's data, as a function of the prediction."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from feinv.core.gaussian import GaussianMeasure
from feinv.core.layout import Block
from feinv.core.model import NoiseModel
from feinv.core.operator import Linear
from feinv.core.parallel import total
from feinv.core.random import Random
from feinv.core.space import Space
from feinv.core.terms import Counts, Norms
from feinv.inference.basis import KrylovBasis
from feinv.inference.noise_parts import widened
from feinv.inference.problem import Problem


def likelihood(problem: Problem, alpha: float = 0.0) -> "Likelihood":
    """The likelihood of the data; Gaussian noise has the covariance Σ + α I."""
    space, noise = problem.forward.codomain, problem.noise
    if isinstance(noise, NoiseModel):
        return ConvexLikelihood(space, problem.data, noise.misfit(space, problem.data))
    return GaussianLikelihood(space, problem.data, noise, alpha)


class Likelihood(ABC):
    """Φ ≥ 0, which vanishes where the prediction equals the data. All methods are collective."""

    def __init__(self, space: Space, data: Block) -> None:
        self.space, self.data = space, data

    @cached_property
    def size(self) -> float:
        """The cost of a misfit as large as the data, which sets the scale of rounding errors."""
        return float(self.costs(2 * self.data)[0])

    @abstractmethod
    def costs(self, predictions: Block) -> np.ndarray:
        """Φ for each column; infinite for one that cannot have produced the data."""

    @abstractmethod
    def gradient(self, predictions: Block) -> Block:
        """The derivative of Φ at each column, a dual block; at a kink, a subgradient."""

    @abstractmethod
    def expected(self, prediction: Block) -> float:
        """The mean of Φ at the true unknown, whose prediction is near the given one."""


class GaussianLikelihood(Likelihood):
    """Φ = ½ rᵀ (Σ + α I)⁻¹ r for the residual r; `noise` has that covariance and its inverse."""

    def __init__(self, space: Space, data: Block, noise: GaussianMeasure, alpha: float) -> None:
        super().__init__(space, data)
        self._stated, wide = noise, widened(noise, space, alpha)
        self.noise = wide if wide.has_precision and wide.floor else _Inverted(wide)

    def costs(self, predictions: Block) -> np.ndarray:
        return self.space.dots(self.gradient(predictions), predictions - self.data) / 2

    def gradient(self, predictions: Block) -> Block:
        return self.noise.precision(predictions - self.data)

    def expected(self, prediction: Block) -> float:
        if self.noise is self._stated:
            return self.space.size / 2
        draws = self._stated.deviations(Random("expected misfit"), range(128))
        return float(self.costs(self.data + draws).mean())


class ConvexLikelihood(Likelihood):
    """Φ = term(prediction), for noise that is not Gaussian."""

    def __init__(self, space: Space, data: Block, term: Norms | Counts) -> None:
        super().__init__(space, data)
        self.term = term

    def costs(self, predictions: Block) -> np.ndarray:
        return total(self.space.comm, self.term.costs(predictions))

    def gradient(self, predictions: Block) -> Block:
        return self.term.gradient(predictions)

    def expected(self, prediction: Block) -> float:
        if isinstance(self.term, Norms):
            return float(self.space.size)
        return float(total(self.space.comm, self.term.expected(prediction)))


class _Inverted(GaussianMeasure):
    """Noise whose covariance is white plus compact, inverted by conjugate gradients."""

    has_precision = True

    def __init__(self, noise: GaussianMeasure) -> None:
        super().__init__(noise.space)
        nothing = Linear(noise.space, noise.space, np.zeros_like, np.zeros_like)
        self._noise, self._basis = noise, KrylovBasis(nothing, noise, noise, max_rank=512)
        while not self._basis.is_full and self._basis.strength > 0.1:
            self._basis.grow()

    def covariance(self, block: Block) -> Block:
        return self._noise.covariance(block)

    def precision(self, block: Block) -> Block:
        sizes = np.sqrt(self.space.dots(block, block))
        sizes[sizes == 0] = 1
        return self._basis.solve(block / sizes, 1e-12)[0] * sizes

    def deviations(self, random: Random, draws: Sequence[int]) -> Block:
        return self._noise.deviations(random, draws)
