"""Rules that choose α from the data, for any family of regularised solutions."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feinv.core import checks
from feinv.core.errors import ConvergenceError
from feinv.core.progress import log
from feinv.core.space import Space

_PER_DECADE = 6
_CHEAP_RANK, _COSTLY_RANK = 96, 500
"""A search looks for better optima at all α below the first rank, and at none above the second."""


class Family(ABC):
    """Solutions for all α. H maps the data to their fit, and e is the data less the fit."""

    space: Space
    """Of the data."""

    @property
    @abstractmethod
    def rank(self) -> int:
        """The number of directions found so far."""

    @property
    @abstractmethod
    def limits(self) -> tuple[float, float]:
        """The least and the greatest α worth trying."""

    @abstractmethod
    def resolve(self, alphas: np.ndarray, *, traces: bool) -> bool:
        """Make the solutions accurate at these α, and traces too if asked; False if too costly."""

    @abstractmethod
    def residuals(self, alphas: np.ndarray) -> np.ndarray:
        """‖e‖²."""

    @abstractmethod
    def norms(self, alphas: np.ndarray) -> np.ndarray:
        """The squared norm that α penalises."""

    @abstractmethod
    def misfits(self, alphas: np.ndarray) -> np.ndarray:
        """The squared size of e over the expected squared size of the noise."""

    @abstractmethod
    def absorbed(self, alphas: np.ndarray) -> np.ndarray:
        """The share of the noise that H passes into the fit."""

    @abstractmethod
    def deviances(self, alphas: np.ndarray) -> np.ndarray:
        """−2 log of the marginal likelihood."""


@dataclass(frozen=True)
class Choice:
    """An α, and the curve from which a rule chose it.

    Attributes
    ----------
    rule
        None if α was given, or is 0 by default; the curve is then empty.
    is_interior
        False if the rule has no optimum inside the range searched.
    alphas, criterion, residuals, norms
        The values of α that were tried, and at each the rule's criterion, ‖y − K x‖ and the norm
        that α penalises.
    """

    alpha: float
    rule: str | None = None
    is_interior: bool = True
    alphas: np.ndarray = field(default_factory=lambda: np.zeros(0), repr=False)
    criterion: np.ndarray = field(default_factory=lambda: np.zeros(0), repr=False)
    residuals: np.ndarray = field(default_factory=lambda: np.zeros(0), repr=False)
    norms: np.ndarray = field(default_factory=lambda: np.zeros(0), repr=False)


@dataclass(frozen=True)
class Rule:
    """A criterion as a function of α, and how to pick an index from its values on a grid."""

    name: str
    label: str
    criterion: Callable[[Any, np.ndarray], np.ndarray]
    pick: Callable[[np.ndarray], int | np.integer] = np.argmin
    needs_traces: bool = False
    margin: float = 10
    """A costly search ends once it has looked this factor below its optimum."""
    fallback: Callable[[Family, np.ndarray], int] | None = None
    """What to pick instead of an end of the range."""


def _curvature(family: Family, alphas: np.ndarray, step: float = 0.05) -> np.ndarray:
    """Of the curve (log ‖e‖, log ‖x‖), by central differences in log α."""
    around = np.outer(np.exp([-step, 0, step]), alphas).ravel()
    x, y = (np.log(f(around)).reshape(3, -1) / 2 for f in (family.residuals, family.norms))
    (dx, ddx), (dy, ddy) = (((z[2] - z[0]) / 2, z[2] - 2 * z[1] + z[0]) for z in (x, y))
    speed = np.hypot(dx, dy)
    # Where the curve has all but stopped, its differences are rounding errors.
    return np.where(speed > 1e-4 * step, (dx * ddy - dy * ddx) / speed**3, 0)


def _corner(curvatures: np.ndarray) -> int:
    """The sharpest bend of an L; without one, the end of the range."""
    before, here, after = curvatures[:-2], curvatures[1:-1], curvatures[2:]
    peaks = np.where((here >= before) & (here >= after) & (before * after != 0), here, 0)
    if peaks.max() > 0:
        return int(peaks.argmax()) + 1
    return 0 if curvatures[0] >= curvatures[-1] else len(curvatures) - 1


def _last_within_noise(misfits: np.ndarray) -> int:
    return int(np.flatnonzero(misfits <= 1).max(initial=0))


def last_near_least(misfits: np.ndarray, slack: float) -> int:
    """If no fit is as close as the noise allows, the closest shows how large the noise is."""
    return _last_within_noise(misfits / max((1 + slack) * misfits.min(), 1))


def _cross_validation(family: Family, alphas: np.ndarray) -> np.ndarray:
    left = 1 - family.absorbed(alphas)
    return np.where(left > 1e-9, family.misfits(alphas) / left**2, np.inf)


RULES = {
    rule.name: rule
    for rule in (
        Rule(
            "residual", "‖y − K x‖² / α", lambda f, alphas: f.residuals(alphas) / alphas, margin=1e4
        ),
        Rule("lcurve", "curvature", _curvature, _corner, margin=1e4),
        Rule(
            "discrepancy",
            "misfit / noise",
            lambda f, a: f.misfits(a),
            _last_within_noise,
            margin=1,
            fallback=lambda f, misfits: last_near_least(misfits, np.sqrt(2 / f.space.size)),
        ),
        Rule("gcv", "cross-validation score", _cross_validation, needs_traces=True),
        Rule("likelihood", "−2 log evidence", lambda f, a: f.deviances(a), needs_traces=True),
    )
}


def named(name: str, value: str) -> Rule:
    return RULES[checks.one_of(f"A rule for {name}", value, RULES)]


def choose(family: Family, rule: Rule) -> Choice:
    """The rule's α, with a line in the log."""
    choice = search(family, rule)
    if choice.is_interior:
        log.info('The rule "%s" chose alpha = %.3g.', rule.name, choice.alpha)
    else:
        log.warning(
            'The rule "%s" finds no interior optimum for alpha between %.3g and %.3g, and takes '
            "%.3g. Plot the curve, try another rule, or give alpha.",
            rule.name,
            *choice.alphas[[0, -1]],
            choice.alpha,
        )
    return choice


