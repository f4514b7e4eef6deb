"""The regularised posterior of a problem with a Gaussian prior and Gaussian noise."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import batched
from typing import Any, NoReturn

import numpy as np

from feinv.core import checks
from feinv.core.errors import ConvergenceError, InputError
from feinv.core.gaussian import GaussianMeasure, row_squares
from feinv.core.layout import Block
from feinv.core.operator import Map, Operator
from feinv.core.parallel import anywhere, largest
from feinv.core.progress import Progress
from feinv.core.random import Random
from feinv.core.space import same_everywhere
from feinv.core.sweeps import WIDEST
from feinv.inference import questions, rules
from feinv.inference.alpha import linear_parts, requested
from feinv.inference.basis import KrylovBasis
from feinv.inference.family import PosteriorFamily, require_density
from feinv.inference.noise_parts import widened
from feinv.inference.plausibility import check_misfit, check_precision
from feinv.inference.problem import Problem
from feinv.inference.rules import Choice
from feinv.inference.sampled_variance import sampled_variance

_MEAN_TOLERANCE = 1e-8
_REPEAT_TOLERANCE = 1e-6
_DRAW_TOLERANCE = 1e-4


def posterior(
    problem: Problem,
    alpha: float | str | None = None,
    *,
    tolerance: float = 1e-3,
    max_rank: int | None = None,
    max_iterations: int = 10_000,
    start: Any = None,
) -> "Posterior":
    """The Gaussian with mean x₀ + A (y − K x₀) and covariance Ω − A K Ω. Collective.

    Here A = Ω K* (α I + Σ + K Ω K*)⁻¹, for the prior N(x₀, Ω) and the noise N(0, Σ). For a
    nonlinear model or non-Gaussian noise, this is the Laplace approximation.

    Parameters
    ----------
    problem
        With a Gaussian prior.
    alpha
        The regularisation, or a rule to choose it: ``"residual"``, ``"lcurve"``,
        ``"discrepancy"``, ``"gcv"`` or ``"likelihood"``. If the noise has a white part the default
        is 0, which is exact Bayes; otherwise a rule chooses.
    tolerance
        The largest relative error of the pointwise variance.
    max_rank
        A limit on the Krylov basis; past it the variance is estimated from draws. By default the
        basis may take 4,096 columns or 8 GB.
    max_iterations
        A limit on the Krylov steps for the mean.
    start
        For a Laplace approximation: a `map_estimate`, or a field from which to search for one.
    """
    choice = requested(problem, alpha)
    tolerance = checks.positive("tolerance", tolerance)
    max_iterations = checks.whole_number("max_iterations", max_iterations)
    max_rank = None if max_rank is None else checks.whole_number("max_rank", max_rank, least=0)
    if not isinstance(problem.prior, GaussianMeasure):
        raise InputError("posterior needs a Gaussian prior; for others try map_estimate or mcmc.")
    is_gaussian = isinstance(problem.noise, GaussianMeasure)
    linear, mode = problem, None
    if not (is_gaussian and isinstance(problem.forward, Operator)):
        # Imported here, so that linear problems do not load the optimisers.
        from feinv.inference.laplace import linearised
        from feinv.inference.map_estimate import map_estimate

        best = map_estimate(problem, alpha=alpha, start=start)
        linear, mode, choice = linearised(problem, best.point), best.point, best.choice
    forward, prior, noise, residual = linear_parts(linear)
    if isinstance(choice, Choice):
        widest = widened(noise, forward.codomain, choice.alpha)
        basis = KrylovBasis(forward, prior, widest, max_rank)
    else:
        family = PosteriorFamily(forward, prior, noise, residual, max_rank)
        choice = rules.choose(family, choice)
        basis = family.basis_for(choice.alpha)
    parts = basis, noise, residual, choice, tolerance, max_iterations
    result = Posterior(*parts) if mode is None else _Laplace(problem, mode, *parts)
    if is_gaussian and not choice.alpha:
        check_misfit(basis, result.misfit)
    return result


class Posterior(GaussianMeasure):
    """A Gaussian posterior. The mean is found at once, the variance when it is first needed.

    Attributes
    ----------
    mean
        The posterior mean.
    alpha, choice
        The regularisation used, and how it was chosen.
    iterations
        The Krylov steps for the mean: Lanczos blocks, and then conjugate-gradient iterations.
    misfit
        ‖y − K mean‖² weighted by (Σ + α I)⁻¹. If the stated noise is right, this is a little below
        the number of data.
    """

    def __init__(
        self,
        basis: KrylovBasis,
        noise: GaussianMeasure,
        residual: Block,
        choice: Choice,
        tolerance: float,
        max_iterations: int,
    ) -> None:
        self.basis, self.choice, self.alpha = basis, choice, choice.alpha
        self._noise, self._residual = noise, residual
        self._observation: tuple[Map, Any] = basis.forward, noise
        self._tolerance, self._max_iterations = tolerance, max_iterations
        with Progress("Krylov basis") as progress:
            while not basis.is_full and basis.blocks < max_iterations and _is_worth_growing(basis):
                basis.grow()
                progress.advance(note=f"rank {basis.rank}")
        if basis.blocks >= max_iterations and basis.strength > 0:
            raise ConvergenceError(
                f"The posterior mean has not converged after {basis.blocks} iterations. "
                "Raise max_iterations."
            )
        check_precision(basis)
        weights, steps = basis.solve(
            residual, _MEAN_TOLERANCE, max(max_iterations - basis.blocks, 1)
        )
        self.iterations = basis.blocks + steps
        super().__init__(basis.prior.space, basis.prior.centre + basis.gain(weights))
        self.misfit = float(basis.space.dots(weights, basis.noise.covariance(weights))[0])

    def __repr__(self) -> str:
        figures = f"alpha={self.alpha:.3g}, misfit={self.misfit:.4g}"
        return f"Posterior({figures}, iterations={self.iterations}, rank={self.rank})"

    @property
    def rank(self) -> int:
        """The number of informed directions that the basis holds so far."""
        return self.basis.rank

    @cached_property
    def log_evidence(self) -> float:
        """The log density of the data under the model, with noise Σ + α I; to about 0.05."""
        require_density(self._noise)
        family, alphas = self._family(), np.array([self.alpha])
        if not family.resolve(alphas, traces=True):
            raise InputError("The data inform too many directions to find their evidence.")
        return float(-family.deviances(alphas)[0] / 2)

    def band(self, level: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends of the credible interval at each node."""
        return questions.band(self, level)

    def functional(self, weight: Any) -> questions.Scalar:
        """The distribution of ⟨weight, x⟩ for a field, or of B x for a model with one output."""
        return questions.functional(self, weight, self.basis.forward.domain)

    def predict(self, model: Map | None = None, *, noise: Any = None) -> questions.Prediction:
        """The distribution of `model`(x), by default of K x; with `noise`, of new data.

        `noise` takes the forms that `Problem` takes, or True for the problem's own.
        """
        own_model, own_noise = self._observation
        noise = own_noise if noise is True else None if noise is False else noise
        return questions.Prediction(self, model or own_model, noise)

    def replicate(self, data: Iterable[Any]) -> list[Any]:
        """The posterior mean for each of several other data sets; the covariance stays the same."""
        basis, means = self.basis, []
        predicted = basis.forward.apply(basis.prior.centre)
        columns = (basis.space.read(item, f"data[{i}]") for i, item in enumerate(data))
        for batch in batched(columns, WIDEST):
            block = basis.prior.centre + self._gain(np.hstack(batch) - predicted, _REPEAT_TOLERANCE)
            means += [self.space.write(column[:, None]) for column in block.T]
        return means

    def sweep(self, alphas: Any) -> "Sweep":
        """The posteriors for many α, at little more than the cost of this one."""
        return Sweep(self._family(), alphas, self._tolerance, self._max_iterations)

    def _family(self) -> PosteriorFamily:
        basis = self.basis.shifted(self.basis.noise, 0.0)  # a copy, so that draws stay the same
        start = basis, self.alpha
        return PosteriorFamily(basis.forward, basis.prior, self._noise, self._residual, start=start)

    def covariance(self, block: Block) -> Block:
        spread = self.basis.prior.covariance(block)
        return spread - self._gain(self.basis.forward.apply(spread), _MEAN_TOLERANCE)

    def deviations(self, random: Random, draws: Sequence[int]) -> Block:
        x, noise = self._unconditioned(random, draws)
        if self._is_resolved:
            return self._given_basis(x, noise)
        return x - self._gain(self.basis.forward.apply(x) + noise, _DRAW_TOLERANCE)

    def exact_variance(self) -> Block | None:
        before = self.basis.prior.known_variance
        if not self._is_resolved or before is None:
            return None
        variance = before - row_squares(self.basis.gains)
        is_lost = anywhere(self.space.comm, variance < self._least_variance(before))
        return None if is_lost else variance

    def estimate_variance(self) -> tuple[Block, Block]:
        if self._is_resolved and self.basis.prior.known_variance is None:
            return super().estimate_variance()  # these draws need no forward solve
        return sampled_variance(self.basis, self._max_iterations)

    def _unconditioned(self, random: Random, draws: Sequence[int]) -> tuple[Block, Block]:
        """Draws of the prior and of the noise."""
        prior, noise = self.basis.prior, self.basis.noise
        return prior.deviations(random.child("prior"), draws), noise.deviations(
            random.child("noise"), draws
        )

    def _given_basis(self, x: Block, noise: Block) -> Block:
        basis = self.basis
        seen = self.space.pair(basis.pulled, x) + basis.space.pair(basis.directions, noise)
        return x - basis.gains @ seen

    def _least_variance(self, before: Block) -> Block:
        """Below this, the prior's variance less the explained one has too few digits."""
        return before * self.basis.prior.variance_accuracy / self._tolerance

    @cached_property
    def _is_resolved(self) -> bool:
        """Grow the basis until the variance is within tolerance, and say whether it got there."""
        basis, before = self.basis, self.basis.prior.known_variance
        if before is None:  # a few draws give the size of the variance well enough
            draws = self._unconditioned(Random("size"), range(WIDEST))

        def share(part: Block) -> float:
            if before is None:
                size = row_squares(self._given_basis(*draws)) / WIDEST
            else:
                size = np.maximum(before - row_squares(basis.gains), self._least_variance(before))
            return largest(self.space.comm, part / np.where(size > 0, size, np.inf))

        with Progress("posterior variance") as progress:
            while basis.rank < basis.space.size:
                # The check costs half a block, so it waits until it is likely to pass.
                is_close = basis.is_full or share(basis.latest) < 100 * self._tolerance
                if is_close and 2 * share(basis.unexplained()) < self._tolerance:
                    break
                if basis.is_full:
                    return False
                basis.grow()
                progress.advance(note=f"rank {basis.rank}")
        return True

    def _gain(self, residuals: Block, tolerance: float) -> Block:
        return self.basis.gain(self.basis.solve(residuals, tolerance, self._max_iterations)[0])


