"""Multifrontal elimination and Takahashi's recurrence, on truncated power series of matrices.

A *series* is an array with a matrix, or the values on a sparse pattern, for each power. A *front*
is a dense matrix on a run of pivots and the *outer* rows that they are coupled to.
"""

from typing import Any

import numba
import numpy as np
from scipy import sparse

from feinv.core import cholesky

_SMALL_FRONT = 16
"""So many pivots share a front even if that stores zeros, since tiny fronts are slow."""


class Elimination:
    """Eliminates the pivots of a series on a pattern, leaving the series `schur` on the rest."""

    def __init__(
        self, pattern: sparse.csr_array, series: np.ndarray, analysis: cholesky.Analysis
    ) -> None:
        cuts = np.flatnonzero(_cuts(analysis.parents, analysis.counts))
        bounds = np.append(cuts, pattern.shape[0])
        tops = analysis.parents[bounds[1:-1] - 1]
        # The rows that stay are the last front, and the parent of all roots.
        parents = np.where(tops < 0, len(tops), np.searchsorted(bounds, tops, side="right") - 1)
        children = np.argsort(parents, kind="stable")
        child_starts = np.searchsorted(parents[children], np.arange(len(bounds)))
        rows = pattern.indptr.astype(np.int64), pattern.indices.astype(np.int64)
        self._shape = *rows, bounds, child_starts, children
        self.schur, self._fronts = _eliminate(*self._shape, np.ascontiguousarray(series))

    def inverse(self, corner: np.ndarray) -> np.ndarray:
        """Given the series of the inverse on the rows that stayed, that on the whole pattern.

        Of two mirrored entries one may hold the sum of both, so take the symmetric part.
        """
        return _recover(*self._shape, self._fronts, corner)


