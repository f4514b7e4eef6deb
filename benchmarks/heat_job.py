"""Backward heat in feinv, with default settings: CELLS LAYOUT MESH [DIMENSION [SAMPLES]]."""

import sys

import heat_problem as problem
from dolfinx import fem, mesh
from harness import Report
from mpi4py import MPI

from feinv import EllipticField, Heat, PointValues, Problem, posterior

cells, layout, grading = int(sys.argv[1]), sys.argv[2], sys.argv[3]
dimension, samples = (*map(int, sys.argv[4:]), *(2, problem.SAMPLES)[len(sys.argv) - 4 :])
comm, report = MPI.COMM_WORLD, Report()
with report.stage("set-up"):
    create = mesh.create_unit_square if dimension == 2 else mesh.create_unit_cube
    domain = create(comm, *[cells] * dimension)
    if grading == "graded":
        domain.geometry.x[:] = problem.warp(domain.geometry.x)
    V = fem.functionspace(domain, ("Lagrange", 1))
    heat = Heat(V, problem.TIME, steps=problem.STEPS)
    forward = PointValues(V, problem.sensors(layout, dimension)) @ heat
    prior = EllipticField(V, problem.GAMMA, problem.DELTA)
    data = problem.noisy(forward(problem.truth))
with report.stage("mean"):
    post = posterior(Problem(forward, data, problem.NOISE, prior))
    mean = post.mean
with report.stage("std"):
    std = post.std()
with report.stage("samples"):
    post.sample(samples, seed=0)
owned = V.dofmap.index_map.size_local
report.update(
    unknowns=V.dofmap.index_map.size_global,
    rank=post.rank,
    iterations=post.iterations,
    mean_sum=comm.allreduce(mean.x.array[:owned].sum()),
    variance_sum=comm.allreduce((std.x.array[:owned] ** 2).sum()),
)
report.emit(comm)
