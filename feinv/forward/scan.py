"""A measured sinogram with its rays, and the usual steps that prepare it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from feinv.core import checks
from feinv.core.errors import InputError


@dataclass(frozen=True)
class Scan:
    """Line integrals and their rays, for ``Radon(V, scan.starts, scan.ends)``.

    Attributes
    ----------
    sinogram
        (views, detectors).
    angles
        Of the views, in radians.
    starts, ends
        (views, detectors, 2), as from `parallel_beam` or `fan_beam`.
    """

    sinogram: np.ndarray
    angles: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, checks.finite_array(name, value))
        shape = self.sinogram.shape
        if len(shape) != 2 or {self.starts.shape, self.ends.shape} != {(*shape, 2)}:
            raise InputError(
                f"The sinogram does not match the geometry: it has shape {shape}, "
                f"but the (views, detectors) of the rays are {self.starts.shape[:-1]}."
            )
        if self.angles.shape != shape[:1]:
            raise InputError(f"{shape[0]} views need as many angles; got {self.angles.shape}.")

    def arc(self, degrees: float, start: float | None = None) -> Self:
        """The views from `start` to `start + degrees`; by default from the first view."""
        degrees, views = checks.positive("degrees", degrees), np.degrees(self.angles)
        start = views[0] if start is None else checks.number("start", start)
        turns, firsts = np.unique(np.round(views - start, 6) % 360, return_index=True)
        step = np.median(np.diff(turns)) if len(turns) > 1 else 0
        inside = turns <= degrees
        if np.diff([0, *turns[inside], degrees]).max() > 3 * step:
            raise InputError(
                f"The views, from {views[0]:g}° to {views[-1]:g}°, do not cover the arc "
                f"from {start:g}° to {start + degrees:g}°."
            )
        return type(self)(*(array[firsts[inside]] for array in vars(self).values()))

    def without_air(self, margin: int = 12) -> Self:
        """Less the median reading of the `margin` detectors at each end, which see only air."""
        margin = checks.whole_number("margin", margin)
        air = np.median([self.sinogram[:, :margin], self.sinogram[:, -margin:]])
        return replace(self, sinogram=self.sinogram - air)

    def binned(self, views: int = 1, detectors: int = 1) -> Self:
        """With the mean reading and the mean ray of each block of views and detectors."""
        views = checks.whole_number("views", views)
        detectors = checks.whole_number("detectors", detectors)
        sinogram, starts, ends = (
            _means(_means(array, views, 0), detectors, 1)
            for array in (self.sinogram, self.starts, self.ends)
        )
        return type(self)(sinogram, _means(np.unwrap(self.angles), views, 0), starts, ends)

    def offsets(self, point: Any) -> np.ndarray:
        """How far each ray passes a point, counted positive towards the later detectors."""
        (x, y), (u, v) = (self.starts - point).T, (self.ends - self.starts).T
        return ((x * v - y * u) / np.hypot(u, v)).T


def _means(array: np.ndarray, size: int, axis: int) -> np.ndarray:
    """Over runs of `size` along an axis; the last run may be shorter."""
    firsts = np.arange(0, array.shape[axis], size)
    return np.add.reduceat(array, firsts, axis) / np.add.reduceat(np.ones_like(array), firsts, axis)
