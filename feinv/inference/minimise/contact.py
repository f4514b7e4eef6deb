"""Finds where a smooth field touches its bounds, in about as many steps on any mesh.

Under a smooth prior the usual projected Newton step crawls. Clipping leaves kinks, which cost so
much that the line search takes a sliver of the step; and a step frees only one layer of nodes.
"""

from collections.abc import Callable

import numpy as np
import scipy

from feinv.core.layout import Block, Exchange, compact
from feinv.core.matrix import Matrix
from feinv.core.operator import Action
from feinv.core.parallel import total
from feinv.core.space import Space
from feinv.core.terms import Limits
from feinv.inference.image import identity_columns

_ROUNDS = 5
_PINS = 32
"""The most nodes that a round takes up; each costs one column of a solve."""


class Contact:
    """For a Hessian near `local` + factor factorᵀ. All methods are collective.

    `inverse` takes a mask of the free unknowns, and gives a rough solve with the Hessian on them.
    """

    def __init__(
        self, space: Space, local: Matrix, factor: Block, inverse: Callable[[Block], Action]
    ) -> None:
        self._space, self._local, self._factor, self._inverse = space, local, factor, inverse
        rows = local.owned_rows()
        numbers, self._neighbours = compact(rows.indices, space)
        self._exchange, self._starts = Exchange(space, numbers), rows.indptr[:-1]
        sums = total(space.comm, np.abs(factor).sum(axis=0))[:, None]
        ceiling = abs(rows).sum(axis=1)[:, None] + np.abs(factor) @ sums
        self._lengths = 1 / np.where(ceiling > 0, ceiling, np.inf)
        # The data term is dear but slow: it may lag by half a radian of its fastest oscillation.
        share = np.linalg.eigvalsh(space.pair(self._lengths * factor, factor)).max(initial=1e-6)
        self._lag = max(int(0.5 / np.sqrt(share)), 1)

    def pressed(self, point: Block, box: Limits, free: Block) -> Block:
        """Nearly the projection onto the box, in the norm of the Hessian.

        Forces at the peaks of the violation bend the field back smoothly; what is left is clipped.
        """
        space, invert, bent = self._space, self._inverse(free), point
        nodes, signs, gram = np.zeros(0, dtype=int), np.zeros(0), np.zeros((0, 0))
        for _ in range(_ROUNDS):
            violation = (box.clip(bent) - bent)[:, 0] * ~np.isin(space.indices, nodes)
            new, directions = self._peaks(violation)
            if not (count := len(new)):
                break
            nodes, signs = np.append(nodes, new), np.append(signs, directions)
            responses = invert(identity_columns(space, new.tolist()) * directions)
            gram = np.pad(gram, (0, count))
            gram[:, -count:] = signs[:, None] * self._at(nodes, responses)
            gram[-count:] = gram[:, -count:].T.copy()
            lower, upper, start = (self._at(nodes, x)[:, 0] for x in (box.lower, box.upper, point))
            limits = np.where(signs > 0, lower, upper)
            forces = _forces(gram, signs * (limits - start))
            bent = point + invert(self._put(space.zeros(), nodes, signs * forces))
            self._put(bent, nodes[forces > 0], limits[forces > 0])
        return box.clip(bent)

    def relaxation(self, gradient: Block, room: Limits) -> Block:
        """The change by accelerated projected-gradient sweeps, which need no solve."""
        change = ahead = np.zeros_like(gradient)
        for sweep in range(int(np.clip(np.sqrt(self._space.size) / 2, 10, 300))):
            if sweep % self._lag == 0:
                slope = gradient + self._factor @ self._space.pair(self._factor, ahead)
            move = self._lengths * (slope + self._local.apply(ahead))
            last, change = change, room.clip(ahead - move)
            ahead = change + sweep / (sweep + 3) * (change - last)
        return change

    def _peaks(self, violation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes and signs of the largest local maxima of the size, on every rank."""
        sizes = np.abs(violation)
        around = self._exchange.fetch(sizes[:, None])[self._neighbours, 0]
        rows = np.flatnonzero((sizes > 0) & (sizes >= np.maximum.reduceat(around, self._starts)))
        rows = rows[np.argsort(-sizes[rows])[:_PINS]]
        parts = self._space.comm.allgather((self._space.indices[rows], violation[rows]))
        nodes, values = map(np.concatenate, zip(*parts, strict=True))
        chosen = np.argsort(-np.abs(values))[:_PINS]
        return nodes[chosen], np.sign(values[chosen])

    def _at(self, nodes: np.ndarray, block: Block) -> np.ndarray:
        is_mine, rows = self._own(nodes)
        values = np.zeros((len(nodes), block.shape[1]))
        values[is_mine] = block[rows]
        return total(self._space.comm, values)

    def _put(self, column: Block, nodes: np.ndarray, values: np.ndarray) -> Block:
        is_mine, rows = self._own(nodes)
        column[rows, 0] = values[is_mine]
        return column

    def _own(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        owned = self._space.owned
        is_mine = (owned.start <= nodes) & (nodes < owned.stop)
        return is_mine, nodes[is_mine] - owned.start


def _forces(gram: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """The f ≥ 0 that minimises ½ fᵀ gram f − fᵀ gaps."""
    values, vectors = np.linalg.eigh(gram)
    roots = np.sqrt(np.maximum(values / values[-1], 1e-14))
    size = np.abs(gaps).max() or 1.0
    system = (vectors * roots).T, vectors.T @ gaps / (size * roots)
    return scipy.optimize.nnls(*system, maxiter=100 * len(gaps))[0] * size / values[-1]
