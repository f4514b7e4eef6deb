"""The parts of a statistical model that need not be Gaussian."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from feinv.core.errors import InputError
from feinv.core.layout import Block
from feinv.core.operator import Operator
from feinv.core.space import Space
from feinv.core.terms import Counts, Norms

if TYPE_CHECKING:
    from feinv.core.gaussian import GaussianMeasure


@dataclass(frozen=True)
class Penalty:
    """weight × norms(operator θ); a weight of None is left to the discrepancy principle."""

    operator: Operator
    norms: Norms
    weight: float | None


@dataclass(frozen=True)
class Parametrisation:
    """A prior as optimisers see it: x = centre + T θ, with a convex cost R(θ).

    Attributes
    ----------
    space
        The space of θ.
    centre
        The x at θ = 0.
    synthesis
        T, or None for the identity.
    gaussian
        Adds ½ θᵀ C⁻¹ θ to R, for its covariance C.
    radii
        Restricts θ to |θᵢ| ≤ radii[i]; entries may be infinite.
    penalties
        The parts of R that are not smooth.
    is_series
        Whether θ holds the coefficients of a series, which users see.
    """

    space: Space
    centre: Block
    synthesis: Operator | None = None
    gaussian: "GaussianMeasure | None" = None
    radii: Block | None = None
    penalties: tuple[Penalty, ...] = ()
    is_series: bool = False

    def unknown(self, theta: Block) -> Block:
        """x for each column θ."""
        return self.centre + (self.synthesis.apply(theta) if self.synthesis else theta)


class Prior:
    """What is known of the unknown in `space` before the data."""

    def __init__(self, space: Space) -> None:
        self.space = space

    def parametrise(self) -> Parametrisation:
        raise InputError(f"This {type(self).__name__} cannot be the prior of a MAP estimate.")


class NoiseModel(ABC):
    """How data scatter about the forward model's prediction, where that is not Gaussian."""

    @abstractmethod
    def misfit(self, space: Space, data: Block) -> Norms | Counts:
        """Φ as a function of the prediction. Raises unless the model can have made these data."""
