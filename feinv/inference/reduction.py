"""A problem reduced to the directions of a Krylov basis, where every α is cheap."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from feinv.core.gaussian import row_squares
from feinv.core.layout import Block
from feinv.core.parallel import largest, smallest, total
from feinv.core.random import Random
from feinv.inference.basis import KrylovBasis, whitening
from feinv.inference.noise_parts import WhitePart

_PROBES = 16
_MOST_KEPT = 20_000_000


class Reduction:
    """Σ + K Ω K* ≈ D + U U*, for the white part D of the noise and Nyström's approximation U U*.

    By Woodbury's identity the posterior mean is then x₀ + W R c, where W is the basis's `gains`,
    (I + A) c = U* (D + α)⁻¹ r and A = U* (D + α)⁻¹ U. That is exact as soon as the basis spans
    (Σ + K Ω K* + α)⁻¹ r. If D is a multiple of I, then A is diagonal for every α; otherwise each
    α costs one small dense system. Blocks of the data space are kept in the eigenbasis of D.

    Parameters
    ----------
    basis
        Built for the noise Σ + `alpha` I.
    residual
        r = y − K x₀.
    """

    def __init__(self, basis: KrylovBasis, alpha: float, white: WhitePart, residual: Block) -> None:
        self._basis, self._white, self.rank = basis, white, basis.rank
        self._space = space = basis.space
        self.least, self.most = (f(space.comm, white.variances) for f in (smallest, largest))
        self._alpha, self._floor = alpha, white.variances + alpha
        directions, signals, images = (
            white.rotate(np.ascontiguousarray(block))
            for block in (basis.directions, basis.signals, basis.images)
        )
        floor = self._floor * space.to_primal(directions)
        compact = signals if self.least > 0 else images - floor
        # Lifted above its rounding errors, the Gram matrix is safe to invert.
        gram = space.pair(directions, compact)
        compact = compact + (np.linalg.norm(gram - gram.T) + 1e-12) * floor
        rotation, _ = whitening(space.pair(directions, compact), blur=1e-15)
        modes = compact @ rotation
        values, vectors = np.linalg.eigh(space.pair(space.to_dual(modes), modes))
        self.values, self.rotation = np.maximum(values, 0), rotation @ vectors
        self._modes = modes @ vectors
        self._duals = space.to_dual(self._modes)
        self._signals = signals @ self.rotation
        self.signal_gram = space.pair(directions, signals)
        self._residual = white.rotate(residual)
        self._grams: dict[float, np.ndarray] = {}

    def coordinates(self, alphas: np.ndarray) -> np.ndarray:
        """R c, a column for each α."""
        return self.rotation @ self._solve(alphas)

    def norms(self, alphas: np.ndarray) -> np.ndarray:
        """The squared norm of mean − x₀ in the prior's RKHS."""
        coordinates = self.coordinates(alphas)
        return np.einsum("ij,ij->j", coordinates, self.signal_gram @ coordinates)

    def residuals(self, alphas: np.ndarray, *, whitened: bool = False) -> np.ndarray:
        """‖y − K mean‖², in the norm of the data space or weighted by D⁻¹."""
        errors = self._residual - self._signals @ self._solve(alphas)
        weighted = errors / self._white.variances if whitened else errors
        return self._space.dots(self._space.to_dual(weighted), errors)

    def weights(self, alphas: np.ndarray) -> Block:
        """(Σ + K Ω K* + α)⁻¹ r as dual columns, in the data's own coordinates."""
        return self._white.restore(self._weights(alphas, self._solve(alphas)))

    def quadratics(self, alphas: np.ndarray) -> np.ndarray:
        """⟨r, (Σ + K Ω K* + α)⁻¹ r⟩, as a sum of squares."""
        solutions = self._solve(alphas)
        rest = self._residual - self._modes @ solutions
        return self._space.dots(self._weights(alphas, solutions), rest) + np.sum(solutions**2, 0)

    def misfits(self, alphas: np.ndarray) -> np.ndarray:
        """‖y − K mean‖² weighted by (Σ + α)⁻¹."""
        solutions = self._solve(alphas)
        errors = self._residual - self._signals @ solutions
        return self._space.dots(self._weights(alphas, solutions), errors)

    def log_determinants(self, alphas: np.ndarray) -> np.ndarray:
        """Of Σ + K Ω K* + α."""
        white = self._sum(lambda d: np.log(d + alphas))
        informed = [np.log1p(self._ratios(alpha)).sum() for alpha in alphas]
        return white + informed + self._leftover(alphas)

    def influence(self, alphas: np.ndarray) -> np.ndarray:
        """tr H, for the map H from y to K mean, if D is all the noise."""
        informed = [np.sum(ratios / (1 + ratios)) for ratios in map(self._ratios, alphas)]
        return informed + self._leftover(alphas)

    def sketched_influence(self, alphas: np.ndarray, dual: Block, primal: Block) -> np.ndarray:
        """tr(H Σ), from a `trace_sketch` of Σ."""
        seen = self._space.pair(self._signals, self._white.rotate(dual))
        return np.array([np.vdot(seen, c) for c in self._each(alphas, self._white.rotate(primal))])

    def sketched_freedom(self, alphas: np.ndarray, dual: Block, primal: Block) -> np.ndarray:
        """tr(Σ (Σ + K Ω K* + α)⁻¹), from a `trace_sketch` of Σ."""
        dual, primal, variances = *map(self._white.rotate, (dual, primal)), self._white.variances
        if self.least == self.most:
            whole, seen = self._space.dots(dual, primal).sum(), self._space.pair(self._modes, dual)
            fitted = np.array([np.vdot(seen, c) for c in self._each(alphas, primal)])
            return (whole - fitted) / (self.least + alphas)
        return np.array(
            [
                self._space.dots(dual, (primal - self._modes @ c) / (variances + alpha)).sum()
                for alpha, c in zip(alphas, self._each(alphas, primal), strict=True)
            ]
        )

    def explained(self, alphas: np.ndarray) -> Block:
        """The prior's variance less the posterior's, a column for each α."""
        gains = self._basis.gains[:, : self.rank] @ self.rotation
        if self.least == self.most:
            return gains**2 @ (self.values[:, None] / (self.values[:, None] + self.least + alphas))
        systems = (np.linalg.eigh(self._gram(alpha)) for alpha in alphas)
        return np.hstack([row_squares(gains @ (v * np.sqrt(abs(a) / (1 + a)))) for a, v in systems])

    def _weights(self, alphas: np.ndarray, solutions: np.ndarray) -> Block:
        rest = self._residual - self._modes @ solutions
        return self._space.to_dual(rest / (self._white.variances + alphas))

    def _solve(self, alphas: np.ndarray) -> np.ndarray:
        return np.hstack(list(self._each(alphas, self._residual)))

    def _each(self, alphas: np.ndarray, block: Block) -> Iterator[np.ndarray]:
        """c for each α, with the block in place of r."""
        if self.least == self.most:
            right = self._space.pair(self._duals, block)
            yield from (right / (self.values[:, None] + self.least + alpha) for alpha in alphas)
            return
        for alpha in alphas:
            right = self._space.pair(self._duals, block / (self._white.variances + alpha))
            yield np.linalg.solve(np.eye(len(right)) + self._gram(alpha), right)

    def _gram(self, alpha: float) -> np.ndarray:
        """A. A search asks for the same α again and again, so small ones are kept."""
        if (gram := self._grams.get(alpha)) is None:
            gram = self._space.pair(self._duals, self._modes / (self._white.variances + alpha))
            if len(self._grams) * gram.size < _MOST_KEPT:
                self._grams[alpha] = gram
        return gram

    def _sum(self, term: Callable[[Block], np.ndarray]) -> np.ndarray:
        """The sum of a function over the eigenvalues of D."""
        if self.least == self.most:
            return self._space.size * term(np.full((1, 1), self.least))[0]
        return total(self._space.comm, term(self._white.variances).sum(axis=0))

    def _ratios(self, alpha: float) -> np.ndarray:
        """The eigenvalues of A: signal over noise."""
        if self.least == self.most:
            return self.values / (self.least + alpha)
        return np.maximum(np.linalg.eigvalsh(self._gram(alpha)), 0)

    def _leftover(self, alphas: np.ndarray) -> np.ndarray:
        """The sum of the small ratios of signal to noise that the basis has not caught."""
        shrinking = self._sum(lambda d: (d + self._alpha) / (d + alphas))
        return self._missed * shrinking / self._space.size

    @cached_property
    def _missed(self) -> float:
        """`_leftover` at the basis's own α, by Hutchinson's estimator."""
        basis, space, white = self._basis, self._space, self._white
        if self.rank == space.size:
            return 0.0
        probes = space.white_noise(Random("leftover"), range(_PROBES)) / np.sqrt(self._floor)
        caught = self.rotation @ space.pair(self._modes, probes)
        probes = white.restore(probes) - basis.directions[:, : self.rank] @ caught
        pulled = basis.forward.apply_transpose(probes)
        missed = basis.prior.space.dots(pulled, basis.prior.covariance(pulled))
        if not self.least:
            rotated = white.rotate(probes)
            missed += space.dots(probes, basis.noise.covariance(probes))
            missed -= space.dots(rotated, self._floor * space.to_primal(rotated))
        return missed.mean()
