"""Abel's equation: the shape of a slide, from the times that a bead takes to run down it.

    T(t) = ∫₀ᵗ x(s) / √(2 g (t − s)) ds

A bead let go at height t reaches the ground after T(t), where x(s) is the length of track per unit
of height. The slide here has a shallow stretch half-way up. Simulated times from 60 heights have an
error of 2 ms; they are computed on a finer mesh than the one used to invert them.
"""

import common
import matplotlib.pyplot as plt
import numpy as np
from dolfinx import fem, mesh
from mpi4py import MPI

import feinv

arguments = common.Parser(__doc__).parse_args()
GRAVITY, NOISE = 9.81, 0.002
heights = np.linspace(0, 1, 61)[1:]


def slide(cells, degree):
    V = fem.functionspace(mesh.create_unit_interval(MPI.COMM_WORLD, cells), ("Lagrange", degree))
    return V, feinv.Volterra(V, lambda t, s: (2 * GRAVITY) ** -0.5, heights, singularity=0.5)


fine, descent = slide(500, 2)
truth = fem.Function(fine)
truth.interpolate(lambda s: 2 - 0.8 * s[0] + 1.5 * np.exp(-(((s[0] - 0.55) / 0.08) ** 2)))
times = descent(truth) + NOISE * np.random.default_rng(1).standard_normal(len(heights))

V, forward = slide(60 if arguments.quick else 240, 1)
prior = feinv.MaternField(V, std=0.7, length=0.4, mean=2.0)
post = feinv.posterior(feinv.Problem(forward, times, NOISE, prior))

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
left.plot(heights, times, ".", label="data")
left.plot(heights, forward(post.mean), label="fit")
left.set(xlabel="height (m)", ylabel="seconds", title="Time of descent")
left.legend()
feinv.plot(posterior=post, truth=truth, ax=right, title="Length of track per unit of height")
right.set_xlabel("height (m)")

errors = feinv.evaluate(post.mean, heights) - feinv.evaluate(truth, heights)
summary = {
    "rms_error": np.sqrt(np.mean(errors**2)),
    "share_in_95_percent_band": np.mean(abs(errors) < 1.96 * feinv.evaluate(post.std(), heights)),
    "misfit": post.misfit,
}
common.finish(arguments, figure, summary, mean=post.mean, std=post.std(), times=times)
