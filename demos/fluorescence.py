"""Fluorescence lifetimes from photon counts, with the instrument's shift and background unknown.

    decay(t) = ∫ exp(−t/τ) f(log τ) d(log τ),   f ≥ 0,
    counts ~ Poisson((response ∗ decay)(t − shift) + background).

DECAY and RESPONSE have columns of channel and counts. Made for Atto550_DNA.txt and irf.txt of
Lifefit (F. Steffen, MIT licence; Steffen, Sigel and Börner, PCCP 18 (2016) 29045).
"""

import re
from pathlib import Path

import common
import matplotlib.pyplot as plt
import numpy as np
from dolfinx import fem, mesh
from mpi4py import MPI
from scipy import signal

import feinv

parser = common.Parser(__doc__)
parser.add_argument("decay", nargs="?", type=Path, help="by default one is simulated")
parser.add_argument("response", nargs="?", type=Path, help="by default irf.txt beside the decay")
parser.add_argument("--channel", type=float, help="width in ns; by default from the decay's header")
arguments = parser.parse_args()
if arguments.decay:
    counts = feinv.read_table(arguments.decay)[-1]
    response = feinv.read_table(arguments.response or arguments.decay.with_name("irf.txt"))[-1]
    stated = re.search(r"(\d[\d.E+-]*) ?ns/ch", arguments.decay.read_text("latin-1"))
    if not (stated or arguments.channel):
        parser.error("the decay's header has no time calibration; give --channel")
    width = arguments.channel or float(stated[1])
    first, last = np.flatnonzero(counts)[[0, -1]]
    used = slice(first + 5, last - 5)  # the channels at the ends are only partly open
    counts, response = counts[used], response[used]
else:
    width = 0.1 if arguments.quick else 0.025
    t = np.arange(0, 40, width)
    response, late = (np.exp(-(((t - centre) / 0.3) ** 2)) for centre in (3.0, 3.11))
    decay = 0.3 * np.exp(-t / 1.0) + 0.7 * np.exp(-t / 4.0)
    rates = 2e4 * np.convolve(late / late.sum(), decay)[: len(t)] + 5
    counts = np.random.default_rng(0).poisson(rates)

times = width * np.arange(len(counts))
response = response - response[: response.argmax() // 2 + 1].mean()  # its own dark counts
response /= response.sum()


def convolve(decay):
    return signal.fftconvolve(response, decay)[: len(times)]


ends = np.log([4 * width, times[-1] / 4])
V = fem.functionspace(mesh.create_interval(MPI.COMM_WORLD, 80, ends), ("Lagrange", 1))
decays = feinv.Fredholm(V, lambda t, s: np.exp(-t[0] * np.exp(-s[0])), times)
blur = feinv.LinearMap(len(times), len(times), convolve, lambda y: convolve(y[::-1])[::-1])
forward = feinv.with_nuisance(blur @ decays, offset=True, shift=times)

priors = [feinv.WhiteField(V, std=0.1 * counts.max()), None]
problem = feinv.Problem(forward, counts, feinv.PoissonNoise(), priors)
best = feinv.map_estimate(problem, bounds=([0, [0, None]], None))

(distribution, (background, shift)), fit = best.value, forward(best.value)
residuals = (counts - fit) / np.sqrt(np.maximum(fit, 1))
lifetimes = np.exp(np.linspace(*ends, 801))
density = feinv.evaluate(distribution, np.log(lifetimes))
summary = {
    "reduced_chi_square": np.mean(residuals**2),
    "shift_ns": shift,
    "background": background,
    "amplitude_mean_lifetime_ns": np.average(lifetimes, weights=density),
    "intensity_mean_lifetime_ns": np.average(lifetimes, weights=density * lifetimes),
    "iterations": best.iterations,
}

figure, axes = plt.subplot_mosaic("ac;ac;bc", figsize=(11, 5), layout="constrained")
axes["a"].semilogy(times, counts, ".", markersize=2, label="counts")
axes["a"].semilogy(times, response * counts.max() / response.max(), color="0.7", label="response")
axes["a"].semilogy(times, fit, label="fit")
axes["a"].set(ylim=(0.5, None), ylabel="counts")
axes["a"].legend()
axes["b"].plot(times, residuals, linewidth=0.5)
axes["b"].set(xlabel="time (ns)", ylabel="residual / √fit")
axes["c"].semilogx(lifetimes, density)
axes["c"].set(xlabel="lifetime (ns)", ylabel="amplitude per unit of log lifetime")
common.finish(arguments, figure, summary, distribution=distribution, fit=fit)