@numba.njit(cache=True)
def _cuts(parents: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Cut the pivots into runs, each a connected piece of the elimination tree."""
    cuts = np.ones(len(parents) + 1, dtype=np.bool_)
    top = len(parents) - 1
    for j in range(len(parents) - 2, -1, -1):
        same_rows = parents[j] == j + 1 and counts[j] == counts[j + 1] + 1
        if 0 <= parents[j] <= top and (same_rows or top - j < _SMALL_FRONT):
            cuts[j + 1] = False
        else:
            top = j
    return cuts


@numba.njit(cache=True)
def _eliminate(
    starts: np.ndarray,
    columns: np.ndarray,
    bounds: np.ndarray,
    child_starts: np.ndarray,
    children: np.ndarray,
    series: np.ndarray,
) -> tuple[np.ndarray, Any]:
    """The last front, and for each other its outer rows, F₁₁⁻¹ and F₁₁⁻¹ F₁₂."""
    terms, count = len(series), len(bounds) - 1
    nothing = np.zeros((0, 0, 0))
    fronts, complements = numba.typed.List(), [nothing] * count
    fronts.append((np.zeros(0, np.int64), nothing, nothing))  # tells numba the type
    fronts.pop()
    place, seen_by = np.zeros(bounds[-1], np.int64), np.full(bounds[-1], -1)
    found = np.zeros(bounds[-1], np.int64)
    front = nothing
    for f in range(count):
        first, last, below = (
            bounds[f],
            bounds[f + 1],
            children[child_starts[f] : child_starts[f + 1]],
        )
        size = _add_new(found, 0, columns[starts[first] : starts[last]], last, seen_by, f)
        for child in below:
            size = _add_new(found, size, fronts[child][0], last, seen_by, f)
        outer = found[:size].copy()
        pivots, size = last - first, _number_rows(place, first, last, outer)
        front = np.zeros((terms, size, size))
        for row in range(first, last):
            for entry in range(starts[row], starts[row + 1]):
                if columns[entry] >= first:
                    i, j = place[row], place[columns[entry]]
                    for t in range(terms):
                        front[t, i, j] = series[t, entry]
                        if j >= pivots:
                            front[t, j, i] = series[t, entry]
        for child in below:
            _add_into(front, place[fronts[child][0]], complements[child])
            complements[child] = nothing
        if f < count - 1:
            inverse = _inverse(front[:, :pivots, :pivots].copy())
            coupling = _product(inverse, front[:, :pivots, pivots:].copy(), 1.0)
            complements[f] = _product(front[:, pivots:, :pivots].copy(), coupling, -1.0)
            for t in range(terms):
                _add_to(complements[f][t], front[t, pivots:, pivots:], 1.0)
            fronts.append((outer, inverse, coupling))
    return front, fronts


@numba.njit(cache=True)
def _recover(
    starts: np.ndarray,
    columns: np.ndarray,
    bounds: np.ndarray,
    child_starts: np.ndarray,
    children: np.ndarray,
    fronts: Any,
    corner: np.ndarray,
) -> np.ndarray:
    terms, count = len(corner), len(bounds) - 1
    nothing = np.zeros((0, 0, 0))
    known = [nothing] * count  # the inverse on each front's outer rows
    values, place = np.zeros((terms, len(columns))), np.zeros(bounds[-1], np.int64)
    for f in range(count - 1, -1, -1):
        first, last, front, outer = bounds[f], bounds[f + 1], corner, place[:0]
        if f < count - 1:
            outer, inverse, coupling = fronts.pop()
            front = _front_inverse(inverse, coupling, known[f])
            known[f] = nothing
        _number_rows(place, first, last, outer)
        for child in children[child_starts[f] : child_starts[f + 1]]:
            known[child] = _taken_from(front, place[fronts[child][0]])
        for row in range(first, last):
            for entry in range(starts[row], starts[row + 1]):
                column = columns[entry]
                if column >= first:
                    for t in range(terms):
                        value = front[t, place[row], place[column]]
                        values[t, entry] = value if column < last else 2 * value
    return values


@numba.njit(cache=True)
def _front_inverse(inverse: np.ndarray, coupling: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """Takahashi's step: Z₁₂ = −U Z₂₂ and Z₁₁ = F₁₁⁻¹ − Z₁₂ Uᵀ, for the coupling U."""
    terms, pivots, others = coupling.shape
    side = _product(coupling, outer, -1.0)
    correction = _product(side, _transposed(coupling), -1.0)
    front, mirrored = np.zeros((terms, pivots + others, pivots + others)), _transposed(side)
    for t in range(terms):
        _add_to(front[t, :pivots, :pivots], inverse[t], 1.0)
        _add_to(front[t, :pivots, :pivots], correction[t], 1.0)
        _add_to(front[t, :pivots, pivots:], side[t], 1.0)
        _add_to(front[t, pivots:, :pivots], mirrored[t], 1.0)
        _add_to(front[t, pivots:, pivots:], outer[t], 1.0)
    return front


@numba.njit(cache=True)
def _add_new(
    found: np.ndarray, size: int, rows: np.ndarray, least: int, seen_by: np.ndarray, front: int
) -> int:
    """Append the rows from `least` on that this front has not seen, and return the new size."""
    for row in rows:
        if row >= least and seen_by[row] != front:
            seen_by[row], found[size] = front, row
            size += 1
    return size


@numba.njit(cache=True)
def _number_rows(place: np.ndarray, first: int, last: int, outer: np.ndarray) -> int:
    for row in range(first, last):
        place[row] = row - first
    for i, row in enumerate(outer):
        place[row] = last - first + i
    return last - first + len(outer)


@numba.njit(cache=True)
def _add_into(front: np.ndarray, places: np.ndarray, series: np.ndarray) -> None:
    for t in range(len(front)):
        for i in range(len(places)):
            for j in range(len(places)):
                front[t, places[i], places[j]] += series[t, i, j]


@numba.njit(cache=True)
def _taken_from(front: np.ndarray, places: np.ndarray) -> np.ndarray:
    series = np.empty((len(front), len(places), len(places)))
    for t in range(len(front)):
        for i in range(len(places)):
            for j in range(len(places)):
                series[t, i, j] = front[t, places[i], places[j]]
    return series


@numba.njit(cache=True)
def _transposed(series: np.ndarray) -> np.ndarray:
    """numba takes over a second to compile `transpose`."""
    terms, rows, columns = series.shape
    result = np.empty((terms, columns, rows))
    for t in range(terms):
        for i in range(rows):
            for j in range(columns):
                result[t, j, i] = series[t, i, j]
    return result


@numba.njit(cache=True)
def _product(a: np.ndarray, b: np.ndarray, sign: float) -> np.ndarray:
    result = np.zeros((len(a), a.shape[1], b.shape[2]))
    for t in range(len(a)):
        for s in range(t + 1):
            _add_to(result[t], a[s] @ b[t - s], sign)
    return result


@numba.njit(cache=True)
def _inverse(a: np.ndarray) -> np.ndarray:
    result = np.zeros(a.shape)
    _add_to(result[0], np.linalg.inv(a[0]), 1.0)
    for t in range(1, len(a)):
        for s in range(1, t + 1):
            _add_to(result[t], result[0] @ (a[s] @ result[t - s]), -1.0)
    return result


@numba.njit(cache=True)
def _add_to(target: np.ndarray, matrix: np.ndarray, sign: float) -> None:
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            target[i, j] += sign * matrix[i, j]
