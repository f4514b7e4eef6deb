"""Deblurring a blocky image under a Gaussian, a Besov and a total-variation prior.

    data = (Gaussian blur of x)(pixels) + noise,   x ≥ 0.

The Gaussian prior rounds the edges. The Besov prior keeps few Haar wavelets, and so favours edges
on its dyadic grid; total variation keeps edges anywhere. The discrepancy principle sets the weights
of both.
"""

import common
import matplotlib.pyplot as plt
import numpy as np
from dolfinx import fem, mesh
from mpi4py import MPI

import feinv

BLUR, NOISE = 0.04, 0.02


def blocks(x):
    def box(left, right, bottom, top):
        return (left < x[0]) & (x[0] < right) & (bottom < x[1]) & (x[1] < top)

    disc = np.hypot(x[0] - 0.72, x[1] - 0.3) < 0.15
    return 1.0 * box(0.125, 0.5, 0.5, 0.875) + 0.5 * box(0.2, 0.4, 0.12, 0.38) + 0.8 * disc


def blur(t, s):
    return np.exp(-((t - s) ** 2).sum(axis=0) / (2 * BLUR**2)) / (2 * np.pi * BLUR**2)


arguments = common.Parser(__doc__).parse_args()
cells, side = (16, 10) if arguments.quick else (64, 20)
square = mesh.create_unit_square(MPI.COMM_WORLD, cells, cells, mesh.CellType.quadrilateral)
V = fem.functionspace(square, ("DG", 0))
truth = fem.Function(V)
truth.interpolate(blocks)

pixels = (np.mgrid[:side, :side].reshape(2, -1).T + 0.5) / side
forward = feinv.Fredholm(V, blur, pixels)
data = forward(truth) + NOISE * np.random.default_rng(0).standard_normal(len(pixels))

priors = {
    "gaussian": feinv.MaternField(V, std=0.5, length=0.3),
    "besov": feinv.Besov(V),
    "total_variation": feinv.TotalVariation(V),
}
results = {
    name: feinv.map_estimate(feinv.Problem(forward, data, NOISE, prior), bounds=(0, None))
    for name, prior in priors.items()
}

centres = (np.mgrid[:cells, :cells].reshape(2, -1).T + 0.5) / cells
summary = {
    name: {
        "mean_error": np.abs(feinv.evaluate(result.value, centres) - blocks(centres.T)).mean(),
        "misfit": result.misfit,
        "weight": result.weight,
    }
    for name, result in results.items()
}
summary["besov"]["share_of_zeros"] = np.mean(results["besov"].coefficients == 0)

fields = {"truth": truth} | {name: result.value for name, result in results.items()}
figure, axes = plt.subplot_mosaic("ad.;bce", figsize=(13, 7), layout="constrained")
axes["d"].imshow(data.reshape(side, side).T, origin="lower", extent=(0, 1, 0, 1), vmin=0, vmax=1.1)
axes["d"].set_title("data")
titles = "truth", "Gaussian prior", "Besov prior", "total variation"
panels = dict(zip(titles, fields.values(), strict=True))
feinv.plot(**panels, ax=[axes[name] for name in "abce"], limits=(0, 1.1))
common.finish(arguments, figure, summary, **fields)
