"""Checks of users' arguments. Each returns the value in the form that the code needs."""

import difflib
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from feinv.core.errors import InputError


def finite_array(name: str, value: Any) -> np.ndarray:
    """A copy of `value` as an array of finite real numbers."""
    if np.ma.is_masked(value):
        raise InputError(f"{name} has masked entries; leave them out.")
    try:
        array = np.asarray(value)
        if array.dtype == object and any(map(_is_field, array.flat)):
            raise TypeError  # UFL's attempt to turn a field into a number never ends
        if not np.iscomplexobj(array):
            array = array.astype(float, order="C")
    except (TypeError, ValueError):
        if _is_field(value):
            raise InputError(
                f"{name} must be made of numbers; got a field. "
                "feinv.evaluate gives its values at points."
            ) from None
        raise InputError(f"{name} must be made of numbers; got {_describe(value)}.") from None
    if np.iscomplexobj(array):
        raise InputError(f"{name} must be real; got complex numbers.")
    if not np.isfinite(array).all():
        if array.ndim == 0:
            raise InputError(f"{name} must be a finite number; got {value!r}.")
        bad = np.argwhere(~np.isfinite(array))
        raise InputError(
            f"{name} must be finite; {len(bad)} of its entries are NaN or infinite, "
            f"the first at index {', '.join(map(str, bad[0]))}."
        )
    return array


def number(name: str, value: Any) -> float:
    array = finite_array(name, value)
    if array.ndim or isinstance(value, str):
        raise InputError(f"{name} must be one number; got {_describe(value)}.")
    return float(array)


def positive(name: str, value: Any) -> float:
    if number(name, value) <= 0:
        raise InputError(f"{name} must be positive; got {value}.")
    return float(value)


def non_negative(name: str, value: Any) -> float:
    if number(name, value) < 0:
        raise InputError(f"{name} must not be negative; got {value}.")
    return float(value)


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}; got {value!r}.")
    return int(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    """`value` in lower case, if that is among `choices`."""
    if isinstance(value, str) and value.lower() in choices:
        return value.lower()
    close = difflib.get_close_matches(str(value).lower(), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listed = ", ".join(map(repr, choices))
    raise InputError(f"{name} must be one of {listed}; got {_describe(value)}.{hint}")


def _is_field(value: Any) -> bool:
    return hasattr(value, "ufl_shape") and not hasattr(value, "value")  # a Constant has a value


def _describe(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"a {type(value).__name__}"
