"""One compressed operator, with default settings: CASE SIZE STAGES. See kernel_scaling.py."""

import sys

import numpy as np
from dolfinx import fem, mesh
from harness import Report
from kernel_problem import disc, distance
from mpi4py import MPI

from feinv import Fredholm, MaternField, Problem, Volterra, posterior

case, size, stages = sys.argv[1], int(sys.argv[2]), sys.argv[3]
comm = MPI.COMM_WORLD

# For each case: the mesh, the operator, a field, and its exact image.
CASES = {
    "fredholm": (
        lambda: mesh.create_unit_interval(comm, size),
        lambda V: Fredholm(V, lambda t, s: np.exp(-abs(t - s))),
        lambda x: x[0],
        lambda t: 2 * t[0] + np.exp(-t[0]) - 2 * np.exp(t[0] - 1),
    ),
    "volterra": (
        lambda: mesh.create_unit_interval(comm, size),
        lambda V: Volterra(V, lambda t, s: 1, singularity=0.5),
        lambda x: x[0],
        lambda t: 4 / 3 * t[0] ** 1.5,
    ),
    "disc": (
        lambda: disc(size),
        lambda V: Fredholm(V, lambda t, s: np.log(distance(t, s))),
        1.0,
        lambda t: np.pi / 2 * (t[0] ** 2 + t[1] ** 2 - 1),
    ),
}
make_mesh, make_operator, field, exact = CASES[case]
V = fem.functionspace(make_mesh(), ("Lagrange", 1))
comm.Barrier()
report = Report()
with report.stage("build"):
    forward = make_operator(V)
with report.stage("apply"):
    image = forward(field)
if stages != "apply":
    with report.stage("mean"):
        prior = MaternField(V, std=1.0, length=0.3)
        post = posterior(Problem(forward, image, noise=0.01, prior=prior))
if stages == "std":
    with report.stage("std"):
        post.std()
expected = exact(V.tabulate_dof_coordinates().T)
error, scale = (comm.allreduce(abs(y).max(), MPI.MAX) for y in (image.x.array - expected, expected))
report.update(error=error / scale, matrix_mb=forward.matrix.nbytes // 2**20)
report.emit(comm)
