"""Florens and Simoni's experiments with the regularised posterior.

    y(t) = ∫ min(s, t) x(s) ds + U(t),   Cov(U(s), U(t)) = exp(−(s − t)²)/n,   x = 3s(1 − s),

under a Brownian-bridge prior. For a truth of regularity β and α ∝ n^(−1/(β+1)), the squared error
falls at least like n^(−β/(β+1)). Yet that needs a truth in the prior's RKHS, where no draw lies.

J.-P. Florens and A. Simoni, Regularized Posteriors in Linear Ill-posed Inverse Problems, 2007.
"""

import common
import matplotlib.pyplot as plt
import numpy as np
from dolfinx import fem, mesh
from mpi4py import MPI

import feinv

ALPHA, REPLICATIONS = 0.002, 50
POINTS, SIZES = (np.arange(200) + 0.5) / 200, 10.0 ** np.arange(2, 8)


def space(cells):
    return fem.functionspace(mesh.create_unit_interval(MPI.COMM_WORLD, cells), ("Lagrange", 1))


def bridge(V):
    return feinv.EllipticField(V, 1 / 2, 0, 1, "dirichlet", mean=lambda s: 2.8 * s[0] * (1 - s[0]))


def experiment(truth, n, prior, alpha):
    """The data sets, the posterior of the first, and the posterior means of all."""
    noise = feinv.KernelField(V, lambda t, s: np.exp(-((s[0] - t[0]) ** 2)) / n)
    data, clean = noise.sample(REPLICATIONS, seed=1), K(truth)
    for y in data:
        y.x.array[:] += clean.x.array
    post = feinv.posterior(feinv.Problem(K, data[0], noise, prior), alpha)
    return data, post, post.replicate(data)


def squared_error(estimates, truth):
    exact = feinv.evaluate(truth, POINTS)
    return np.mean([(feinv.evaluate(field, POINTS) - exact) ** 2 for field in estimates])


arguments = common.Parser(__doc__).parse_args()
V = space(60 if arguments.quick else 400)
K, truth = feinv.Fredholm(V, np.minimum), fem.Function(V)
truth.interpolate(lambda s: 3 * s[0] * (1 - s[0]))
figure, axes = plt.subplots(2, 3, figsize=(14, 8), layout="constrained")

_, _, means = experiment(truth, 100, bridge(V), ALPHA)
feinv.plot(means=means, truth=truth, ax=axes[0, 0], title="50 replications, n = 100")
data, post, means = experiment(truth, 1000, bridge(V), ALPHA)
classical = [feinv.tikhonov(K, y, ALPHA).value for y in data]
feinv.plot(truth=truth, mean=post.mean, Tikhonov=classical[0], ax=axes[0, 1], title="n = 1000")
summary = {
    "squared_error": squared_error(means, truth),
    "tikhonov": squared_error(classical, truth),
}

# Under a Brownian prior, K and Ω share the eigenfunctions sin(ω s), so β is known exactly.
brownian, waves = feinv.KernelField(V, np.minimum), (np.arange(30) + 0.5) * np.pi
for beta in 1.5, 2:
    regular, heights = fem.Function(V), (waves / waves[0]) ** (-1 - 3 * beta - 0.51)
    regular.interpolate(lambda s, heights=heights: heights @ np.sin(np.outer(waves, s[0])))
    runs = [experiment(regular, n, brownian, 0.01 * n ** (-1 / (beta + 1))) for n in SIZES]
    errors = [squared_error(means, regular) for _, _, means in runs]
    variances = [np.mean(feinv.evaluate(post.std(), POINTS) ** 2) for _, post, _ in runs]
    (line,) = axes[1, 0].loglog(SIZES, errors, "o-", label=f"β = {beta}")
    bound = errors[0] * (SIZES / SIZES[0]) ** (-beta / (beta + 1))
    axes[1, 0].loglog(SIZES, bound, ":", color=line.get_color(), label="n^(−β/(β+1))")
    axes[1, 1].loglog(SIZES, variances, "o-", label=f"β = {beta}")
    summary[f"rate_at_beta_{beta}"] = -np.polyfit(np.log(SIZES), np.log(errors), 1)[0]

feinv.plot(draws=bridge(V).sample(5, seed=0), truth=truth, ax=axes[0, 2], title="prior draws")
cells = 4 ** np.arange(2, 5 if arguments.quick else 8)
priors = [bridge(space(int(count))) for count in cells]
draws = [feinv.rkhs_norm(prior, prior.sample(seed=0)[0]) for prior in priors]
fixed = [feinv.rkhs_norm(prior, lambda s: 3 * s[0] * (1 - s[0])) for prior in priors]
axes[1, 2].loglog(cells, np.transpose([draws, fixed]), "o-", label=["a prior draw", "the truth"])
titles = "squared error of the mean", "posterior variance", "RKHS norm"
for ax, title, label in zip(axes[1], titles, ("n", "n", "cells"), strict=True):
    ax.set(title=title, xlabel=label)
    ax.legend(frameon=False)
summary |= {"rkhs_norm_of_draws": draws, "rkhs_norm_of_truth": fixed}
common.finish(arguments, figure, summary, truth=truth, mean=post.mean, tikhonov=classical[0])
