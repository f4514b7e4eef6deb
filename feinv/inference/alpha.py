"""The α of a `Problem`: given, zero, or chosen by a rule."""

from dataclasses import replace

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.gaussian import GaussianMeasure
from feinv.core.layout import Block
from feinv.core.operator import Operator
from feinv.core.parallel import anywhere
from feinv.inference import rules
from feinv.inference.family import PosteriorFamily, require_density
from feinv.inference.problem import Problem
from feinv.inference.rules import Choice, Rule

_SAFETY = 1.5
"""With few degrees of freedom, the noise's misfit is often this much above its mean."""

_SMOOTH_DISCREPANCY = replace(
    rules.RULES["discrepancy"],
    criterion=lambda family, alphas: family.weighted_misfits(alphas) / _SAFETY,
    needs_traces=True,
    fallback=lambda _, misfits: rules.last_near_least(misfits, 0.2),
)


def choose_alpha(problem: Problem, alpha: float | str | None = None) -> Choice:
    """The α that `posterior` and `map_estimate` use for this argument. Collective.

    A rule needs a Gaussian prior and Gaussian noise. It sees a nonlinear model linearised at the
    prior's mean.
    """
    wanted = requested(problem, alpha)
    if isinstance(wanted, Choice):
        return wanted
    return rules.choose(PosteriorFamily(*linear_parts(problem)), wanted)


def requested(problem: Problem, alpha: float | str | None) -> Choice | Rule:
    """What a user's `alpha` stands for."""
    if not isinstance(problem, Problem):
        raise InputError(f"Expected a Problem; got a {type(problem).__name__}.")
    noise = problem.noise
    if alpha is None:
        alpha = "discrepancy" if isinstance(noise, GaussianMeasure) and not noise.floor else 0.0
    if not isinstance(alpha, str):
        return Choice(checks.non_negative("alpha", alpha))
    rule = rules.named("alpha", alpha)
    if not (isinstance(problem.prior, GaussianMeasure) and isinstance(noise, GaussianMeasure)):
        raise InputError(
            "alpha can be chosen from the data only under a Gaussian prior and Gaussian noise. "
            "Give it as a number."
        )
    if rule.name == "likelihood":
        require_density(noise)
    return _SMOOTH_DISCREPANCY if rule.name == "discrepancy" and not noise.floor else rule


def linear_parts(problem: Problem) -> tuple[Operator, GaussianMeasure, GaussianMeasure, Block]:
    """K, the prior, the noise and y − K x₀; a nonlinear model is linearised at x₀."""
    forward, prior, noise = problem.forward, problem.prior, problem.noise
    if not (isinstance(prior, GaussianMeasure) and isinstance(noise, GaussianMeasure)):
        raise InputError("This needs a Gaussian prior and Gaussian noise; try map_estimate.")
    if isinstance(forward, Operator) and not anywhere(prior.space.comm, prior.centre):
        return forward, prior, noise, problem.data
    predicted, derivative = forward.linearise(prior.centre)
    return derivative, prior, noise, problem.data - predicted
