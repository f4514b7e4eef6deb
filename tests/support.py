"""Meshes, launches and checks that several test files need."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from dolfinx import fem, mesh
from mpi4py import MPI

from feinv.core.random import Random

ROOT = Path(__file__).parents[1]
WORLD = MPI.COMM_WORLD
P1, P2, DG0 = ("Lagrange", 1), ("Lagrange", 2), ("DG", 0)
# With more ranks than cores, a waiting rank must sleep so that the others can work.
POLITE = {
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "100",
}


def interval(cells, element=P1, ends=(0.0, 1.0), grading=1.0, comm=WORLD):
    """A space on an interval whose cells grow from the left if `grading` exceeds 1."""
    domain = mesh.create_unit_interval(comm, cells)
    x = domain.geometry.x[:, 0]
    x[:] = ends[0] + (ends[1] - ends[0]) * x**grading
    return fem.functionspace(domain, element)


def square(cells, element=P1, kind="triangle", comm=WORLD):
    domain = mesh.create_unit_square(comm, cells, cells, getattr(mesh.CellType, kind))
    return fem.functionspace(domain, element)


def cube(cells, element=P1, kind="tetrahedron", comm=WORLD):
    domain = mesh.create_unit_cube(comm, cells, cells, cells, getattr(mesh.CellType, kind))
    return fem.functionspace(domain, element)


def function(V, values):
    u = fem.Function(V)
    u.interpolate(values)
    return u


def nodal(u):
    """Coordinates and values at all nodes, in an order that is the same on any number of ranks."""
    V = u.function_space
    owned = V.dofmap.index_map.size_local
    x = np.vstack(V.mesh.comm.allgather(V.tabulate_dof_coordinates()[:owned]))
    values = np.concatenate(V.mesh.comm.allgather(u.x.array[:owned]))
    order = np.lexsort(x.round(10).T)
    return x[order, : V.mesh.geometry.dim], values[order]


def assert_adjoint(operator, tolerance=1e-10):
    """⟨A x, y⟩ = ⟨x, A* y⟩ for blocks of signed random vectors."""
    X, Y = operator.domain, operator.codomain
    x, y = Random("x").normal(X.keys, range(3)), Random("y").normal(Y.keys, range(3))
    image = operator.apply(x)
    left, right = Y.pair(Y.to_dual(image), y), X.pair(X.to_dual(x), operator.apply_adjoint(y))
    assert np.abs(left - right).max() <= tolerance * Y.norms(image).max() * Y.norms(y).max()


def launch(ranks, *arguments, timeout=300, cwd=ROOT, **environment):
    """Run Python with these arguments under mpiexec."""
    command = ["mpiexec", "-n", str(ranks), sys.executable, *map(str, arguments)]
    # mpiexec ends its ranks at its own limit; killing it from outside would leave them running.
    variables = {**os.environ, "MPIEXEC_TIMEOUT": str(timeout), **POLITE, **environment}
    return subprocess.run(
        command, capture_output=True, text=True, cwd=cwd, env=variables, stdin=subprocess.DEVNULL
    )
