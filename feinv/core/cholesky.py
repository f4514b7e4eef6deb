"""Sparse Cholesky factors by CHOLMOD, applied to whole tiles."""

from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
from scipy import sparse
from sksparse import amd, cholmod

from feinv.core import sweeps
from feinv.core.errors import InputError

MOST_ROWS = 3_000_000
MOST_ENTRIES = 120_000_000
"""A factor with more rows, or more entries (1.4 GB), is not made."""

_DISSECT_ABOVE = 1e5
"""Operations per row above which nested dissection repays its slower analysis."""


@dataclass(frozen=True)
class Analysis:
    """A fill-reducing `order`, and in it the factor's column counts and elimination tree."""

    order: np.ndarray
    counts: np.ndarray
    parents: np.ndarray


_recent: dict[bytes, Analysis] = {}
"""The analyses of the last few patterns, since the matrices of one mesh share theirs."""


def analyse(matrix: sparse.csr_array) -> Analysis | None:
    """The analysis of a symmetric matrix, or None if its factor would be too large."""
    pattern = blake2b(matrix.indptr.tobytes() + matrix.indices.tobytes()).digest()
    if (analysis := _recent.pop(pattern, None)) is None:
        analysis = _analysis(matrix, amd.amd(_as_csc(matrix)))
        is_costly = np.square(analysis.counts, dtype=float).mean() > _DISSECT_ABOVE
        if is_costly and analysis.counts.sum() < 4 * MOST_ENTRIES:
            analysis = _analysis(matrix, cholmod.metis(_as_csc(matrix)))
    _recent[pattern] = analysis
    if len(_recent) > 4:
        del _recent[next(iter(_recent))]
    return analysis if analysis.counts.sum() <= MOST_ENTRIES else None


def reordered(matrix: sparse.csr_array, order: np.ndarray) -> sparse.csr_array:
    result = matrix[order][:, order]
    result.sort_indices()
    return result


class Cholesky:
    """A = L D Lᵀ, for the matrix with its rows and columns taken in `order`."""

    def __init__(self, matrix: sparse.csr_array, analysis: Analysis) -> None:
        self.order = analysis.order
        # Ordered here, since scikit-sparse 0.5 never frees a factor whose own order has been read.
        lower = _as_csc(reordered(matrix, self.order))
        factorisation = cholmod.CholeskyFactor(lower, lower=True, order="natural")
        try:
            factorisation.factorize(lower)
            factor = factorisation.get_factor(kind="LL", lower=True)
        except cholmod.CholmodNotPositiveDefiniteError:
            raise InputError("A matrix that must be positive definite is not.") from None
        del factorisation
        starts = factor.indptr[:-1]
        roots = factor.data[starts]
        factor.data /= np.repeat(-roots, np.diff(factor.indptr))
        factor.data[starts] = 0
        self._upper = factor.T  # I − Lᵀ
        self._inverse_pivots = roots[:, None] ** -2

    def solve_in_place(self, tile: np.ndarray) -> np.ndarray:
        sweeps.add_transposed(self._upper, tile, tile)
        tile *= self._inverse_pivots
        return sweeps.add_product(self._upper, tile, tile)


def _analysis(matrix: sparse.csr_array, order: np.ndarray) -> Analysis:
    counts, _, parents, post, *_ = cholmod.symbfact(_as_csc(reordered(matrix, order)))
    places = np.append(np.argsort(post), -1)  # a root's parent stays −1
    return Analysis(order[post], counts[post].astype(np.int64), places[parents[post]])


def _as_csc(symmetric: sparse.csr_array) -> sparse.csc_array:
    pattern = symmetric.indices.astype(np.int32), symmetric.indptr.astype(np.int32)
    return sparse.csc_array((symmetric.data, *pattern), symmetric.shape)