class _Laplace(Posterior):
    """The posterior of the problem linearised at its mode."""

    def __init__(self, problem: Problem, mode: Block, *parts: Any) -> None:
        super().__init__(*parts)
        self.centre, self._observation = mode, (problem.forward, problem.noise)

    @cached_property
    def log_evidence(self) -> float:
        if not isinstance(self._observation[1], GaussianMeasure):
            raise InputError("The evidence needs Gaussian noise.")
        return super().log_evidence

    def replicate(self, data: Iterable[Any]) -> NoReturn:
        raise InputError("A Laplace approximation holds for its own data; call posterior for each.")

    def sweep(self, alphas: Any) -> NoReturn:
        raise InputError(
            "A Laplace approximation holds for its own alpha; call posterior for each."
        )


class Sweep:
    """Posteriors for many α from one Krylov basis, with `means` good to about four digits.

    Attributes
    ----------
    alphas, means
        Each α, and its posterior mean.
    residuals, norms
        For each, ‖y − K mean‖ and the norm of mean − x₀ in the prior's RKHS.
    """

    def __init__(
        self, family: PosteriorFamily, alphas: Any, tolerance: float, max_iterations: int
    ) -> None:
        self.alphas = alphas = same_everywhere(family.space.comm, "alphas", alphas)
        if alphas.ndim != 1 or not alphas.size or alphas.min() < 0:
            raise InputError(f"alphas must be a list of numbers, none negative; got {alphas}.")
        self._family, self._limits = family, (tolerance, max_iterations)
        self._prior = prior = family.basis.prior
        if not family.resolve(alphas, traces=False):
            raise ConvergenceError(
                f"The Krylov basis is full before alpha = {alphas.min():g} is resolved. "
                "Leave out the smallest values, or call posterior for each."
            )
        shifts = family.basis.gains @ family.reduction.coordinates(alphas)
        self.means = self._fields(prior.centre + shifts)
        self.residuals = np.sqrt(family.residuals(alphas))
        self.norms = np.sqrt(np.abs(family.norms(alphas)))

    def at(self, alpha: float) -> Posterior:
        """The whole posterior for one α."""
        family, choice = self._family, Choice(checks.non_negative("alpha", alpha))
        basis = family.basis_for(choice.alpha)
        return Posterior(basis, family.noise, family.residual, choice, *self._limits)

    def stds(self) -> list[Any]:
        """The standard deviation for each α."""
        sharpest = self.at(self.alphas.min())
        if sharpest.known_variance is None:
            return [self.at(alpha).std() for alpha in self.alphas]
        explained = self._family.reduced(sharpest.basis, sharpest.alpha).explained(self.alphas)
        return self._fields(np.sqrt(np.maximum(self._prior.variance[0] - explained, 0)))

    def _fields(self, block: Block) -> list[Any]:
        return [self._prior.space.write(column[:, None]) for column in block.T]


def _is_worth_growing(basis: KrylovBasis) -> bool:
    """Whether another block costs less than it saves in conjugate gradients for the mean.

    A column costs what a step costs, and they need 10 √strength steps. The first blocks are
    cheaper still, and the variance needs them anyway.
    """
    strength = max(basis.strength, 0)
    if basis.rank < 32:  # one block of random probes shows too little of the strength
        return True
    is_cheap = basis.rank < 128 or basis.space.size <= 1024
    return 20 * np.sqrt(strength) > basis.rank or (is_cheap and strength > 0.5)
