"""Reads X-ray scans."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from feinv.core.errors import InputError
from feinv.core.parallel import together
from feinv.forward.beams import fan_beam, parallel_beam
from feinv.forward.scan import Scan
from feinv.io.arrays import named_arrays, pick


def read_scan(
    path: str | os.PathLike,
    *,
    row: int | None = None,
    axis: float | None = None,
    spacing: float | None = None,
    comm: MPI.Intracomm = MPI.COMM_WORLD,
) -> Scan:
    """A sinogram of line integrals and its rays, the same on every rank. Collective.

    Parameters
    ----------
    path
        A fan-beam ``.mat`` file of the Helsinki Tomography Challenge 2022, full or limited; or
        parallel-beam counts in a Data Exchange HDF5 file, with white and perhaps dark fields.
    row
        The detector row to take from an HDF5 file; by default the middle one.
    axis
        The index of the detector element behind the axis of rotation. By default it is the middle
        one for a fan beam, and is found from the views' centres of mass for a parallel beam.
    spacing
        Of the detector's elements; by default that in a ``.mat`` file, or else 1.
    """
    path = Path(path)
    with together(comm, f"Reading the scan {path}"), named_arrays(path) as arrays:
        if "exchange/data" in arrays:
            return _data_exchange(path, arrays, row, axis, spacing)
        return _helsinki(path, arrays, axis, spacing)


def _helsinki(
    path: Path, arrays: Mapping[str, Any], axis: float | None, spacing: float | None
) -> Scan:
    scans = [name.removesuffix("sinogram") for name in arrays if Path(name).name == "sinogram"]
    if len(scans) != 1:
        names = ", ".join(dict.fromkeys(name.partition("/")[0] for name in arrays))
        raise InputError(
            f"{path} must hold one scan: CtDataFull, CtDataLimited or exchange/data; got {names}."
        )

    def given(name: str) -> Any:
        return pick(path, arrays, f"{scans[0]}parameters/{name}")[()]

    sinogram = np.atleast_2d(pick(path, arrays, f"{scans[0]}sinogram"))
    angles, source = np.radians(np.atleast_1d(given("angles"))), given("distanceSourceOrigin")
    distances = source, given("distanceSourceDetector") - source
    spacing = given("pixelSizePost") if spacing is None else spacing
    rays = fan_beam(angles, int(given("numDetectorsPost")), spacing, *distances, axis=axis)
    return Scan(sinogram, angles, *rays)


def _data_exchange(
    path: Path,
    arrays: Mapping[str, Any],
    row: int | None,
    axis: float | None,
    spacing: float | None,
) -> Scan:
    def frames(name: str) -> np.ndarray:
        """(frames, detectors), from a stack of images, one image, or a stack of single rows."""
        images = arrays.get(f"exchange/{name}")
        if images is None or arrays["exchange/data"].ndim < 3:
            return np.atleast_2d(pick(path, arrays, f"exchange/{name}"))
        is_row_first = images.ndim == 2 or _attribute(images, "axes").startswith("y")
        rows = images.shape[0 if is_row_first else 1]
        if not -rows <= (chosen := rows // 2 if row is None else row) < rows:
            raise InputError(f"{path} has {rows} detector rows, counted from 0; got {row}.")
        return np.atleast_2d(images[chosen] if is_row_first else images[:, chosen]).astype(float)

    counts, white, angles = frames("data"), frames("data_white"), _theta(path, arrays)
    dark = frames("data_dark") if "exchange/data_dark" in arrays else 0 * white
    light, full = counts - dark.mean(axis=0), white.mean(axis=0) - dark.mean(axis=0)
    if min(light.min(), full.min()) <= 0:
        raise InputError(f"{path} has counts no greater than the dark field; repair them first.")
    sinogram = np.log(full / light)
    if axis is None:
        # The centre of mass of the shadow swings about the axis as a sine wave.
        shadow = np.where(sinogram > 0.05 * sinogram.max(), sinogram, 0)
        centres = shadow @ np.arange(shadow.shape[1]) / shadow.sum(axis=1)
        waves = np.column_stack([np.ones(len(angles)), np.cos(angles), np.sin(angles)])
        axis = np.linalg.lstsq(waves, centres)[0][0]
    spacing = 1.0 if spacing is None else spacing
    return Scan(sinogram, angles, *parallel_beam(angles, sinogram.shape[1], spacing, axis=axis))


def _theta(path: Path, arrays: Mapping[str, Any]) -> np.ndarray:
    """In radians; the format's own unit is the degree."""
    theta = np.atleast_1d(pick(path, arrays, "exchange/theta"))
    unit = _attribute(arrays["exchange/theta"], "units")
    if not unit and 0 < np.ptp(theta) < 7:
        raise InputError(
            f"{path}: exchange/theta spans only {np.ptp(theta):.3g}, and has no unit. "
            'Give it the attribute units, "radians" or "degrees".'
        )
    return theta if unit.startswith("rad") else np.radians(theta)


def _attribute(array: Any, name: str) -> str:
    text = np.ravel(getattr(array, "attrs", {}).get(name, ""))[0]
    return (text.decode() if isinstance(text, bytes) else str(text)).strip().lower()
