"""The linear Gaussian problem that stands in for another near its mode."""

import copy

import numpy as np

from feinv.core.errors import InputError
from feinv.core.gaussian import GaussianMeasure
from feinv.core.layout import Block
from feinv.core.space import Space
from feinv.core.terms import Counts, Norms
from feinv.core.vector_gaussian import Gaussian
from feinv.inference.problem import Problem

_SILENT = 1e12
"""The variance of a count of zero, whose likelihood has no curvature."""


def linearised(problem: Problem, point: Block) -> Problem:
    """The problem whose Φ is the Gauss-Newton model of this one's at `point`. Collective.

    At the MAP, its posterior is the Laplace approximation, with the covariance (C⁻¹ + Kᵀ W K)⁻¹.
    K is the model's derivative, and W the curvature of Φ in the prediction.
    """
    linear = copy.copy(problem)
    prediction, linear.forward = problem.forward.linearise(point)
    residual = problem.data - prediction
    if not isinstance(problem.noise, GaussianMeasure):
        space = problem.forward.codomain
        variances, residual = _matched(space, problem.noise.misfit(space, problem.data), prediction)
        linear.noise = Gaussian(space.gather(variances)[:, 0], comm=space.comm)
    linear.data = residual + linear.forward.apply(point)
    return linear


def _matched(space: Space, term: Norms | Counts, prediction: Block) -> tuple[Block, Block]:
    """The variances and residuals of the Gaussian noise that has the term's slope and curvature."""
    if isinstance(term, Counts) and space.is_euclidean:
        is_seen = term.counts > 0
        variances = (prediction + term.background) ** 2 / np.where(is_seen, term.counts, 1)
        return np.where(is_seen, variances, _SILENT), -variances * term.gradient(
            prediction
        ) * is_seen
    if isinstance(term, Norms) and space.is_euclidean:
        variances = term.weights[:, None] ** -2  # |r| has a kink, so take its mean curvature
        return variances, -variances * term.gradient(prediction)
    raise InputError("A Laplace approximation for non-Gaussian noise needs point data.")
