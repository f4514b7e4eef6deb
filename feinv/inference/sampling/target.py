"""A posterior as the density exp(−Φ) on a Gaussian prior, which is the form that samplers need."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import erf, log_ndtr

from feinv.core.errors import ConvergenceError, InputError
from feinv.core.gaussian import GaussianMeasure, White
from feinv.core.joint import Flat, is_proper, parametrise
from feinv.core.layout import Block
from feinv.core.model import Parametrisation
from feinv.core.operator import Diagonal, Map, Operator
from feinv.core.parallel import anywhere
from feinv.inference.bounds import read_bounds
from feinv.inference.likelihood import likelihood
from feinv.inference.map_estimate import map_estimate
from feinv.inference.problem import Problem


@dataclass(frozen=True)
class Point:
    """A place z with Φ there, and its gradient if that was asked for. Φ is infinite on failure."""

    z: Block
    misfit: float
    gradient: Any = None


class Target:
    """The posterior of z, where x = unknown(z) and z has the Gaussian `prior`.

    Under a Gaussian prior z is x. Under a series prior, z is white and each coefficient is the
    quantile of its z, so that the walls of a uniform prior move to infinity.
    """

    def __init__(self, problem: Problem, bounds: Any, alpha: float) -> None:
        self.domain, self.alpha = problem.forward.domain, alpha
        self.problem, self._bounds = copy.copy(problem), bounds
        limits = read_bounds(self.domain, bounds)
        self.limits = limits if anywhere(self.domain.comm, limits.is_finite) else None
        self.series = None
        if isinstance(problem.prior, GaussianMeasure):
            self.prior = problem.prior
        elif self.limits:
            raise InputError("mcmc takes bounds only with a Gaussian prior.")
        else:
            self.series = _Series(parametrise(problem.prior or Flat(self.domain)), problem)
            self.problem.forward = problem.forward @ self.series
            self.problem.prior = self.prior = self.series.gaussian
        if anywhere(self.domain.comm, limits.lower == limits.upper):
            raise InputError("mcmc needs room between the bounds; the lower equals the upper.")
        centre = self.prior.centre
        if self.limits and anywhere(
            self.domain.comm, self.prior.pinned & (limits.clip(centre) != centre)
        ):
            raise InputError("The prior holds the unknown at values outside the bounds.")
        self.space, self._likelihood = self.prior.space, likelihood(problem, alpha)
        self.evaluations = 0

    def unknown(self, z: Block) -> Block:
        return self.series.apply(z) if self.series else z

    def at(self, z: Block, *, gradient: bool) -> Point:
        self.evaluations += 1
        forward = self.problem.forward
        try:
            with np.errstate(all="ignore"):
                prediction, derivative = (
                    forward.linearise(z) if gradient else (forward.apply(z), None)
                )
                if not np.isfinite(misfit := float(self._likelihood.costs(prediction)[0])):
                    return Point(z, np.inf)
                if derivative is None:
                    return Point(z, misfit)
                return Point(
                    z, misfit, derivative.apply_transpose(self._likelihood.gradient(prediction))
                )
        except ConvergenceError:
            return Point(z, np.inf)

    def mode(self, start: Any) -> Block:
        """The MAP of z, or the best point found; it need only be near."""
        try:
            return map_estimate(
                self.problem, self._bounds, self.alpha, start=start, tolerance=1e-4
            ).point
        except ConvergenceError as error:
            if error.best is None:
                raise
            return error.best.point

    def inside(self, z: Block) -> Block:
        """A point near z that is off the bounds, since in a corner a move could bounce for ever."""
        if self.limits is None:
            return z
        lower, upper = self.limits.lower, self.limits.upper
        margin = np.minimum(0.05 * np.sqrt(self.prior.variance[0]), (upper - lower) / 4)
        return np.clip(z, lower + margin, upper - margin)


class _Series(Map):
    """z ↦ x, which carries `gaussian` to a prior of independent coefficients."""

    def __init__(self, form: Parametrisation, problem: Problem) -> None:
        super().__init__(form.space, problem.forward.domain)
        self._form, self._rates = form, _laplace_rates(form)
        self.gaussian: GaussianMeasure = White(form.space, 1.0)
        is_uniform = form.radii is not None and not anywhere(form.space.comm, np.isinf(form.radii))
        if form.gaussian and is_proper(form.gaussian) and form.radii is None and not form.penalties:
            self.gaussian = form.gaussian
        elif form.gaussian or not ((is_uniform and not form.penalties) or self._rates is not None):
            raise InputError(
                "mcmc needs a Gaussian prior, a UniformSeries, or a Besov prior with its weight "
                f"given; got {type(problem.prior).__name__ if problem.prior else 'no prior'}."
            )

    def coefficients(self, z: Block) -> tuple[Block, Block]:
        """θ, and its derivative in z."""
        log_density = -(z**2) / 2 - np.log(2 * np.pi) / 2
        if self._rates is not None:
            log_tail = log_ndtr(-np.abs(z))
            size = -np.log(2) - log_tail
            return np.sign(z) * size / self._rates, np.exp(log_density - log_tail) / self._rates
        if (radii := self._form.radii) is not None:
            return radii * erf(z / np.sqrt(2)), 2 * radii * np.exp(log_density)
        return z, np.ones_like(z)

    def apply(self, block: Block) -> Block:
        return self._form.unknown(self.coefficients(block)[0])

    def linearise(self, point: Block) -> tuple[Block, Operator]:
        theta, slopes = self.coefficients(point)
        scaling, synthesis = Diagonal(self.domain, slopes), self._form.synthesis
        return self._form.unknown(theta), synthesis.after(scaling) if synthesis else scaling


def _laplace_rates(form: Parametrisation) -> Block | None:
    """The rates r, if the prior is exp(−Σ rᵢ |θᵢ|)."""
    if not form.is_series or form.radii is not None or len(form.penalties) != 1:
        return None
    (penalty,) = form.penalties
    if penalty.weight is None or penalty.operator.codomain.size != form.space.size:
        return None
    scales = np.abs(penalty.operator.apply(form.space.zeros() + 1))
    rates = penalty.weight * penalty.norms.weights[:, None] * scales
    return None if anywhere(form.space.comm, rates <= 0) else rates
