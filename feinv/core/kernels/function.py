"""Calls users' kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from feinv.core.errors import InputError

type Kernel = Callable[[np.ndarray, np.ndarray], Any]
"""k(t, s), for arrays that broadcast together and have the coordinate on their first axis."""

CHUNK = 2**16
"""A kernel is asked for about so many values at a time, so that its temporaries stay in cache."""


def checked(kernel: Any) -> Kernel:
    """The same kernel, returning a new array of reals with the broadcast shape of its points.

    Values that are not finite pass, since a kernel may be singular.
    """
    if not callable(kernel):
        raise InputError(f"kernel must be a function of (t, s); got a {type(kernel).__name__}.")

    def call(t: np.ndarray, s: np.ndarray) -> np.ndarray:
        shape = np.broadcast_shapes(t.shape[1:], s.shape[1:])
        with np.errstate(all="ignore"):
            values = np.asarray(kernel(t.copy(), s.copy()))
        if values.dtype.kind not in "biuf":
            raise InputError(f"The kernel must return real numbers; got {values.dtype}.")
        values = values[0] if values.shape[: -len(shape)] == (1,) else values
        fits = all(n in (1, m) for n, m in zip(values.shape, shape, strict=False))
        if values.ndim not in (0, len(shape)) or not fits:
            raise InputError(
                "The kernel must return one value for each pair of points, whose coordinates are "
                f"t[0], t[1], ... and s[0], s[1], ...; got shape {values.shape} for t of shape "
                f"{t.shape} and s of shape {s.shape}."
            )
        return np.broadcast_to(values, shape).astype(float, order="C")

    return call


def require_finite(values: np.ndarray, t: np.ndarray, s: np.ndarray) -> None:
    if not np.isfinite(values).all():
        place, pair = first_pair(~np.isfinite(values), t, s)
        raise InputError(f"The kernel must be finite, but is {values[place]} at {pair}.")


def first_pair(is_bad: np.ndarray, t: np.ndarray, s: np.ndarray) -> tuple[tuple[int, ...], str]:
    """The index of the first bad value, and its points in words."""
    place = tuple(np.argwhere(is_bad)[0])
    t, s = (np.broadcast_to(x, (len(x), *is_bad.shape))[:, *place] for x in (t, s))
    return place, f"t = {t.tolist()}, s = {s.tolist()}"


def chunks(count: int, cost: int) -> list[slice]:
    """Runs of the `count` tasks, each of which needs so many values of the kernel."""
    step = max(1, CHUNK // cost)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]
