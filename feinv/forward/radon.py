"""Integrals of a field along straight segments: the X-ray transform."""

from typing import Any

import numpy as np
from dolfinx import fem
from mpi4py import MPI

from feinv.core.errors import InputError
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.operator import Linear
from feinv.core.parallel import anywhere
from feinv.core.space import Euclidean, same_everywhere
from feinv.fem.geometry import bounding_box
from feinv.fem.line_integrals import line_integrals
from feinv.fem.points import as_points
from feinv.fem.space import L2, scalar_space


class Radon(Linear):
    """x ↦ ∫ x ds along each segment, exactly. The field is zero outside the mesh.

    Parameters
    ----------
    V
        A space of degree 0 or 1 on triangles, quadrilaterals, tetrahedra or hexahedra.
    starts, ends
        The ends of the segments: (m, gdim) arrays, the same on every rank. They may have more
        leading axes, such as the (views, detectors, gdim) of `parallel_beam`, and are broadcast
        together. Results are 1D, in C order; data may also have the shape of those axes.

    Notes
    -----
    A segment along a facet or an edge counts once, with the mean of the cells that meet there.
    Each rank intersects its own cells, once, and keeps 12 bytes for each intersection.
    """

    is_high_rank = True

    def __init__(self, V: fem.FunctionSpace, starts: Any, ends: Any) -> None:
        space = scalar_space(V, "Radon")
        mesh, d = space.mesh, space.mesh.geometry.dim
        if space.degree > 1:
            raise InputError(f"Radon needs a space of degree 0 or 1; got degree {space.degree}.")
        if d < 2 or d != mesh.topology.dim:
            raise InputError(
                "Radon needs a mesh that fills a region of the plane or of space; got "
                f"{mesh.topology.dim}D cells with {d} coordinates."
            )
        shape, starts, ends = _segments(space, starts, ends)
        integrals, unknowns = line_integrals(space, starts, ends)
        if not anywhere(space.comm, integrals.nnz):
            spread = np.vstack([starts, ends])
            raise InputError(
                f"All {len(starts)} rays miss the mesh, which spans {_span(*bounding_box(mesh))}; "
                f"their ends span {_span(spread.min(axis=0), spread.max(axis=0))}. "
                "Check the units and the origin of both."
            )
        sinograms = Sinograms(shape, space.comm)
        back = Matrix(space, sinograms, integrals, unknowns)
        super().__init__(space, sinograms, back.apply_transpose, back.apply)


class Sinograms(Euclidean):
    """Arrays with a number for each ray, which users may also give in the shape of the scan."""

    def __init__(self, shape: tuple[int, ...], comm: MPI.Intracomm) -> None:
        super().__init__(int(np.prod(shape)), comm)
        self.shape = shape

    def read(self, value: Any, name: str) -> Block:
        array = same_everywhere(self.comm, name, value)
        if array.shape not in ((), (self.size,), self.shape):
            layout = f", arranged as {self.shape}" if len(self.shape) > 1 else ""
            hint = " Transpose it." if array.shape == self.shape[::-1] else ""
            raise InputError(
                f"{name} does not match the geometry: the sinogram has shape {array.shape}, "
                f"but there are {self.size} rays{layout}.{hint}"
            )
        return super().read(array.ravel() if array.ndim else array, name)


def _segments(space: L2, starts: Any, ends: Any) -> tuple[tuple[int, ...], np.ndarray, np.ndarray]:
    """The shape of the scan, and the two ends as (m, gdim) arrays."""
    starts = np.atleast_2d(same_everywhere(space.comm, "starts", starts))
    ends = np.atleast_2d(same_everywhere(space.comm, "ends", ends))
    try:
        starts, ends = np.broadcast_arrays(starts, ends)
    except ValueError:
        raise InputError(
            f"starts and ends must have the same shape; got {starts.shape} and {ends.shape}."
        ) from None
    flat = int(np.prod(starts.shape[:-1])), starts.shape[-1]
    return (
        starts.shape[:-1],
        as_points(starts.reshape(flat), space.mesh, "starts"),
        as_points(ends.reshape(flat), space.mesh, "ends"),
    )


def _span(low: np.ndarray, high: np.ndarray) -> str:
    return " × ".join(f"[{a:.4g}, {b:.4g}]" for a, b in zip(low, high, strict=True))
