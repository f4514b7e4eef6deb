"""For each kind of problem file: the readings, and the model that predicts them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import feinv
from feinv.cli import schema
from feinv.cli.domain import Domain
from feinv.cli.formulas import CONSTANTS, Formula
from feinv.core.errors import InputError
from feinv.core.matrix import Matrix
from feinv.core.operator import Map, SparseOperator
from feinv.core.space import Euclidean


@dataclass(frozen=True)
class Experiment:
    """`places` says where each datum is; `known` holds what formulas of the unknown may use."""

    forward: Map
    data: np.ndarray
    noise: Any
    missing: int
    places: Mapping[str, np.ndarray] = field(default_factory=dict)
    known: Mapping[str, Any] = field(default_factory=dict)


def integral(domain: Domain, model: Any, data: schema.Readings) -> Experiment:
    def forward(points: np.ndarray, _: Any) -> Map:
        kernel = domain.kernel("model.kernel", model.kernel, points.shape[1])
        operator = feinv.Fredholm if model.kind == "fredholm" else feinv.Volterra
        return operator(domain.V, kernel, points, **model.given("singularity", "tolerance"))

    return _at_points(domain, data, forward, ["t"] if len(data.points) == 1 else ["t0", "t1", "t2"])


def heat(domain: Domain, model: Any, data: schema.TimedReadings) -> Experiment:
    if (model.time is None) == (data.time is None):
        raise InputError("Give either model.time, or the column of times as data.time.")
    options = model.given("boundary", "steps")
    for key, value in model.given("diffusivity", "transfer").items():
        options[key] = domain.field(f"model.{key}", value)
    if model.on:
        options["where"] = np.concatenate([domain.groups.facets(name) for name in model.on])

    def forward(points: np.ndarray, times: np.ndarray | None) -> Map:
        feinv.PointValues(domain.V, points)  # so that a refusal counts points as the table does
        if times is None:
            return feinv.PointValues(domain.V, points) @ feinv.Heat(domain.V, model.time, **options)
        sensors, sensor = np.unique(points, axis=0, return_inverse=True)
        moments, moment = np.unique(times, return_inverse=True)
        every = feinv.PointValues(domain.V, sensors) @ feinv.Heat(domain.V, [*moments], **options)
        rows = Euclidean(len(points))
        read = (moment * len(sensors) + sensor)[rows.owned]
        picks = Matrix.from_entries(rows, every.codomain, np.ones(len(read)), rows.indices, read)
        return SparseOperator(every.codomain, rows, picks) @ every

    return _at_points(domain, data, forward, ["x", "y", "z"])


def ct(domain: Domain, model: schema.CT, data: schema.Sinogram) -> Experiment:
    if (beam := model.beam) is None:
        if data.variable or data.file.suffix.lower() not in (".mat", ".h5", ".hdf5"):
            raise InputError(
                f"{data.file} holds no geometry; describe the scanner in [model.beam]."
            )
        scan = feinv.read_scan(data.file, axis=model.axis)
        gaps = replace(scan, sinogram=0 * scan.sinogram)
    else:
        given = beam.angles
        if isinstance(given, schema.Angles):
            given = (given.first + given.step * np.arange(given.count)).tolist()
        angles = np.radians(_matrix(given).ravel() if isinstance(given, schema.Array) else given)
        detector = angles, beam.detectors, beam.spacing
        if beam.source_distance is None:
            rays = feinv.parallel_beam(*detector, axis=model.axis)
        else:
            distances = beam.source_distance, beam.detector_distance
            rays = feinv.fan_beam(*detector, *distances, axis=model.axis)
        sinogram = _matrix(data)
        scan = feinv.Scan(np.where(np.isnan(sinogram), 0, sinogram), angles, *rays)
        gaps = replace(scan, sinogram=np.isnan(sinogram))
    if data.air_margin:
        scan = scan.without_air(data.air_margin)
    if data.arc:
        scan, gaps = (each.arc(data.arc, data.arc_start) for each in (scan, gaps))
    scan, gaps = (each.binned(data.bin_views, data.bin_detectors) for each in (scan, gaps))
    view, element = kept = np.nonzero(gaps.sinogram == 0)
    return Experiment(
        feinv.Radon(domain.V, scan.starts[kept], scan.ends[kept]),
        scan.sinogram[kept],
        data.noise,
        gaps.sinogram.size - len(view),
        {"angle": np.degrees(scan.angles)[view], "detector": element},
    )


def eit(domain: Domain, model: schema.EIT, data: schema.Voltages) -> Experiment:
    if domain.source is None:
        raise InputError("EIT needs electrodes: give mesh.tank, or a mesh.file that tags them.")
    frame = _frame(domain, model, data)
    missing = int(np.isnan(frame.voltages).sum())
    if data.reference:
        if model.given("contact_impedance"):
            raise InputError("model.contact_impedance has no effect with data.reference.")
        reference = _frame(domain, model, data.model_copy(update={"file": data.reference}))
        found = feinv.eit_difference(
            domain.V, domain.source, frame, reference, labels=model.electrodes, noise=data.noise
        )
        known = {"background": found.forward.background}
        return Experiment(found.forward, found.data, found.noise, missing, known=known)
    if data.noise is None:
        raise InputError("data.noise is missing; it can be left out only with data.reference.")
    injection, measurement = kept = np.nonzero(~np.isnan(frame.voltages))
    forward = feinv.EIT(
        *(domain.V, domain.source, frame.currents, frame.measurements, model.contact_impedance),
        labels=model.electrodes,
        withheld=np.isnan(frame.voltages),
    )
    places = {"injection": injection, "measurement": measurement}
    return Experiment(forward, frame.voltages[kept], data.noise, missing, places)


BUILDERS: dict[str, Callable[[Domain, Any, Any], Experiment]] = {
    "fredholm": integral,
    "volterra": integral,
    "heat": heat,
    "ct": ct,
    "eit": eit,
}


def _at_points(domain: Domain, data: schema.Readings, forward: Callable, axes: list) -> Experiment:
    wanted: dict[str, Any] = {f"points[{i}]": column for i, column in enumerate(data.points)}
    wanted |= data.given("values", "imaginary", "time")
    wanted |= {} if isinstance(data.noise, float | None) else {"noise": data.noise}
    columns, missing = _columns(data, wanted, domain.constants)
    points = np.column_stack([columns[f"points[{i}]"] for i in range(len(data.points))])
    values = columns["values"]
    noise: Any = columns.get("noise", data.noise)
    if "imaginary" in columns:
        signal = values + 1j * columns["imaginary"]
        values = (signal * np.exp(-1j * np.angle(signal @ np.abs(signal)))).real
    if data.noise_model == "laplace":
        noise = feinv.LaplaceNoise(noise / np.sqrt(2))
    elif data.noise_model == "poisson":
        noise = feinv.PoissonNoise()
    places = dict(zip(axes, points.T, strict=False))
    places |= {"time": columns["time"]} if "time" in columns else {}
    return Experiment(forward(points, columns.get("time")), values, noise, missing, places)


def _columns(
    data: schema.Source, wanted: Mapping[str, Any], constants: Mapping[str, float]
) -> tuple[dict[str, np.ndarray], int]:
    """Plain and derived columns, without the rows that lack a reading, and the count of those."""
    derived: dict[str, Formula] = {}
    keys: list[str | int] = []
    for name, column in wanted.items():
        if isinstance(column, schema.Derived):
            words = set(re.findall(r"[^\W\d]\w*", column.formula)) - {*constants, *CONSTANTS}
            derived[name] = Formula(f"data.{name}", column.formula, words, constants)
        keys += derived[name].used if name in derived else [column]
    table = feinv.read_table(data.file, keys, **_table_options(data))
    read: dict[Any, np.ndarray] = dict(zip(keys, table.values.T, strict=True))
    columns = {
        name: derived[name](read) + np.zeros(len(table)) if name in derived else read[column]
        for name, column in wanted.items()
    }
    return columns, table.missing


def _table_options(source: schema.Section) -> dict[str, Any]:
    return source.given("variable", "after", "decimal", "missing")


def _matrix(source: schema.Source | schema.Array) -> np.ndarray:
    return feinv.read_table(source.file, keep_missing=True, **_table_options(source)).values


def _frame(domain: Domain, model: schema.EIT, data: schema.Voltages) -> Any:
    if not model.given("currents", "measurements"):
        return feinv.read_eit(data.file)
    tags = np.concatenate(domain.mesh.comm.allgather(domain.source.facet_tags.values))
    count = len(model.electrodes or np.unique(tags))
    currents, measurements = (
        _matrix(given) if isinstance(given, schema.Array) else feinv.eit_pattern(given, count)
        for given in (model.currents or "adjacent", model.measurements or "adjacent")
    )
    voltages, shape = _matrix(data), (currents.shape[1], measurements.shape[1])
    if voltages.shape not in (shape, (np.prod(shape), 1)):
        raise InputError(
            f"{data.file} must have a row for each of {shape[0]} injections and a column for each "
            f"of {shape[1]} measurements, with NaN for those not taken; got {voltages.shape}."
        )
    return feinv.EITReadings(currents, measurements, voltages.reshape(shape))
