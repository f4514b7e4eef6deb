"""The rays of the usual scanners, as the `starts` and `ends` that `Radon` takes.

All turn counter-clockwise about the z axis, through angles in radians. At angle a the detector
runs along (cos a, sin a), and the central ray along (−sin a, cos a). Lengths are in the units of
the mesh.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feinv.core import checks
from feinv.core.errors import InputError

type Rays = tuple[np.ndarray, np.ndarray]


def parallel_beam(
    angles: Any,
    detectors: int,
    spacing: float,
    *,
    axis: float | None = None,
    centre: Any = (0.0, 0.0),
    length: float | None = None,
) -> Rays:
    """Ray j at angle a is the line (x − centre)·(cos a, sin a) = (j − axis) spacing.

    Parameters
    ----------
    angles
        In radians, one for each view.
    detectors, spacing
        The number of detector elements, and the distance between them.
    axis
        The index, perhaps fractional, of the element behind the axis; by default the middle.
    centre
        Where the axis of rotation is in the mesh.
    length
        Of the rays; by default 100 times the detector's width, so as to cross any object.

    Returns
    -------
    starts, ends
        Of shape (views, detectors, 2).
    """
    across = _elements(detectors, spacing, axis)
    length = 100 * detectors * spacing if length is None else checks.positive("length", length)
    return _turned(angles, centre, across, -length / 2), _turned(angles, centre, across, length / 2)


def fan_beam(
    angles: Any,
    detectors: int,
    spacing: float,
    source_distance: float,
    detector_distance: float,
    *,
    axis: float | None = None,
    centre: Any = (0.0, 0.0),
    offset: float = 0.0,
) -> Rays:
    """From a point source to a flat detector; the rest is as in `parallel_beam`.

    Parameters
    ----------
    source_distance, detector_distance
        Both from the axis of rotation. Rays end at the detector.
    axis
        The index of the element that is nearest to the source; by default the middle.
    offset
        How far source and detector are both moved along the detector, past the axis of rotation.
    """
    offset = checks.number("offset", offset)
    across = offset + _elements(detectors, spacing, axis)
    source = -checks.positive("source_distance", source_distance)
    detector = checks.non_negative("detector_distance", detector_distance)
    return (
        _turned(angles, centre, np.full_like(across, offset), source),
        _turned(angles, centre, across, detector),
    )


def cone_beam(
    angles: Any,
    detectors: Sequence[int],
    spacing: float | Sequence[float],
    source_distance: float,
    detector_distance: float,
    *,
    axis: float | None = None,
    centre: Any = (0.0, 0.0, 0.0),
    offset: float = 0.0,
    level: float | None = None,
) -> Rays:
    """From a source that circles `centre` to a flat panel; the rest is as in `fan_beam`.

    Parameters
    ----------
    detectors, spacing
        For the panel's rows and then its columns; one number serves for both. Row 0 is on top.
    level
        The index of the row at the height of the source; by default the middle.

    Returns
    -------
    starts, ends
        Of shape (views, rows, columns, 3).
    """
    (rows, columns), (height, width) = _pair("detectors", detectors), _pair("spacing", spacing)
    middle = _point(centre, 3)
    distances = source_distance, detector_distance
    fan = fan_beam(angles, columns, width, *distances, axis=axis, centre=middle[:2], offset=offset)
    below = _elements(rows, height, level)[:, None]
    starts, ends = (
        np.stack(np.broadcast_arrays(flat[:, None, :, 0], flat[:, None, :, 1], z), axis=-1)
        for flat, z in zip(fan, (middle[2] + 0 * below, middle[2] - below), strict=True)
    )
    return starts, ends


def _elements(count: int, spacing: float, axis: float | None) -> np.ndarray:
    count = checks.whole_number("detectors", count)
    axis = (count - 1) / 2 if axis is None else checks.number("axis", axis)
    return (np.arange(count) - axis) * checks.positive("spacing", spacing)


def _turned(angles: Any, centre: Any, across: np.ndarray, along: float) -> np.ndarray:
    """The points (across, along), turned through each angle."""
    angles = np.atleast_1d(checks.finite_array("angles", angles))
    if angles.ndim > 1 or not angles.size:
        raise InputError(f"angles must be a 1D array, one for each view; got {angles.shape}.")
    points = np.exp(1j * angles)[:, None] * (across + 1j * along)
    return _point(centre, 2) + np.stack([points.real, points.imag], axis=-1)


def _point(centre: Any, d: int) -> np.ndarray:
    point = checks.finite_array("centre", centre)
    if point.shape != (d,):
        raise InputError(f"centre must be a point with {d} coordinates; got {centre}.")
    return point


def _pair(name: str, value: Any) -> list[Any]:
    if np.shape(value) not in ((), (2,)):
        raise InputError(f"{name} must be one number, or two for rows and columns; got {value}.")
    return np.broadcast_to(value, 2).tolist()
