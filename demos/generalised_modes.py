"""Generalised modes, after Clason, Helin, Kretschmann and Piiroinen (SIAM/ASA JUQ 7, 2019).

A point x is a strong mode of μ if the ratio μ(B(x, δ)) / sup_z μ(B(z, δ)) tends to 1 as δ → 0, and
a generalised mode if it does so along centres w(δ) → x. Where a density jumps, only the second can
hold. Under a uniform series prior the generalised MAP estimate minimises the misfit over
|ξ_k| ≤ γ_k, and for an injective model it tends to the truth as the noise shrinks.
"""

import common
import matplotlib.pyplot as plt
import numpy as np
from dolfinx import fem, mesh
from mpi4py import MPI
from scipy import stats

import feinv

arguments = common.Parser(__doc__).parse_args()
V = fem.functionspace(mesh.create_unit_interval(MPI.COMM_WORLD, 100), ("Lagrange", 1))
prior = feinv.UniformSeries(V, "cosine", radii=1.0, decay=1.5, terms=8)
gamma, deltas = prior.radii, np.geomspace(0.3, 1e-4, 40)[:, None]


def ratio(law, centre, best):
    """For balls in the maximum norm, whose probability is a product over the coefficients."""
    here, most = (law.cdf(c + deltas) - law.cdf(c - deltas) for c in (centre, best))
    return np.prod(here / most, axis=1)


ramp, uniform = stats.triang(0), stats.uniform(-gamma, 2 * gamma)
inside = gamma * np.cos(np.arange(1, 9)) / 2
on_bound = np.where(np.arange(8) < 2, gamma, inside)
room = np.maximum(gamma - deltas, 0)
ratios = {
    "2(1 − x) at 0": ratio(ramp, 0, deltas),
    "2(1 − x) along w = δ": ratio(ramp, deltas, deltas),
    "Gaussian at its mean": ratio(stats.norm(0, gamma), 0, 0),
    "Gaussian off its mean": ratio(stats.norm(0, gamma), inside, 0),
    "uniform series inside": ratio(uniform, inside, 0),
    "uniform series on two bounds": ratio(uniform, on_bound, 0),
    "uniform series along w(δ)": ratio(uniform, np.clip(on_bound, -room, room), 0),
}

points = np.linspace(0.025, 1, 40)
integral = feinv.Volterra(V, lambda t, s: 1.0, points)
models = {"linear": integral, "nonlinear": integral @ feinv.Pointwise(V, np.exp)}
truth = prior.synthesis(on_bound)
levels, rng = np.geomspace(1e-1, 1e-6, 3 if arguments.quick else 11), np.random.default_rng(0)


def error(model, level):
    data = model(truth) + level * rng.standard_normal(len(points))
    best = feinv.map_estimate(feinv.Problem(model, data, level, prior))
    return np.abs(best.coefficients - on_bound).max()


repeats = range(1 if arguments.quick else 10)
errors = {
    name: [np.mean([error(model, level) for _ in repeats]) for level in levels]
    for name, model in models.items()
}

figure, (left, right) = plt.subplots(1, 2, figsize=(13, 5.2), layout="constrained")
for (name, values), style in zip(
    ratios.items(), ["-", "--", ":", "-", "-", "-", "-."], strict=True
):
    left.semilogx(deltas, values, style, label=name)
left.set(xlabel="radius δ", ylabel="ratio to the likeliest ball", ylim=(0, 1.05))
for name, values in errors.items():
    right.loglog(levels, values, "o-", label=name)
right.set(xlabel="noise level", ylabel="largest error of a coefficient")
for panel in left, right:
    panel.invert_xaxis()
    panel.legend(fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=3)

limits = {name: values[-1] for name, values in ratios.items()}
summary = {"limits_of_ratios": limits, "noise_levels": levels, "errors": errors}
common.finish(arguments, figure, summary, truth=truth)
