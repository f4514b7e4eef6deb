"""Scores demos/eit_tank.py at the seven levels of the Kuopio Tomography Challenge 2023.

The measured targets are the challenge's four training targets. The simulated ones hold two to four
ellipses, rectangles and triangles. Their signal comes from a mesh that is three times finer, other
contacts, water that has drifted by 1 % and channel gains that are off by 2 %; it is added to the
measured reference, with white noise of 0.0015.

    python benchmarks/eit_scores.py FOLDER [--picture FILE]
"""

import argparse
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from dolfinx import fem
from harness import HERE, table
from matplotlib.figure import Figure
from scipy.io import loadmat

import feinv

sys.path.append(str(HERE.parent / "demos"))
from eit_tank import COLOURS, reconstruct

LEVELS = range(1, 8)
CENTRES = (np.arange(256) - 127.5) / 128
PIXELS = CENTRES - 1j * CENTRES[:, None]


def at_level(readings, level):
    """Without the readings that use one of the first 2 (level − 1) electrodes."""
    lost = slice(2 * (level - 1))
    gone = readings.currents[lost].any(axis=0)[:, None] | readings.measurements[lost].any(axis=0)
    return replace(readings, voltages=np.where(gone, np.nan, readings.voltages))


def random_target(rng):
    """A function from complex points to classes."""
    count = rng.integers(2, 5)
    while True:
        radii = rng.uniform(0.15, 0.35, count)
        centres = (
            (0.9 - radii) * np.sqrt(rng.random(count)) * np.exp(2j * np.pi * rng.random(count))
        )
        gaps = np.abs(centres - centres[:, None]) - radii - radii[:, None]
        if (gaps[np.triu_indices(count, 1)] > 0.05).all():
            break
    wedges = np.pi / rng.choice([3, 4, 64, 64], count)
    turns, aspects = np.exp(2j * np.pi * rng.random(count)), rng.uniform(0.6, 1, count)
    kinds = rng.integers(1, 3, count)

    def classes(points):
        z = (points[..., None] - centres) * turns / radii
        z = z.real + 1j * z.imag / aspects
        return (np.abs(z) * np.cos(np.angle(z) % (2 * wedges) - wedges) < np.cos(wedges)) @ kinds

    return classes


def simulated(reference, count):
    rng, tank = np.random.default_rng(0), reference.tank(cell_size=1 / 50, segments=8)
    V = fem.functionspace(tank.mesh, ("DG", 0))
    eit = feinv.EIT(V, tank, reference.currents, reference.measurements, 2e-3)
    x, water = V.tabulate_dof_coordinates().T, eit(0.8)
    conductivity, shape = fem.Function(V), reference.voltages.shape
    for _ in range(count):
        classes = random_target(rng)
        conductivity.x.array[:] = np.array([0.808, 1e-3, 100])[classes(x[0] + 1j * x[1])]
        signal = (eit(conductivity) - water).reshape(shape) * rng.normal(1, 0.02, shape[1])
        voltages = reference.voltages + signal + rng.normal(0, 0.0015, shape)
        yield replace(reference, voltages=voltages), classes(PIXELS)


def run(targets, reference, level):
    """The segmentation, score and processor seconds of each target."""
    for readings, truth in targets:
        start = time.process_time()
        image = reconstruct(at_level(readings, level), reference)[-1]
        yield image, feinv.ktc_score(truth, image), time.process_time() - start


def draw(path, targets, results):
    figure = Figure(figsize=(6.4, 6.8), layout="constrained")
    for k, row in enumerate(figure.subplots(len(targets), 4)):
        panels = [(targets[k][1], f"target {k + 1}")]
        panels += [(results[n][k][0], f"level {n}: {results[n][k][1]:.2f}") for n in (1, 4, 7)]
        for ax, (image, title) in zip(row, panels, strict=True):
            ax.imshow(np.where(np.abs(PIXELS) < 1, image, np.nan), COLOURS, vmin=0, vmax=2)
            ax.set_title(title, size=10)
            ax.set_axis_off()
    figure.supxlabel("Data and truths: Räsänen et al., KTC2023, CC BY 4.0", size=9)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with ref.mat, data1.mat, true1.mat and so on")
    parser.add_argument("--picture", help="a PNG file of the measured targets")
    args = parser.parse_args()
    reference = feinv.read_eit(args.folder / "ref.mat")
    measured = [
        (
            feinv.read_eit(args.folder / f"data{k}.mat"),
            loadmat(args.folder / f"true{k}.mat")["truth"],
        )
        for k in range(1, 5)
    ]
    invented = list(simulated(reference, 3 * len(LEVELS)))
    results = {
        "measured": {n: list(run(measured, reference, n)) for n in LEVELS},
        "simulated": {n: list(run(invented[3 * n - 3 : 3 * n], reference, n)) for n in LEVELS},
    }
    rows = []
    for name, by_level in results.items():
        scores, seconds = np.array([[r[1:] for r in level] for level in by_level.values()]).T
        rows.append([name, *scores.mean(axis=0), scores.mean(), scores.min(), seconds.mean()])
    table(["Targets", *(f"Level {n}" for n in LEVELS), "Mean", "Worst", "Seconds each"], rows)
    if args.picture:
        draw(args.picture, measured, results["measured"])
