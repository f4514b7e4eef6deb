"""One compressed operator, with default settings: CASE SIZE STAGES. See kernel_scaling.py."""

import sys

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem, mesh
from harness import Report
from mpi4py import MPI
from scipy.spatial import Delaunay

from feinv import Fredholm, MaternField, Problem, Volterra, posterior

case, size, stages = sys.argv[1], int(sys.argv[2]), sys.argv[3]
comm = MPI.COMM_WORLD


def distance(t, s):
    return np.sqrt(sum((a - b) ** 2 for a, b in zip(t, s, strict=True)))


def disc(count):
    """The unit disc: a sunflower of so many vertices, shaken, inside an even rim."""
    rim = int(3.5 * np.sqrt(count))
    k, gap = np.arange(count - rim) + 0.5, 2 * np.pi / rim
    shake = 0.3 * gap * np.exp(2j * np.pi * np.random.default_rng(0).random(len(k)))
    inside = (1 - gap) * np.sqrt(k / len(k)) * np.exp(1j * np.pi * (3 - np.sqrt(5)) * k) + shake
    x = np.append(inside, np.exp(1j * gap * np.arange(rim))).view(float).reshape(-1, 2)
    cells = Delaunay(x).simplices.astype(np.int64) if comm.rank == 0 else np.zeros((0, 3), int)
    element = ufl.Mesh(basix.ufl.element("Lagrange", "triangle", 1, shape=(2,)))
    return mesh.create_mesh(comm, cells, element, x if comm.rank == 0 else x[:0])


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
