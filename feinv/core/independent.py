"""Independent Gaussians, one for each part of a product space."""

from collections.abc import Sequence

import numpy as np

from feinv.core.gaussian import GaussianMeasure
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.random import Random
from feinv.core.space import Product


class Independent(GaussianMeasure):
    """Such as a field and a few nuisance parameters, or the noise of several data sets."""

    space: Product

    def __init__(self, parts: Sequence[GaussianMeasure]) -> None:
        space = Product([part.space for part in parts])
        super().__init__(space, np.vstack([part.centre for part in parts]))
        self.parts = tuple(parts)
        self.has_precision = all(part.has_precision for part in parts)

    def covariance(self, block: Block) -> Block:
        return self.space.each(lambda i, piece: self.parts[i].covariance(piece), block)

    def precision(self, block: Block) -> Block:
        return self.space.each(lambda i, piece: self.parts[i].precision(piece), block)

    def sparse_precision(self) -> Matrix:
        return self.space.block_diagonal([part.sparse_precision() for part in self.parts])

    @property
    def pinned(self) -> Block:
        return np.vstack([part.pinned for part in self.parts])

    def deviations(self, random: Random, draws: Sequence[int]) -> Block:
        return np.vstack([p.deviations(random.child(i), draws) for i, p in enumerate(self.parts)])

    def exact_variance(self) -> Block | None:
        known = [v for part in self.parts if (v := part.known_variance) is not None]
        self.variance_accuracy = max(part.variance_accuracy for part in self.parts)
        return np.vstack(known) if len(known) == len(self.parts) else None

    def plus_white(self, alpha: float) -> GaussianMeasure:
        return Independent([part.plus_white(alpha) for part in self.parts])

    @property
    def floor(self) -> GaussianMeasure | None:
        floors = [floor for part in self.parts if (floor := part.floor) is not None]
        return Independent(floors) if len(floors) == len(self.parts) else None
