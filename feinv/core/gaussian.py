"""What every Gaussian offers, whether it is a prior, the noise or a posterior."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.model import Prior
from feinv.core.operator import Operator
from feinv.core.parallel import largest
from feinv.core.progress import Progress
from feinv.core.random import Random
from feinv.core.selected_inverse import inverse_diagonal
from feinv.core.space import Space
from feinv.core.sweeps import WIDEST

STD_ERROR = 0.02
"""The relative standard error to which a standard deviation is estimated, where it must be."""


def batches(count: int) -> Iterator[range]:
    """Draws 0 to count − 1, in runs that make full tiles."""
    return (range(start, min(start + WIDEST, count)) for start in range(0, count, WIDEST))


class Distribution(Prior, ABC):
    """A probability distribution on a space, with mean `centre`. All methods are collective."""

    def __init__(self, space: Space, centre: Block | None = None) -> None:
        super().__init__(space)
        self.centre = space.zeros() if centre is None else centre

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self.space}>"

    @abstractmethod
    def deviations(self, random: Random, draws: Sequence[int]) -> Block:
        """Draws less the mean, a column each."""

    def exact_variance(self) -> Block | None:
        """The variance of each coefficient, or None if it can only be estimated."""
        return None

    def estimate_variance(self) -> tuple[Block, Block]:
        """An unbiased estimate of the variance, and its standard error."""
        count = WIDEST * int(np.ceil(0.5 / STD_ERROR**2 / WIDEST))
        squares = self.space.zeros()
        with Progress("standard deviation", count) as progress:
            for draws in batches(count):
                squares += row_squares(self.deviations(Random("variance"), draws))
                progress.advance(len(draws))
        return squares / count, squares / count * np.sqrt(2 / count)

    @cached_property
    def known_variance(self) -> Block | None:
        """`exact_variance`, computed once."""
        return self.exact_variance()

    @cached_property
    def variance(self) -> tuple[Block, Block]:
        """The variance of each coefficient and its standard error, which is zero if exact."""
        exact = self.known_variance
        return self.estimate_variance() if exact is None else (exact, self.space.zeros())

    @cached_property
    def mean(self) -> Any:
        return self.space.write(self.centre)

    def std(self) -> Any:
        """The standard deviation at each node."""
        return self.space.write(np.sqrt(self.variance[0]))

    def std_error(self) -> Any:
        """The standard error of `std`: zero, unless that had to be estimated from draws."""
        variance, error = self.variance
        return self.space.write(error / (2 * np.sqrt(np.where(variance > 0, variance, 1))))

    def sample(self, count: int = 1, *, seed: int | None = None) -> list[Any]:
        """A list of independent draws. A seed gives the same ones on any number of ranks."""
        count = checks.whole_number("count", count, least=0)
        random = Random.seeded(self.space.comm, seed)
        samples = []
        with Progress("samples", count) as progress:
            for draws in batches(count):
                block = self.centre + self.deviations(random, draws)
                samples += [self.space.write(column[:, None]) for column in block.T]
                progress.advance(len(draws))
        return samples


class GaussianMeasure(Distribution):
    """A Gaussian, whose coefficients have the covariance matrix C."""

    has_precision = False
    """Whether C⁻¹ can be applied. Coefficients of zero variance, `pinned`, do not prevent it."""

    variance_accuracy = 1e-12
    """The relative error of `exact_variance`."""

    @abstractmethod
    def covariance(self, block: Block) -> Block:
        """C times a dual block."""

    def precision(self, block: Block) -> Block:
        """C⁻¹ times a primal block."""
        raise InputError(f"The covariance of this {type(self).__name__} cannot be inverted.")

    def sparse_precision(self) -> Matrix:
        """A sparse positive definite matrix near C⁻¹, for preconditioning."""
        return Matrix.from_diagonal(self.space, 1 / np.where(self.pinned, 1, self.variance[0]))

    @property
    def pinned(self) -> Block:
        """True for each coefficient that always equals its mean."""
        return np.zeros((self.space.local_size, 1), dtype=bool)

    def latent(self) -> tuple[Operator, "GaussianMeasure"]:
        """Without a precision: T and a centred Gaussian u that has one, for x = mean + T u."""
        raise InputError(f"This {type(self).__name__} cannot be the prior of a MAP estimate.")

    def plus_white(self, alpha: float) -> "GaussianMeasure":
        """The centred Gaussian with covariance operator Σ + α I."""
        return _PlusWhite(self, White(self.space, np.sqrt(alpha))) if alpha else self

    @property
    def floor(self) -> "GaussianMeasure | None":
        """A Gaussian with a precision, whose covariance is this one's less a compact part.

        None for a trace-class Gaussian; as noise, that makes the posterior ill-posed.
        """
        return None

    @property
    def is_centred(self) -> bool:
        return largest(self.space.comm, np.abs(self.centre)) <= 0


class White(GaussianMeasure):
    """The covariance operator std² I, in the inner product of the space."""

    has_precision = True

    def __init__(self, space: Space, std: float, centre: Block | None = None) -> None:
        super().__init__(space, centre)
        self.level = std

    def covariance(self, block: Block) -> Block:
        return self.level**2 * self.space.to_primal(block)

    def precision(self, block: Block) -> Block:
        return self.space.to_dual(block) / self.level**2

    def deviations(self, random: Random, draws: Sequence[int]) -> Block:
        return self.level * self.space.to_primal(self.space.white_noise(random, draws))

    def exact_variance(self) -> Block | None:
        space = self.space
        if space.is_euclidean:
            return space.zeros() + self.level**2
        readout = Matrix.from_diagonal(space, self.level)
        return inverse_diagonal(space.mass, space.mass, readout, 1, [(0.0, 1.0)])

    def sparse_precision(self) -> Matrix:
        return self.level**-2 * self.space.mass

    def plus_white(self, alpha: float) -> GaussianMeasure:
        return White(self.space, np.sqrt(self.level**2 + alpha))

    @property
    def floor(self) -> GaussianMeasure:
        return self


class _PlusWhite(GaussianMeasure):
    def __init__(self, compact: GaussianMeasure, white: White) -> None:
        super().__init__(compact.space)
        self._compact, self._white = compact, white

    def covariance(self, block: Block) -> Block:
        return self._compact.covariance(block) + self._white.covariance(block)

    def deviations(self, random: Random, draws: Sequence[int]) -> Block:
        white = self._white.deviations(random.child("white"), draws)
        return self._compact.deviations(random, draws) + white

    @property
    def floor(self) -> GaussianMeasure:
        return self._white


def row_squares(block: Block) -> Block:
    return np.einsum("ij,ij->i", block, block)[:, None]
