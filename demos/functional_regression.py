"""Functional linear regression: the slope β in yᵢ = ∫ Xᵢ(s) β(s) ds + εᵢ, for random curves Xᵢ.

Multiplying by Xᵢ(t) and averaging gives an integral equation whose operator is estimated too:

    mean of yᵢ Xᵢ(t) = ∫ Ĉ(t, s) β(s) ds + U(t),   Ĉ(t, s) = mean of Xᵢ(t) Xᵢ(s),   Cov U = σ² Ĉ/n.
"""

import common
import matplotlib.pyplot as plt
import numpy as np
from dolfinx import fem, mesh
from mpi4py import MPI

import feinv

SIZE, NOISE = 500, 0.05
WAVES = (np.arange(40) + 0.5) * np.pi


def modes(t):
    """Those of Brownian motion, along a new last axis."""
    return np.sqrt(2) * np.sin(t[..., None] * WAVES) / WAVES


def slope(s):
    return np.sin(2 * np.pi * s[0]) + 2 * s[0] ** 2


rng, grid = np.random.default_rng(0), (np.arange(1000) + 0.5) / 1000
scores = rng.standard_normal((SIZE, len(WAVES)))
curves = scores @ modes(grid).T
responses = np.mean(curves * slope([grid]), axis=1) + NOISE * rng.standard_normal(SIZE)
moments = scores.T @ scores / SIZE


def covariance(t, s):
    return np.einsum("...k,...k->...", modes(t[0]) @ moments, modes(s[0]))


arguments = common.Parser(__doc__).parse_args()
domain = mesh.create_unit_interval(MPI.COMM_WORLD, 60 if arguments.quick else 200)
V = fem.functionspace(domain, ("Lagrange", 1))
problem = feinv.Problem(
    feinv.Fredholm(V, covariance),
    data=lambda t: modes(t[0]) @ (responses @ scores) / SIZE,
    noise=feinv.KernelField(V, lambda t, s: NOISE**2 * covariance(t, s) / SIZE),
    prior=feinv.MaternField(V, std=2.0, length=1.0),
)
post = feinv.posterior(problem)

truth = fem.Function(V)
truth.interpolate(slope)
figure, axes = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
axes[0].plot(grid, curves[:15].T, linewidth=0.7)
axes[0].set(title=f"15 of the {SIZE} curves", xlabel="s")
feinv.plot(post, truth=truth, ax=axes[1], title="slope β")
feinv.plot(post.choice, ax=axes[2])

# The expected response to a new curve, X(s) = s, is a linear functional of β.
forecast = post.functional(lambda s: s[0])
summary = {
    "alpha": post.alpha,
    "rms_error": np.sqrt(np.mean((feinv.evaluate(post.mean, grid) - slope([grid])) ** 2)),
    "forecast_interval": forecast.interval(),
    "forecast_truth": np.mean(grid * slope([grid])),
}
common.finish(arguments, figure, summary, truth=truth, mean=post.mean, std=post.std())
