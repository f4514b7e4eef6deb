"""The problem files and simulated data that ``feinv init`` writes."""

from collections.abc import Callable
from functools import partial
from importlib import resources
from pathlib import Path

import meshio
import numpy as np
from mpi4py import MPI
from scipy.spatial import Delaunay

import feinv
from feinv.cli.folder import as_text
from feinv.core.storage import Writer

type Noise = Callable[[np.ndarray, float], np.ndarray]


def sample_files(kind: str) -> dict[str, Writer]:
    random = np.random.default_rng(1)
    template = resources.files("feinv.cli") / "templates" / f"{kind}.toml"
    files = _SAMPLES[kind](lambda exact, std: random.normal(exact, std))
    return {"problem.toml": as_text(template.read_text(encoding="utf-8")), **files}


def _table(rows: np.ndarray, header: str = "") -> Writer:
    return partial(np.savetxt, X=rows, fmt="%.6g", delimiter=",", header=header, comments="")


def _fredholm(noisy: Noise) -> dict[str, Writer]:
    """Two Gaussian peaks, which a Gaussian blur widens."""
    t, signal = np.linspace(0, 1, 81), 0
    for height, centre, width in (1.0, 0.35, 0.06), (0.6, 0.65, 0.08):
        blurred = np.hypot(width, 0.05)
        signal += height * width / blurred * np.exp(-(((t - centre) / blurred) ** 2) / 2)
    return {"readings.csv": _table(np.c_[t, noisy(np.array(signal), 0.01)], "t,signal")}


def _volterra(noisy: Noise) -> dict[str, Writer]:
    """Abel's transform of 4 s (1 − s)."""
    t = np.linspace(0.02, 1, 50)
    signal = 16 / 3 * t**1.5 - 64 / 15 * t**2.5
    return {"readings.csv": _table(np.c_[t, noisy(signal, 0.01)], "t,signal")}


def _heat(noisy: Noise) -> dict[str, Writer]:
    """Two sine modes on the unit square, read by 36 sensors at three times."""
    places = np.linspace(0.1, 0.9, 6)
    time, x, y = (a.ravel() for a in np.meshgrid([0.1, 0.2, 0.4], places, places, indexing="ij"))
    temperature = sum(
        size * np.sin(i * np.pi * x) * np.sin(j * np.pi * y) * np.exp(-0.05 * rate * time)
        for size, i, j in ((1.0, 1, 1), (0.6, 2, 3))
        for rate in [np.pi**2 * (i**2 + j**2)]
    )
    rows = np.c_[time, x, y, noisy(np.array(temperature), 0.01)]
    return {"plate.msh": _write_square, "readings.csv": _table(rows, "time,x,y,temperature")}


def _write_square(path: Path) -> None:
    nodes = np.indices((33, 33)).reshape(2, -1).T / 32
    triangulation = Delaunay(nodes)
    cells = [("line", triangulation.convex_hull), ("triangle", triangulation.simplices)]
    tags = [np.ones(len(block), dtype=int) for _, block in cells]
    meshio.Mesh(
        np.pad(nodes, [(0, 0), (0, 1)]),
        cells,
        cell_data={"gmsh:physical": tags, "gmsh:geometrical": tags},
        field_data={"edge": np.array([1, 1]), "plate": np.array([1, 2])},
    ).write(path, "gmsh22", binary=False, float_fmt="g")


def _ct(noisy: Noise) -> dict[str, Writer]:
    """A disc with a hole and a dense spot."""
    angles, across = np.radians(6 * np.arange(30))[:, None], (np.arange(48) - 23.5) * 0.04
    sinogram = np.zeros((30, 48))
    for value, x, y, radius in (1, 0, 0, 0.8), (-1, -0.3, 0.2, 0.25), (0.7, 0.3, -0.3, 0.2):
        misses = across - x * np.cos(angles) - y * np.sin(angles)
        sinogram += 2 * value * np.sqrt(np.maximum(radius**2 - misses**2, 0))
    return {"sinogram.csv": _table(noisy(sinogram, 0.02))}


def _eit(noisy: Noise) -> dict[str, Writer]:
    """A tank of water, and the same with a resistive object."""
    from dolfinx import fem

    tank = feinv.tank(16, comm=MPI.COMM_SELF)
    model = feinv.EIT(fem.functionspace(tank.mesh, ("Lagrange", 1)), tank)
    files = {}
    for name, field in {
        "water.csv": 1.0,
        "object.csv": lambda x: np.where(np.hypot(x[0] - 0.35, x[1] - 0.2) < 0.3, 0.3, 1.0),
    }.items():
        voltages = np.full((16, 16), np.nan)
        voltages[~model.withheld] = noisy(model(field), 5e-5)
        files[name] = _table(voltages)
    return files


_SAMPLES = {"fredholm": _fredholm, "volterra": _volterra, "heat": _heat, "ct": _ct, "eit": _eit}
