"""Reads the open EIT data of the University of Eastern Finland."""

import os
from pathlib import Path

import numpy as np
from mpi4py import MPI

from feinv.core.errors import InputError
from feinv.core.parallel import together
from feinv.forward.eit_difference import EITReadings
from feinv.io.arrays import named_arrays, pick

_FORMATS = {
    ("Inj", "Mpat", "Uel"): {"coverage": 0.5},
    ("Injref", "Mpat", "Uelref"): {"coverage": 0.5},
    ("CurrentPattern", "MeasPattern", "Uel"): {"coverage": 0.45, "clockwise": True},
}
"""The names of the currents, measurements and voltages, and the layout of that tank."""


def read_eit(path: str | os.PathLike, comm: MPI.Intracomm = MPI.COMM_WORLD) -> EITReadings:
    """A ``.mat`` file of the Kuopio Tomography Challenge 2023, or of the KIT4 tank. Collective."""
    with together(comm, f"Reading {path}"):
        readings = _read(Path(path)) if comm.rank == 0 else None
    return comm.bcast(readings)


def _read(path: Path) -> EITReadings:
    with named_arrays(path) as arrays:
        places = {name.rpartition("/")[2]: name for name in arrays}  # perhaps within a struct
        names = max(_FORMATS, key=lambda names: len(places.keys() & names))
        if lacking := [name for name in names if name not in places]:
            raise InputError(
                f"Expected EIT data in the format of KTC2023 or KIT4, but {path} lacks "
                f"{', '.join(lacking)}; it has {', '.join(arrays)}."
            )
        if sum(name.rpartition("/")[2] == names[2] for name in arrays) > 1:
            raise InputError(f"{path} holds several frames. Save each to a file of its own.")
        currents, measurements, voltages = (pick(path, arrays, places[name]) for name in names)
    shape = currents.shape[-1], measurements.shape[-1]
    if voltages.shape not in (shape[::-1], (np.prod(shape),)):
        raise InputError(
            f"{path} has {shape[0]} injections and {shape[1]} measurements, "
            f"but voltages of shape {voltages.shape}."
        )
    # Both formats run through the measurements first, in MATLAB's order.
    voltages = voltages.T.reshape(shape)
    currents[:, np.isnan(currents).any(axis=0) & np.isnan(voltages).all(axis=1)] = 0
    return EITReadings(currents, measurements, voltages, _FORMATS[names])
