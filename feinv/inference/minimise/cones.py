"""The non-smooth terms as cones, each with a slack s and a multiplier v inside it.

A Newton step towards s ∘ v = μ makes the change of a term's gradient an affine function of the
change Δz of its argument: W Δz plus a constant. All methods are local to the rank.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy import sparse

from feinv.core.layout import Block
from feinv.core.terms import Counts, Limits, Norms


class Cone(ABC):
    count: int
    """The number of products s ∘ v that go to zero."""

    @abstractmethod
    def weights(self) -> sparse.sparray:
        """W."""

    @abstractmethod
    def aim(self, mu: float, correction: float) -> Block:
        """Aim at μ, and return the gradient after the step if Δz were 0.

        Allow for this share of the second-order error of the last direction (Mehrotra, 1992).
        """

    @abstractmethod
    def follow(self, change: Block) -> float:
        """Take the direction in which Δz is `change`; return 1/(the step to the boundary)."""

    @abstractmethod
    def products(self, length: float) -> float:
        """The sum of those products after a step of this length."""

    @abstractmethod
    def advance(self, length: float) -> None: ...

    @abstractmethod
    def sides(self) -> Block:
        """As in `Step`, judged by whether the last direction shrinks s faster than v."""

    def gap(self) -> float:
        """The term's share of the duality gap."""
        return self.products(0.0)

    def violation(self) -> float:
        """How far the term's argument is outside its limits, relative to the first slacks."""
        return 0.0


class HalfLines(Cone):
    """s = sign (z[rows] − limit) ≥ 0, at the cost price·s − counts·log s. s may start elsewhere."""

    def __init__(self, term: Limits | Counts, z: Block, reach: Block, mu: float) -> None:
        self._size = len(z)
        if isinstance(term, Counts):
            self._rows, self._signs = np.arange(len(z)), np.ones(len(z))
            self._counts, self._price = term.counts[:, 0], 1.0
            distance = (z + term.background)[:, 0]
            self._s = np.maximum(distance, self._counts + min(mu, 1.0))
        else:
            below, above = (np.flatnonzero(np.isfinite(x)) for x in (term.lower, term.upper))
            self._rows = np.append(below, above)
            self._signs = np.repeat([1.0, -1.0], [len(below), len(above)])
            self._counts, self._price = np.zeros(len(self._rows)), 0.0
            distance = np.append((z - term.lower)[below], (term.upper - z)[above])
            half = (term.upper - term.lower) / 2
            least = np.where(half > 0, np.minimum(reach, half), reach)
            self._s = np.maximum(distance, least[self._rows, 0])
        self._v = (self._counts + mu) / self._s
        self._shortfall, self._first = distance - self._s, self._s
        self._ds = self._dv = self._pull = np.zeros_like(self._s)
        self._is_pure = self._counts == 0
        self.count = int(self._is_pure.sum())

    def weights(self) -> sparse.sparray:
        return sparse.diags_array(self._by_row(self._v / self._s)[:, 0], shape=(self._size,) * 2)

    def aim(self, mu: float, correction: float) -> Block:
        self._pull = (self._counts + mu - correction * self._ds * self._dv) / self._s
        multiplier = self._pull - self._v / self._s * self._shortfall
        return self._by_row(self._signs * (self._price - multiplier))

    def follow(self, change: Block) -> float:
        self._ds = self._signs * change[self._rows, 0] + self._shortfall
        self._dv = self._pull - self._v - self._v / self._s * self._ds
        return np.max([-self._ds / self._s, -self._dv / self._v], initial=0)

    def products(self, length: float) -> float:
        return ((self._s + length * self._ds) * (self._v + length * self._dv)) @ self._is_pure

    def gap(self) -> float:
        counts = self._counts[~self._is_pure]
        excess = (self._s * self._v)[~self._is_pure] / counts - 1
        unmet = np.abs(self._shortfall) @ self._v
        return self.products(0.0) + counts @ (excess - np.log1p(excess)) + unmet

    def violation(self) -> float:
        return np.max(-(self._s + self._shortfall) / self._first, initial=0)

    def advance(self, length: float) -> None:
        self._s, self._v = self._s + length * self._ds, self._v + length * self._dv
        self._shortfall = (1 - length) * self._shortfall

    def sides(self) -> Block:
        is_active = self._is_pure & (self._ds / self._s < self._dv / self._v)
        below, above = (self._by_row(is_active * (self._signs == sign)) for sign in (1, -1))
        return np.where(below > 0, -1.0, above)

    def _by_row(self, values: np.ndarray) -> Block:
        return np.bincount(self._rows, values, self._size).astype(float)[:, None]


