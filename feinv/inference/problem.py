"""An inverse problem: a forward model, data, noise and a prior."""

from typing import Any

import numpy as np
from scipy import sparse

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.gaussian import GaussianMeasure, White
from feinv.core.independent import Independent
from feinv.core.joint import Flat, Joint
from feinv.core.model import NoiseModel, Prior
from feinv.core.operator import Map
from feinv.core.space import Euclidean, Product, Space, same_everywhere
from feinv.core.vector_gaussian import Gaussian


class Problem:
    """data = forward(x) + noise, for an unknown x.

    Parameters
    ----------
    forward
        A model, or a composition of models.
    data
        A 1D array that is the same on every rank, or a field if `forward` returns one.
    noise
        A standard deviation (for function data, the covariance is noise² I in L²), an array of
        them, a covariance matrix, a Gaussian of zero mean, or a non-Gaussian noise model.
    prior
        What is known of x beforehand. If x has several parts, such as a field and nuisance
        parameters, a list with a prior or None for each.
    """

    def __init__(self, forward: Map, data: Any, noise: Any, prior: Any = None) -> None:
        if not isinstance(forward, Map):
            raise InputError(f"forward must be a feinv model; got a {type(forward).__name__}.")
        space = forward.codomain
        if isinstance(space, Euclidean) and space.size > 1 and np.isscalar(data):
            raise InputError(f"data must be a 1D array of {space.size} numbers; got one number.")
        self.forward = forward
        self.data = space.read(data, "data")
        self.noise = as_noise(space, noise)
        if isinstance(self.noise, NoiseModel):
            self.noise.misfit(space, self.data)  # refuses impossible data
        self.prior = None if prior is None else as_prior(forward.domain, prior)


def as_prior(space: Space, prior: Any) -> Prior:
    """The prior on `space`, from any of the forms that `Problem` takes."""
    if isinstance(prior, list | tuple):
        if not isinstance(space, Product) or len(prior) != len(space.parts):
            raise InputError(
                f"A list of {len(prior)} priors needs a model whose unknown has as many parts; "
                f"this one acts on {space}."
            )
        parts: list[Any] = [
            Flat(part) if given is None else as_prior(part, given)
            for part, given in zip(space.parts, prior, strict=True)
        ]
        is_gaussian = all(isinstance(part, GaussianMeasure) for part in parts)
        return Independent(parts) if is_gaussian else Joint(parts)
    if not isinstance(prior, Prior):
        raise InputError(f"prior must be a feinv prior; got a {type(prior).__name__}.")
    prior = _moved(prior, space)
    space.require(prior.space, "The prior must be on the space that the forward model acts on")
    return prior


def as_noise(space: Space, noise: Any) -> GaussianMeasure | NoiseModel:
    """The noise on data in `space`, from any of the forms that `Problem` takes."""
    if isinstance(noise, NoiseModel):
        return noise
    if isinstance(noise, GaussianMeasure):
        noise = _moved(noise, space)
        if isinstance(space, Product) and all(part == noise.space for part in space.parts):
            noise = Independent([noise] * len(space.parts))  # such as a field at several times
        space.require(noise.space, "The noise must be on the space of the data")
        if not noise.is_centred:
            raise InputError("The noise must have zero mean; subtract its mean from the data.")
        return noise
    given = noise.toarray() if sparse.issparse(noise) else noise
    array = same_everywhere(space.comm, "noise", given)
    if array.ndim == 0:
        return White(space, checks.positive("noise", array))
    if not isinstance(space, Euclidean):
        raise InputError("The noise on function data must be a number or a Gaussian field.")
    if array.shape not in ((space.size,), (space.size,) * 2):
        raise InputError(
            f"noise must be a number, {space.size} standard deviations, or a "
            f"{space.size}×{space.size} covariance matrix; got shape {array.shape}."
        )
    if array.ndim == 1 and array.min() <= 0:
        raise InputError(f"noise must be positive; entry {array.argmin()} is {array.min():g}.")
    if not array.any():
        raise InputError("noise must be positive; its covariance matrix is zero.")
    return Gaussian(array**2 if array.ndim == 1 else array, comm=space.comm)


def _moved(part: Any, space: Space) -> Any:
    return part.on(space) if isinstance(part, Gaussian) else part
