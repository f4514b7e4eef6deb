"""Hyperparameters by maximum marginal likelihood."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.optimize import minimize

from feinv.core import checks
from feinv.core.errors import ConvergenceError, InputError
from feinv.core.gaussian import White
from feinv.core.layout import Block
from feinv.core.operator import Linear, Map, Operator
from feinv.core.parallel import smallest, total
from feinv.core.progress import Progress, log
from feinv.core.space import Euclidean
from feinv.inference import rules
from feinv.inference.alpha import linear_parts
from feinv.inference.family import PosteriorFamily, require_density
from feinv.inference.image import written_out
from feinv.inference.noise_parts import agree, probe, white_part
from feinv.inference.problem import Problem

_REACH = np.log(1e4)
"""A parameter that is not a scale stays within this factor of its starting value."""

_FEW_UNKNOWNS = 300

type Values = dict[str, float]


@dataclass(frozen=True)
class Tuning:
    """The most likely hyperparameters.

    Attributes
    ----------
    values, problem
        The parameters by name, and the problem that they give.
    log_evidence
        The log density of the data. Of two models for the same data, the higher is the better.
    is_interior
        False if the evidence still rises at the end of some parameter's range.
    evaluations
        The number of decompositions that the search took.
    """

    values: Values
    problem: Problem = field(repr=False)
    log_evidence: float
    is_interior: bool
    evaluations: int


def tune(
    build: Callable[..., Any], forward: Map | None = None, data: Any = None, /, **start: float
) -> Tuning:
    """Choose positive parameters of a linear Gaussian problem by their evidence. Collective.

    Parameters
    ----------
    build
        A function from keyword parameters to a `Problem`. If `forward` and `data` follow, it
        returns a prior instead, and the standard deviation ``noise`` is one more parameter.
    **start
        Starting values. A parameter of `build` that has no default and is not named starts at 1.

    Notes
    -----
    A parameter that only scales the noise, or only the prior, is recognised as such and read off
    one decomposition; it needs no good start. Each trial of the others costs a few posteriors.

    Examples
    --------
    >>> tune(partial(MaternField, V), forward, readings).values  # doctest: +SKIP
    {'std': 0.93, 'length': 0.31, 'noise': 0.0102}
    """
    if not callable(build):
        raise InputError(f"tune needs a function of the parameters; got a {type(build).__name__}.")
    values = {name: checks.positive(name, v) for name, v in (_required(build) | start).items()}
    if forward is not None:
        values.setdefault("noise", 1.0)

    def make(values: Values) -> Problem:
        if forward is None:
            problem = build(**values)
        else:
            prior = build(**{name: value for name, value in values.items() if name != "noise"})
            problem = Problem(forward, data, values["noise"], prior)
        if not isinstance(problem, Problem):
            raise InputError(
                f"build returned a {type(problem).__name__}, not a Problem. "
                "To tune a prior, call tune(build, forward, data)."
            )
        if not isinstance(problem.forward, Operator):
            raise InputError("tune needs a linear forward model.")
        return problem

    scales = _scales(make, values)
    shapes = [name for name in values if name not in [name for name, _ in scales.values()]]
    trials: list[tuple[float, bool, Values]] = []

    def deviance(logs: np.ndarray) -> float:
        trial = values | {n: values[n] * np.exp(x) for n, x in zip(shapes, logs, strict=True)}
        least, factors, is_interior = _profile(make(trial), set(scales))
        trial |= {n: trial[n] * factors[part] ** (1 / power) for part, (n, power) in scales.items()}
        trials.append((least, is_interior and bool(np.all(np.abs(logs) < _REACH - 0.05)), trial))
        progress.advance(note=f"log evidence {-least / 2:.2f}")
        return least

    with Progress("hyperparameters") as progress:
        _minimise(deviance, len(shapes))
    least, is_interior, best = min(trials, key=lambda trial: trial[0])
    best = {name: float(value) for name, value in best.items()}
    if not is_interior:
        log.warning("The evidence has no interior optimum: the data do not determine %s.", best)
    return Tuning(best, make(best), float(-least / 2), is_interior, len(trials))


def _required(build: Callable[..., Any]) -> Values:
    parameters = inspect.signature(build).parameters.values()
    named = (p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
    return {p.name: 1.0 for p in named if p.default is p.empty}


def _minimise(deviance: Callable[[np.ndarray], float], count: int) -> None:
    if not count:
        deviance(np.zeros(0))
        return
    options = {"initial_tr_radius": 1.0, "final_tr_radius": 0.02, "maxfev": 100 * count}
    bounds = [(-_REACH, _REACH)] * count
    result = minimize(deviance, np.zeros(count), method="COBYQA", bounds=bounds, options=options)
    if not result.success:
        raise ConvergenceError(f"The search for hyperparameters has failed: {result.message}")


def _profile(problem: Problem, free: set[str]) -> tuple[float, Values, bool]:
    """The least −2 log evidence over factors on the `free` covariances, and those factors.

    With the noise whitened, the data have covariance b (K Ω K* + α), for a factor b on the prior
    and α b on the noise. So this is a search for α, in which b is explicit.
    """
    forward, prior, noise, residual = linear_parts(problem)
    require_density(noise)
    space, white = forward.codomain, white_part(noise, forward.codomain)
    if smallest(space.comm, white.variances) <= 0:
        raise InputError("tune needs noise whose covariance can be inverted.")
    stds = np.sqrt(white.variances)
    whiten = Linear(
        space, space, lambda y: white.rotate(y) / stds, lambda y: white.restore(y / stds)
    )
    forward, residual = _shortened(whiten.after(forward), whiten.apply(residual))
    family = PosteriorFamily(forward, prior, White(forward.codomain, 0), residual)
    dropped = space.size - forward.codomain.size
    constant = total(space.comm, np.log(2 * np.pi * white.variances).sum())

    def prior_factors(alphas: np.ndarray) -> np.ndarray:
        if "prior" not in free:
            return np.ones_like(alphas)
        return family.reduction.quadratics(alphas) / space.size if "noise" in free else 1 / alphas

    def deviances(_: Any, alphas: np.ndarray) -> np.ndarray:
        b, reduction = prior_factors(alphas), family.reduction
        spread = (
            reduction.log_determinants(alphas) + dropped * np.log(alphas) + space.size * np.log(b)
        )
        return reduction.quadratics(alphas) / b + spread + constant

    if "prior" in free and not forward.codomain.norms(residual)[0]:
        raise InputError("The prior's mean fits the data exactly, so they have no scale to find.")
    choice = rules.Choice(1.0)
    if free:
        choice = rules.search(
            family, rules.Rule("likelihood", "", deviances, needs_traces=True, margin=3)
        )
    elif not family.resolve(np.ones(1), traces=True):
        raise ConvergenceError("The data inform too many directions to find their evidence.")
    alphas = np.array([choice.alpha])
    b = prior_factors(alphas)[0]
    return deviances(None, alphas)[0], {"prior": b, "noise": b * choice.alpha}, choice.is_interior


def _shortened(forward: Operator, residual: Block) -> tuple[Operator, Block]:
    """Far more data than unknowns are rotated so that all but a few are zero, and those dropped."""
    X, Y = forward.domain, forward.codomain
    if not Y.is_euclidean or X.size > min(_FEW_UNKNOWNS, Y.size / 10):
        return forward, residual
    own = np.linalg.qr(np.hstack([written_out(forward.apply, X), residual]), "r")
    triangle = np.linalg.qr(np.vstack(X.comm.allgather(own)), "r")
    short, matrix = Euclidean(len(triangle), X.comm), triangle[:, :-1]
    return Linear(
        X,
        short,
        lambda x: matrix[short.owned] @ X.gather(x),
        lambda y: matrix.T[X.owned] @ short.gather(y),
    ), triangle[short.owned, -1:]


def _scales(make: Callable[[Values], Problem], values: Values) -> dict[str, tuple[str, float]]:
    """For "noise" and "prior": a parameter of which that covariance alone is a power, if any."""
    problem = make(values)
    base = _fingerprint(problem)
    domain, codomain = problem.forward.domain, problem.forward.codomain
    spaces = {part: domain if part in ("prior", "mean") else codomain for part in base}

    def power(name: str, factor: float) -> tuple[str, float] | None:
        other = make(values | {name: factor * values[name]})
        if (other.forward.domain, other.forward.codomain) != (domain, codomain):
            return None
        marks = _fingerprint(other)
        changed = [p for p in base if not agree(spaces[p], base[p], marks[p], 1e-8)]
        if changed not in (["noise"], ["prior"]):
            return None
        space, old, new = spaces[changed[0]], base[changed[0]], marks[changed[0]]
        ratio = (space.dots(old, new) / space.dots(old, old))[0]
        is_multiple = agree(space, new, ratio * old, 1e-8)
        return (changed[0], round(np.log(ratio) / np.log(factor), 6)) if is_multiple else None

    scales: dict[str, tuple[str, float]] = {}
    for name in values:
        if (found := power(name, 0.5)) and found == power(name, 0.25):
            scales.setdefault(found[0], (name, found[1]))
    return scales


def _fingerprint(problem: Problem) -> dict[str, Block]:
    forward, prior, noise, _ = linear_parts(problem)
    spread = probe(prior.space)
    return {
        "noise": noise.covariance(probe(noise.space)),
        "prior": prior.covariance(spread),
        "mean": prior.centre,
        "forward": forward.apply(spread),
        "data": problem.data,
    }
