"""Each rule's error over that of the best α: the table in docs/regularisation.md.

The data come from a mesh three times finer, with noise of 0.1, 1 and 10 % of their size. A cell is
the median over replications of ‖mean − truth‖ divided by its least value over α.
"""

import argparse
import logging

import numpy as np
from dolfinx import fem, mesh
from harness import table
from mpi4py import MPI

import feinv

RULES = "residual", "lcurve", "discrepancy", "gcv", "likelihood"
LEVELS = 1e-3, 1e-2, 1e-1
SENSORS = (np.arange(100) + 0.5) / 100


def space(dimension, cells):
    make = mesh.create_unit_interval if dimension == 1 else mesh.create_unit_square
    return fem.functionspace(make(MPI.COMM_WORLD, *[cells] * dimension), ("Lagrange", 1))


def bumps(x):
    return np.exp(-60 * (x[0] - 0.3) ** 2) + 0.6 * np.exp(-150 * (x[0] - 0.7) ** 2)


def box(x):
    return np.clip(6 - 25 * abs(x[0] - 0.45), 0, 1)


def parabola(x):
    return 3 * x[0] * (1 - x[0])


def hill(x):
    return np.exp(-25 * ((x[0] - 0.4) ** 2 + (x[1] - 0.55) ** 2))


def convolution(profile):
    return lambda V: feinv.Fredholm(V, lambda t, s: profile(t[0] - s[0]))


def integration(singularity):
    return lambda V: feinv.Volterra(V, lambda t, s: 1 + 0 * (t[0] - s[0]), None, singularity)


def correlated(profile):
    return lambda V, std: feinv.KernelField(V, lambda t, s: std**2 * profile(t[0] - s[0]))


def matern(length):
    return lambda V, std=1.0: feinv.MaternField(V, std, length)


def bridge(V):
    return feinv.EllipticField(V, 1 / 40, 0, 1, "dirichlet", lambda x: 2 * x[0] * (1 - x[0]))


def white(V):
    return feinv.WhiteField(V, 1.0)


def heat(time):
    return lambda V: feinv.Heat(V, time)


gravity = convolution(lambda d: 0.25 / (0.25**2 + d**2) ** 1.5)
blur = convolution(lambda d: np.exp(-((d / 0.05) ** 2) / 2))
smooth, rough = correlated(lambda d: np.exp(-(d**2))), correlated(lambda d: np.exp(-abs(d) / 0.1))

# Dimension, model, truth, prior and noise. Without a noise field: 100 sensors, whose white noise
# is ten times larger than stated.
PROBLEMS = {
    "Kernel min(s, t)": (1, lambda V: feinv.Fredholm(V, np.minimum), parabola, bridge, smooth),
    "Differentiation": (1, integration(0.0), bumps, matern(0.5), matern(0.1)),
    "Abel": (1, integration(0.5), box, matern(0.3), rough),
    "Gaussian blur": (1, blur, box, white, matern(0.1)),
    "Gravimetry": (1, gravity, bumps, matern(0.3), rough),
    "Backward heat": (1, heat(0.003), bumps, bridge, matern(0.2)),
    "Backward heat, 2D": (2, heat(0.01), hill, matern(0.5), matern(0.3)),
    "Gravimetry, sensors": (1, gravity, bumps, matern(0.3), None),
    "Blur, sensors": (1, blur, box, white, None),
}


def ratios(dimension, model, truth, prior, noise, level, replications):
    """An array of replications by rules; NaN where a rule is not defined."""
    cells = 150 if dimension == 1 else 16
    V, rng = space(dimension, cells), np.random.default_rng(0)
    nodes = V.tabulate_dof_coordinates()
    fine = model(space(dimension, 3 * cells))(truth)
    forward, prior = model(V), prior(V)
    if noise is None:
        forward, clean = feinv.PointValues(V, SENSORS) @ forward, feinv.evaluate(fine, SENSORS)
        std = level * np.sqrt(np.mean(clean**2))
        noise, data = std / 10, clean + std * rng.standard_normal((replications, len(clean)))
    else:
        clean = feinv.evaluate(fine, nodes[:, :dimension])
        noise = noise(V, level * np.sqrt(np.mean(clean**2)))
        data = noise.sample(replications, seed=0)
        for draw in data:
            draw.x.array[:] += clean

    def error(field):
        return np.linalg.norm(field.x.array - truth(nodes.T))

    rules = RULES if np.isscalar(noise) else RULES[:-1]
    rows = np.full((replications, len(RULES)), np.nan)
    for row, y in zip(rows, data, strict=True):
        posts = [feinv.posterior(feinv.Problem(forward, y, noise, prior), rule) for rule in rules]
        row[: len(rules)] = [error(post.mean) for post in posts]
        sweep = posts[0].sweep(posts[0].choice.alphas[-1] * np.logspace(-12, 0, 73))
        row /= min(*map(error, sweep.means), *row[: len(rules)])
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=9)
    replications = parser.parse_args().replications
    logging.getLogger("feinv").setLevel(logging.ERROR)
    rows, results = [], []
    for name, problem in PROBLEMS.items():
        each = [ratios(*problem, level, replications) for level in LEVELS]
        medians = np.median(each, axis=1).T
        cells = ["–" if np.isnan(m[0]) else " / ".join(f"{r:.1f}" for r in m) for m in medians]
        rows.append([name, *cells])
        results += each
    for name, q in ("Median of all runs", 0.5), ("90th percentile", 0.9), ("Worst run", 1.0):
        rows.append(
            [f"**{name}**", *(f"{r:.2f}" for r in np.nanquantile(np.vstack(results), q, 0))]
        )
    table(["Problem", *RULES], rows)


if __name__ == "__main__":
    main()
