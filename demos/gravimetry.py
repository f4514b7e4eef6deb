"""An inverse potential problem: buried bodies from their pull, at the surface and in a borehole.

    g(p) = 2G ∫ (p₂ − s₂)/|p − s|² ρ(s) ds,

for bodies that are long across the section. Lengths are in km, the excess density ρ in g/cm³ and g
in mGal. The surface data say little about depth, but they do fix the total mass.
"""

import common
import matplotlib.pyplot as plt
import numpy as np
from dolfinx import fem, mesh
from mpi4py import MPI

import feinv

TWICE_G = 13.35


def pull(p, s):
    return TWICE_G * (p[1] - s[1]) / ((p[0] - s[0]) ** 2 + (p[1] - s[1]) ** 2)


def bodies(x):
    shallow = 0.4 * np.exp(-((x[0] - 1.2) ** 2 + (x[1] + 0.45) ** 2) / 0.06)
    return shallow + 0.5 * np.exp(-((x[0] - 3.2) ** 2 + (x[1] + 1.2) ** 2) / 0.12)


def survey(stations, noise):
    forward = feinv.Fredholm(V, pull, stations)
    data = forward(truth) + noise * rng.standard_normal(len(stations))
    return data, feinv.Problem(forward, data, noise, prior)


arguments = common.Parser(__doc__).parse_args()
cells = (24, 12) if arguments.quick else (80, 40)
section = mesh.create_rectangle(MPI.COMM_WORLD, [(0, -2), (4, -0.1)], cells)
V = fem.functionspace(section, ("Lagrange", 1))
truth, rng = fem.Function(V), np.random.default_rng(0)
truth.interpolate(bodies)
prior = feinv.MaternField(V, std=0.15, length=0.8)

line = np.column_stack([np.linspace(-1, 5, 80), np.zeros(80)])
well = np.column_stack([np.full(30, 4.1), np.linspace(-2.2, 0, 30)])
readings, surface = survey(line, noise=0.01)
_, borehole = survey(well, noise=0.003)
alone, both = feinv.posterior(surface), feinv.posterior(feinv.stacked([surface, borehole]))

figure, axes = plt.subplots(2, 3, figsize=(15, 5.5), layout="constrained")
means = {"truth": truth, "mean, from the surface": alone.mean, "mean, with the borehole": both.mean}
feinv.plot(**means, ax=list(axes[0]), cmap="RdBu_r", limits=(-0.3, 0.3))
feinv.plot(feinv.singular_system(surface.forward, 45, data=readings), ax=axes[1, 0])
stds = {"std, from the surface": alone.std(), "std, with the borehole": both.std()}
feinv.plot(**stds, ax=list(axes[1, 1:]), cmap="magma", limits=(0, 0.15))
for column, stations in (1, line), (2, np.vstack([line, well])):
    for ax in axes[:, column]:
        ax.plot(*stations.T, "k.", markersize=3, clip_on=False)

summary = {
    "true_mass": np.pi * (0.4 * 0.06 + 0.5 * 0.12),
    "mass_from_the_surface": alone.functional(1.0).interval(),
    "mass_with_the_borehole": both.functional(1.0).interval(),
}
common.finish(arguments, figure, summary, truth=truth, mean=both.mean, std=both.std())