class SecondOrder(Cone):
    """s = (t, z) with t ≥ ‖z‖, and v = (weight, −gradient), in the Nesterov-Todd scaling.

    Arrays have a column for each norm, and the scalar part in row 0.
    """

    def __init__(self, term: Norms, z: Block, mu: float) -> None:
        runs = (z - term.centre).reshape(-1, term.width).T
        self._s = np.vstack([mu / term.weights + 2 * np.linalg.norm(runs, axis=0), runs])
        self._v = np.vstack([term.weights, np.zeros_like(runs)])
        self._ds = self._dv = self._pull = np.zeros_like(self._s)
        self.count = len(term.weights)
        self._rescale()

    def _rescale(self) -> None:
        """The scaling W = η W(w), for which W v = W⁻¹ s, and the blocks of the weights."""
        size_s, size_v = np.sqrt(_determinant(self._s)), np.sqrt(_determinant(self._v))
        s, v = self._s / size_s, self._v / size_v
        self._w = (s + _mirror(v)) / np.sqrt(2 + 2 * _dot(s, v))
        self._eta = np.sqrt(size_s / size_v)
        length = np.linalg.norm(self._w[1:], axis=0)
        unit = self._w[1:] / np.where(length > 0, length, 1)
        along = unit[:, None] * unit[None, :]
        across = np.eye(len(unit))[:, :, None] - along
        self._blocks = (across + along / (1 + 2 * length**2)) / self._eta**2

    def weights(self) -> sparse.sparray:
        runs, size = np.arange(self.count + 1), self._s[1:].size
        blocks = np.ascontiguousarray(self._blocks.transpose(2, 0, 1))
        return sparse.bsr_array((blocks, runs[:-1], runs), shape=(size, size)).tocsr()

    def aim(self, mu: float, correction: float) -> Block:
        self._pull = mu * _mirror(self._v) / _determinant(self._v) - self._s
        if correction:
            a, b = _boost(_mirror(self._w), self._ds), _boost(self._w, self._dv)
            product = np.vstack([_dot(a, b), a[0] * b[1:] + b[0] * a[1:]])
            middle = _boost(self._w, self._v)
            first = _dot(_mirror(middle), product) / _determinant(self._v)
            quotient = np.vstack([first, (product[1:] - first * middle[1:]) / middle[0]])
            self._pull -= correction * _boost(self._w, quotient)
        return (-self._v[1:] - self._weighted(self._pull[1:])).T.reshape(-1, 1)

    def follow(self, change: Block) -> float:
        dz = change.reshape(self.count, len(self._blocks)).T
        dp = self._weighted(dz - self._pull[1:])
        w0, w1 = self._w[0], self._w[1:]  # by way of dp, dt would lose half its digits
        dt = self._pull[0] + 2 * w0 * _dot(w1, dz - self._pull[1:]) / (1 + 2 * _dot(w1, w1))
        self._ds, self._dv = np.vstack([dt, dz]), np.vstack([np.zeros(self.count), -dp])
        return max(_urgency(self._s, self._ds), _urgency(self._v, self._dv))

    def products(self, length: float) -> float:
        return _dot(self._s + length * self._ds, self._v + length * self._dv).sum()

    def advance(self, length: float) -> None:
        self._s, self._v = self._s + length * self._ds, self._v + length * self._dv
        self._rescale()

    def sides(self) -> Block:
        vanishes = self._ds[0] < -0.5 * self._s[0]
        return np.repeat(vanishes, len(self._blocks)).astype(float)[:, None]

    def _weighted(self, x: np.ndarray) -> np.ndarray:
        return np.einsum("ijk,jk->ik", self._blocks, x)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)


def _mirror(x: np.ndarray) -> np.ndarray:
    return np.vstack([x[0], -x[1:]])


def _determinant(x: np.ndarray) -> np.ndarray:
    return np.maximum(x[0] ** 2 - _dot(x[1:], x[1:]), 1e-16 * x[0] ** 2)


def _boost(w: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The hyperbolic rotation that takes (1, 0) to w."""
    inner = _dot(w[1:], x[1:])
    return np.vstack([w[0] * x[0] + inner, x[1:] + (x[0] + inner / (1 + w[0])) * w[1:]])


def _urgency(x: np.ndarray, dx: np.ndarray) -> float:
    """1/(the step along dx that takes x to the boundary)."""
    size = np.sqrt(_determinant(x))
    seen = _boost(_mirror(x) / size, dx / size)  # from where x is (1, 0)
    return np.max(np.linalg.norm(seen[1:], axis=0) - seen[0], initial=0)
