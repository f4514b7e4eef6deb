"""The few combinations of the data that carry nearly all their information."""

import copy
from typing import Self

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
_NARROW_BLOCK = 4
_BLUR = 1e-12
_MOST_COLUMNS = 4096
_MOST_BYTES = 8e9
"""The basis stops at so many columns, or at so much memory over all ranks."""


class KrylovBasis:
    """Block Lanczos on the covariance of the data, S = K C Kᵀ + N, with full reorthogonalisation.

    The columns of Q are dual vectors of the data space with Qᵀ S Q = I. So the numbers Qᵀy are
    independent with unit variance, and the posterior given them has covariance C − W Wᵀ, for
    W = C Kᵀ Q. As Q grows, that falls to the posterior covariance given all the data.

    Attributes
    ----------
    directions, images, signals, pulled, gains
        Q, S Q, K W, Kᵀ Q and W.
    strength
        The largest ratio of signal to noise variance in the latest block, which estimates what
        the basis has not yet caught.
    blocks
        How many have been added.
    latest
        The variance that the latest block explains.
    """

    def __init__(
        self,
        forward: Operator,
        prior: GaussianMeasure,
        noise: GaussianMeasure,
        max_rank: int | None = None,
    ) -> None:
        self.forward, self.prior, self.noise, self.floor = forward, prior, noise, _floor(noise)
        self.space = space = forward.codomain
        if max_rank is None:
            columns = _MOST_BYTES / (24 * space.size + 16 * forward.domain.size)
            max_rank = max(min(_MOST_COLUMNS, int(columns)), 8 * _FIRST_BLOCK)
        self.max_rank = min(max_rank, space.size)
        self.strength, self.latest = np.inf, forward.domain.zeros()
        self._front = space.zeros(0)
        self.blocks = self._drawn = 0
        self._clear()

    @property
    def is_full(self) -> bool:
        return self.rank >= self.max_rank

    def grow(self) -> None:
        """Add a block."""
        count = min(_FIRST_BLOCK * (1 + self.rank // 128), self.max_rank - self.rank)
        new = self._front
        if new.shape[1]:
            new = self._orthonormal(self.floor.precision(new), count)
        if new.shape[1] < count:
            new = self._orthonormal(np.hstack([new, self._probes(count - new.shape[1])]), count)
        if not new.shape[1]:  # what is left of the space is lost in rounding
            self.max_rank, self.strength, self.latest = self.rank, 0.0, 0 * self.latest
            return
        start = self.rank
        strength = self._add(new)
        self.strength = strength if self.rank < self.space.size else 0.0
        self._front = self.images[:, start:].copy()
        self.latest = row_squares(self.gains[:, start:])

    def follow(self, dual: Block, steps: int) -> None:
        """Add the few directions in which the block is newest, and `steps` − 1 Krylov steps."""
        for _ in range(steps):
            start = self.rank
            new = self._orthonormal(dual, min(_NARROW_BLOCK, self.max_rank - start))
            if not new.shape[1]:
                break
            self._add(new)
            dual = self.floor.precision(self.images[:, start:].copy())
        if self.rank == self.space.size:
            self.strength = 0.0

    def shifted(self, noise: GaussianMeasure, change: float) -> Self:
        """The same span for `noise`, which is this one's plus `change` I. K is not applied."""
        other = copy.copy(self)
        other.noise, other.floor = noise, _floor(noise)
        other._clear()
        if not change:
            for new, old in zip(other._stores, self._stores, strict=True):
                new[:, : self.rank] = old[:, : self.rank]
            other._expose(self.rank)
        elif self.rank:
            directions = np.ascontiguousarray(self.directions)
            images = self.images + change * self.space.to_primal(directions)
            other._append([directions, images, self.signals, self.pulled, self.gains], 1e-15)
        if self._front.shape[1]:
            old, new = (
                self.space.dots(floor.precision(self._front), self._front).sum()
                for floor in (self.floor, other.floor)
            )
            other.strength *= new / old
        return other

    def _clear(self) -> None:
        # Column by column, so that memory is committed only as the basis grows.
        spaces = [self.space] * 3 + [self.forward.domain] * 2
        self._stores = [np.empty((s.local_size, self.max_rank), order="F") for s in spaces]
        self._expose(0)

    def _expose(self, rank: int) -> None:
        self.rank = rank
        views = (store[:, :rank] for store in self._stores)
        self.directions, self.images, self.signals, self.pulled, self.gains = views

    def _add(self, new: Block) -> float:
        """Add directions that are orthonormal for the noise floor, and return their strength."""
        self.blocks += 1
        pulled = self.forward.apply_transpose(new)
        gains = self.prior.covariance(pulled)
        signals = self.forward.apply(gains)
        images = signals + self.noise.covariance(new)
        if anywhere(self.space.comm, ~np.isfinite(images)):
            raise InputError("The forward model or the prior gave NaN or infinite values.")
        return self._append([new, images, signals, pulled, gains]) - 1

    def _append(self, blocks: list[Block], blur: float = _BLUR) -> float:
        """Store the blocks, rotated to Qᵀ S Q = I, and return the norm of Qᵀ S Q before that."""
        new, images = blocks[:2]
        rotation, values = whitening(self.space.pair(new, images), blur=blur)
        # Once more, since the first pass loses digits in proportion to the strength.
        rotation = rotation @ whitening(self.space.pair(new @ rotation, images @ rotation))[0]
        end = self.rank + rotation.shape[1]
        for store, block in zip(self._stores, blocks, strict=True):
            np.matmul(rotation.T, block.T, out=store[:, self.rank : end].T)
        self._expose(end)
        return values[-1]

    def unexplained(self) -> Block:
        """An unbiased estimate of an upper bound on the variance that growing can still explain.

        With the projection D = I − Q Qᵀ S, that variance is diag(C Kᵀ D S⁻¹ Dᵀ K C), and S ≥ N.
        """
        probes = self._deflate(self._deflate(self._probes(_FIRST_BLOCK)))
        return row_squares(self.gain(probes)) / _FIRST_BLOCK

    def gain(self, dual: Block) -> Block:
        """C Kᵀ times the block."""
        return self.prior.covariance(self.forward.apply_transpose(dual))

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
        return self.forward.apply(self.gain(dual)) + self.noise.covariance(dual)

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

    def _orthonormal(self, dual: Block, most: int) -> Block:
        """The newest directions in the block, up to so many, orthonormal for the noise floor."""
        sizes = np.sqrt(self.space.dots(dual, self.floor.covariance(dual)))
        dual = dual / np.where(sizes > 0, sizes, 1)
        for least in 1e-16, 1e-4:  # the second pass shows what was only rounding
            if dual.shape[1]:
                dual = self._deflate(dual)
                rotation, _ = whitening(self.space.pair(dual, self.floor.covariance(dual)), least)
                dual = dual @ rotation[:, max(rotation.shape[1] - most, 0) :]
        return dual


def whitening(
    gram: np.ndarray, least: float = 0.0, blur: float = _BLUR
) -> tuple[np.ndarray, np.ndarray]:
    """R with Rᵀ gram R = I, without the directions that rounding blurs, and the eigenvalues."""
    values, vectors = np.linalg.eigh((gram + gram.T) / 2)
    kept = values > max(least, blur * values.max(initial=0))
    return vectors[:, kept] / np.sqrt(values[kept]), values


def _floor(noise: GaussianMeasure) -> GaussianMeasure:
    if (floor := noise.floor) is None:
        raise InputError(
            "The noise has no white part (its covariance is singular or trace class), so the "
            "posterior is ill-posed at alpha = 0. Give alpha > 0, or leave it to be chosen."
        )
    return floor
