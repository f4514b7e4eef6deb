"""Deblurring an image, with the noise level and the prior learnt from the image itself.

    pixel i = ∫ exp(−|pᵢ − s|²/2w²)/(2πw²) x(s) ds + noise,   x ~ Matérn(std, length).

A Gaussian blur of width w, with mirrored edges, is the heat equation up to the time w²/2.
"""

from functools import partial

import common
import matplotlib.pyplot as plt
import numpy as np
from dolfinx import fem, mesh
from mpi4py import MPI

import feinv

NOISE = 0.01


def scene(x):
    ring = 0.05 - abs(np.hypot(x[0] - 0.33, x[1] - 0.62) - 0.17)
    bars = np.minimum(0.035 - abs(abs(x[0] - 0.72) - 0.085), 0.2 - abs(x[1] - 0.32))
    return (1 + np.tanh(np.maximum(ring, bars) / 0.015)) / 2


arguments = common.Parser(__doc__).parse_args()
cells, width = (14, 0.12) if arguments.quick else (40, 0.06)
V = fem.functionspace(mesh.create_unit_square(MPI.COMM_WORLD, cells, cells), ("Lagrange", 1))
truth = fem.Function(V)
truth.interpolate(scene)
pixels = (np.mgrid[:cells, :cells].reshape(2, -1).T + 0.5) / cells
forward = feinv.PointValues(V, pixels) @ feinv.Heat(V, width**2 / 2, boundary="neumann")
image = forward(truth) + NOISE * np.random.default_rng(0).standard_normal(len(pixels))

tuning = feinv.tune(partial(feinv.MaternField, V), forward, image, length=0.3)
post = feinv.posterior(tuning.problem)
classical = feinv.tikhonov(forward, image, "discrepancy", noise=tuning.values["noise"])

figure, axes = plt.subplots(2, 2, figsize=(9, 7.5), layout="constrained")
estimates = {"truth": truth, "posterior mean": post.mean, "Tikhonov": classical.value}
feinv.plot(**estimates, ax=[axes[0, 0], *axes[1]], cmap="gray", limits=(0, 1))
picture = image.reshape(cells, cells).T
shown = axes[0, 1].imshow(picture, "gray", vmin=0, vmax=1, origin="lower", extent=(0, 1, 0, 1))
axes[0, 1].set(title="data", xlabel="x", ylabel="y")
figure.colorbar(shown, shrink=0.85)

exact = feinv.evaluate(truth, pixels)
summary = tuning.values | {
    "log_evidence": tuning.log_evidence,
    "blurred_error": np.std(image - exact),
    "mean_error": np.std(feinv.evaluate(post.mean, pixels) - exact),
    "tikhonov_error": np.std(feinv.evaluate(classical.value, pixels) - exact),
}
common.finish(arguments, figure, summary, truth=truth, mean=post.mean, std=post.std())
