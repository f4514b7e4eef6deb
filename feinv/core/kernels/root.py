"""A square root of a covariance matrix that is given by a kernel."""

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal, lapack, solve_triangular

from feinv.core.chebyshev import Series
from feinv.core.errors import InputError
from feinv.core.kernels.function import Kernel, chunks
from feinv.core.layout import Block
from feinv.core.operator import Action, Operator
from feinv.core.parallel import anywhere, largest, together
from feinv.core.progress import Progress
from feinv.core.random import Random
from feinv.core.space import Euclidean, Product, Space

_EXHAUSTED = 1e-11
"""The factor is complete when it leaves this share of each variance."""

_MOST_OPERATIONS = 1.3e11
_MOST_ENTRIES = 2e8
"""The factor stops here, which is at full rank for 5,000 unknowns."""

_REMAINDER_ERROR = 1e-5
"""The error in the covariance of what such a factor leaves, relative to the largest variance."""

_CANDIDATES = 128


class Root(Operator):
    """T with T Tᵀ = C, from arrays of independent standard normals. Collective.

    T begins with a pivoted Cholesky factor L. If that grows too large before it is complete, the
    columns of p(C − L Lᵀ) follow, for a polynomial p near the square root; its degree is low
    because L holds the large eigenvalues.
    """

    def __init__(
        self, space: Space, kernel: Kernel, points: np.ndarray, variance: Block, covariance: Action
    ) -> None:
        self._covariance = covariance
        self._factor, left = _cholesky(space, kernel, points, variance[:, 0])
        self._is_open = left[:, None] > _EXHAUSTED
        self._pivots = Euclidean(self._factor.shape[1], space.comm)
        super().__init__(self._pivots, space)
        self._series = None
        if anywhere(space.comm, self._is_open):
            self.domain = Product([self._pivots, _Coefficients(space)])
            self._series = self._fit(_REMAINDER_ERROR * largest(space.comm, variance))

    def apply(self, block: Block) -> Block:
        first, rest = np.split(block, [self._pivots.local_size])
        result = self._factor @ self._pivots.gather(first)
        return result if self._series is None else result + self._remainder_root(rest)

    def apply_transpose(self, block: Block) -> Block:
        first = self.codomain.pair(self._factor, block)[self._pivots.owned]
        return first if self._series is None else np.vstack([first, self._remainder_root(block)])

    def _remainder(self, block: Block) -> Block:
        """C − L Lᵀ, on the unknowns that L leaves open; it is better conditioned there."""
        explained = self._factor @ self.codomain.pair(self._factor, block)
        return self._is_open * (self._covariance(block) - explained)

    def _remainder_root(self, block: Block) -> Block:
        assert self._series is not None
        return self._series.spread(lambda x, _: self._remainder(x), self._is_open * block)[0]

    def _fit(self, error: float) -> Series:
        """Lanczos bounds the spectrum, which compression can push a little below zero."""
        space, diagonal, beside = self.codomain, [], [0.0]
        before, current = space.zeros(), self._is_open * Random("spectrum").normal(space.keys, [0])
        current /= np.sqrt(space.dots(current, current))
        while True:
            following = self._remainder(current) - beside[-1] * before
            diagonal.append(space.dots(following, current)[0])
            following -= diagonal[-1] * current
            low, high = eigvalsh_tridiagonal(diagonal, beside[1:])[[0, -1]]
            if low < -0.01 * error / _REMAINDER_ERROR:
                raise indefinite(f"its matrix has an eigenvalue below {low:.3g}")
            beside.append(np.sqrt(space.dots(following, following)[0]))
            needed = 20 + np.sqrt(abs(high) / max(low / 10, error))
            if len(diagonal) > needed or beside[-1] < 1e-6 * error:
                break
            before, current = current, following / beside[-1]
        low, high = low - abs(low) / 2 - error / 2, 1.1 * abs(high) + error
        shift = max(error / 2 - low, 0)
        tolerance = 0.1 * error / np.sqrt(max(low, error) * high)
        return Series.fit([lambda x: np.sqrt(x + shift)], low, high, tolerance)


class _Coefficients(Euclidean):
    """Arrays with the rows and the keys of another space."""

    def __init__(self, space: Space) -> None:
        Space.__init__(self, space.comm, space.local_size)
        self.keys = space.keys


def indefinite(evidence: str) -> InputError:
    return InputError(f"The kernel is not positive semi-definite, so not a covariance: {evidence}.")


def scales(variance: np.ndarray, most: float) -> np.ndarray:
    """Standard deviations, raised where rounding would swamp a correlation."""
    return np.sqrt(np.maximum(variance, 1e-10 * most or 1))


def _cholesky(
    space: Space, kernel: Kernel, points: np.ndarray, variance: np.ndarray
) -> tuple[Block, np.ndarray]:
    """This rank's rows of the factor, and the share of each variance that it leaves.

    Each round draws candidates in proportion to their unexplained variance, and eliminates those
    that differ enough from each other. Draws go by key, so that no choice depends on the ranks.
    """
    comm, rank = space.comm, 0
    most = int(min(space.size, np.sqrt(_MOST_OPERATIONS / space.size), _MOST_ENTRIES / space.size))
    scale = scales(variance, largest(comm, variance))
    left = variance / scale**2
    factor = np.zeros((max(most, 1), space.local_size))  # pages that stay zero cost no memory
    with Progress("covariance root") as progress:
        while rank < most and largest(comm, left) > _EXHAUSTED:
            luck = Random("pivots").uniform(space.keys, [rank])[:, 0]
            priority = np.where(left > _EXHAUSTED, left / -np.log(luck), 0)
            best = np.argsort(-priority)[:_CANDIDATES]
            offers = np.vstack([priority[best], luck[best], scale[best], points[:, best]])
            offers = np.hstack(comm.allgather(np.vstack([offers, factor[:rank, best]])))
            offers = offers[:, np.argsort(-offers[0])[: min(_CANDIDATES, np.sum(offers[0] > 0))]]
            (_, luck, sizes), t, known = np.split(offers, [3, 3 + len(points)])
            with together(comm, "The kernel"):
                among = kernel(t[:, :, None], t[:, None]) / np.outer(sizes, sizes) - known.T @ known
                chosen, lower = _eliminate(among, 1 + luck / 4, most - rank)
                new = factor[rank : rank + len(chosen)]
                for run in chunks(space.local_size, len(chosen)):
                    new[:, run] = kernel(t[:, chosen, None], points[:, None, run]) / scale[run]
            new /= sizes[chosen, None]
            new -= known[:, chosen].T @ factor[:rank]
            new[:] = solve_triangular(lower, new, lower=True, check_finite=False)
            left -= np.einsum("ij,ij->j", new, new)
            if anywhere(comm, ~(left > -1e-3)):
                raise indefinite("its Cholesky factorisation meets a negative variance")
            rank += len(chosen)
            progress.advance(len(chosen))
    factor = factor[: max(rank, 1)]
    factor *= scale
    return factor.T, left


def _eliminate(matrix: np.ndarray, bias: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The large pivots of a small matrix, and their Cholesky factor. The `bias` breaks ties."""
    biased = matrix * np.outer(bias, bias)
    lower, order, count, _ = lapack.dpstrf(biased, tol=0.01 * biased.diagonal().max(), lower=True)
    chosen = order[: min(count, most)] - 1
    return chosen, np.tril(lower[: len(chosen), : len(chosen)]) / bias[chosen, None]
