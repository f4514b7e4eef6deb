"""Extrapolating a band-limited signal from a short window.

    signal(t) = ∫ cos(ω t − π/4) a(ω) dω over |ω| ≤ Ω,   observed with noise for |t| ≤ 1.

Such a signal is analytic, so in principle the window determines it everywhere. But the singular
values plunge after the first 2Ω/π, and a hundredfold gain in precision sees only a little farther.
"""

import common
import matplotlib.pyplot as plt
import numpy as np
from dolfinx import fem, mesh
from mpi4py import MPI

import feinv

BAND = 3 * np.pi


def hartley(t, omega):
    return np.cos(omega[0] * t[0] - np.pi / 4)


def spectrum(omega):
    return np.exp(-((omega[0] - 6) ** 2) / 2) - 0.7 * np.exp(-((omega[0] + 2.5) ** 2))


arguments = common.Parser(__doc__).parse_args()
domain = mesh.create_interval(MPI.COMM_WORLD, 80 if arguments.quick else 400, (-BAND, BAND))
V = fem.functionspace(domain, ("Lagrange", 1))
window, times = np.linspace(-1, 1, 100), np.linspace(-2.5, 2.5, 251)
observe, extend = (feinv.Fredholm(V, hartley, points) for points in (window, times))
errors, signal = np.random.default_rng(0).standard_normal(len(window)), extend(spectrum)

figure, axes = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
summary = {}
for ax, noise in zip(axes, (1e-2, 1e-4), strict=False):
    data = observe(spectrum) + noise * errors
    post = feinv.posterior(feinv.Problem(observe, data, noise, feinv.WhiteField(V, 0.5)))
    forecast = post.predict(extend)
    ax.axvspan(-1, 1, color="0.93", label="window")
    ax.fill_between(times, *forecast.band(), alpha=0.25, label="95 % credible band")
    ax.plot(times, np.transpose([forecast.mean, signal]), label=["mean", "truth"])
    ax.set(title=f"noise {noise:g}", xlabel="t", ylim=(-5, 3.6))
    ax.legend(frameon=False, loc="lower center", ncols=2)
    summary[f"reach_at_noise_{noise:g}"] = times[forecast.std() < 0.1].max()
feinv.plot(feinv.singular_system(observe, 18, data=data), ax=axes[2], title="Picard plot")
common.finish(arguments, figure, summary, spectrum=post.mean, signal=forecast.mean)
