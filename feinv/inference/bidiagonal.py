"""The leading singular system of an operator, by Golub and Kahan's process."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feinv.core import checks
from feinv.core.errors import ConvergenceError, InputError
from feinv.core.layout import Block
from feinv.core.operator import Map, Operator
from feinv.core.progress import Progress
from feinv.core.random import Random
from feinv.core.space import Space

_MOST_COLUMNS = 2500
_MOST_BYTES = 4e9
_ROUNDING = 1e-14
_PROBES = 8


@dataclass(frozen=True)
class SingularSystem:
    """K right[j] = values[j] left[j], with orthonormal vectors and falling values.

    `coefficients` holds ⟨data, left[j]⟩ if data were given; `plot` then draws Picard's plot.
    """

    values: np.ndarray
    left: list[Any] = field(repr=False)
    right: list[Any] = field(repr=False)
    coefficients: np.ndarray | None = None


def singular_system(K: Operator, count: int = 20, *, data: Any = None) -> SingularSystem:
    """The `count` largest singular values and their vectors; fewer if K has fewer. Collective."""
    count = checks.whole_number("count", count)
    process = Bidiagonal(K)
    y = None if data is None else K.codomain.read(data, "data")
    process.find_leading(count, 1e-11)
    values = process.values[:count]
    count = int(np.sum(values > 10 * _ROUNDING * values.max(initial=0)))
    left, right = process.left()[:, :count], process.right(np.eye(process.values.size, count))
    # The sign of a pair is arbitrary; this one is the same on any number of ranks.
    signs = np.sign(K.domain.pair(Random("sign").uniform(K.domain.keys, [0]), right))
    left, right = left * signs, right * signs
    return SingularSystem(
        values[:count],
        [K.codomain.write(column[:, None]) for column in left.T],
        [K.domain.write(column[:, None]) for column in right.T],
        None if y is None else K.codomain.pair(K.codomain.to_dual(y), left)[0],
    )


class Bidiagonal:
    """K V = U B, for orthonormal U and V that grow from the data and from random probes.

    The singular system of the small matrix B gives any spectral filter of K applied to the data,
    in about as many steps as conjugate gradients would take.

    Attributes
    ----------
    values, coefficients, rest
        The singular values of B, the data's coefficients for them, and the square of what is left.
    """

    def __init__(self, K: Map, data: Any = None) -> None:
        if not isinstance(K, Operator):
            raise InputError(f"K must be a linear feinv model; got a {type(K).__name__}.")
        self.K = K
        columns = int(_MOST_BYTES / 8 / (K.domain.size + K.codomain.size))
        self._most = max(min(_MOST_COLUMNS, columns), 128)
        self._data = K.codomain.zeros(0) if data is None else K.codomain.read(data, "data")
        self.restart()

    def restart(self) -> None:
        """Begin from the data alone, since probes widen every later step."""
        K, y = self.K, self._data
        self._U, self._V = (_Orthonormal(s, self._most + 64) for s in (K.codomain, K.domain))
        self._front = self._U.add(y, 0.0)
        self._size = K.codomain.norms(y).sum() if y.shape[1] else 0.0
        self._B = np.zeros((self._U.count, 0))
        self._scale, self._drawn = 0.0, 0
        self.latest = np.inf
        """How far K stretches the newest random directions, which estimates what is left of it."""
        self._decompose()

    @property
    def rank(self) -> int:
        return self._V.count

    @property
    def is_exhausted(self) -> bool:
        return not self._front.shape[1]

    def left(self) -> Block:
        return self._U.columns @ self._left

    def right(self, coefficients: np.ndarray) -> Block:
        """The combinations of the right singular vectors with these columns of coefficients."""
        return self._V.columns @ (self._right @ coefficients)

    def converge(self, gains: Callable[[np.ndarray], np.ndarray], tolerance: float) -> bool:
        """Grow until the solutions, with coefficients `gains`(values) times the data's, settle."""

        def solutions() -> np.ndarray:
            return self._right @ (gains(self.values) * self.coefficients[:, None])

        with Progress("Golub-Kahan steps") as progress:
            while not self.is_exhausted:
                before = solutions()
                if not self._advance(progress):
                    return False
                change = solutions()
                sizes = np.linalg.norm(change, axis=0)
                change[: len(before)] -= before
                rounding = _ROUNDING * self._scale * gains(self.values).max(axis=0, initial=0)
                if np.all(np.linalg.norm(change, axis=0) <= (tolerance + rounding) * sizes):
                    break
        return True

    def find_above(self, least: float) -> bool:
        """Grow until all singular values above `least` are found, whatever the data hold."""
        with Progress("singular values") as progress:
            while self.latest > least:
                if not self._advance(progress, probing=True):
                    return False
        return True

    def find_leading(self, count: int, tolerance: float) -> None:
        with Progress("singular values") as progress:
            while self.latest > 0:
                before = self.values[:count]
                if not self._advance(progress, probing=True):
                    raise ConvergenceError(f"The {count} largest singular values have not settled.")
                change = self.values[: len(before)] - before
                if len(before) == count and change.max() <= tolerance * before[0]:
                    break

    def leftover(self) -> float:
        """An unbiased estimate of the sum of the squared singular values not yet found."""
        space = self.K.domain
        probes = space.to_primal(space.white_noise(Random("leftover"), range(2 * _PROBES)))
        return float(np.mean(self.K.codomain.norms(self.K.apply(self._V.deflate(probes))) ** 2))

    def _advance(self, progress: Progress, *, probing: bool = False) -> bool:
        """Grow by about a quarter, unless that would pass the limit."""
        if self.rank >= self._most:
            return False
        goal = min(self.rank + self.rank // 4 + 6, self._most)
        while self.rank < goal:
            if is_fresh := probing and self._front.shape[1] < _PROBES:
                self._front = np.hstack([self._front, self._probes(_PROBES - self._front.shape[1])])
            stretch = self._step() if self._front.shape[1] else 0.0
            progress.advance()
            if probing and not (stretch or is_fresh):
                continue  # a singular value may be repeated more often than there are probes
            self.latest = stretch if probing else self.latest
            if not stretch:
                break
        self._decompose()
        return True

    def _step(self) -> float:
        space = self.K.codomain
        new = self._V.add(self.K.apply_adjoint(self._front), _ROUNDING * self._scale)
        if not new.shape[1]:
            self._front = space.zeros(0)
            return 0.0
        images = self.K.apply(new)
        stretch = space.norms(images).max()
        self._scale = max(self._scale, stretch)
        self._front = self._U.add(images, _ROUNDING * self._scale)
        taller = np.pad(self._B, [(0, self._front.shape[1]), (0, 0)])
        self._B = np.hstack([taller, space.pair(self._U.columns, space.to_dual(images))])
        return stretch

    def _probes(self, count: int) -> Block:
        space, draws = self.K.codomain, range(self._drawn, self._drawn + count)
        self._drawn += count
        probes = space.to_primal(space.white_noise(Random("probes"), draws))
        return probes / space.norms(probes)

    def _decompose(self) -> None:
        self._left, self.values, right = np.linalg.svd(self._B, full_matrices=False)
        self._right, data = right.T, self._size * np.eye(len(self._B), 1)[:, 0]
        self.coefficients = self._left.T @ data
        self.rest = float(np.sum((data - self._left @ self.coefficients) ** 2))


class _Orthonormal:
    """Orthonormal primal columns, by Gram and Schmidt's process."""

    def __init__(self, space: Space, most: int) -> None:
        self._space, self.count = space, 0
        self._store = np.empty((space.local_size, min(most, space.size)), order="F")

    @property
    def columns(self) -> Block:
        return self._store[:, : self.count]

    def deflate(self, block: Block, latest: int = 0) -> Block:
        """The block less its parts along all columns, or along so many of the latest."""
        columns = self.columns[:, -latest:]
        return block - columns @ self._space.pair(columns, self._space.to_dual(block))

    def add(self, block: Block, least: float) -> Block:
        """Append each column's new part if its norm is above `least`; return those appended."""
        space, start = self._space, self.count
        for column in block.T:
            # All but rounding errors lie along the latest columns, so one full pass mostly does.
            new = self.deflate(column[:, None].copy(), 2 * _PROBES)
            size = space.norms(new)[0]
            for _ in range(2):
                new = self.deflate(new)
                before, size = size, space.norms(new)[0]
                if size > before / 2:
                    break
            if not np.isfinite(size):
                raise InputError("The forward model gave NaN or infinite values.")
            if size > max(least, before / 2) and self.count < self._store.shape[1]:
                self._store[:, self.count] = new[:, 0] / size
                self.count += 1
        return self.columns[:, start:].copy()
