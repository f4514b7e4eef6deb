"""What 100 values of α and 50 new data sets cost, as multiples of one posterior with its std.

./run python benchmarks/reuse.py
"""

import logging
import time

import numpy as np
from dolfinx import fem, mesh
from harness import table
from mpi4py import MPI

import feinv


def heat(noise):
    V = fem.functionspace(mesh.create_unit_square(MPI.COMM_WORLD, 128, 128), ("Lagrange", 1))
    rng = np.random.default_rng(0)
    forward = feinv.PointValues(V, rng.random((400, 2))) @ feinv.Heat(V, 0.01)
    clean = forward(lambda x: np.exp(-40 * ((x[0] - 0.4) ** 2 + (x[1] - 0.6) ** 2)))
    data = clean + noise * rng.standard_normal((50, 400))
    return forward, data, noise, lambda: feinv.EllipticField(V, 0.1, 2)


def min_kernel():
    V = fem.functionspace(mesh.create_unit_interval(MPI.COMM_WORLD, 4000), ("Lagrange", 1))
    forward = feinv.Fredholm(V, np.minimum)
    noise = feinv.KernelField(V, lambda t, s: np.exp(-((s[0] - t[0]) ** 2)) / 1000)
    data, clean = noise.sample(50, seed=0), forward(lambda x: 3 * x[0] * (1 - x[0]))
    for y in data:
        y.x.array[:] += clean.x.array
    return forward, data, noise, lambda: feinv.EllipticField(V, 0.5, 0, 1, "dirichlet")


def seconds(forward, data, noise, make_prior, alpha):
    """Of one posterior, and of what each kind of reuse adds to it."""
    problem = feinv.Problem(forward, data[0], noise, make_prior())
    marks = [time.perf_counter()]
    post = feinv.posterior(problem, alpha)
    post.std()
    marks.append(time.perf_counter())
    sweep = post.sweep(np.geomspace(alpha or 1e-6, 1, 100))
    marks.append(time.perf_counter())
    sweep.stds()
    marks.append(time.perf_counter())
    post.replicate(data)
    return np.diff([*marks, time.perf_counter()])


CASES = {
    "Heat, 128², 400 sensors": (lambda: heat(0.01), 0.0),
    "The same with uneven noise": (lambda: heat(np.geomspace(0.005, 0.05, 400)), 0.0),
    "Kernel min(s, t), 4,000 cells, smooth noise": (min_kernel, 1e-5),
}

logging.getLogger("feinv").setLevel(logging.ERROR)
rows = []
for name, (make, alpha) in CASES.items():
    parts = make()
    one, sweep, stds, replications = np.min([seconds(*parts, alpha) for _ in range(3)], axis=0)
    rows.append([name, one, 1 + sweep / one, 1 + (sweep + stds) / one, 1 + replications / one])
table(["Problem", "one (s)", "100 means", "100 means and stds", "50 data sets"], rows)
