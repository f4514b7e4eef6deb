"""Backward heat: the initial temperature of a plate, from noisy sensors a moment later.

    ∂u/∂t = Δu in the plate, no flux through its edges and holes,
    data = u(sensors, T) + noise,   u(·, 0) ~ Matérn.

The posterior mean dips below zero around the hot spots; the non-negative MAP estimate does not.
"""

from pathlib import Path

import common
import matplotlib.pyplot as plt
import numpy as np
from dolfinx import fem

import feinv

TIME, NOISE = 0.004, 0.005


def initial_temperature(x):
    def spot(centre, width):
        return np.exp(-((x[0] - centre[0]) ** 2 + (x[1] - centre[1]) ** 2) / (2 * width**2))

    return spot((0.3, 0.25), 0.08) + 0.8 * spot((0.9, 0.56), 0.06)


arguments = common.Parser(__doc__).parse_args()
plate = feinv.read_mesh(Path(__file__).parents[1] / "meshes" / "plate.msh").mesh
V = fem.functionspace(plate, ("Lagrange", 1))
truth = fem.Function(V)
truth.interpolate(initial_temperature)

# Sensors on a grid, clear of the two round holes and the slot.
spacing = 0.12 if arguments.quick else 0.06
x, y = np.mgrid[0.06:1.17:spacing, 0.04:0.77:spacing].reshape(2, -1)
in_hole = (np.hypot(x - 0.3, y - 0.55) < 0.11) | (np.hypot(x - 0.92, y - 0.25) < 0.09)
in_slot = (abs(x - 0.61) < 0.045) & (abs(y - 0.48) < 0.225)
sensors = np.column_stack([x, y])[~(in_hole | in_slot)]

forward = feinv.PointValues(V, sensors) @ feinv.Heat(V, TIME, boundary="neumann")
readings = forward(truth) + NOISE * np.random.default_rng(0).standard_normal(len(sensors))
problem = feinv.Problem(forward, readings, NOISE, prior=feinv.MaternField(V, std=0.3, length=0.3))

post = feinv.posterior(problem)
best = feinv.map_estimate(problem, bounds=(0, None))

figure, axes = plt.subplots(2, 3, figsize=(13, 6), layout="constrained")
estimates = {"truth": truth, "posterior mean": post.mean, "non-negative MAP": best.value}
feinv.plot(**estimates, ax=list(axes[0]), cmap="inferno", limits=(-0.1, 1))
dots = axes[1, 0].scatter(*sensors.T, c=readings, s=70, cmap="inferno")
axes[1, 0].set(title=f"data: {len(sensors)} sensors at t = {TIME}", aspect="equal")
figure.colorbar(dots)
feinv.plot(
    **{"posterior std": post.std(), "one posterior draw": post.sample(seed=0)[0]},
    ax=list(axes[1, 1:]),
)

exact = feinv.evaluate(truth, sensors)
summary = {
    "sensors": len(sensors),
    "misfit": post.misfit,
    "iterations": post.iterations,
    "mean_rms_error": np.sqrt(np.mean((feinv.evaluate(post.mean, sensors) - exact) ** 2)),
    "map_rms_error": np.sqrt(np.mean((feinv.evaluate(best.value, sensors) - exact) ** 2)),
}
common.finish(
    arguments, figure, summary, truth=truth, mean=post.mean, std=post.std(), map=best.value
)
