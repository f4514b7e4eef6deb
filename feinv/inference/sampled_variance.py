"""The posterior variance where the data inform too many directions for a low-rank update.

Three unbiased estimates are combined at each node, with weights by their precision:

- the mean square of posterior draws. It always works, but needs 1,250 solves for 2 %;
- the variance given the Krylov basis, less the mean square of what the rest of the data take off
  those draws. It is sharp where the basis has caught most;
- the covariance times sparse vectors of random signs. It is sharp where correlations are short,
  as they are when the data inform many directions.
"""

from functools import cache
from typing import Any

import numpy as np

from feinv.core.gaussian import STD_ERROR, batches, row_squares
from feinv.core.layout import Block
from feinv.core.parallel import largest
from feinv.core.progress import Progress
from feinv.core.random import Random
from feinv.core.sweeps import WIDEST
from feinv.inference.basis import KrylovBasis
from feinv.inference.colouring import COLOURS, Colouring

type Estimate = tuple[Block, Block]
"""A value for each node, and its squared standard error."""

_MOST_ROUNDS = 5

_BIAS = 1e-3
"""The relative error in the variance that unfinished solves may leave."""


def sampled_variance(
    basis: KrylovBasis, max_iterations: int = 10_000, std_error: float = STD_ERROR
) -> tuple[Block, Block]:
    """The variance and its standard error. Collective.

    Work goes on until the root of the variance has the relative error `std_error` at every node.
    """
    space, random = basis.prior.space, Random("sampled variance")
    draws = _Draws(basis, random.child("draws"), max_iterations)
    rounds: list[Estimate] = []
    coordinates: Any = getattr(space, "coordinates", None)
    colouring = cache(lambda: Colouring(space, coordinates))
    with Progress("standard deviation") as progress:
        draws.add()
        sizes = np.sqrt(draws.squares / draws.count)
        may_probe, before = coordinates is not None and space.size > COLOURS, np.inf
        while True:
            variance, error, needed = draws.combined(_mean(rounds), 2 * std_error)
            if needed <= 0:
                return variance, error
            if may_probe:
                may_probe = needed > COLOURS and before - needed > COLOURS / 2
                may_probe, before = may_probe and len(rounds) < _MOST_ROUNDS, needed
            if may_probe:
                chance = random.child(len(rounds))
                rounds.append(_probe(basis, colouring(), sizes, chance, max_iterations))
            else:
                draws.add()
            progress.advance(COLOURS if may_probe else WIDEST, f"at most {needed:.0f} to go")


class _Draws:
    """Sums of squares of posterior draws x, and of the part e that the basis leaves in them.

    x + e is a draw given the basis alone, whose variance is known, and e is independent of x.
    """

    def __init__(self, basis: KrylovBasis, random: Random, max_iterations: int) -> None:
        self._basis, self._random, self._max_iterations = basis, random, max_iterations
        prior = basis.prior
        self.count, self.squares, self._rests = 0, prior.space.zeros(), prior.space.zeros()
        before, error = prior.variance
        self._known = before - row_squares(basis.gains)
        self._doubt = error**2 + (prior.variance_accuracy * before) ** 2

    def add(self) -> None:
        basis, draws = self._basis, range(self.count, self.count + WIDEST)
        x = basis.prior.deviations(self._random.child("prior"), draws)
        data = basis.forward.apply(x) + basis.noise.deviations(self._random.child("noise"), draws)
        # What a solve misses is independent of the draw, and spread over the informed directions.
        seen, rest = _explained(basis, data, _BIAS * max(basis.rank, 1), self._max_iterations)
        self.squares += row_squares(x - seen - rest)
        self._rests += row_squares(rest)
        self.count += WIDEST

    def combined(self, probed: Estimate | None, goal: float) -> tuple[Block, Block, float]:
        """The variance, its standard error, and the further draws that would meet the goal."""
        plain, rest = self.squares / self.count, self._rests / self.count
        unit = np.where(plain > 0, plain, 1)  # so that no square overflows
        values = np.array([plain, self._known - rest, probed[0] if probed else plain]) / unit
        variance, rest, doubt = np.ones_like(unit), rest / unit, self._doubt / unit**2 + 1e-30
        probe_weight = 1 / (probed[1] / unit**2 + 1e-30) if probed else 0 * unit
        for _ in range(3):  # the error of a mean square follows from the variance itself
            errors = 2 * variance**2 / self.count, 2 * rest**2 / self.count + doubt
            weights = np.array([1 / errors[0], 1 / errors[1], probe_weight])
            variance = np.maximum((weights * values).sum(axis=0) / weights.sum(axis=0), 0.1)
        precision = weights.sum(axis=0)
        shortfall = ((goal * variance) ** -2 - precision) / (precision - probe_weight)
        scale = np.where(plain > 0, plain, 0)
        needed = self.count * largest(self._basis.space.comm, shortfall[plain > 0])
        return scale * variance, scale / np.sqrt(precision), needed


def _probe(
    basis: KrylovBasis, colouring: Colouring, sizes: Block, random: Random, max_iterations: int
) -> Estimate:
    """(C v)ᵢ/vᵢ, for the v that is ±1/sizes on the nodes of i's colour and zero elsewhere.

    Its error is what the far nodes of that colour add. Every other colour that is absent around i
    gives an independent sample of such an error.
    """
    space = basis.prior.space
    colours, is_absent = colouring.draw(random.child("colours"))
    signs = np.sign(random.child("signs").uniform(space.keys, [0]) - 0.5)
    heights = signs / np.where(sizes > 0, sizes, np.inf)
    own, strays = space.zeros(), space.zeros()
    for batch in batches(COLOURS):
        is_own = colours[:, None] == batch
        spread = basis.prior.covariance(is_own * heights)
        missed = _BIAS * space.size / COLOURS
        spread = spread - sum(
            _explained(basis, basis.forward.apply(spread), missed, max_iterations)
        )
        own += np.sum(spread * is_own, axis=1, keepdims=True)
        strays += row_squares(spread * is_absent[:, batch])
    return own * signs * sizes, strays * sizes**2 / is_absent.sum(axis=1, keepdims=True)


def _mean(rounds: list[Estimate]) -> Estimate | None:
    if not rounds:
        return None
    values, squared_errors = np.mean(rounds, axis=0)
    return values, squared_errors / len(rounds)


def _explained(
    basis: KrylovBasis, data: Block, missed: float, max_iterations: int
) -> tuple[Block, Block]:
    """C Kᵀ S⁻¹ data, as the basis's part and the rest.

    A column's residual may have the squared norm `missed`, in units of the noise.
    """
    coordinates = basis.space.pair(basis.directions, data)
    data = data - basis.images @ coordinates
    size = basis.space.dots(basis.floor.precision(data), data).mean()
    weights, _ = basis.solve(data, np.sqrt(missed / max(size, missed)), max_iterations)
    return basis.gains @ coordinates, basis.gain(weights)
