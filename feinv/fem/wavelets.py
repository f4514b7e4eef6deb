"""Orthonormal wavelets on the box around a mesh, as a sparse matrix of their nodal values."""

import itertools

import numpy as np
import pywt

from feinv.core.errors import InputError
from feinv.core.matrix import Matrix
from feinv.core.operator import SparseOperator
from feinv.core.space import Euclidean
from feinv.fem.geometry import bounding_box
from feinv.fem.space import L2

_REFINEMENTS = 4
"""Wavelets are tabulated on a grid so many levels finer than the finest of them."""

_MOST_ENTRIES = 2e8


def is_wavelet(name: object) -> bool:
    return name in pywt.wavelist(kind="discrete") and pywt.Wavelet(name).orthogonal


def box_coordinates(space: L2) -> tuple[np.ndarray, np.ndarray]:
    """The nodes in units of the box around the mesh, and the lengths of its sides."""
    if space.mesh.topology.dim != space.mesh.geometry.dim:
        raise InputError('Wavelets and cosines need a flat mesh; on a surface use "laplacian".')
    low, high = bounding_box(space.mesh)
    return (space.coordinates - low) / (high - low), high - low


def wavelet_levels(count: int, dim: int) -> np.ndarray:
    """The level j of each of the first wavelets. The constant and the coarsest have level 0."""
    return (np.frexp(np.maximum(np.arange(count), 1))[1] - 1) // dim


def wavelet_synthesis(space: L2, name: str, count: int) -> SparseOperator:
    """From the coefficients of the first `count` periodic wavelets, coarse to fine, to fields."""
    x, sides = box_coordinates(space)
    dim = len(sides)
    levels = int(wavelet_levels(count, dim)[-1]) + 1
    if space.size * levels * (2 * pywt.Wavelet(name).rec_len - 2) ** dim > _MOST_ENTRIES:
        raise InputError(
            f"{levels} levels of the wavelet {name!r} on {space.size} nodes need too much memory. "
            "Use fewer levels or a shorter wavelet."
        )
    size = 2 ** (levels + _REFINEMENTS)
    cells = np.minimum((x + 1e-10) * size, size - 1).astype(int).T  # a node on a jump goes right
    rows = space.indices[:, None]
    entries = [(np.ones(rows.shape), rows, np.zeros_like(rows))]
    for level, kinds in itertools.product(range(levels), range(1, 2**dim)):
        values, columns = np.ones(rows.shape), np.full_like(rows, kinds)
        for axis in range(dim):
            factors, shifts = _translates(name, level, bool(kinds >> axis & 1), cells[axis], size)
            width = values.shape[1] * factors.shape[1]
            values = (values[:, :, None] * factors[:, None]).reshape(-1, width)
            columns = (columns[:, :, None] * 2**level + shifts[:, None]).reshape(-1, width)
        entries.append((values, np.broadcast_to(rows, values.shape), columns))
    values, i, j = (np.hstack(arrays) for arrays in zip(*entries, strict=True))
    kept, coefficients = (j < count) & (values != 0), Euclidean(count, space.comm)
    values = values[kept] / np.sqrt(sides.prod())
    matrix = Matrix.from_entries(space, coefficients, values, i[kept], j[kept])
    return SparseOperator(coefficients, space, matrix)


def _translates(
    name: str, level: int, is_detail: bool, cells: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """The values and numbers of the translates that reach each of these cells of a 1D grid."""
    count, stride = 2**level, size >> level
    unit = np.eye(1, count)[0]
    mother = pywt.idwt(*((None, unit) if is_detail else (unit, None)), name, "periodization")
    while len(mother) < size:
        mother = pywt.idwt(mother, None, name, "periodization")
    table = np.sqrt(size) * mother.reshape(count, stride)
    support = np.flatnonzero(table.any(axis=1))
    block, within = np.divmod(cells[:, None], stride)
    return table[support, within], (block - support) % count
