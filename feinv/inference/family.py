"""The posteriors of one linear Gaussian problem for all α."""

from functools import cached_property

import numpy as np

from feinv.core.errors import InputError
from feinv.core.gaussian import GaussianMeasure
from feinv.core.layout import Block
from feinv.core.operator import Operator
from feinv.core.parallel import smallest
from feinv.core.progress import Progress
from feinv.core.random import Random
from feinv.inference.basis import KrylovBasis
from feinv.inference.noise_parts import trace_sketch, white_part, widened
from feinv.inference.reduction import Reduction
from feinv.inference.rules import Family

_WEAK = 0.03
"""Directions with less signal than this over noise enter traces only through their sum."""

_FARTHEST = 1e-4
"""A basis serves noise down to this share of the one that it was built for."""

_MEAN_CHANGE = 1e-4
"""The basis follows the data until the means change by less than this."""


class PosteriorFamily(Family):
    """Grows one Krylov basis as far as the α in question need it.

    Parameters
    ----------
    residual
        y − K x₀.
    start
        A basis to go on from, and the α that it was built for.
    """

    def __init__(
        self,
        forward: Operator,
        prior: GaussianMeasure,
        noise: GaussianMeasure,
        residual: Block,
        max_rank: int | None = None,
        start: tuple[KrylovBasis, float] | None = None,
    ) -> None:
        self.space, self.noise, self.residual = forward.codomain, noise, residual
        self._white = white_part(noise, self.space)
        self._is_white = smallest(self.space.comm, self._white.variances) > 0
        if start is None:
            alpha = 0.0 if self._is_white else 1e-4 * _rough_trace(forward, prior, noise)
            start = KrylovBasis(forward, prior, widened(noise, self.space, alpha), max_rank), alpha
        self.basis, self.alpha = start
        self._followed = np.inf
        while self.basis.rank < 32 and not self.basis.is_full:
            self.basis.grow()
        self.reduction = self.reduced(self.basis, self.alpha)

    def basis_for(self, alpha: float) -> KrylovBasis:
        """A copy of the basis for the noise Σ + α I."""
        return self.basis.shifted(widened(self.noise, self.space, alpha), alpha - self.alpha)

    @property
    def rank(self) -> int:
        return self.basis.rank

    @property
    def limits(self) -> tuple[float, float]:
        top = self.reduction.values.max(initial=0) + self.reduction.most
        return max(1e-3 * self.reduction.least, 1e-12 * top), top

    def resolve(self, alphas: np.ndarray, *, traces: bool) -> bool:
        """As in `Family`; each call must cover the α of the one before."""
        lowest, variances = alphas.min(), np.array([self.reduction.least, self.reduction.most])
        if variances[0] + lowest < _FARTHEST * (variances[0] + self.alpha):
            self.basis, self.alpha = self.basis_for(lowest), lowest
            self.reduction = self.reduced(self.basis, lowest)
        basis, weak = self.basis, _WEAK * np.min((variances + lowest) / (variances + self.alpha))
        with Progress("Krylov basis") as progress:
            while traces and basis.strength > weak and not basis.is_full:
                basis.grow()
                progress.advance(note=f"rank {basis.rank}")
            self._reduce()
            if traces and basis.strength > weak:
                return False
            # Each round rebuilds the reduction, so the basis grows by a fair share of itself.
            steps, samples = 1 + basis.rank // 128 * 4, _thinned(alphas)
            is_known = variances[0] + lowest > 0.9 * (variances[0] + self._followed)
            while basis.strength > 0 and not is_known:
                if basis.is_full:
                    return basis.strength < weak
                if self._follow(samples, steps):
                    break
                steps = min(2 * steps, 8 + basis.rank // 8)
                progress.advance(note=f"rank {basis.rank}")
        self._followed = self._followed if is_known else lowest
        return True

    def _follow(self, alphas: np.ndarray, steps: int) -> bool:
        """Extend the basis towards the solutions, and say whether the means stayed as they were."""
        before = self.reduction.coordinates(alphas)
        self.basis.follow(self.reduction.weights(alphas), steps)
        self._reduce()
        change = self.reduction.coordinates(alphas)
        change[: len(before)] -= before
        changes = np.einsum("ij,ij->j", change, self.reduction.signal_gram @ change)
        return bool(np.all(changes <= _MEAN_CHANGE**2 * self.norms(alphas)))

    def _reduce(self) -> None:
        if self.reduction.rank < self.basis.rank:
            self.reduction = self.reduced(self.basis, self.alpha)

    def reduced(self, basis: KrylovBasis, alpha: float) -> Reduction:
        return Reduction(basis, alpha, self._white, self.residual)

    def residuals(self, alphas: np.ndarray) -> np.ndarray:
        return self.reduction.residuals(alphas)

    def norms(self, alphas: np.ndarray) -> np.ndarray:
        return self.reduction.norms(alphas)

    def misfits(self, alphas: np.ndarray) -> np.ndarray:
        size = self.space.size if self._is_white else self._trace
        return self.reduction.residuals(alphas, whitened=self._is_white) / size

    def weighted_misfits(self, alphas: np.ndarray) -> np.ndarray:
        """The residual's square weighted by (Σ + α)⁻¹, over the noise's degrees of freedom in it.

        The plain norm of a smooth noise lies in a few modes, which the fit absorbs.
        """
        freedom = self.reduction.sketched_freedom(alphas, *self._sketch)
        return self.reduction.misfits(alphas) / freedom

    def absorbed(self, alphas: np.ndarray) -> np.ndarray:
        if self._is_white:
            return self.reduction.influence(alphas) / self.space.size
        return self.reduction.sketched_influence(alphas, *self._sketch) / self._trace

    def deviances(self, alphas: np.ndarray) -> np.ndarray:
        require_density(self.noise)
        constant = self.space.size * np.log(2 * np.pi)
        return (
            self.reduction.quadratics(alphas) + self.reduction.log_determinants(alphas) + constant
        )

    @cached_property
    def _sketch(self) -> tuple[Block, Block]:
        return trace_sketch(self.noise, self.space)

    @cached_property
    def _trace(self) -> float:
        return self.space.dots(*self._sketch).sum()


def require_density(noise: GaussianMeasure) -> None:
    if not noise.space.is_euclidean and noise.floor is None:
        raise InputError(
            "Function data with smooth noise have no marginal likelihood: it diverges as the mesh "
            "is refined. It needs point data or white noise; for alpha, take another rule."
        )


def _thinned(alphas: np.ndarray) -> np.ndarray:
    """The ends, and two values in each decade, between which the solutions vary little."""
    alphas = np.sort(alphas)
    _, firsts = np.unique(np.floor(2 * np.log10(alphas + 1e-300)), return_index=True)
    return np.append(alphas[firsts], alphas[-1])


def _rough_trace(forward: Operator, prior: GaussianMeasure, noise: GaussianMeasure) -> float:
    space = forward.codomain
    probes = space.white_noise(Random("scale"), range(4))
    pulled = forward.apply_transpose(probes)
    signal = prior.space.dots(pulled, prior.covariance(pulled))
    trace = np.mean(signal + space.dots(probes, noise.covariance(probes)))
    if not 0 < trace < np.inf:
        raise InputError(f"The model and the prior give the data a variance of {trace:g}.")
    return trace
