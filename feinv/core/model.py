"""The parts of a statistical model that need not be Gaussian."""

from abc import ABC, abstractmethod

from feinv.core.layout import Block
from feinv.core.space import Space


class Prior:
    """What is known of the unknown in `space` before the data."""

    def __init__(self, space: Space) -> None:
        self.space = space


class NoiseModel(ABC):
    """How data scatter about the forward model's prediction, where that is not Gaussian."""

    @abstractmethod
    def check(self, space: Space, data: Block) -> None:
        """Raise unless the model can have produced these data."""
