"""Difference imaging of measured EIT data, with the noise calibrated on the reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from dolfinx import fem
from mpi4py import MPI
from scipy import linalg

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.space import same_everywhere
from feinv.fem.geometry import bounding_box
from feinv.fem.space import scalar_space
from feinv.forward.eit import EIT
from feinv.forward.tank import Tank, tank

_ROUNDING = 1e-6
"""Of currents, as files store them."""

_LEAST_NOISE = 0.0023
"""As a share of the reference's rms; the model's own error is no smaller."""

_UNREPEATED = 0.2
"""The share of the instrument's systematic error that the subtraction leaves."""

_LEAST_LIKENESS = 0.7
"""The cosine between the reference and the model of a homogeneous body."""

_CONTACT, _CONTACT_CHANGE = 1e-3, 2.5e-3
"""σ z of a good contact, and its change between frames, as shares of the body's radius."""


@dataclass(frozen=True)
class EITReadings:
    """One frame of an EIT instrument.

    Attributes
    ----------
    currents, measurements
        Matrices, as `EIT` takes them.
    voltages
        (injections, measurements), with NaN for each reading that is withheld.
    layout
        The arguments of `feinv.tank` that describe the electrodes, where they are known.
    """

    currents: np.ndarray
    measurements: np.ndarray
    voltages: np.ndarray
    layout: Mapping[str, Any] = field(default_factory=dict)

    def tank(self, **options: Any) -> Tank:
        """The instrument's tank, by default of radius 1. The options are those of `feinv.tank`."""
        return tank(len(self.currents), **{**self.layout, **options})


@dataclass(frozen=True)
class EITDifference:
    """The first three arguments of a `Problem`; `noise` is a covariance matrix."""

    forward: EIT
    data: np.ndarray
    noise: np.ndarray


def eit_difference(
    V: fem.FunctionSpace,
    electrodes: Any,
    readings: EITReadings,
    reference: EITReadings,
    *,
    labels: Sequence[int | str] | None = None,
    noise: float | None = None,
    gain: float = 0.03,
    drift: float = 0.02,
    degree: int = 2,
) -> EITDifference:
    """The model, data and noise for imaging against a frame of the homogeneous body. Collective.

    The reference gives the conductivity ``forward.background``. Redundant injections are combined
    into as few as span them, which loses nothing. The noise has five independent parts: a white
    one; one with the covariance between channels of the reference's departure from linearity in
    the currents; and the linearised effects of `gain`, `drift` and changing contacts.

    Parameters
    ----------
    V, electrodes, labels, degree
        As for `EIT`.
    readings, reference
        Frames with the same patterns.
    noise
        The standard deviation of the white part of their difference. By default it comes from the
        redundant injections, and is at least 0.23 % of the reference's root mean square.
    gain
        The relative error of each channel's gain.
    drift
        The relative change of all voltages between the frames, as with temperature.
    """
    space = scalar_space(V, "EIT")
    currents, measurements, after, before = _matched(space.comm, readings, reference)
    gain, drift = checks.non_negative("gain", gain), checks.non_negative("drift", drift)
    mixing, withheld = _compression(currents, np.isnan(after - before))
    data, baseline = ((mixing.T @ np.nan_to_num(frame))[~withheld] for frame in (after, before))
    patterns = V, electrodes, currents @ mixing, measurements
    options: dict[str, Any] = {"labels": labels, "withheld": withheld, "degree": degree}

    # Dividing σ and multiplying z by one factor multiplies all voltages by it.
    radius = np.ptp(bounding_box(space.mesh), axis=0)[:2].max() / 2
    unit = EIT(*patterns, _CONTACT * radius, estimate_contacts=True, **options)
    value, jacobian = unit.linearise(unit.domain.read([1.0, 0.0], "unit conductivity"))
    expected = unit.codomain.write(value)
    resistivity = expected @ baseline / (expected @ expected)
    if not expected @ baseline > _LEAST_LIKENESS * linalg.norm(expected) * linalg.norm(baseline):
        raise InputError(
            "The reference is unlike a homogeneous body with these electrodes and patterns. "
            "Check their order and signs, and that voltages are (injections, measurements)."
        )
    impedance = _CONTACT * radius * resistivity
    forward = EIT(*patterns, impedance, reference=baseline, background=1 / resistivity, **options)
    each = np.eye(len(currents))[unit.contacts.owned]
    contacts = unit.codomain.gather(jacobian.apply(np.vstack([space.zeros(len(currents)), each])))
    contacts *= resistivity * _CONTACT_CHANGE / _CONTACT

    used = ~withheld.all(axis=0)
    if noise is None:
        scatter = _nonlinear_part(currents, after - before, used)
        spread = 1.48 * np.median(np.abs(scatter[:, used])) if len(scatter) else 0
        noise = max(spread, _LEAST_NOISE * np.sqrt(np.nanmean(before**2)))
    errors = _UNREPEATED * _nonlinear_part(currents, before, used)
    (i, m), change = np.nonzero(~withheld), data - baseline
    covariance = (
        checks.positive("noise", noise) ** 2 * np.eye(len(data))
        + (i[:, None] == i) * (errors.T @ errors / max(len(errors), 1))[np.ix_(m, m)]
        + (m[:, None] == m) * gain**2 * np.outer(change, change)
        + drift**2 * np.outer(baseline, baseline)
        + contacts @ contacts.T
    )
    return EITDifference(forward, data, covariance)


