"""Convex functions of a vector that are not quadratic. Each rank sums over its own rows."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, kl_div

from feinv.core.layout import Block


@dataclass(frozen=True)
class Norms:
    """Σ weights[i] ‖zᵢ − centreᵢ‖₂, where zᵢ is the i-th run of `width` rows."""

    weights: np.ndarray
    width: int = 1
    centre: Block | float = 0.0

    def costs(self, z: Block) -> np.ndarray:
        """The value for each column."""
        return self.weights @ np.linalg.norm(self._runs(z), axis=1)

    def gradient(self, z: Block) -> Block:
        """A subgradient for each column."""
        runs = self._runs(z)
        lengths = np.linalg.norm(runs, axis=1, keepdims=True)
        units = runs / np.where(lengths > 0, lengths, 1)
        return (self.weights[:, None, None] * units).reshape(z.shape)

    def _runs(self, z: Block) -> np.ndarray:
        return (z - self.centre).reshape(len(self.weights), self.width, z.shape[1])


@dataclass(frozen=True)
class Counts:
    """Σ λ − y − y log(λ/y), half the Poisson deviance, for counts y and λ = z + background ≥ 0."""

    counts: Block
    background: Block

    def costs(self, z: Block) -> np.ndarray:
        rates = z + self.background
        is_rounding = (rates < 0) & (rates > -1e-9)
        return kl_div(self.counts, np.where(is_rounding, 0, rates)).sum(axis=0)

    def gradient(self, z: Block) -> Block:
        return 1 - self.counts / np.where(self.counts > 0, z + self.background, 1)

    def expected(self, z: Block) -> float:
        """The mean of the cost over counts drawn at these rates; each large rate gives ½."""
        rates = np.maximum(z + self.background, 1e-300)
        small, counts = rates[rates < 20][:, None], np.arange(64)
        chances = np.exp(counts * np.log(small) - small - gammaln(counts + 1))
        return np.sum(chances * kl_div(counts, small)) + np.sum(0.5 + 1 / 12 / rates[rates >= 20])


@dataclass(frozen=True)
class Limits:
    """The constraint lower ≤ z ≤ upper; either may be infinite."""

    lower: Block
    upper: Block

    @property
    def is_finite(self) -> Block:
        return np.isfinite(self.lower) | np.isfinite(self.upper)

    def clip(self, z: Block) -> Block:
        return np.clip(z, self.lower, self.upper)

    def less(self, z: Block) -> "Limits":
        """The limits on a step from z."""
        return Limits(self.lower - z, self.upper - z)

    def reached(self, z: Block, change: Block) -> Block:
        """z + change, exactly on the limits that it reaches."""
        sides = self.less(z).sides(change)
        return np.select([sides < 0, sides > 0], [self.lower, self.upper], self.clip(z + change))

    def sides(self, z: Block) -> Block:
        """−1 on the lower limit, 1 on the upper, and 0 between."""
        return np.where(z <= self.lower, -1.0, np.where(z >= self.upper, 1.0, 0.0))


type Term = Norms | Counts | Limits
