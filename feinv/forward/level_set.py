"""Objects made of a few known materials."""

from collections.abc import Sequence

import numpy as np
from dolfinx import fem
from scipy.special import expit

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.layout import Block
from feinv.core.operator import Map
from feinv.core.parallel import largest
from feinv.forward.pointwise import Pointwise

_STEPS = {
    "sine": (
        lambda t: (1 + np.sin(np.pi / 2 * np.clip(t, -1, 1))) / 2,
        lambda t: np.pi / 4 * np.cos(np.pi / 2 * np.clip(t, -1, 1)),
    ),
    "logistic": (expit, lambda t: expit(t) * expit(-t)),
}
"""Each step from 0 to 1, and its slope."""

_REACH = 1.3
"""The widest step extends this far past the start, since at its very end it has no slope."""

_LEAST_WIDENING = 4

_NARROWING = 0.6
"""No stage is narrower than this share of the one before, so that their slopes overlap."""


class LevelSet(Pointwise):
    """φ ↦ values[i] where φ lies between thresholds[i − 1] and thresholds[i], with smooth steps.

    A narrow step has no slope far from its threshold, so an optimiser would stay where it starts.
    `map_estimate` therefore begins with wide steps, and narrows them by continuation.

    Parameters
    ----------
    V
        The space of φ and of the material property.
    values
        The property of each material, in the order of rising φ.
    thresholds
        Ascending, and one fewer than the values.
    width
        The half-width of the steps, in units of φ. Continuation starts from a width at which every
        step has a slope. A falling list gives the widths of all its stages instead, the last being
        this map's own; a list of one turns it off.
    step
        ``"sine"``: half a sine wave, from the threshold − width to the threshold + width.
        ``"logistic"``: 1/(1 + exp((threshold − φ)/width)), which never quite reaches the values.
    """

    def __init__(
        self,
        V: fem.FunctionSpace,
        values: Sequence[float],
        thresholds: float | Sequence[float],
        width: float | Sequence[float],
        *,
        step: str = "sine",
    ) -> None:
        levels = checks.finite_array("values", values).ravel()
        cuts = checks.finite_array("thresholds", thresholds).ravel()
        if len(levels) != len(cuts) + 1 or not len(cuts):
            raise InputError(
                "A level set needs at least two values, and one threshold fewer; "
                f"got {len(levels)} values and {len(cuts)} thresholds."
            )
        if (np.diff(cuts) <= 0).any():
            raise InputError(f"thresholds must ascend; got {cuts.tolist()}.")
        widths = checks.finite_array("width", width)
        if widths.ndim > 1 or not widths.size or (np.diff(widths.ravel()) > 0).any():
            raise InputError(f"width must be a number or a falling list; got {widths.tolist()}.")
        last = checks.positive("width", widths.min())
        self.values, self.thresholds, self.width = levels, cuts, last
        self._wider = widths[:-1] if widths.ndim else None
        self._step = checks.one_of("step", step, _STEPS)
        rise, slope = _STEPS[self._step]
        super().__init__(
            V,
            lambda phi: levels[0] + rise((phi[..., None] - cuts) / last) @ np.diff(levels),
            lambda phi: slope((phi[..., None] - cuts) / last) @ np.diff(levels) / last,
        )

    def stages(self, start: Block) -> list[Map]:
        widths = self._wider
        if widths is None:
            distance = largest(self.domain.comm, np.abs(start - self.thresholds))
            widest = max(_REACH * distance, _LEAST_WIDENING * self.width)
            count = int(np.ceil(np.log(self.width / widest) / np.log(_NARROWING)))
            widths = np.geomspace(widest, self.width, count, endpoint=False)
        materials = self.values.tolist(), self.thresholds.tolist()
        return [LevelSet(self.domain, *materials, [width], step=self._step) for width in widths]
