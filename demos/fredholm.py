"""Florens and Simoni's experiment: a Fredholm equation of the first kind, under three priors.

    y(t) = ∫₀¹ min(s, t) x(s) ds + U(t),    U ~ N(0, Σ),    Σ(t, s) = exp(−(t − s)²) / n

The truth is x(s) = 3 s (1 − s), and n = 1000. The noise is smooth, so the posterior must be
regularised, here with α = 0.002. From the talk on regularized posteriors by Jean-Pierre Florens
and Anna Simoni.
"""

import common
import matplotlib.pyplot as plt
import numpy as np
from dolfinx import fem, mesh
from mpi4py import MPI

import feinv

arguments = common.Parser(__doc__).parse_args()
domain = mesh.create_unit_interval(MPI.COMM_WORLD, 100 if arguments.quick else 400)
V = fem.functionspace(domain, ("Lagrange", 1))


def bridge(scale):
    return lambda t, s: scale * (np.minimum(t, s) - t * s)


priors = {
    "near": feinv.KernelField(V, bridge(2), mean=lambda s: 2.8 * s[0] * (1 - s[0])),
    "vague": feinv.KernelField(V, bridge(40), mean=lambda s: 2 * s[0] * (1 - s[0])),
    "rough": feinv.KernelField(
        V,
        lambda t, s: 600 * (0.9 * (t - s) ** 2 - 1.9 * abs(t - s) + 1),
        mean=lambda s: -2.22 * s[0] ** 2 + 2.67 * s[0] - 0.05,
    ),
}
truth = fem.Function(V)
truth.interpolate(lambda s: 3 * s[0] * (1 - s[0]))
forward = feinv.Fredholm(V, np.minimum)
noise = feinv.KernelField(V, lambda t, s: np.exp(-((t - s) ** 2)) / 1000)
data = forward(truth)
data.x.array[:] += noise.sample(seed=1)[0].x.array

figure, axes = plt.subplots(3, 3, figsize=(13, 8), layout="constrained")
fields, summary = {"truth": truth, "data": data}, {}
grid = np.linspace(0, 1, 201)
for (name, prior), (top, middle, bottom) in zip(priors.items(), axes.T, strict=True):
    post = feinv.posterior(feinv.Problem(forward, data, noise, prior), alpha=0.002)
    feinv.plot(prior=prior, draws=prior.sample(4, seed=2), ax=top, title=f"The {name} prior")
    feinv.plot(posterior=post, truth=truth, ax=middle, title="Its posterior")
    feinv.plot(posterior=post.mean, truth=truth, prior=prior.mean, ax=bottom, title="The means")
    fields |= {f"mean_{name}": post.mean, f"std_{name}": post.std()}
    errors = feinv.evaluate(post.mean, grid) - feinv.evaluate(truth, grid)
    summary[name] = {
        "rms_error": np.sqrt(np.mean(errors**2)),
        "mean_std": feinv.evaluate(post.std(), grid).mean(),
    }
for row in axes:  # one legend a row, clear of the curves
    for ax in row:
        ax.get_legend().remove()
    row[-1].legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
common.finish(arguments, figure, summary, **fields)
