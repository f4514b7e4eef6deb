"""What the choice of α must know of a Gaussian noise: its white part, and its trace."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feinv.core.gaussian import GaussianMeasure, White
from feinv.core.independent import Independent
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.operator import Action, Linear, flattening
from feinv.core.random import Random
from feinv.core.space import Space
from feinv.inference.basis import whitening
from feinv.inference.image import Image, identity_columns

_SKETCH = 48


def widened(noise: GaussianMeasure, space: Space, alpha: float) -> GaussianMeasure:
    """Σ + α I, where I is the identity of `space`, whose weight the noise may not share."""
    if not alpha:
        return noise
    if not _same_weight(noise.space, space):
        noise = Image(noise, Linear(noise.space, space, np.asarray, np.asarray))
    return noise.plus_white(alpha)


class Joined(Image):
    """Independent noises on arrays, end to end."""

    source: Independent

    def __init__(self, parts: Sequence[GaussianMeasure]) -> None:
        source = Independent(parts)
        super().__init__(source, flattening(source.space))
        self.has_precision = source.has_precision

    def precision(self, block: Block) -> Block:
        return self.operator.apply(self.source.precision(self.operator.apply_transpose(block)))

    def sparse_precision(self) -> Matrix:
        places = self.operator.apply_transpose(self.space.indices[:, None])[:, 0]
        places, part = self.source.space.gather(places), self.source.sparse_precision().part
        return Matrix.from_entries(
            self.space, self.space, part.data, places[part.row], places[part.col]
        )

    def exact_variance(self) -> Block | None:
        variance = self.source.known_variance
        return None if variance is None else self.operator.apply(variance)

    def plus_white(self, alpha: float) -> GaussianMeasure:
        return Joined([part.plus_white(alpha) for part in self.source.parts])

    @property
    def floor(self) -> GaussianMeasure | None:
        floor = self.source.floor
        return Joined(floor.parts) if isinstance(floor, Independent) else None


@dataclass(frozen=True)
class WhitePart:
    """The invertible part of a noise, D = restore ∘ diag(variances) ∘ rotate; the rest is compact.

    The two maps are orthogonal and mix only arrays, and on a field the variance is one number. So
    all three commute with the mass matrix.
    """

    variances: Block
    rotate: Action = np.asarray
    restore: Action = np.asarray


def white_part(noise: GaussianMeasure, space: Space) -> WhitePart:
    if isinstance(noise, Joined):
        inner = white_part(noise.source, noise.source.space)
        join, split = noise.operator.apply, noise.operator.apply_transpose
        return WhitePart(
            join(inner.variances),
            lambda block: join(inner.rotate(split(block))),
            lambda block: join(inner.restore(split(block))),
        )
    if not _same_weight(noise.space, space):
        return WhitePart(space.zeros())
    if isinstance(noise, Independent):
        parts, each = [white_part(part, part.space) for part in noise.parts], noise.space.each
        return WhitePart(
            np.vstack([part.variances for part in parts]),
            lambda block: each(lambda i, piece: parts[i].rotate(piece), block),
            lambda block: each(lambda i, piece: parts[i].restore(piece), block),
        )
    if isinstance(noise, White):
        return WhitePart(space.zeros() + noise.level**2)
    if not (space.is_euclidean and noise.floor):
        return WhitePart(space.zeros())
    variances, dual = noise.variance[0], probe(space)
    if agree(space, noise.covariance(dual) / variances, dual):
        return WhitePart(variances)
    matrix = space.gather(noise.covariance(identity_columns(space, range(space.size))))
    values, vectors = np.linalg.eigh(matrix)
    return WhitePart(
        np.maximum(values, 1e-16 * values[-1])[space.owned, None],
        lambda block: vectors.T[space.owned] @ space.gather(block),
        lambda block: vectors[space.owned] @ space.gather(block),
    )


def trace_sketch(noise: GaussianMeasure, space: Space) -> tuple[Block, Block]:
    """Dual columns a and primal columns b, for which tr(H Σ) ≈ Σᵢ aᵢᵀ H bᵢ whatever H is.

    This is Hutch++: exact on the leading directions of Σ, and a mean over probes on the rest.
    """
    if space.size <= 4 * _SKETCH:
        units = identity_columns(space, range(space.size))
        return units, noise.covariance(space.to_dual(units))
    leading = space.white_noise(Random("sketch"), range(_SKETCH))
    for _ in range(2):
        primal = noise.covariance(leading)
        for _ in range(2):
            primal = primal @ whitening(space.pair(space.to_dual(primal), primal))[0]
        leading = space.to_dual(primal)
    probes = space.white_noise(Random("rest"), range(_SKETCH)) / np.sqrt(_SKETCH)
    dual = np.hstack([leading, probes - leading @ space.pair(primal, probes)])
    return dual, noise.covariance(dual)


def _same_weight(one: Space, other: Space) -> bool:
    if one is other or one.is_euclidean:
        return True
    return agree(one, one.to_dual(probe(one)), other.to_dual(probe(one)))


def probe(space: Space) -> Block:
    """A random column: linear maps that agree on it are the same."""
    return Random("probe").normal(space.keys, range(1))


def agree(space: Space, one: Block, other: Block, tolerance: float = 1e-12) -> bool:
    return space.dots(one - other, one - other)[0] <= tolerance**2 * space.dots(one, one)[0]
