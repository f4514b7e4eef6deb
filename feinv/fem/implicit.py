"""What steady and time-dependent models share."""

from abc import abstractmethod
from typing import Any

import numpy as np

from feinv.core.errors import InputError
from feinv.core.layout import Block
from feinv.core.operator import Map
from feinv.core.parallel import anywhere


class Implicit(Map):
    """A model whose value solves equations, one column at a time."""

    is_affine: bool

    @abstractmethod
    def solve(self, point: Block) -> Block:
        """The image of one column."""

    def apply(self, block: Block) -> Block:
        return np.hstack([self.solve(column[:, None]) for column in block.T])

    def simplest(self) -> Map:
        """The model as an `Operator` if it is linear, which opens the linear methods to it."""
        if not self.is_affine:
            return self
        offset, derivative = self.linearise(self.domain.zeros())
        return self if anywhere(self.codomain.comm, offset) else derivative

    @staticmethod
    def unknown_is_unused() -> InputError:
        return InputError(
            "The residual does not involve the unknown parameter m (its derivative in m is zero), "
            "and no Dirichlet or initial value is 'unknown', so the data say nothing about it."
        )


def as_list(items: Any) -> list[Any]:
    if items is None:
        return []
    return list(items) if isinstance(items, list | tuple) else [items]
