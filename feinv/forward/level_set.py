"""Objects made of a few known materials."""

from collections.abc import Sequence

import numpy as np
from dolfinx import fem

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.forward.pointwise import Pointwise


class LevelSet(Pointwise):
    """φ ↦ values[i] where φ lies between thresholds[i − 1] and thresholds[i], with smooth steps.

    Parameters
    ----------
    V
        The space of φ and of the material property.
    values
        The property of each material, in the order of rising φ.
    thresholds
        Ascending, and one fewer than the values.
    width
        Each step is half a sine wave, from its threshold − width to its threshold + width.
    """

    def __init__(
        self,
        V: fem.FunctionSpace,
        values: Sequence[float],
        thresholds: float | Sequence[float],
        width: float,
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
        width = checks.positive("width", width)
        self.values, self.thresholds, self.width = levels, cuts, width

        def phases(phi: np.ndarray) -> np.ndarray:
            return np.pi / 2 * np.clip((phi[..., None] - cuts) / width, -1, 1)

        super().__init__(
            V,
            lambda phi: levels[0] + (1 + np.sin(phases(phi))) @ np.diff(levels) / 2,
            lambda phi: np.cos(phases(phi)) @ np.diff(levels) * np.pi / (4 * width),
        )
