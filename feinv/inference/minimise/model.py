"""The convex problem that one Gauss-Newton step solves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from feinv.core.layout import Block
from feinv.core.parallel import total
from feinv.core.terms import Limits, Term
from feinv.inference.minimise.curvature import Curvature
from feinv.inference.minimise.hessian import Hessian

type OnStep = Callable[[Block], None]
"""Is shown the step so far, at each iteration."""


@dataclass(frozen=True)
class Piece:
    """term(start + operator d), as a function of the step d."""

    term: Term
    operator: Curvature
    start: Block


@dataclass(frozen=True)
class Model:
    """smooth + gradientᵀ d + ½ dᵀ H d + Σ pieces(d), for steps d in `box`, which holds zero."""

    smooth: float
    gradient: Block
    hessian: Hessian
    box: Limits
    pieces: tuple[Piece, ...] = ()

    @property
    def free(self) -> Block:
        return self.box.lower < self.box.upper

    def smooth_change(self, step: Block) -> tuple[float, Block]:
        """gradientᵀ d + ½ dᵀ H d, and its gradient."""
        image = self.hessian.apply(step)
        change = self.hessian.space.dots(self.gradient + image / 2, step)[0]
        return float(change), self.gradient + image

    def piece_costs(self, values: Sequence[Block]) -> float:
        """The sum of the pieces' terms at these arguments, taking limits to be met."""
        terms = zip((piece.term for piece in self.pieces), values, strict=False)
        local = sum((term.costs(z)[0] for term, z in terms if not isinstance(term, Limits)), 0.0)
        return float(total(self.hessian.space.comm, local))

    def cost(self, step: Block) -> float:
        values = [piece.start + piece.operator.apply(step) for piece in self.pieces]
        return self.smooth + self.smooth_change(step)[0] + self.piece_costs(values)


@dataclass(frozen=True)
class Step:
    """A model's minimiser.

    Attributes
    ----------
    change
        The step d.
    cost
        The model's value there.
    error
        An estimate of how far that is above the model's minimum.
    iterations
        The Newton systems solved.
    sides
        For each piece: −1 or 1 in rows on a lower or upper limit, 1 where a norm vanishes, else 0.
    is_final
        Whether it is of no use to start again from the step's end.
    failure
        Why the search must end here, if it must.
    """

    change: Block
    cost: float
    error: float
    iterations: int
    sides: tuple[np.ndarray, ...] = ()
    is_final: bool = False
    failure: str = ""


@dataclass(frozen=True)
class Goal:
    """When a model is minimised well enough.

    The error may be `tolerance` times the cost plus `floor`, or else `forcing` times the fall
    from `start`.
    """

    tolerance: float
    floor: float
    max_iterations: int
    forcing: float = 0.0
    start: float = np.inf

    def error(self, cost: float) -> float:
        fall = self.start - cost if np.isfinite(self.start) else 0.0
        return max(self.tolerance * abs(cost) + self.floor, self.forcing * fall)

    def fair_error(self, cost: float) -> float:
        """What passes when rounding allows no further progress."""
        return max(self.error(cost), 1e-6 * abs(cost) + 1e5 * self.floor)
