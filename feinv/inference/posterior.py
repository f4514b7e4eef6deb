"""The regularised posterior of a problem with a Gaussian prior and Gaussian noise."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.gaussian import GaussianMeasure, row_squares
from feinv.core.layout import Block
from feinv.core.operator import Operator
from feinv.core.parallel import anywhere, largest
from feinv.core.progress import Progress
from feinv.core.random import Random
from feinv.inference.basis import KrylovBasis
from feinv.inference.problem import Problem

_MEAN_TOLERANCE = 1e-8
_DRAW_TOLERANCE = 1e-4


def posterior(
    problem: Problem,
    alpha: float | None = None,
    *,
    tolerance: float = 1e-3,
    max_rank: int | None = None,
    max_iterations: int = 10_000,
) -> "Posterior":
    """The Gaussian with mean x₀ + A (y − K x₀) and covariance Ω − A K Ω. Collective.

    Here A = Ω K* (α I + Σ + K Ω K*)⁻¹, for the prior N(x₀, Ω) and the noise N(0, Σ).

    Parameters
    ----------
    problem
        With a Gaussian prior and Gaussian noise.
    alpha
        The regularisation. The default, 0, is exact Bayes and needs noise with a white part.
    tolerance
        The largest relative error of the pointwise variance.
    max_rank
        A limit on the Krylov basis; past it the variance is estimated from draws. By default the
        basis may take 4,096 columns or 4 GB.
    max_iterations
        A limit on the conjugate-gradient iterations for the mean.
    """
    if not isinstance(problem, Problem):
        raise InputError(f"posterior needs a Problem; got a {type(problem).__name__}.")
    forward, prior, noise = problem.forward, problem.prior, problem.noise
    if not (isinstance(prior, GaussianMeasure) and isinstance(noise, GaussianMeasure)):
        raise InputError("posterior needs a Gaussian prior and Gaussian noise; try map_estimate.")
    if not isinstance(forward, Operator):
        raise InputError("posterior needs a linear forward model.")
    alpha = 0.0 if alpha is None else checks.non_negative("alpha", alpha)
    max_rank = None if max_rank is None else checks.whole_number("max_rank", max_rank, least=0)
    return Posterior(
        KrylovBasis(forward, prior, noise.plus_white(alpha), max_rank),
        problem.data,
        alpha,
        checks.positive("tolerance", tolerance),
        checks.whole_number("max_iterations", max_iterations),
    )


class Posterior(GaussianMeasure):
    """A Gaussian posterior. The mean is found at once, the variance when it is first needed.

    Attributes
    ----------
    mean
        The posterior mean.
    alpha
        The regularisation used.
    iterations
        The conjugate-gradient iterations that finished the mean.
    misfit
        ‖y − K mean‖² weighted by (Σ + α I)⁻¹. If the stated noise is right, this is a little below
        the number of data.
    """

    def __init__(
        self, basis: KrylovBasis, data: Block, alpha: float, tolerance: float, max_iterations: int
    ) -> None:
        forward, prior = basis.forward, basis.prior
        self.basis, self.alpha, self._tolerance = basis, alpha, tolerance
        with Progress("Krylov basis") as progress:
            # A column costs what a step of conjugate gradients costs, and they need 10 √strength.
            while not basis.is_full and 20 * np.sqrt(max(basis.strength, 0)) > basis.rank:
                basis.grow()
                progress.advance(note=f"rank {basis.rank}")
        if anywhere(prior.space.comm, prior.centre):
            data = data - forward.apply(prior.centre)
        weights, self.iterations = basis.solve(data, _MEAN_TOLERANCE, max_iterations)
        shift = prior.covariance(forward.apply_transpose(weights))
        super().__init__(prior.space, prior.centre + shift)
        self.misfit = float(basis.space.dots(weights, basis.noise.covariance(weights))[0])

    @property
    def rank(self) -> int:
        """The number of informed directions that the basis holds so far."""
        return self.basis.rank

    def covariance(self, block: Block) -> Block:
        spread = self.basis.prior.covariance(block)
        return spread - self._gain(self.basis.forward.apply(spread), _MEAN_TOLERANCE)

    def deviations(self, random: Random, draws: Sequence[int]) -> Block:
        basis = self.basis
        x = basis.prior.deviations(random.child("prior"), draws)
        noise = basis.noise.deviations(random.child("noise"), draws)
        if not self._is_resolved:
            return x - self._gain(basis.forward.apply(x) + noise, _DRAW_TOLERANCE)
        seen = self.space.pair(basis.pulled, x) + basis.space.pair(basis.directions, noise)
        return x - basis.gains @ seen

    def exact_variance(self) -> Block | None:
        before, error = self.basis.prior.variance
        if anywhere(self.space.comm, error) or not self._is_resolved:
            return None
        variance = before - row_squares(self.basis.gains)
        is_lost = anywhere(self.space.comm, variance < self._least_variance)  # in cancellation
        return None if is_lost else variance

    @cached_property
    def _least_variance(self) -> Block:
        """Below this, the prior's variance less the explained one has too few digits."""
        prior = self.basis.prior
        return prior.variance[0] * prior.variance_accuracy / self._tolerance

    @cached_property
    def _is_resolved(self) -> bool:
        """Grow the basis until the variance is within tolerance, and say whether it got there."""
        basis, comm = self.basis, self.space.comm
        variance = basis.prior.variance[0] - row_squares(basis.gains)
        latest = row_squares(basis.gains[:, -16:])

        def share(part: Block) -> float:
            scale = np.maximum(variance, self._least_variance)
            return largest(comm, part / np.where(scale > 0, scale, np.inf))

        with Progress("posterior variance") as progress:
            while basis.rank < basis.space.size:
                # The check costs half a block, so it waits until it is likely to pass.
                is_close = basis.is_full or share(latest) < 100 * self._tolerance
                if is_close and 2 * share(basis.unexplained()) < self._tolerance:
                    break
                if basis.is_full:
                    return False
                latest = basis.grow()
                variance -= latest
                progress.advance(note=f"rank {basis.rank}")
        return True

    def _gain(self, residuals: Block, tolerance: float) -> Block:
        weights, _ = self.basis.solve(residuals, tolerance)
        return self.basis.prior.covariance(self.basis.forward.apply_transpose(weights))
