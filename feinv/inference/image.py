"""The image of a Gaussian under a linear map."""

from collections.abc import Sequence

import numpy as np

from feinv.core.gaussian import GaussianMeasure
from feinv.core.layout import Block
from feinv.core.operator import Action, Operator
from feinv.core.random import Random
from feinv.core.space import Space


class Image(GaussianMeasure):
    """The distribution of centre + B (x − its mean), with covariance B C Bᵀ."""

    def __init__(
        self, source: GaussianMeasure, operator: Operator, centre: Block | None = None
    ) -> None:
        super().__init__(operator.codomain, centre)
        self.source, self.operator = source, operator

    def covariance(self, block: Block) -> Block:
        return self.operator.apply(self.source.covariance(self.operator.apply_transpose(block)))

    def deviations(self, random: Random, draws: Sequence[int]) -> Block:
        return self.operator.apply(self.source.deviations(random, draws))


def written_out(action: Action, source: Space) -> Block:
    """Its matrix, a few columns at a time: a model may need far more memory than its results."""
    runs = (range(i, min(i + 16, source.size)) for i in range(0, source.size, 16))
    return np.hstack([action(identity_columns(source, run)) for run in runs])


def identity_columns(space: Space, columns: Sequence[int]) -> Block:
    """These columns of the identity matrix."""
    return np.equal.outer(space.indices, columns).astype(float)
