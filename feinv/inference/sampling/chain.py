"""One Markov chain: its warm-up, and what it keeps of its draws."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feinv.core.checkpoint import Rows
from feinv.core.errors import ConvergenceError
from feinv.core.layout import Block
from feinv.core.random import Random
from feinv.core.sweeps import WIDEST
from feinv.inference.sampling.moves import propose
from feinv.inference.sampling.reference import Reference
from feinv.inference.sampling.target import Point, Target

BATCHES = 8
"""A chain keeps the moments of so many runs of its draws, for R-hat and the error of the mean."""

ACCEPTANCE = {"pcn": 0.25, "laplace": 0.3, "hmc": 0.8}
"""The methods, and the rate of acceptance that warm-up aims at."""

_WIDEST_ANGLE = np.pi / 2
_MOST_KICKS = 64
_MOST_STRETCH = 4.0
"""Paths are longer than a quarter turn where the posterior is wider than the reference."""

_REFITS = np.array([0.05, 0.1, 0.2, 0.4, 0.8])
"""The shares of warm-up after which the reference is fitted anew."""


@dataclass(frozen=True)
class Plan:
    """What each chain is to do; `keep` is the number of whole draws that it keeps."""

    method: str
    warmup: int
    draws: int
    keep: int

    @property
    def batch_starts(self) -> np.ndarray:
        return np.arange(BATCHES + 1) * self.draws // BATCHES


class Chain:
    """Its random numbers depend only on `random` and the iteration, so it can stop and go on.

    Attributes
    ----------
    fields
        Columns of the unknown: the mean of each batch, the sums of squares about those, and the
        draws that are kept.
    trace
        A row for each draw: the chance of acceptance, and then what `record` gives.
    """

    def __init__(
        self,
        target: Target,
        reference: Reference,
        plan: Plan,
        random: Random,
        record: Callable[[Point, Block], np.ndarray],
    ) -> None:
        self._target, self._plan, self._random, self._record = target, plan, random, record
        self._reference, self._point = reference, Point(reference.centre, np.inf)
        self._refits = set((_REFITS * plan.warmup).astype(int)) if plan.method != "pcn" else set()
        self._products = np.zeros((1 + 2 * len(reference.mean),) * 2)
        self._stock: tuple[int, Any, Any] = -1, None, None
        self._log_angle = self._mean_log_angle = 0.0
        self._age, self._stretch = 0, 1.0
        self.fields = target.domain.zeros(2 * BATCHES + plan.keep)
        self.trace = np.zeros((0, 0))

    @property
    def angle(self) -> float:
        """The step size."""
        return float(min(np.exp(self._log_angle), _WIDEST_ANGLE))

    def start(self, near: Block, spread: float) -> None:
        """Begin at a random point, drawn closer until the posterior is not far lower there."""
        target, reference = self._target, self._reference
        offset = spread * reference.deviation(target.prior.deviations(self._random, [0]))
        level = reference.potential(target.at(target.inside(near), gradient=False))
        slack = np.inf if self._plan.method == "pcn" else 10 + len(reference.mean)
        for scale in *0.5 ** np.arange(12), 0:
            self._point = target.at(
                target.inside(near + scale * offset), gradient=bool(self._refits)
            )
            if reference.potential(self._point) < level + slack:
                return
        raise ConvergenceError(
            "A chain cannot start: the model fails, or the data are impossible, at every point "
            "tried. Give start, or move the prior's mean."
        )

    def advance(self, iteration: int) -> None:
        plan, target = self._plan, self._target
        draw, (jitter, length, lot) = self._numbers(iteration)
        angle, kicks = self.angle, 0
        if plan.method == "hmc":  # random lengths, lest paths resonate or stick in narrow places
            angle *= 0.5 + jitter
            path = (0.5 + length) * _WIDEST_ANGLE * min(self._stretch, _MOST_STRETCH)
            kicks = min(max(round(path / angle), 1), _MOST_KICKS)
        velocity = self._reference.deviation(draw)
        point, chance = propose(target, self._reference, self._point, velocity, angle, kicks)
        if moved := lot < chance:
            self._point = point
        if iteration < plan.warmup:
            self._adapt(iteration, chance)
        else:
            self._keep(iteration - plan.warmup, chance, moved)

    def state(self) -> dict[str, Any]:
        return {
            "z": Rows(self._target.space, self._point.z),
            "fields": Rows(self._target.domain, self.fields),
            "mean": self._reference.mean,
            "shape": self._reference.shape,
            "products": self._products,
            "trace": self.trace,
            "tuning": [
                float(self._log_angle),
                float(self._mean_log_angle),
                self._age,
                self._stretch,
            ],
        }

    def resume(self, state: dict[str, Any]) -> None:
        self._point = self._target.at(state["z"], gradient=bool(self._refits))
        self._reference = self._reference.reshaped(state["mean"], state["shape"])
        self.fields, self._products, self.trace = state["fields"], state["products"], state["trace"]
        self._log_angle, self._mean_log_angle, self._age, self._stretch = state["tuning"]

    def _numbers(self, iteration: int) -> tuple[Block, np.ndarray]:
        """A draw of the prior and three uniform numbers. They are made a tile at a time."""
        tile, column = divmod(iteration, WIDEST)
        if tile != self._stock[0]:
            draws = range(tile * WIDEST, (tile + 1) * WIDEST)
            uniform = self._random.child("lots").uniform(np.arange(3, dtype=np.uint64), draws)
            self._stock = (
                tile,
                self._target.prior.deviations(self._random.child("moves"), draws),
                uniform,
            )
        return self._stock[1][:, [column]], self._stock[2][:, column]

    def _adapt(self, iteration: int, chance: float) -> None:
        """Robbins-Monro steps for the angle, which start afresh with each new reference."""
        self._age += 1
        miss = chance - ACCEPTANCE[self._plan.method]
        self._log_angle = min(
            self._log_angle + 2 * miss / np.sqrt(self._age), np.log(_WIDEST_ANGLE)
        )
        self._mean_log_angle += (self._log_angle - self._mean_log_angle) * 2 / (self._age + 1)
        if iteration + 1 == self._plan.warmup:
            self._log_angle = self._mean_log_angle
        if iteration > max(self._refits, default=-1):
            return
        if self._point.gradient is None:
            self._point = self._target.at(self._point.z, gradient=True)
        evidence = self._reference.evidence(self._point)
        self._products += np.outer(evidence, evidence)
        if iteration in self._refits:
            self._reference, self._stretch = self._reference.refitted(self._products)
            self._products[:], self._age = 0, 0

    def _keep(self, draw: int, chance: float, moved: bool) -> None:
        plan, x = self._plan, self._target.unknown(self._point.z)
        row = self._record(self._point, x) if moved or not draw else self.trace[draw - 1, 1:]
        if not draw:
            self.trace = np.zeros((plan.draws, 1 + len(row)))
        self.trace[draw, 0], self.trace[draw, 1:] = chance, row
        batch = ((draw + 1) * BATCHES - 1) // plan.draws
        change = x[:, 0] - self.fields[:, batch]
        self.fields[:, batch] += change / (draw + 1 - batch * plan.draws // BATCHES)
        self.fields[:, BATCHES + batch] += change * (x[:, 0] - self.fields[:, batch])
        if (kept := (draw + 1) * plan.keep // plan.draws) > draw * plan.keep // plan.draws:
            self.fields[:, 2 * BATCHES + kept - 1] = x[:, 0]
