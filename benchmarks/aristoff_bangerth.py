"""Samples the posterior of Aristoff and Bangerth (SIAM Review 65, 2023), with three methods.

−∇·(θ∇u) = 10 on 32×32 bilinear cells, θ constant on 8×8 squares, ln θ ~ N(4, 2²), 169 readings.
FOLDER holds z_hat.txt and posterior_mean.csv. Seconds are CPU time, summed over the ranks, with
the MAP and warm-up. Random-walk Metropolis and pCN get as many of them as the default sampler.

The data hardly tell a large θ from a huge one, so the average of θ is too skewed to have a usable
standard error. The average of E(θₖ | the other θ) has the same mean and no such tail.

./run python benchmarks/aristoff_bangerth.py FOLDER [--draws 1200] [--methods hmc pcn walk]
"""

import argparse
import time
from pathlib import Path

import numpy as np
from aristoff_bangerth_tails import MEAN, NOISE, STD, conditional_means
from arviz_stats.base import array_stats
from dolfinx import fem, mesh
from harness import table
from mpi4py import MPI
from ufl import dx, grad, inner

import feinv

CHAINS = 4
CENTRES = [((i + 0.5) / 8, (j + 0.5) / 8) for j in range(8) for i in range(8)]
SENSORS = [(i / 14, j / 14) for i in range(1, 14) for j in range(1, 14)]
METHODS = ["hmc", "pcn", "walk"]
MISCOPIED = 8
"""This published mean breaks the problem's symmetry."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--draws", type=int, default=1200)
parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
parser.add_argument("--seconds", type=float, default=100.0, help="for the others, without hmc")
arguments = parser.parse_args()
data = np.loadtxt(arguments.folder / "z_hat.txt").ravel()
published = np.loadtxt(arguments.folder / "posterior_mean.csv", delimiter=",", skiprows=1)
world = MPI.COMM_WORLD


def build(comm):
    quads = mesh.CellType.quadrilateral
    U = fem.functionspace(mesh.create_unit_square(comm, 32, 32, quads), ("Lagrange", 1))
    V = fem.functionspace(mesh.create_unit_square(comm, 8, 8, quads), ("DG", 0))
    flow = feinv.PDE(
        lambda u, theta, v: (theta * inner(grad(u), grad(v)) - 10 * v) * dx,
        U,
        V,
        [feinv.Dirichlet(0.0)],
    )
    forward = feinv.PointValues(U, SENSORS) @ flow @ feinv.Pointwise(V, np.exp, np.exp)
    prior = feinv.WhiteField(V, STD / 8, MEAN)  # the mean over a square has 8 times that std
    return feinv.Problem(forward, data, NOISE, prior), {"log": feinv.PointValues(V, CENTRES)}


def ours(draws, method, **options):
    chains = feinv.mcmc(build, draws, method, chains=CHAINS, seed=1, **options)
    return chains.traces["log"], chains.evaluations


def random_walk(draws):
    """Metropolis with white steps in ln θ, whose scale is tuned in the first third."""
    problem, _ = build(MPI.COMM_SELF)
    forward, chains = problem.forward, []
    order = feinv.PointValues(forward.domain, CENTRES).apply(np.arange(64.0)[:, None])

    def energy(x):
        misfit = np.sum((forward.apply(x) - problem.data) ** 2) / NOISE**2
        return (misfit + np.sum((x - MEAN) ** 2) / STD**2) / 2

    for seed in range(world.rank, CHAINS, world.size):
        rng, x, scale, trace = np.random.default_rng(seed), np.zeros((64, 1)), 0.0725, []
        level = energy(x)
        for step in range(-(draws // 2), draws):
            trial = x + scale * rng.standard_normal(x.shape)
            if moved := np.log(rng.random()) < level - (new := energy(trial)):
                x, level = trial, new
            if step < 0:
                scale *= np.exp(0.02 * (moved - 0.234))
            else:
                trace.append(x[order[:, 0].round().astype(int), 0])
        chains.append(trace)
    return np.array(world.allreduce(chains)), CHAINS * (draws + draws // 2)


def timed(name, run, *options, **keywords):
    """A row of the table, and the chains of ln θ."""
    start = time.process_time()
    logs, evaluations = run(*options, **keywords)
    seconds = world.allreduce(time.process_time() - start)
    ess, rhat = array_stats.ess(logs, 0, 1), array_stats.rhat(logs, 0, 1).max()
    rates = ess.min() / seconds, np.median(ess) / seconds
    return [name, evaluations, seconds, rhat, ess.min(), np.median(ess), *rates], logs


def steps_within(seconds):
    """The draws of each chain, at one forward solve a step and with half as many to warm up."""
    forward = build(MPI.COMM_SELF)[0].forward
    forward(0.0)
    start = time.process_time()
    for level in np.linspace(0, 1, 200):
        forward(level)
    one_solve = world.bcast(time.process_time() - start) / 200
    return int(seconds / one_solve / CHAINS / 1.5)


def compare_means(name, values):
    """A row on how far the chains' averages are from the published means, in Monte Carlo errors."""
    errors = np.hypot(array_stats.mcse(values, 0, 1), published[:, 2] / 2)
    misses = values.mean(axis=(0, 1)) - published[:, 1]
    scores = {k: misses[k] / errors[k] for k in range(64) if k != MISCOPIED}
    far = {k: round(float(score), 1) for k, score in scores.items() if abs(score) >= 3}
    within, distance = f"{len(scores) - len(far)} of {len(scores)}", np.abs([*scores.values()])
    return [name, within, np.median(distance), np.median(errors / published[:, 1]), str(far)]


rows, seconds = [], arguments.seconds
if "hmc" in arguments.methods:
    row, logs = timed("hmc (default)", ours, arguments.draws, "hmc")
    rows, seconds = [row], row[2]
    theta = np.exp(logs)
    share = np.array_split(theta, world.size, axis=1)[world.rank]
    smoothed = np.hstack(world.allgather(np.apply_along_axis(conditional_means, 2, share, data)))
    if world.rank == 0:
        table(
            ["Average of", "within 3 errors", "median distance", "median relative error", "others"],
            [compare_means("θ", theta), compare_means("E(θₖ given the rest)", smoothed)],
        )
if "pcn" in arguments.methods:
    rows.append(timed("pcn", ours, steps_within(seconds), "pcn", start=0.0)[0])
if "walk" in arguments.methods:
    rows.append(timed("random walk", random_walk, steps_within(seconds))[0])
if world.rank == 0:
    sizes = ["least ESS", "median ESS", "least ESS/s", "median ESS/s"]
    table(["Method", "evaluations", "seconds", "worst R-hat", *sizes], rows)
