"""Questions to a Gaussian: bands, linear functionals, predictions and the RKHS norm."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.gaussian import GaussianMeasure, White, batches
from feinv.core.layout import Block
from feinv.core.operator import Map
from feinv.core.parallel import anywhere, largest
from feinv.core.random import Random
from feinv.core.space import Space
from feinv.inference.classical import best_approximate
from feinv.inference.image import Image, identity_columns
from feinv.inference.problem import as_noise

_MOST_EXACT = 512
"""A prediction of more values has its variance estimated from draws, which then costs less."""


@dataclass(frozen=True)
class Scalar:
    """A normally distributed number."""

    mean: float
    variance: float

    def std(self) -> float:
        return float(np.sqrt(self.variance))

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The central interval that holds this much probability."""
        half = _quantile(level) * self.std()
        return self.mean - half, self.mean + half


class Prediction(Image):
    """The distribution of model(x) + noise. A nonlinear model is linearised at the mean of x."""

    def __init__(self, source: GaussianMeasure, model: Map, noise: Any = None) -> None:
        if not isinstance(model, Map):
            raise InputError(f"model must be a feinv model; got a {type(model).__name__}.")
        model.domain.require(source.space, "The model must act on the unknown")
        centre, derivative = model.linearise(source.centre)
        super().__init__(source, derivative, centre)
        noise = None if noise is None else as_noise(self.space, noise)
        if noise is not None and not isinstance(noise, GaussianMeasure):
            raise InputError("A prediction can add only Gaussian noise.")
        self._noises = [] if noise is None else [noise]

    def band(self, level: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends of the interval for each value."""
        return band(self, level)

    def covariance(self, block: Block) -> Block:
        return sum((noise.covariance(block) for noise in self._noises), super().covariance(block))

    def deviations(self, random: Random, draws: Sequence[int]) -> Block:
        noises = (noise.deviations(random.child("new noise"), draws) for noise in self._noises)
        return sum(noises, super().deviations(random, draws))

    def exact_variance(self) -> Block | None:
        if self.space.size > _MOST_EXACT:
            return None
        variance = self.space.zeros()
        for columns in batches(self.space.size):
            units = identity_columns(self.space, columns)
            variance += np.sum(units * self.covariance(units), axis=1, keepdims=True)
        return np.maximum(variance, 0)


def band(gaussian: GaussianMeasure, level: float) -> tuple[Any, Any]:
    half = _quantile(level) * np.sqrt(gaussian.variance[0])
    write = gaussian.space.write
    return write(gaussian.centre - half), write(gaussian.centre + half)


def functional(gaussian: GaussianMeasure, weight: Any, space: Space) -> Scalar:
    """The distribution of ⟨weight, x⟩ in the inner product of `space`, or of a model's output."""
    if isinstance(weight, Map):
        if weight.codomain.size != 1:
            raise InputError(
                f"A functional has one value, but this model gives {weight.codomain}; use predict."
            )
        image = Prediction(gaussian, weight)
        mean, variance = (image.space.gather(b).item() for b in (image.centre, image.variance[0]))
        return Scalar(mean, variance)
    dual = space.to_dual(space.read(weight, "weight"))
    mean, variance = (
        space.dots(dual, b).item() for b in (gaussian.centre, gaussian.covariance(dual))
    )
    return Scalar(mean, max(variance, 0.0))


def rkhs_norm(prior: GaussianMeasure, field: Any) -> float:
    """‖Ω^(−1/2) (field − mean)‖, the norm of the prior's reproducing-kernel space. Collective.

    It is infinite if the field breaks a Dirichlet condition, or lies outside the numerical range
    of a kernel. For a draw from the prior, its square is about the number of unknowns, so it
    diverges as the mesh is refined.
    """
    if not isinstance(prior, GaussianMeasure):
        raise InputError(f"rkhs_norm needs a Gaussian prior; got a {type(prior).__name__}.")
    space = prior.space
    values = space.read(field, "field")
    shift = values - prior.centre
    if anywhere(
        space.comm, np.abs(shift * prior.pinned) > 1e-10 * largest(space.comm, abs(values))
    ):
        return np.inf
    shift *= ~prior.pinned
    if prior.has_precision:
        return float(np.sqrt(space.dots(prior.precision(shift), shift)[0]))
    root, source = prior.latent()  # the least norm of a u for which root u = shift
    if not isinstance(source, White):
        raise InputError("rkhs_norm needs this prior on a continuous space.")
    least = best_approximate(root, space.write(shift), cutoff=1e-7)
    if least.residual > 1e-4 * space.norms(shift)[0]:
        return np.inf
    return float(root.domain.norms(root.domain.read(least.value, "u"))[0] / source.level)


def _quantile(level: float) -> float:
    if not 0 < checks.number("level", level) < 1:
        raise InputError(f"level must be a probability between 0 and 1; got {level}.")
    return float(ndtri((1 + level) / 2))
