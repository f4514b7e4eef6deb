"""Sparse Cholesky factors by CHOLMOD, applied to whole tiles."""

import numpy as np
from scipy import sparse
from sksparse import cholmod

from feinv.core import sweeps
from feinv.core.errors import InputError

MOST_ROWS = 3_000_000
MOST_ENTRIES = 120_000_000
"""A factor with more rows, or more entries (1.4 GB), is not made."""

_DISSECT_ABOVE = 1e5
"""Operations per row above which nested dissection repays its slower analysis."""


def analyse(matrix: sparse.csr_array) -> cholmod.CholeskyFactor | None:
    """A fill-reducing order for a symmetric matrix, or None if its factor would be too large."""
    lower = as_csc(matrix)
    analysis = cholmod.CholeskyFactor(lower, lower=True, order="amd")
    operations = np.square(analysis.colcount, dtype=float).sum()
    if operations > _DISSECT_ABOVE * matrix.shape[0] and analysis.nnz < 4 * MOST_ENTRIES:
        analysis = cholmod.CholeskyFactor(lower, lower=True, order="metis")
    return analysis if analysis.nnz <= MOST_ENTRIES else None


class Cholesky:
    """A = L D Lᵀ, for the matrix with its rows and columns taken in `order`."""

    def __init__(self, matrix: sparse.csr_array, analysis: cholmod.CholeskyFactor) -> None:
        try:
            analysis.factorize(as_csc(matrix))
            factor = analysis.get_factor(kind="LL", lower=True)
        except cholmod.CholmodNotPositiveDefiniteError:
            raise InputError("A matrix that must be positive definite is not.") from None
        self.order = np.array(analysis.perm)
        starts = factor.indptr[:-1]
        roots = factor.data[starts]
        factor.data /= -np.repeat(roots, np.diff(factor.indptr))
        factor.data[starts] = 0
        pattern = factor.indices.astype(np.int32), factor.indptr.astype(np.int32)
        self._upper = sparse.csr_array((factor.data, *pattern), factor.shape)  # I − Lᵀ
        self._inverse_pivots = roots[:, None] ** -2

    def solve_in_place(self, tile: np.ndarray) -> np.ndarray:
        sweeps.add_transposed(self._upper, tile, tile)
        tile *= self._inverse_pivots
        return sweeps.add_product(self._upper, tile, tile)


def as_csc(symmetric: sparse.csr_array) -> sparse.csc_array:
    # 64-bit indices, because the analysis of a large 3D matrix overflows 32.
    indices, starts = symmetric.indices.astype(np.int64), symmetric.indptr.astype(np.int64)
    return sparse.csc_array((symmetric.data, indices, starts), symmetric.shape)