def search(family: Family, rule: Rule) -> Choice:
    """Try smaller and smaller α, which cost more and more, until the optimum is well inside."""
    top = family.limits[1]
    alphas = np.zeros(0)
    for decades in itertools.count(1):
        wider = top * 10 ** (np.arange(-decades * _PER_DECADE, 1) / _PER_DECADE)
        if not family.resolve(wider, traces=rule.needs_traces):
            log.warning("The Krylov basis is full, so alpha stays above %.3g.", 10 * wider[0])
            break
        alphas = wider[wider >= 0.99 * family.limits[0]]
        if wider[0] < 1.01 * family.limits[0]:
            break
        if family.rank >= _CHEAP_RANK or rule.margin == 1:
            best = int(rule.pick(_values(family, rule, alphas)))
            margin = rule.margin if family.rank < _COSTLY_RANK else 1
            if best < len(alphas) - 1 and alphas[best] > margin * alphas[0]:
                break
            if family.rank >= _COSTLY_RANK and rule.margin > 10:
                break  # such a rule may well have no optimum, however far the search goes
    if not len(alphas):
        raise ConvergenceError(
            f'The data inform too many directions for the rule "{rule.name}". '
            'Give alpha, or take "lcurve", which needs few of them.'
        )
    values = _values(family, rule, alphas)
    best = int(rule.pick(values))
    is_interior = 0 < best < len(alphas) - 1
    if rule.fallback and not is_interior:
        best = rule.fallback(family, values)
    alpha = _zoom(family, rule, alphas, best) if is_interior else alphas[best]
    curve = np.sqrt(family.residuals(alphas)), np.sqrt(np.abs(family.norms(alphas)))
    return Choice(float(alpha), rule.name, is_interior, alphas, values, *curve)


def _zoom(family: Family, rule: Rule, alphas: np.ndarray, best: int) -> float:
    for _ in range(5):
        alphas = np.geomspace(alphas[best - 1], alphas[best + 1], 9)
        best = int(np.clip(rule.pick(_values(family, rule, alphas)), 1, 7))
    return alphas[best]


def _values(family: Family, rule: Rule, alphas: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):  # data that the prior's mean fits exactly
        return rule.criterion(family, alphas)
