"""The numbers that a chain writes down at each draw."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from feinv.core.errors import InputError
from feinv.core.layout import Block
from feinv.core.operator import Map
from feinv.core.parallel import together
from feinv.core.space import Euclidean, Space
from feinv.inference.sampling.target import Point, Target

_FEW = 256
"""An array of no more unknowns or coefficients is traced whole."""

_PROBES = 16


class Recorder:
    """Traces Φ, the users' quantities, and the unknown itself or a few of its nodes."""

    def __init__(self, target: Target, quantities: Any) -> None:
        if not isinstance(quantities, Mapping):
            raise InputError(f"quantities must be a dict; got a {type(quantities).__name__}.")
        domain, series = target.domain, target.series
        readers: dict[str, Callable[[Point, Block], Any]] = {"misfit": lambda p, _: p.misfit}
        name, read = _sample_of(domain, "x", "probes")
        readers[name] = lambda _, x: read(x)
        if series:
            name, pick = _sample_of(target.space, "coefficients", "coefficient_probes")
            readers[name] = lambda point, _: pick(series.coefficients(point.z)[0])
        for name, quantity in quantities.items():
            if name in readers:
                raise InputError(f"The trace {name!r} is always kept; give yours another name.")
            readers[name] = _reader(name, quantity, domain)
        self._readers = readers
        centre = target.inside(target.prior.centre)
        self.shapes = {
            name: np.shape(read(Point(centre, 0.0), target.unknown(centre)))
            for name, read in readers.items()
        }

    def __call__(self, point: Point, x: Block) -> np.ndarray:
        return np.concatenate([read(point, x) for read in self._readers.values()], axis=None)

    def named(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Each quantity's part of the last axis, in its own shape."""
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes.values()])
        parts = zip(self.shapes.items(), np.split(rows, ends[:-1], axis=-1), strict=True)
        return {name: part.reshape(*rows.shape[:-1], *shape) for (name, shape), part in parts}


def _sample_of(space: Space, whole: str, part: str) -> tuple[str, Callable[[Block], np.ndarray]]:
    """All of a short array; otherwise scattered rows, the same on any number of ranks."""
    if isinstance(space, Euclidean) and space.size <= _FEW:
        return whole, space.write
    keys = np.sort(np.concatenate(space.comm.allgather(np.sort(space.keys)[:_PROBES])))[:_PROBES]
    rows = np.flatnonzero(np.isin(space.keys, keys))
    picks = 1.0 * (space.keys[rows, None] == keys)
    return part, lambda column: space.pair(picks, column[rows])[:, 0]


def _reader(name: str, quantity: Any, domain: Space) -> Callable[[Point, Block], np.ndarray]:
    if isinstance(quantity, Map):
        quantity.domain.require(domain, f"The quantity {name!r} must act on the unknown")
        if not isinstance(quantity.codomain, Euclidean):
            raise InputError(f"The quantity {name!r} must give numbers; put sensors after it.")
        return lambda _, x: quantity.codomain.write(quantity.apply(x))

    def call(_: Point, x: Block) -> np.ndarray:
        value = domain.write(x)
        with together(domain.comm, f"Evaluating the quantity {name!r}"):
            numbers = np.asarray(quantity(value), dtype=float)
        return domain.comm.bcast(numbers)

    return call
