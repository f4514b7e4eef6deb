"""The few combinations of the data that carry nearly all their information."""

import numpy as np

from feinv.core import petsc
from feinv.core.errors import InputError
from feinv.core.gaussian import GaussianMeasure, row_squares
from feinv.core.layout import Block
from feinv.core.operator import Operator
from feinv.core.parallel import anywhere
from feinv.core.progress import Progress
from feinv.core.random import Random

_FIRST_BLOCK = 16
_MOST_COLUMNS = 4096
_MOST_BYTES = 4e9
"""The basis stops at so many columns, or at so much memory over all ranks."""


class KrylovBasis:
    """Block Lanczos on the covariance of the data, S = K C Kᵀ + N, with full reorthogonalisation.

    The columns of Q are dual vectors of the data space with Qᵀ S Q = I. So the numbers Qᵀy are
    independent with unit variance, and the posterior given them has covariance C − W Wᵀ, for
    W = C Kᵀ Q. As Q grows, that falls to the posterior covariance given all the data.

    Attributes
    ----------
    directions, images, pulled, gains
        Q, S Q, Kᵀ Q and W.
    strength
        The largest ratio of signal to noise variance in the latest block, which estimates what
        the basis has not yet caught.
    """

    def __init__(
        self,
        forward: Operator,
        prior: GaussianMeasure,
        noise: GaussianMeasure,
        max_rank: int | None = None,
    ) -> None:
        if noise.floor is None:
            raise InputError(
                "The noise has no white part (its covariance is singular or trace class), "
                "so the posterior is ill-posed without regularisation. Give alpha > 0."
            )
        self.forward, self.prior, self.noise, self.floor = forward, prior, noise, noise.floor
        self.space = space = forward.codomain
        if max_rank is None:
            max_rank = min(
                _MOST_COLUMNS, int(_MOST_BYTES / 16 / (space.size + forward.domain.size))
            )
            max_rank = max(max_rank, 8 * _FIRST_BLOCK)
        self.max_rank = min(max_rank, space.size)
        self.directions = self.images = self._next = space.zeros(0)
        self.pulled = self.gains = forward.domain.zeros(0)
        self.strength = np.inf
        self._drawn = 0

    @property
    def rank(self) -> int:
        return self.directions.shape[1]

    @property
    def is_full(self) -> bool:
        return self.rank >= self.max_rank

    def grow(self) -> Block:
        """Add a block, and return the variance that it explains."""
        count = min(_FIRST_BLOCK * (1 + self.rank // 128), self.max_rank - self.rank)
        new = self._orthonormal(self._next)[:, -count:]
        if new.shape[1] < count:
            new = self._orthonormal(np.hstack([new, self._probes(count - new.shape[1])]))
        if not new.shape[1]:  # what is left of the space is lost in rounding
            self.max_rank = self.rank
            return self.forward.domain.zeros()
        pulled = self.forward.apply_transpose(new)
        gains = self.prior.covariance(pulled)
        blocks = [new, self.forward.apply(gains) + self.noise.covariance(new), pulled, gains]
        if anywhere(self.space.comm, ~np.isfinite(blocks[1])):
            raise InputError("The forward model or the prior gave NaN or infinite values.")
        rotation, values = _whitening(self.space.pair(new, blocks[1]))
        self.strength = values[-1] - 1
        # Once more, since the first pass loses digits in proportion to the strength.
        rotation = rotation @ _whitening(self.space.pair(new @ rotation, blocks[1] @ rotation))[0]
        new, images, pulled, gains = (block @ rotation for block in blocks)
        self.directions, self.images = (
            np.hstack([self.directions, new]),
            np.hstack([self.images, images]),
        )
        self.pulled, self.gains = np.hstack([self.pulled, pulled]), np.hstack([self.gains, gains])
        self._next = self.floor.precision(images)
        return row_squares(gains)

    def unexplained(self) -> Block:
        """An unbiased estimate of an upper bound on the variance that growing can still explain.

        With the projection D = I − Q Qᵀ S, that variance is diag(C Kᵀ D S⁻¹ Dᵀ K C), and S ≥ N.
        """
        probes = self._deflate(self._deflate(self._probes(_FIRST_BLOCK)))
        gains = self.prior.covariance(self.forward.apply_transpose(probes))
        return row_squares(gains) / _FIRST_BLOCK

    def solve(
        self, block: Block, tolerance: float, max_iterations: int = 10_000
    ) -> tuple[Block, int]:
        """S⁻¹ times the block by preconditioned conjugate gradients, and the iteration count."""
        coordinates = self.space.pair(self.directions, block)
        rest = block - self.images @ coordinates
        size = np.sum(coordinates**2) + self.space.dots(self.floor.precision(rest), rest).sum()
        with Progress("conjugate gradients") as progress:
            correction, iterations = petsc.conjugate_gradients(
                "posterior",
                self.space,
                self._apply,
                self._precondition,
                rest,
                tolerance=max(tolerance * np.sqrt(size), np.finfo(float).tiny),
                max_iterations=max_iterations,
                on_step=progress.advance,
            )
        return self.directions @ coordinates + correction, iterations

    def _apply(self, dual: Block) -> Block:
        signal = self.forward.apply(self.prior.covariance(self.forward.apply_transpose(dual)))
        return signal + self.noise.covariance(dual)

    def _precondition(self, block: Block) -> Block:
        """Exact on the basis, and the inverse of the noise floor on the rest."""
        coordinates = self.space.pair(self.directions, block)
        rest = self.floor.precision(block - self.images @ coordinates)
        return rest + self.directions @ (coordinates - self.space.pair(self.images, rest))

    def _probes(self, count: int) -> Block:
        """Fresh dual draws, whose covariance is the inverse of the noise floor's."""
        draws = range(self._drawn, self._drawn + count)
        self._drawn += count
        return self.floor.precision(self.floor.deviations(Random("probes"), draws))

    def _deflate(self, dual: Block) -> Block:
        return dual - self.directions @ self.space.pair(self.images, dual)

    def _orthonormal(self, dual: Block) -> Block:
        """What is new in the block, orthonormal for the noise floor; the newest comes last."""
        if dual.shape[1]:
            dual = dual / np.sqrt(self.space.dots(dual, self.floor.covariance(dual)))
        for least in 1e-16, 1e-4:  # the second pass shows what was only rounding
            if dual.shape[1]:
                dual = self._deflate(dual)
                dual = (
                    dual @ _whitening(self.space.pair(dual, self.floor.covariance(dual)), least)[0]
                )
        return dual


def _whitening(gram: np.ndarray, least: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """R with Rᵀ gram R = I, without the directions that rounding blurs, and the eigenvalues."""
    values, vectors = np.linalg.eigh((gram + gram.T) / 2)
    kept = values > max(least, 1e-12 * values[-1])
    return vectors[:, kept] / np.sqrt(values[kept]), values