def _matched(
    comm: MPI.Intracomm, readings: EITReadings, reference: EITReadings
) -> list[np.ndarray]:
    """The patterns, and both frames' voltages for the currents of the first."""
    currents, measurements, after = _checked(comm, readings, "readings")
    others, channels, before = _checked(comm, reference, "reference")
    if currents.shape != others.shape or not np.array_equal(measurements, channels):
        raise InputError("The readings and the reference must have the same patterns.")
    scales = (currents * others).sum(axis=0) / np.where(others.any(axis=0), (others**2).sum(0), 1)
    is_used = ~np.isnan(after - before).all(axis=1)
    if not is_used.any():
        raise InputError("No reading is present in both the readings and the reference.")
    misses = np.abs(currents - scales * others).max(axis=0) > 1e-3 * np.abs(currents).max()
    if (bad := np.flatnonzero(misses & is_used)).size:
        raise InputError(f"Injection {bad[0]} differs between the readings and the reference.")
    before[~currents.any(axis=0)] = np.nan
    return [currents, measurements, after, scales[:, None] * before]


def _checked(comm: MPI.Intracomm, frame: EITReadings, name: str) -> list[np.ndarray]:
    if not isinstance(frame, EITReadings):
        raise InputError(f"{name} must be EITReadings; got a {type(frame).__name__}.")
    voltages = np.array(frame.voltages, dtype=float)
    same_everywhere(comm, f"{name}.voltages", np.where(np.isnan(voltages), 0, voltages))
    currents = same_everywhere(comm, f"{name}.currents", frame.currents)
    measurements = same_everywhere(comm, f"{name}.measurements", frame.measurements)
    if voltages.ndim != 2 or voltages.shape != (*currents.shape[1:], *measurements.shape[1:]):
        raise InputError(
            f"{name} has voltages of shape {voltages.shape}, but needs a row for each column of "
            f"its currents {currents.shape} and a column for each of its measurements "
            f"{measurements.shape}."
        )
    return [currents, measurements, voltages]


def _compression(currents: np.ndarray, is_missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal combinations of injections that lack the same readings, and what each lacks."""
    gaps, groups = np.unique(is_missing, axis=0, return_inverse=True)
    bases = {
        index: linalg.orth((currents * (groups == index)).T, _ROUNDING)
        for index in np.flatnonzero(~gaps.all(axis=1))
    }
    withheld = np.repeat(gaps[list(bases)], [basis.shape[1] for basis in bases.values()], axis=0)
    return np.hstack(list(bases.values())), withheld


def _nonlinear_part(currents: np.ndarray, voltages: np.ndarray, used: np.ndarray) -> np.ndarray:
    """The combinations of whole injections that carry no current, and so hold errors alone."""
    is_whole = ~np.isnan(voltages[:, used]).any(axis=1)
    return linalg.null_space(currents[:, is_whole], _ROUNDING).T @ np.nan_to_num(voltages[is_whole])
