"""Five centuries of ground surface temperature from the temperatures in a borehole.

    ∂u/∂t = κ ∂²u/∂z²,    u(0, t) = m(t),    u(z, 1500) = 0,    log(z) = a + b z + u(z, now) + noise

The steady profile a + b z is unknown too. It is linear, so it joins the noise as a wide Gaussian.

FILE is a log from the Global Database of Borehole Temperatures and Climate Reconstructions (Huang,
Pollack and Shen, Nature 403, 2000; NOAA Paleoclimatology). Its header holds the authors' own
inversion, a trend for each century. Without FILE the log is simulated.
"""

import re
from pathlib import Path

import common
import matplotlib.pyplot as plt
import numpy as np
from dolfinx import fem, mesh
from mpi4py import MPI
from ufl import dx

import feinv

START, DIFFUSIVITY = 1500, 1e-6 * 3.156e7  # m² a year
THERMOMETER = 0.02  # K
LAYERS = 0.05  # K over 100 m: uneven rock bends the steady profile like a random walk
CLIMATE = 0.7  # K over a century: the prior is a random walk too

parser = common.Parser(__doc__)
parser.add_argument("file", nargs="?", type=Path)
args = parser.parse_args()
if args.file:
    table = feinv.read_table(args.file)
    depths, log, header = table[0], table[1], args.file.read_text("latin-1")
    trends = [float(trend) for trend in re.findall(r"#\s+\d\dth\s+(-?[\d.]+)", header)]
    date = re.search(r"Date of \w+ \(year\):\s+([\d.]+)", header, re.IGNORECASE)
    if len(trends) != 5 or not date:
        parser.error(f"{args.file} lacks the date of logging or the five published trends")
    now = float(date[1])
else:
    depths, now, trends = np.arange(20.0, 500, 10), 1990.0, [0.0, -0.2, 0.1, 0.4, 0.9]


def published(year):
    return np.interp(year, np.arange(START, 2101, 100), np.cumsum([0, *trends, trends[-1]]))


steps, comm = 25 if args.quick else 200, MPI.COMM_WORLD
years = np.linspace(START, now, steps + 1)
history = fem.functionspace(mesh.create_interval(comm, steps, (START, now)), ("Lagrange", 1))
U = fem.functionspace(mesh.create_interval(comm, 300, (0, depths.max() + 600)), ("Lagrange", 1))
forward = feinv.PointValues(U, depths) @ feinv.TransientPDE(
    lambda u, u_t, m, v, t: (u_t * v + DIFFUSIVITY * u.dx(0) * v.dx(0)) * dx,
    U,
    history,
    [feinv.Dirichlet("unknown", lambda z: np.isclose(z[0], 0))],
    grid=years,
    history=True,
)
if not args.file:
    log = 12 + 0.025 * depths + forward(lambda t: published(t[0]))
    log += THERMOMETER * np.random.default_rng(0).standard_normal(len(depths))


def less_line(values):
    return values - np.polyval(np.polyfit(depths, values, 1), depths)


steady = 10.0**2 + 0.05**2 * np.outer(depths, depths)
rock = LAYERS**2 / 100 * np.minimum.outer(depths, depths)
noise = steady + rock + THERMOMETER**2 * np.eye(len(depths))
prior = feinv.KernelField(history, lambda s, t: CLIMATE**2 / 100 * (np.minimum(s, t) - START))
post = feinv.posterior(feinv.Problem(forward, less_line(log), noise, prior))

fit, theirs = forward(post.mean), forward(lambda t: published(t[0]))
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
label = "Huang et al." if args.file else "truth"
left.plot(years, published(years), "k--", label=label)
feinv.plot(posterior=post, ax=left)
left.set(xlabel="year", ylabel="change of surface temperature (K)")
right.plot(less_line(log), depths, ".", color="grey", label="log")
right.plot(less_line(fit), depths, label="posterior")
right.plot(less_line(theirs), depths, "k--", label=label)
right.set(xlabel="temperature less a straight line (K)", ylabel="depth (m)")
right.invert_yaxis()
right.legend()
summary = {
    "warming since 1500 (K)": feinv.evaluate(post.mean, [now])[0],
    "its std": feinv.evaluate(post.std(), [now])[0],
    label: published(now),
    "rms residual (K)": np.std(less_line(log - fit)),
    f"rms residual of {label}": np.std(less_line(log - theirs)),
}
common.finish(args, figure, summary, mean=post.mean, std=post.std())
