"""Selected entries of (A⁻¹M)ᵏ A⁻¹, for about the cost of a few factorisations.

That matrix is the coefficient of εᵏ in (A − εM)⁻¹. A multifrontal elimination and Takahashi's
backward recurrence find the entries of an inverse on the pattern of its factor; carried out on
truncated power series in ε, they give the coefficient exactly, with no difference quotient.
A *series* here is an array of matrices, one for each power of ε.
"""

from collections.abc import Sequence

import numba
import numpy as np
from scipy import sparse

from feinv.core import cholesky
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.parallel import total

_SMALL_FRONT = 16
"""So many pivots share a front even if that stores zeros, since tiny fronts are slow."""


def inverse_diagonal(
    a: Matrix, m: Matrix, readout: Matrix, order: int, terms: Sequence[tuple[float, float]]
) -> Block | None:
    """The diagonal of Σ weight T (B⁻¹M)^(order − 1) B⁻¹ Tᵀ, or None if no factor of A fits.

    The sum is over `terms` (shift, weight), with B = A + shift M; ranks share them out. A and M
    have one pattern, which holds that of TᵀT for the matrix T, `readout`.
    """
    if a.rows.size > cholesky.MOST_ROWS:
        return None
    comm, stiffness, mass = a.rows.comm, a.whole(), m.whole()
    if (analysis := cholesky.analyse(stiffness)) is None:
        return None
    stiffness, mass = (cholesky.reordered(matrix, analysis.order) for matrix in (stiffness, mass))
    rows = readout.whole()[:, analysis.order]
    pattern = stiffness.indices.astype(np.int64), stiffness.indptr.astype(np.int64)
    tree = _fronts(analysis)
    diagonal = np.zeros(rows.shape[0])
    for shift, weight in terms[comm.rank :: comm.size]:
        series = np.zeros((order + 1, stiffness.nnz))
        series[:2] = stiffness.data + shift * mass.data, -mass.data
        upper = sparse.csr_array((_invert(*pattern, series[:order], *tree), *pattern))
        twice = 2 * upper - sparse.diags_array(upper.diagonal())  # the same quadratic form
        diagonal += weight * (rows @ twice).multiply(rows).sum(axis=1)
    return total(comm, diagonal)[readout.rows.owned, None]


def _fronts(analysis: cholesky.Analysis) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bounds of each front's pivots, and its children in compressed rows."""
    parents = analysis.parents
    bounds = _front_bounds(parents, analysis.counts)
    above = np.searchsorted(bounds, parents[bounds[1:] - 1], side="right") - 1
    children = np.argsort(above, kind="stable")
    return bounds, np.searchsorted(above[children], np.arange(len(bounds))), children


@numba.njit(cache=True)
def _front_bounds(parents: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Cut the pivots into runs, each a connected piece of the elimination tree."""
    cuts = np.ones(len(parents) + 1, dtype=np.bool_)
    top = len(parents) - 1
    for j in range(len(parents) - 2, -1, -1):
        same_rows = parents[j] == j + 1 and counts[j] == counts[j + 1] + 1
        if 0 <= parents[j] <= top and (same_rows or top - j < _SMALL_FRONT):
            cuts[j + 1] = False
        else:
            top = j
    return np.flatnonzero(cuts)


@numba.njit(cache=True)
def _invert(
    columns: np.ndarray,
    starts: np.ndarray,
    series: np.ndarray,
    bounds: np.ndarray,
    child_starts: np.ndarray,
    child_order: np.ndarray,
) -> np.ndarray:
    """The last coefficient of the inverse, on the upper triangle of the pattern."""
    terms, fronts = len(series), len(bounds) - 1
    nothing = np.zeros((0, 0, 0))
    outer = [np.zeros(0, np.int64)] * fronts  # a front's rows beyond its pivots
    passed = [nothing] * fronts  # its Schur complement going up; its outer inverse coming down
    inverses, couplings = [nothing] * fronts, [nothing] * fronts
    place = np.full(bounds[-1], -1)  # of a row in the current front

    for f in range(fronts):
        first, last = bounds[f], bounds[f + 1]
        children = child_order[child_starts[f] : child_starts[f + 1]]
        rows = columns[starts[first] : starts[last]]
        for child in children:
            rows = np.concatenate((rows, outer[child]))
        outer[f] = _distinct_from(rows, last)
        pivots, size = last - first, _number_rows(place, first, last, outer[f])
        front = np.zeros((terms, size, size))
        for row in range(first, last):
            for entry in range(starts[row], starts[row + 1]):
                if columns[entry] >= row:
                    i, j = place[row], place[columns[entry]]
                    for t in range(terms):
                        front[t, i, j] = front[t, j, i] = series[t, entry]
        for child in children:
            _add_into(front, place[outer[child]], passed[child])
            passed[child] = nothing
        inverses[f] = _inverse(front[:, :pivots, :pivots].copy())
        couplings[f] = _product(inverses[f], front[:, :pivots, pivots:].copy())
        passed[f] = front[:, pivots:, pivots:].copy()
        passed[f] -= _product(front[:, pivots:, :pivots].copy(), couplings[f])

    values = np.zeros(series.shape[1])
    for f in range(fronts - 1, -1, -1):
        first, last = bounds[f], bounds[f + 1]
        pivots, size = last - first, _number_rows(place, first, last, outer[f])
        side = _product(couplings[f], passed[f])
        corner = _product(side, couplings[f].transpose(0, 2, 1).copy())
        front = np.zeros((terms, size, size))
        _add_into(front, np.arange(pivots, size), passed[f])
        for t in range(terms):
            for i in range(pivots):
                for j in range(pivots):
                    front[t, i, j] = inverses[f][t, i, j] + corner[t, i, j]
                for j in range(pivots, size):
                    front[t, i, j] = front[t, j, i] = -side[t, i, j - pivots]
        passed[f] = inverses[f] = couplings[f] = nothing
        for child in child_order[child_starts[f] : child_starts[f + 1]]:
            passed[child] = _taken_from(front, place[outer[child]])
        for row in range(first, last):
            for entry in range(starts[row], starts[row + 1]):
                if columns[entry] >= row:
                    values[entry] = front[-1, place[row], place[columns[entry]]]
    return values


@numba.njit(cache=True)
def _distinct_from(rows: np.ndarray, least: int) -> np.ndarray:
    return np.unique(rows[rows >= least])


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
def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    result = np.zeros((len(a), a.shape[1], b.shape[2]))
    for t in range(len(a)):
        for s in range(t + 1):
            _add_to(result[t], a[s] @ b[t - s], 1.0)
    return result


@numba.njit(cache=True)
def _inverse(a: np.ndarray) -> np.ndarray:
    result = np.zeros_like(a)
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
