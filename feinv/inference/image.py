"""The image of a Gaussian under a linear map."""

from collections.abc import Sequence

import numpy as np

from feinv.core.gaussian import GaussianMeasure
from feinv.core.layout import Block
from feinv.core.operator import Operator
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


def identity_columns(space: Space, columns: Sequence[int]) -> Block:
    """These columns of the identity matrix."""
    return np.equal.outer(space.indices, columns).astype(float)
