"""The Fredholm benchmark in feinv, with default settings: UNKNOWNS OBSERVATIONS."""

import sys

import fredholm_problem as problem
import numpy as np
from dolfinx import fem, mesh
from harness import Report
from mpi4py import MPI

from feinv import Fredholm, KernelField, Problem, posterior

unknowns, observations = map(int, sys.argv[1:])
report = Report()
with report.stage("set-up"):
    V = fem.functionspace(mesh.create_unit_interval(MPI.COMM_SELF, unknowns), ("DG", 0))
    forward = Fredholm(V, np.minimum, problem.midpoints(observations))
    prior = KernelField(V, problem.covariance)
with report.stage("mean"):
    post = posterior(Problem(forward, problem.data(observations), problem.NOISE, prior))
    mean = post.mean
with report.stage("std"):
    std = post.std()
order = np.argsort(V.tabulate_dof_coordinates()[:, 0])
report.update(mean=mean.x.array[order], std=std.x.array[order])
report.emit()
