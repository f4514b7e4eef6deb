"""NMR relaxometry: the distribution of T2 times in a sample, from the decay of its echoes.

    signal(t) = ∫ exp(−t/T2) f(log T2) d(log T2) + noise,   f ≥ 0,   f ~ white Gaussian.

This inverse Laplace transform is so ill-posed that only the bound makes it useful. FILE has columns
of time and signal, or time, real and imaginary part; columns of zeros or row numbers are ignored.
Made for the example data of NMRInversions.jl (A. Mavridis, MIT licence), such as CPMG_bunter.txt.
"""

import common
import matplotlib.pyplot as plt
import numpy as np
from dolfinx import fem, mesh
from mpi4py import MPI

import feinv


def read_decay(path, unit):
    """Times in ms, and the signal with its phase turned to make it real."""
    columns = [column for column in feinv.read_table(path).values.T if column.any()]
    if len(columns) > 2 and (np.diff(columns[0]) == 1).all() and (np.diff(columns[1]) > 0).all():
        del columns[0]
    if len(columns) not in (2, 3):
        raise feinv.InputError(f"{path} must hold times and a signal; got {len(columns)} columns.")
    times, signal = columns[0], columns[1] + (1j * columns[2] if len(columns) == 3 else 0)
    unit = unit or ("s" if np.diff(times).min() < 0.005 else "ms")  # no echoes are 5 µs apart
    phase = np.angle(signal @ np.abs(signal) ** 2)
    return times * {"s": 1e3, "ms": 1, "us": 1e-3}[unit], (signal * np.exp(-1j * phase)).real


parser = common.Parser(__doc__)
parser.add_argument("file", nargs="?", help="a decay; by default one is simulated")
parser.add_argument("--unit", choices=["s", "ms", "us"], help="of the times; by default guessed")
arguments = parser.parse_args()
if arguments.file:
    times, signal = read_decay(arguments.file, arguments.unit)
else:
    times = 0.25 * np.arange(1, 500 if arguments.quick else 4000)
    signal = 0.3 * np.exp(-times / 3) + 0.7 * np.exp(-times / 40)
    signal += 0.002 * np.random.default_rng(0).standard_normal(len(times))

# Components much faster than the first echo, or much slower than the last, cannot be told apart.
ends = np.log([times[times > 0].min(), 3 * times.max()])
V = fem.functionspace(mesh.create_interval(MPI.COMM_WORLD, 120, ends), ("Lagrange", 1))
forward = feinv.Fredholm(V, lambda t, s: np.exp(-t[0] * np.exp(-s[0])), times)

# A fit with no prior has a few spikes, and its residual is the noise.
spikes = feinv.map_estimate(feinv.Problem(forward, signal, noise=1.0), bounds=(0, None))
noise = max(np.sqrt(2 * spikes.misfit / len(times)), 1e-6 * signal.max())
prior = feinv.WhiteField(V, std=0.3 * signal.max())
best = feinv.map_estimate(feinv.Problem(forward, signal, noise, prior), bounds=(0, None))

log_t2 = np.linspace(*ends, 2401)
density, fit = feinv.evaluate(best.value, log_t2), forward(best.value)
summary = {
    "t2_log_mean_ms": np.exp(np.trapezoid(log_t2 * density) / np.trapezoid(density)),
    "total_signal": np.trapezoid(density, log_t2),
    "echoes": len(times),
    "noise": noise,
    "reduced_chi_square": 2 * best.misfit / len(times),
    "iterations": best.iterations,
}

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
left.semilogx(times, signal, ".", markersize=3, label="echoes")
left.semilogx(times, fit, label="fit")
left.set(xlabel="time (ms)", ylabel="signal")
right.semilogx(np.exp(log_t2), density, label="non-negative MAP")
right.axvline(summary["t2_log_mean_ms"], color="gray", linestyle="--", label="log-mean")
right.set(xlabel="T2 (ms)", ylabel="signal per unit of log T2")
left.legend(), right.legend()
common.finish(arguments, figure, summary, distribution=best.value, fit=fit)
