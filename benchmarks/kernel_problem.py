"""An unstructured mesh of any size, and the distance between a kernel's arguments."""

import basix.ufl
import numpy as np
import ufl
from dolfinx import mesh
from mpi4py import MPI
from scipy.spatial import Delaunay


def distance(t, s):
    return np.sqrt(sum((a - b) ** 2 for a, b in zip(t, s, strict=True)))


def disc(count):
    """The unit disc: a sunflower of so many vertices, shaken, inside an even rim."""
    comm, rim = MPI.COMM_WORLD, int(3.5 * np.sqrt(count))
    k, gap = np.arange(count - rim) + 0.5, 2 * np.pi / rim
    shake = 0.3 * gap * np.exp(2j * np.pi * np.random.default_rng(0).random(len(k)))
    inside = (1 - gap) * np.sqrt(k / len(k)) * np.exp(1j * np.pi * (3 - np.sqrt(5)) * k) + shake
    x = np.append(inside, np.exp(1j * gap * np.arange(rim))).view(float).reshape(-1, 2)
    cells = Delaunay(x).simplices.astype(np.int64) if comm.rank == 0 else np.zeros((0, 3), int)
    element = ufl.Mesh(basix.ufl.element("Lagrange", "triangle", 1, shape=(2,)))
    return mesh.create_mesh(comm, cells, element, x if comm.rank == 0 else x[:0])
