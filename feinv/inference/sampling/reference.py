"""A Gaussian near the posterior: the prior, reshaped in the few directions that data inform."""

from typing import Self

import numpy as np

from feinv.core.gaussian import GaussianMeasure
from feinv.core.layout import Block
from feinv.inference.alpha import linear_parts
from feinv.inference.basis import KrylovBasis, whitening
from feinv.inference.image import identity_columns
from feinv.inference.laplace import linearised
from feinv.inference.likelihood import likelihood
from feinv.inference.sampling.target import Point, Target

_WHOLE = 100
"""A space no larger is reshaped whole: a nonlinear model sees more than its derivative does."""

_MOST_RANK = 1024
_INERTIA = 2.0
"""The weight of the old shape in a new one, in draws."""


class Reference:
    """The prior N(z₀, C), except that the coordinates a = Pᵀ(z − z₀) are N(`mean`, `shape`).

    The dual columns P, `duals`, have Pᵀ C P = I, and `primals` is C P. So under the prior, a is
    white and independent of the rest of z. C is never inverted.
    """

    def __init__(
        self,
        prior: GaussianMeasure,
        duals: Block,
        primals: Block,
        mean: np.ndarray,
        shape: np.ndarray,
    ) -> None:
        self.prior, self.space, self.duals, self.primals = prior, prior.space, duals, primals
        self.mean, self.shape = mean, shape
        self._root, self._inverse_root = _power(shape, 0.5), _power(shape, -0.5)
        self.centre = prior.centre + primals @ mean

    @classmethod
    def of_prior(cls, prior: GaussianMeasure) -> Self:
        nothing = prior.space.zeros(0)
        return cls(prior, nothing, nothing, np.zeros((0, 1)), np.eye(0))

    @classmethod
    def laplace(cls, target: Target, mode: Block) -> Self:
        """The Laplace approximation at the mode; with bounds, the Gaussian that they truncate."""
        prior, space = target.prior, target.space
        linear = linearised(target.problem, mode)
        fit = likelihood(linear, target.alpha)
        if space.size <= _WHOLE:
            duals = identity_columns(space, range(space.size))
        else:
            forward, _, noise, _ = linear_parts(linear)
            basis = KrylovBasis(forward, prior, noise.plus_white(target.alpha), _MOST_RANK)
            while not basis.is_full and basis.strength > 0.01:
                basis.grow()
            duals = np.ascontiguousarray(basis.pulled)
        sizes = np.sqrt(space.dots(duals, prior.covariance(duals)))
        duals = duals / np.where(sizes > 0, sizes, 1)
        for _ in range(2):
            duals = duals @ whitening(space.pair(duals, prior.covariance(duals)), blur=1e-9)[0]
        primals = prior.covariance(duals)

        images = linear.forward.apply(primals)
        curvature = fit.space.pair(fit.gradient(fit.data + images), images)
        shape = _power(np.eye(len(curvature)) + curvature, -1)
        mean = space.pair(duals, mode - prior.centre)
        if target.limits:
            slope = fit.space.pair(images, fit.gradient(linear.forward.apply(mode)))
            mean = mean - shape @ (mean + slope)
        return cls(prior, duals, primals, mean, shape)

    def reshaped(self, mean: np.ndarray, shape: np.ndarray) -> Self:
        return type(self)(self.prior, self.duals, self.primals, mean, shape)

    def covariance(self, dual: Block) -> Block:
        weights = self.space.pair(self.primals, dual)
        return self.prior.covariance(dual) + self.primals @ (self.shape @ weights - weights)

    def deviation(self, draw: Block) -> Block:
        """A centred draw, made from one of the prior."""
        a = self.space.pair(self.duals, draw)
        return draw + self.primals @ (self._root @ a - a)

    def potential(self, point: Point) -> float:
        """Ψ, where the posterior has the density exp(−Ψ) on this Gaussian."""
        a, white = self._coordinates(point)
        return point.misfit + (np.vdot(a, a) - np.vdot(white, white)) / 2

    def gradient(self, point: Point) -> Block:
        """The derivative of Ψ."""
        a, white = self._coordinates(point)
        return point.gradient + self.duals @ (a - self._inverse_root @ white)

    def evidence(self, point: Point) -> np.ndarray:
        """A row of 1, the whitened coordinates, and the slope of the log posterior in them."""
        a, white = self._coordinates(point)
        score = -self._root @ (a + self.space.pair(self.primals, point.gradient))
        return np.vstack([[1.0], white, score])[:, 0]

    def refitted(self, products: np.ndarray) -> tuple[Self, float]:
        """The Gaussian nearest in Fisher divergence, given the sum of outer products of `evidence`.

        Its covariance Σ solves Σ cov(slopes) Σ = cov(coordinates). Unlike the covariance of the
        draws, that is exact for a Gaussian posterior however few and correlated they are.
        The number returned estimates how much wider than the Gaussian the posterior can be.
        """
        count, rank = products[0, 0], len(self.mean)
        means = products[1:, :1] / count
        spread = products[1:, 1:] - count * means @ means.T
        scatter = spread + _INERTIA * np.eye(2 * rank)
        half, inverse_half = (_power(scatter[rank:, rank:], p) for p in (0.5, -0.5))
        shape = inverse_half @ _power(half @ scatter[:rank, :rank] @ half, 0.5) @ inverse_half
        mean = self.mean + self._root @ (means[:rank] + shape @ means[rank:])
        # In the new coordinates a + slope vanishes for a Gaussian; its covariance is 2 (cov a − I).
        both = np.hstack([_power(shape, -0.5), _power(shape, 0.5)])
        excess = np.linalg.eigvalsh(both @ spread @ both.T).max(initial=0) / (2 * count)
        return self.reshaped(mean, self._root @ shape @ self._root), float(np.sqrt(1 + excess))

    def _coordinates(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        a = self.space.pair(self.duals, point.z - self.prior.centre)
        return a, self._inverse_root @ (a - self.mean)


def _power(matrix: np.ndarray, power: float) -> np.ndarray:
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return vectors * np.maximum(values, 1e-15 * values.max(initial=0)) ** power @ vectors.T
