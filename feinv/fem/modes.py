"""Smooth bases, orthonormal in L² and ordered by frequency, as blocks."""

import heapq

import numpy as np
from dolfinx import fem
from slepc4py import SLEPc

from feinv.core import petsc
from feinv.core.errors import ConvergenceError, InputError
from feinv.core.layout import Block
from feinv.core.parallel import total
from feinv.core.random import Random
from feinv.core.solver import solver_for
from feinv.fem.elliptic import elliptic_pencil
from feinv.fem.geometry import bounding_box
from feinv.fem.space import L2
from feinv.fem.wavelets import box_coordinates

_SPARE = 10
"""Further eigenpairs, so that the last multiple eigenvalue is complete."""


def cosines(space: L2, count: int) -> Block:
    """Products of cosines on the box around the mesh, from the constant up."""
    x, sides = box_coordinates(space)
    waves: list[tuple[int, ...]] = []
    front = [(0.0, (0,) * len(sides))]
    while len(waves) < count:
        wave = heapq.heappop(front)[1]
        if wave not in waves[-len(sides) :]:  # each is reached once along each axis
            waves.append(wave)
            for higher in wave + np.eye(len(sides), dtype=int):
                frequency = np.linalg.norm(higher * sides.min() / sides).round(10)
                heapq.heappush(front, (frequency, tuple(higher)))
    block = np.ones((len(x), count))
    for along, numbers in zip(x.T, np.transpose(waves), strict=True):
        block *= np.cos(np.pi * np.outer(along, numbers)) * np.where(numbers, np.sqrt(2), 1)
    return block / np.sqrt(sides.prod())


def laplacian_modes(space: L2, count: int, *, dirichlet: bool) -> Block:
    """The lowest eigenfunctions of the Laplacian, the same on any number of ranks."""
    if not space.is_continuous:
        linear = L2(fem.functionspace(space.mesh, ("Lagrange", 1)))
        modes = laplacian_modes(linear, count, dirichlet=dirichlet)
        return np.hstack([space.read(linear.write(mode[:, None]), "A mode") for mode in modes.T])
    pencil = elliptic_pencil(space, "eigen", gamma=1, dirichlet=dirichlet)
    free = int(total(space.comm, pencil.free.sum()))
    if count > free // 2:
        raise InputError(f"This mesh resolves about {free // 2} eigenfunctions; got {count} terms.")
    shift = -1 / np.sum(np.diff(bounding_box(space.mesh), axis=0) ** 2)
    solver = solver_for(pencil.stiffness + -shift * pencil.mass, "prior")
    stiffness, mass = petsc.assembled(pencil.stiffness), petsc.assembled(pencil.mass)
    vector, eps = mass.createVecRight(), SLEPc.EPS().create(space.comm)
    wanted = min(count + _SPARE, free)
    with petsc.destroying(eps, vector, stiffness, mass), petsc.translated_errors("eigen"):
        eps.setOperators(stiffness, mass)
        eps.setProblemType(SLEPc.EPS.ProblemType.GHEP)
        eps.setDimensions(wanted)
        eps.setTolerances(1e-12, 1000)
        eps.setTarget(shift)
        eps.setWhichEigenpairs(SLEPc.EPS.Which.TARGET_MAGNITUDE)
        eps.st.setType("sinvert")
        eps.st.ksp.setType("preonly")
        eps.st.ksp.pc.setType("python")
        # Without the mask, each pinned node would be a mode in the middle of the spectrum.
        eps.st.ksp.pc.setPythonContext(petsc.Shell(lambda x: solver.solve(pencil.free * x)))
        petsc.apply_options(eps, "eigen")
        eps.solve()
        if eps.getConverged() < wanted:
            raise ConvergenceError("The eigenfunctions of the Laplacian have not converged.")
        values, modes = np.empty(wanted), space.zeros(wanted)
        for i in range(wanted):
            values[i], modes[:, i] = eps.getEigenpair(i, vector).real, vector.array_r
    return _canonical(space, values - shift, pencil.free * modes)[:, :count]


def _canonical(space: L2, values: np.ndarray, modes: Block) -> Block:
    """Fix the signs, and the basis of each multiple eigenvalue, by products with fixed vectors."""
    probes = Random("modes").normal(space.keys, range(len(values)))
    probes[:, 0] = 1
    products = space.pair(probes, modes).T
    for group in np.split(
        np.arange(len(values)), np.flatnonzero(np.diff(np.log(values)) > 1e-6) + 1
    ):
        rotation, triangle = np.linalg.qr(products[np.ix_(group, group)])
        modes[:, group] = modes[:, group] @ (rotation * np.sign(triangle.diagonal()))
    return modes
