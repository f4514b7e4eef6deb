"""Reads X-ray scans."""

import os
from pathlib import Path

import h5py
import numpy as np
import scipy.io
from mpi4py import MPI

from feinv.core.errors import InputError
from feinv.core.parallel import together
from feinv.forward.beams import fan_beam, parallel_beam
from feinv.forward.scan import Scan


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
        parallel-beam counts in a Data Exchange HDF5 file, with white and dark fields.
    row
        The detector row to take from an HDF5 file; by default the middle one.
    axis
        The index of the detector element behind the axis of rotation. By default it is the middle
        one for a fan beam, and is found from the views' centres of mass for a parallel beam.
    spacing
        Of the detector's elements; by default that in a ``.mat`` file, or else 1.
    """
    path = Path(path)
    with together(comm, f"Reading the scan {path}"):
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        if path.suffix.lower() == ".mat":
            return _helsinki(path, axis, spacing)
        return _data_exchange(path, row, axis, spacing)


def _helsinki(path: Path, axis: float | None, spacing: float | None) -> Scan:
    contents = scipy.io.loadmat(path, simplify_cells=True)
    scans = [v for v in contents.values() if isinstance(v, dict) and "sinogram" in v]
    if len(scans) != 1:
        names = ", ".join(name for name in contents if not name.startswith("__"))
        raise InputError(f"{path} must hold one scan, CtDataFull or CtDataLimited; got {names}.")
    sinogram, given = np.atleast_2d(scans[0]["sinogram"]), scans[0]["parameters"]
    angles = np.radians(np.atleast_1d(given["angles"]).astype(float))
    source = float(given["distanceSourceOrigin"])
    distances = source, given["distanceSourceDetector"] - source
    spacing = given["pixelSizePost"] if spacing is None else spacing
    rays = fan_beam(angles, int(given["numDetectorsPost"]), spacing, *distances, axis=axis)
    return Scan(sinogram, angles, *rays)


def _data_exchange(path: Path, row: int | None, axis: float | None, spacing: float | None) -> Scan:
    with h5py.File(path) as file:
        group = file["exchange"]
        row = group["data"].shape[1] // 2 if row is None else row
        counts, white, dark = (
            group[name][:, row].astype(float) for name in ("data", "data_white", "data_dark")
        )
        angles = np.radians(group["theta"][()].astype(float))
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
