"""Noise on arrays that is not Gaussian."""

from typing import Any

import numpy as np

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.layout import Block
from feinv.core.model import NoiseModel
from feinv.core.space import Euclidean, Space
from feinv.core.terms import Counts, Norms


class PoissonNoise(NoiseModel):
    """Counts y with the rates λ = forward(x) + background: Φ = Σ λ − y − y log(λ/y).

    Parameters
    ----------
    background
        A known rate, or one for each count. To estimate it, use `with_nuisance`.
    """

    def __init__(self, background: Any = 0.0) -> None:
        self.background = checks.finite_array("background", background)
        if (self.background < 0).any():
            raise InputError(f"background must not be negative; got {self.background.min():g}.")

    def misfit(self, space: Space, data: Block) -> Counts:
        _require_arrays(self, space)
        if (counts := space.write(data)).min() < 0:
            raise InputError(
                f"Counts must not be negative; entry {counts.argmin()} is {counts.min():g}. "
                "Give the raw counts, and any background as PoissonNoise(background)."
            )
        return Counts(data, space.read(self.background, "background"))


class LaplaceNoise(NoiseModel):
    """Errors with density exp(−|r|/scale), whose tails allow outliers: Φ = Σ |r|/scale.

    Parameters
    ----------
    scale
        The mean absolute error, which is the standard deviation over √2: a number or an array.
    """

    def __init__(self, scale: Any) -> None:
        self.scale = checks.finite_array("scale", scale)
        if (self.scale <= 0).any():
            raise InputError(f"scale must be positive; got {self.scale.min():g}.")

    def misfit(self, space: Space, data: Block) -> Norms:
        _require_arrays(self, space)
        return Norms(np.reciprocal(space.read(self.scale, "scale"))[:, 0], centre=data)


def _require_arrays(noise: NoiseModel, space: Space) -> None:
    if not isinstance(space, Euclidean):
        raise InputError(
            f"{type(noise).__name__} needs an array of data, but the model returns {space}. "
            "Observe that with PointValues or Averages."
        )
