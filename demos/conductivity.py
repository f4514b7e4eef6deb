"""The thermal conductivity of a plate from steady temperatures, within known bounds.

    −∇·(k ∇u) = 0 in the plate,    k ∂u/∂n + u = f on its edge

Each of four experiments heats one side (f = 1 there), and thermometers read u. The conductivity
is known to lie between 0.3 and 2. The data are simulated with quadratic elements.
"""

from functools import partial

import common
import numpy as np
from dolfinx import fem, mesh
from mpi4py import MPI
from ufl import SpatialCoordinate, conditional, dot, ds, dx, grad, lt

import feinv

NOISE, BOUNDS = 1e-3, (0.3, 2.0)

args = common.Parser(__doc__).parse_args()
cells, count = (12, 5) if args.quick else (48, 12)
plate = mesh.create_unit_square(MPI.COMM_WORLD, cells, cells)
V = fem.functionspace(plate, ("Lagrange", 1))
line = np.linspace(0.04, 0.96, count)
thermometers = [(x, y) for x in line for y in line]


def truth(x):
    metal = np.hypot(x[0] - 0.3, x[1] - 0.65) < 0.18
    foam = np.hypot(x[0] - 0.7, x[1] - 0.3) < 0.18
    return np.select([metal, foam], BOUNDS[::-1], 1.0)


def residual(u, k, v, side):
    x = SpatialCoordinate(plate)
    distance = side[0] * x[0] + side[1] * x[1] + side[2]
    heater = conditional(lt(abs(distance), 1e-9), 1, 0)
    return k * dot(grad(u), grad(v)) * dx + (u - heater) * v * ds


def model(U):
    sides = [(1.0, 0, 0), (1.0, 0, -1), (0, 1.0, 0), (0, 1.0, -1)]
    experiments = [partial(residual, side=fem.Constant(plate, side)) for side in sides]
    return feinv.PointValues(U, thermometers) @ feinv.PDE(experiments, U, V)


readings = model(V if args.quick else fem.functionspace(plate, ("Lagrange", 2)))(truth)
readings += NOISE * np.random.default_rng(0).standard_normal(len(readings))

prior = feinv.MaternField(V, std=0.5, length=0.4, mean=1.0)
best = feinv.map_estimate(feinv.Problem(model(V), readings, NOISE, prior), bounds=BOUNDS)

true = fem.Function(V)
true.interpolate(truth)
figure = feinv.plot(truth=true, estimate=best.value, limits=BOUNDS)
metal, foam = feinv.evaluate(best.value, [(0.3, 0.65), (0.7, 0.3)])
summary = {
    "conductivity of the metal (true 2)": metal,
    "conductivity of the foam (true 0.3)": foam,
    "misfit per reading": 2 * best.misfit / len(readings),
    "Gauss-Newton steps": best.iterations,
}
common.finish(args, figure, summary, estimate=best.value, on_bound=best.on_bound, truth=true)
