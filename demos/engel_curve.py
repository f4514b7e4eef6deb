"""Instrumental regression: the share of a household's budget that goes on food.

    food = φ(log expenditure) + ε,   E(ε | log wages) = 0.

Households choose their expenditure together with their food, so ε depends on it and ordinary
regression is biased. Wages serve as the instrument. Without a file, households are simulated.

Data: Engel95.csv from the R package np, 1,655 British households; R. Blundell, X. Chen and
D. Kristensen, Econometrica 75 (2007) 1613.
"""

import common
import matplotlib.pyplot as plt
import numpy as np
from dolfinx import fem, mesh
from mpi4py import MPI

import feinv


def simulated_curve(z):
    return 0.2 - 0.1 * np.tanh(1.5 * (z - 5.4))


parser = common.Parser(__doc__)
parser.add_argument("file", nargs="?", help="Engel95.csv")
arguments = parser.parse_args()
if arguments.file:
    table = feinv.read_table(arguments.file)
    food, spending, wages = table["food"], table["logexp"], table["logwages"]
else:
    wages, taste, error = np.random.default_rng(0).standard_normal((3, 1655))
    spending = 5.4 + 0.33 * wages + 0.3 * taste
    food = simulated_curve(spending) - 0.05 * taste + 0.04 * error

ends = spending.min(), spending.max()
domain = mesh.create_interval(MPI.COMM_WORLD, 50 if arguments.quick else 200, ends)
V = fem.functionspace(domain, ("Lagrange", 1))
post = feinv.posterior(feinv.instrumental_regression(V, food, spending, wages))

figure, axes = plt.subplots(1, 2, figsize=(12, 4.5), layout="constrained")
grid, ordinary = np.linspace(*ends), np.polynomial.Polynomial.fit(spending, food, 3)
axes[0].plot(spending, food, ".", color="0.8", markersize=2, zorder=0)
axes[0].plot(grid, ordinary(grid), "C3--", label="ordinary regression")
if not arguments.file:
    axes[0].plot(grid, simulated_curve(grid), "k", label="truth")
feinv.plot(instrumental=post, ax=axes[0])
axes[0].set(xlabel="log expenditure", ylabel="food's share of the budget", ylim=(-0.05, 0.6))
feinv.plot(post.choice, ax=axes[1])

summary = {
    "alpha": post.alpha,
    "slope": np.polyfit(spending, feinv.evaluate(post.mean, spending), 1)[0],
    "least_squares_slope": np.polyfit(spending, food, 1)[0],
    "linear_instrumental_slope": np.cov(wages, food)[0, 1] / np.cov(wages, spending)[0, 1],
}
common.finish(arguments, figure, summary, mean=post.mean, std=post.std())
