"""The generalised MAP estimate."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from feinv.core.errors import ConvergenceError, InputError
from feinv.core.joint import Flat, parametrise
from feinv.core.layout import Block
from feinv.core.parallel import anywhere, largest
from feinv.inference.alpha import choose_alpha
from feinv.inference.bounds import read_bounds
from feinv.inference.likelihood import likelihood
from feinv.inference.minimise.gauss_newton import Outcome
from feinv.inference.minimise.objective import Objective
from feinv.inference.minimise.search import Search
from feinv.inference.problem import Problem
from feinv.inference.rules import Choice


@dataclass(frozen=True)
class MapEstimate:
    """A minimiser of Φ + R.

    Attributes
    ----------
    value
        The estimate.
    cost, misfit
        Φ + R, and Φ.
    error
        An estimate of how far `cost` is above the minimum; for a nonlinear model, a local one.
    on_bound
        −1 on a lower bound, 1 on an upper bound, and 0 elsewhere: an array for the coefficients
        under a `UniformSeries`, and otherwise the same as `value_on_bound`.
    value_on_bound
        The same for the pointwise bounds, in the form of `value`.
    is_strong_mode
        False if any bound is active: the estimate is then only a generalised mode.
    coefficients
        Those of a series prior, or None.
    iterations
        Gauss-Newton steps for a nonlinear model; Newton steps for a linear one.
    alpha, weight, radius
        The values used; None for a weight or radius that plays no part.
    choice
        How α was chosen.
    point
        `value` as a block.
    """

    value: Any = field(repr=False)
    cost: float
    misfit: float
    error: float
    on_bound: Any = field(repr=False)
    value_on_bound: Any = field(repr=False)
    is_strong_mode: bool
    coefficients: Any = field(repr=False)
    iterations: int
    alpha: float
    weight: float | None
    radius: float | None
    choice: Choice = field(repr=False)
    point: Block = field(repr=False)


def map_estimate(
    problem: Problem,
    bounds: Any = None,
    alpha: float | str | None = None,
    *,
    start: Any = None,
    radius: float | str | None = None,
    tolerance: float | None = None,
    max_iterations: int | None = None,
    checkpoint: Any = None,
) -> MapEstimate:
    """Minimise Φ(x) + R(x), the negative log-likelihood and log-prior, within bounds. Collective.

    Parameters
    ----------
    problem
        With any forward model, noise and prior, or no prior.
    bounds
        (lower, upper), each a number, a field or None. If the unknown has several parts, each is
        a list with an entry for each part; a single entry bounds the field alone.
    alpha
        As in `posterior`: Gaussian noise has the covariance Σ + α I.
    start
        An earlier estimate, or a value of the unknown; by default the prior's mean.
    radius
        Scales the radii of a `UniformSeries`, or else the bounds: a factor, or ``"discrepancy"``
        for the factor at which the misfit is what the noise makes expected.
    tolerance
        How far the cost may be above its minimum, relative to the cost. The default is 1e-10 for
        a linear model and 1e-9 for a nonlinear one.
    max_iterations
        A limit on `iterations`.
    checkpoint
        A path or a `Checkpoint`, in which the search keeps its state and from which it goes on.

    Raises
    ------
    ConvergenceError
        If the search stops short. Its `best` is the estimate so far.
    """
    if not isinstance(problem, Problem):
        raise InputError(f"map_estimate needs a Problem; got a {type(problem).__name__}.")
    forward, space = problem.forward, problem.forward.domain
    limits = read_bounds(space, bounds)
    is_unconstrained = problem.prior is None and not anywhere(space.comm, limits.is_finite)
    if is_unconstrained and forward.codomain.size < space.size:
        raise InputError(
            f"{forward.codomain.size} data cannot determine {space.size} unknowns. "
            "Give a prior or bounds."
        )
    choice = choose_alpha(problem, alpha)
    form = parametrise(problem.prior or Flat(space))
    objective = Objective(forward, likelihood(problem, choice.alpha), form, limits)
    if start is not None:
        start = start.point if isinstance(start, MapEstimate) else space.read(start, "start")
    search = Search(objective, start, radius, tolerance, max_iterations)
    objective, outcome = search.run(problem, checkpoint)
    estimate = _report(objective, replace(outcome, iterations=search.iterations), choice)
    if outcome.failure:
        raise ConvergenceError(
            f"The MAP estimate has not converged: {outcome.failure}. Its cost, "
            f"{estimate.cost:.8g}, may be {outcome.error:.2g} above the minimum. "
            "The best estimate so far is this error's `best`.",
            estimate,
        )
    return estimate


def _report(objective: Objective, outcome: Outcome, choice: Choice) -> MapEstimate:
    form, bounds, point = objective.form, objective.bounds, outcome.point
    domain, x = objective.forward.domain, form.unknown(point.theta)
    if not form.synthesis:
        sides = bounds.less(form.centre).sides(point.theta)
    else:
        sides = outcome.sides[-1] if objective.limits and outcome.sides else domain.zeros()
    on_limit = np.select([sides < 0, sides > 0], [bounds.lower, bounds.upper], x)
    is_near = np.abs(on_limit - x) <= 1e-6 * largest(domain.comm, np.abs(x) + np.abs(form.centre))
    x = bounds.clip(np.where(is_near, on_limit, x))
    sides = on_box = bounds.sides(x)
    value_on_bound = on_bound = domain.write(sides)
    if form.radii is not None:
        on_box = objective.box.sides(point.theta)
        on_bound = form.space.write(on_box)
    return MapEstimate(
        value=domain.write(x),
        cost=point.cost,
        misfit=point.misfit,
        error=float(outcome.error),
        on_bound=on_bound,
        value_on_bound=value_on_bound,
        is_strong_mode=not anywhere(domain.comm, sides.any() or on_box.any()),
        coefficients=form.space.write(point.theta) if form.is_series else None,
        iterations=outcome.iterations,
        alpha=choice.alpha,
        choice=choice,
        weight=objective.weight,
        radius=objective.radius,
        point=x,
    )
