"""A probability density f from a sample, seen directly or through measurement error.

The empirical distribution function of n values X + σ ε, for X ~ f and standard normal ε, is

    F̂(t) = ∫ Φ((t − s)/σ) f(s) ds + U(t),   Cov(U(s), U(t)) = (F(min(s, t)) − F(s) F(t))/n.

With σ = 0 the operator is plain integration; with σ > 0 this is deconvolution.
"""

import common
import matplotlib.pyplot as plt
import numpy as np
from dolfinx import fem, mesh
from mpi4py import MPI
from scipy.stats import norm

import feinv

SIZE, SIGMA = 5000, 0.5


def estimate(forward, sample):
    ordered = np.sort(sample)

    def cdf(t):
        return np.searchsorted(ordered, t[0]) / len(sample)

    noise = feinv.KernelField(
        V, lambda t, s: (cdf(np.minimum(t, s)) - cdf(t) * cdf(s)) / len(sample)
    )
    return feinv.posterior(feinv.Problem(forward, cdf, noise, prior))


arguments = common.Parser(__doc__).parse_args()
domain = mesh.create_interval(MPI.COMM_WORLD, 100 if arguments.quick else 400, (-4.0, 4.0))
V = fem.functionspace(domain, ("Lagrange", 1))
truth = fem.Function(V)
truth.interpolate(lambda x: 0.4 * norm.pdf(x[0], -1, 0.4) + 0.6 * norm.pdf(x[0], 1, 0.6))
prior = feinv.MaternField(V, std=0.2, length=2.0)

rng = np.random.default_rng(0)
exact = np.where(rng.random(SIZE) < 0.4, rng.normal(-1, 0.4, SIZE), rng.normal(1, 0.6, SIZE))
blurred = exact + SIGMA * rng.standard_normal(SIZE)
direct = estimate(feinv.Volterra(V, lambda t, s: np.ones_like(t[0] - s[0])), exact)
deconvolved = estimate(feinv.Fredholm(V, lambda t, s: norm.cdf(t[0], s[0], SIGMA)), blurred)

figure, axes = plt.subplots(1, 2, figsize=(12, 4), layout="constrained", sharey=True)
summary, points = {}, np.linspace(-4, 4, 401)
cases = ("direct", direct, exact), ("deconvolved", deconvolved, blurred)
for ax, (name, post, sample) in zip(axes, cases, strict=True):
    ax.hist(sample, 60, density=True, color="0.85", label="sample")
    feinv.plot(post, truth=truth, ax=ax, title=name)
    ax.legend(frameon=False, loc="upper left")
    errors = feinv.evaluate(post.mean, points) - feinv.evaluate(truth, points)
    mass = post.functional(1.0).mean
    summary[name] = {"alpha": post.alpha, "mass": mass, "l1_error": 8 * np.abs(errors).mean()}
common.finish(arguments, figure, summary, direct=direct.mean, deconvolved=deconvolved.mean)
