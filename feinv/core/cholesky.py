"""Sparse Cholesky factors by CHOLMOD on one rank, applied to whole tiles."""

from dataclasses import dataclass

import numba
import numpy as np
from scipy import sparse
from sksparse import camd, cholmod

from feinv.core import sweeps
from feinv.core.errors import InputError

MOST_ROWS = 3_000_000
MOST_ENTRIES = 120_000_000
"""No rank makes a factor with more rows, or with more entries (1.4 GB)."""

_DISSECT_ABOVE = 1e4
"""Operations per row above which nested dissection repays its slower analysis."""


@dataclass(frozen=True)
class Analysis:
    """A fill-reducing `order` of the rows to be eliminated, the *pivots*.

    In that order, `counts` are the lengths of the factor's columns, and `parents` the elimination
    tree, with −1 for a root.
    """

    order: np.ndarray
    counts: np.ndarray
    parents: np.ndarray


def analyse(matrix: sparse.csr_array, pivots: int) -> Analysis:
    """For eliminating the first `pivots` rows of a symmetric matrix."""
    if not pivots:
        return Analysis(*np.zeros((3, 0), dtype=np.int64))
    stay = (np.arange(matrix.shape[0]) >= pivots).astype(np.int32)
    analysis = _analysis(matrix, camd.camd(_as_csc(matrix), constraints=stay)[:pivots])
    is_costly = np.square(analysis.counts, dtype=float).mean() > _DISSECT_ABOVE
    if is_costly and analysis.counts.sum() < 4 * MOST_ENTRIES:
        dissected = _analysis(matrix, cholmod.metis(_as_csc(matrix[:pivots, :pivots])))
        return min(analysis, dissected, key=lambda choice: choice.counts.sum())
    return analysis


def reordered(matrix: sparse.csr_array, order: np.ndarray) -> sparse.csr_array:
    """With its first rows and columns in this order, and the others as they are."""
    order = np.concatenate([order, np.arange(len(order), matrix.shape[0])])
    result = matrix[order][:, order]
    result.sort_indices()
    return result


class Cholesky:
    """The elimination of the first `pivots` rows of a positive definite matrix, as L D Lᵀ."""

    def __init__(self, matrix: sparse.csr_array, pivots: int) -> None:
        self._factor = factor = _factor(_as_csc(matrix))
        starts, size = factor.indptr[: pivots + 1], factor.indptr[pivots]
        values, roots = factor.data[:size], factor.data[starts[:-1]]
        _scale_columns(values, starts)
        shape = pivots, matrix.shape[0]
        self._upper = sparse.csr_array((values, factor.indices[:size], starts), shape)  # I − Lᵀ
        self._inverse_pivots = roots**-2

    def schur(self) -> np.ndarray:
        """The dense Schur complement on the other rows."""
        pivots = len(self._inverse_pivots)
        corner = self._factor[pivots:, pivots:].toarray()
        return corner @ corner.T

    def forward(self, tile: np.ndarray) -> None:
        """In place; the last rows are then the right-hand side for the Schur complement."""
        sweeps.add_transposed(self._upper, tile, tile)

    def backward(self, tile: np.ndarray) -> None:
        """Finish the solve in place, given the solution in the last rows."""
        sweeps.substitute(self._upper, self._inverse_pivots, tile)


def _factor(matrix: sparse.csc_array) -> sparse.csc_array:
    if not matrix.shape[0]:
        return matrix
    # Ordered beforehand, since scikit-sparse 0.5 never frees a factor whose order has been read.
    factorisation = cholmod.CholeskyFactor(matrix, lower=True, order="natural")
    try:
        factorisation.factorize(matrix)
        return factorisation.get_factor(kind="LL", lower=True)
    except cholmod.CholmodNotPositiveDefiniteError:
        raise InputError("A matrix that must be positive definite is not.") from None


@numba.njit(cache=True)
def _scale_columns(values: np.ndarray, starts: np.ndarray) -> None:
    """From L D^½ to I − L, in place: a factor may take a good part of the memory."""
    for column in range(len(starts) - 1):
        scale = -1 / values[starts[column]]
        values[starts[column]] = 0
        for entry in range(starts[column] + 1, starts[column + 1]):
            values[entry] *= scale


def _analysis(matrix: sparse.csr_array, order: np.ndarray) -> Analysis:
    counts, _, parents, post, *_ = cholmod.symbfact(_as_csc(reordered(matrix, order)))
    post = post[post < len(order)]
    places = np.full(matrix.shape[0] + 1, -1)
    places[post] = np.arange(len(post))
    return Analysis(order[post], counts[post].astype(np.int64), places[parents[post]])


def _as_csc(symmetric: sparse.csr_array) -> sparse.csc_array:
    pattern = (
        array.astype(np.int32, copy=False) for array in (symmetric.indices, symmetric.indptr)
    )
    return sparse.csc_array((symmetric.data.astype(float, copy=False), *pattern), symmetric.shape)
