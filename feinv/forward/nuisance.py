"""An instrument's unknown offset, gain and shift, as further parts of the unknown."""

from typing import Any

import numpy as np

from feinv.core.errors import InputError
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.operator import Action, Linear, Map, Operator
from feinv.core.space import Euclidean, Product, Space, same_everywhere


def with_nuisance(
    forward: Map, *, offset: Any = False, gain: bool = False, shift: Any = None
) -> Map:
    """The model [x, p] ↦ (1 + gain) forward(x)(t − shift) + offset.

    The array p holds those asked for, in the order offsets, gain, shift. With offsets alone, a
    linear model stays linear.

    Parameters
    ----------
    forward
        Any model.
    offset
        True for a constant, or a list of patterns in the form of the data, each with an unknown
        factor: ``[1, t]`` is a drift.
    gain
        Whether the gain is unknown.
    shift
        The ascending positions t of the data, such as times, if their shift is unknown. The
        prediction is interpolated by cubics, and held constant beyond its ends.
    """
    if not isinstance(forward, Map):
        raise InputError(f"forward must be a feinv model; got a {type(forward).__name__}.")
    if not isinstance(offset, bool | list | tuple) or not isinstance(gain, bool):
        raise InputError("offset must be True or a list of patterns, and gain True or False.")
    space = forward.codomain
    patterns = [1.0] * offset if isinstance(offset, bool) else offset
    columns = [space.read(pattern, f"offset[{i}]") for i, pattern in enumerate(patterns)]
    if not (columns or gain or shift is not None):
        raise InputError("with_nuisance needs at least one of offset, gain and shift.")
    block = np.hstack([space.zeros(0), *columns])
    model = _WithNuisance(forward, block, gain, None if shift is None else _Shift(space, shift))
    if isinstance(forward, Operator) and not gain and shift is None:
        return model.linearise(model.domain.zeros())[1]
    return model


class _WithNuisance(Map):
    domain: Product

    def __init__(self, forward: Map, patterns: Block, gain: bool, shift: "_Shift | None") -> None:
        self._extras = Euclidean(patterns.shape[1] + gain + bool(shift), forward.domain.comm)
        super().__init__(Product([forward.domain, self._extras]), forward.codomain)
        self._forward, self._patterns, self._has_gain, self._shift = forward, patterns, gain, shift

    def apply(self, block: Block) -> Block:
        x, p = self.domain.split(block)
        pairs = zip(self._forward.apply(x).T, self._extras.gather(p).T, strict=True)
        return np.hstack([self._read_out(signal[:, None], p)[0] for signal, p in pairs])

    def linearise(self, point: Block) -> tuple[Block, Operator]:
        domain, extras = self.domain, self._extras
        x, p = domain.split(point)
        signal, inner = self._forward.linearise(x)
        value, columns, forth, back = self._read_out(signal, extras.gather(p)[:, 0])

        def action(block: Block) -> Block:
            dx, dp = domain.split(block)
            return forth(inner.apply(dx)) + columns @ extras.gather(dp)

        def transposed(dual: Block) -> Block:
            own = inner.codomain.pair(columns, dual)[extras.owned]
            return np.vstack([inner.apply_transpose(back(dual)), own])

        return value, Linear(domain, self.codomain, action, transposed)

    def stages(self, start: Block) -> list[Map]:
        stages = self._forward.stages(self.domain.split(start)[0])
        return [_WithNuisance(s, self._patterns, self._has_gain, self._shift) for s in stages]

    def _read_out(self, signal: Block, p: np.ndarray) -> tuple[Block, Block, Action, Action]:
        """The prediction, its derivative in p, and its derivative in the signal and transpose."""
        count = self._patterns.shape[1]
        factor = 1 + p[count] if self._has_gain else 1.0
        forth: Action = np.asarray
        back: Action = np.asarray
        last = []
        if self._shift:
            values, slopes = self._shift.matrices(p[-1])
            forth, back = values.apply, values.apply_transpose
            last = [-factor * slopes.apply(signal)]
        moved = forth(signal)
        return (
            factor * moved + self._patterns @ p[:count, None],
            np.hstack([self._patterns, *[moved] * self._has_gain, *last]),
            lambda block: factor * forth(block),
            lambda dual: factor * back(dual),
        )


class _Shift:
    """Hermite interpolation with centred slopes, which is local and has a continuous derivative."""

    def __init__(self, space: Space, positions: Any) -> None:
        t = same_everywhere(space.comm, "shift", positions)
        is_array = isinstance(space, Euclidean) and space.size > 1
        if not is_array or t.shape != (space.size,) or (np.diff(t) <= 0).any():
            raise InputError(
                "shift must be the ascending positions of an array of data, one for each; "
                f"got shape {t.shape} for {space}."
            )
        self._space, self._t = space, t

    def matrices(self, shift: float) -> tuple[Matrix, Matrix]:
        """From the data to their values at t − shift, and to their slopes there."""
        space, t = self._space, self._t
        where = t[space.owned] - shift
        cell = np.clip(np.searchsorted(t, where) - 1, 0, len(t) - 2)
        near = np.clip(cell[:, None] + np.arange(-1, 3), 0, len(t) - 1)
        width = t[cell + 1] - t[cell]
        left, right = (width / (t[near[:, k + 2]] - t[near[:, k]]) for k in (0, 1))
        u = np.clip((where - t[cell]) / width, 0, 1)
        # The end slopes are zero, so that the constant beyond them joins smoothly.
        left, right = left * (cell > 0), right * (cell < len(t) - 2)

        def matrix(start: Any, end: Any, first: Any, second: Any) -> Matrix:
            weights = [-left * first, start - right * second, end + left * first, right * second]
            return Matrix.from_entries(
                space, space, np.transpose(weights), space.indices[:, None], near
            )

        rise, slope = u**2 * (3 - 2 * u), 6 * u * (1 - u) / width
        return (
            matrix(1 - rise, rise, u * (1 - u) ** 2, u**2 * (u - 1)),
            matrix(-slope, slope, (1 - u) * (1 - 3 * u) / width, u * (3 * u - 2) / width),
        )
