"""The temperature of a surface that cannot be reached, from a sensor on the far side of a wall.

    ∂u/∂t = ∂²u/∂x² for 0 < x < 1,    u(0, t) = m(t),    ∂u/∂x(1, t) = 0,    u(x, 0) = 0

The sensor reads u(1, t). Heat takes time to arrive, so the end of the history stays uncertain.
The data are simulated on a finer mesh with shorter steps.
"""

import common
import matplotlib.pyplot as plt
import numpy as np
from dolfinx import fem, mesh
from mpi4py import MPI
from ufl import dx

import feinv

END, NOISE = 4.0, 0.005

args = common.Parser(__doc__).parse_args()
steps = 40 if args.quick else 160
history = fem.functionspace(mesh.create_interval(MPI.COMM_WORLD, steps, (0, END)), ("Lagrange", 1))
times = np.linspace(0, END, steps + 1)[1:]


def truth(t):
    return np.exp(-(((t[0] - 1) / 0.35) ** 2)) + 0.6 * np.exp(-(((t[0] - 2.5) / 0.25) ** 2))


def residual(u, u_t, m, v, t):
    return (u_t * v + u.dx(0) * v.dx(0)) * dx


def model(cells, steps):
    U = fem.functionspace(mesh.create_unit_interval(MPI.COMM_WORLD, cells), ("Lagrange", 1))
    hidden = feinv.Dirichlet("unknown", lambda x: np.isclose(x[0], 0))
    grid = np.linspace(0, END, steps + 1)
    wall = feinv.TransientPDE(residual, U, history, [hidden], grid=grid, times=times, history=True)
    return feinv.PointValues(U, [1.0]) @ wall


readings = model(80, 2 * steps)(truth) + NOISE * np.random.default_rng(0).standard_normal(steps)
prior = feinv.MaternField(history, std=0.5, length=1.0)
post = feinv.posterior(feinv.Problem(model(40, steps), readings, NOISE, prior))

true = fem.Function(history)
true.interpolate(truth)
axes = plt.figure(layout="constrained").gca()
axes.plot(times, readings, ".", color="grey", markersize=3, label="sensor")
figure = feinv.plot(surface=post, truth=true, ax=axes)
axes.set(xlabel="time", ylabel="temperature")
errors = feinv.evaluate(post.mean, times) - truth([times])
summary = {
    "rms error": np.sqrt(np.mean(errors**2)),
    "share within two std": np.mean(np.abs(errors) < 2 * feinv.evaluate(post.std(), times)),
}
common.finish(args, figure, summary, mean=post.mean, std=post.std(), truth=true)
