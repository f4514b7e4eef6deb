"""Reads users' pointwise bounds."""

from typing import Any

import numpy as np

from feinv.core.errors import InputError
from feinv.core.layout import Block
from feinv.core.parallel import anywhere, largest, together, total
from feinv.core.space import Product, Space
from feinv.core.terms import Limits


def read_bounds(space: Space, bounds: Any) -> Limits:
    """From None or (lower, upper), each None, an element of the space, or a list by parts."""
    if bounds is None:
        bounds = None, None
    if not isinstance(bounds, list | tuple | np.ndarray) or len(bounds) != 2:
        raise InputError(
            f"bounds must be a pair (lower, upper), such as (0, None); got {bounds!r}."
        )
    lower = _read(space, bounds[0], "The lower bound", -np.inf)
    upper = _read(space, bounds[1], "The upper bound", np.inf)
    if anywhere(space.comm, (lower == np.inf) | (upper == -np.inf)):
        raise InputError("The bounds are empty: a lower bound is +∞, or an upper bound −∞.")
    if crossed := total(space.comm, np.sum(lower > upper)):
        raise InputError(
            f"The bounds are crossed: the lower is above the upper at {crossed} of {space.size} "
            f"unknowns, by up to {largest(space.comm, lower - upper):g}."
        )
    return Limits(lower, upper)


def _read(space: Any, bound: Any, name: str, absent: float) -> Block:
    if bound is None:
        return space.zeros() + absent
    if isinstance(space, Product):
        # One bound is for the first part, the field: the others have units of their own.
        rest = [bound if part == space.parts[0] else None for part in space.parts[1:]]
        parts = bound if isinstance(bound, list | tuple) else [bound, *rest]
        if len(parts) != len(space.parts):
            raise InputError(
                f"{name} must be a list of {len(space.parts)} parts; got {len(parts)}."
            )
        pairs = enumerate(zip(space.parts, parts, strict=True))
        return np.vstack([_read(p, b, f"{name} of part {i}", absent) for i, (p, b) in pairs])
    column = (
        _array(space, bound, name, absent) if space.is_euclidean else space.interpolate(bound, name)
    )
    if anywhere(space.comm, np.isnan(column)):
        raise InputError(f"{name} is NaN; for no bound, give None.")
    if not space.is_euclidean and space.degree > 1 and anywhere(space.comm, np.isfinite(column)):
        raise InputError(
            f"Bounds need a space of degree 0 or 1; one of degree {space.degree} can overshoot "
            "between its nodes. Use degree 1 on a finer mesh, or a Pointwise map such as exp."
        )
    return column


def _array(space: Space, bound: Any, name: str, absent: float) -> Block:
    with together(space.comm, f"Reading {name.lower()}"):
        array = np.array(bound, dtype=object)
        array = np.where(np.equal(array, None), absent, array).astype(float)  # type: ignore[call-overload]
    if array.shape not in ((), (space.size,)):
        raise InputError(f"{name} must be one number or {space.size}; got shape {array.shape}.")
    return np.broadcast_to(array, space.size)[space.owned, None].copy()
