"""Subsurface flow in feinv, with default settings: CELLS."""

import sys

import numpy as np
import subsurface_problem as problem
from dolfinx import fem, mesh
from harness import Report
from mpi4py import MPI
from ufl import dot, dx, exp, grad

from feinv import PDE, Dirichlet, EllipticField, PointValues, Problem, posterior


def residual(u, m, v):
    return exp(m) * dot(grad(u), grad(v)) * dx(degree=4)


cells, comm, report = int(sys.argv[1]), MPI.COMM_WORLD, Report()
with report.stage("set-up"):
    domain = mesh.create_unit_square(comm, cells, cells)
    U, V = (fem.functionspace(domain, ("Lagrange", degree)) for degree in (2, 1))
    ends = Dirichlet(lambda x: x[1], lambda x: np.isclose(x[1], 0) | np.isclose(x[1], 1))
    forward = PointValues(U, problem.SENSORS) @ PDE(residual, U, V, [ends])
    prior = EllipticField(V, problem.GAMMA * np.array(problem.ANISOTROPY), problem.DELTA)
    data = problem.noisy(forward(problem.truth))
with report.stage("MAP and low rank"):
    post = posterior(Problem(forward, data, problem.NOISE, prior))
with report.stage("std"):
    std = post.std()
with report.stage("samples"):
    post.sample(problem.SAMPLES, seed=0)
misfit = np.sum((forward(post.mean) - data) ** 2) / problem.NOISE**2
penalty = prior.space.dots(prior.precision(post.centre), post.centre)[0]
variances = std.x.array[: prior.space.local_size] ** 2
report.update(cost=(misfit + penalty) / 2, variance_sum=comm.allreduce(variances.sum()))
report.emit(comm)
