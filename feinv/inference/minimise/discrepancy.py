"""Morozov's principle: regularise until the misfit is as large as the noise makes expected."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise

import numpy as np
import scipy

from feinv.core.errors import InputError
from feinv.core.progress import log

_DECADES = 1, 2, 3, 4, 6, 8, 11, 14
_CLOSE = 1e-3


def by_discrepancy(name: str, fit: Callable[[float], Sequence[float]]) -> float:
    """The factor on a first guess at which the misfit meets its expected value.

    `fit` gives those two for a factor, and the misfit must not fall as the factor grows.
    """
    measure = cache(lambda decade: fit(10.0**decade))
    margin = 0.0

    def excess(decade: float) -> float:
        misfit, expected = measure(decade)
        value = np.log(max(misfit / (expected + margin), 1e-3))
        return 0.0 if abs(value) < _CLOSE else value

    way, tried = -np.sign(excess(0.0)), [0.0]
    for distance in _DECADES:
        if excess(tried[-1]) * way >= 0:
            break
        tried.append(way * distance)
        first, before, last = (measure(tried[i])[0] for i in (0, -2, -1))
        has_moved = abs(last - first) > _CLOSE * last
        if abs(last - before) <= _CLOSE * last and (has_moved or (way > 0 and distance > 4)):
            break
    misfit, expected = measure(tried[-1])
    if way > 0 and excess(tried[-1]) < 0:
        log.info("the data are fitted within their noise at any %s; taking an extreme one", name)
        return 10.0 ** tried[-2]
    if excess(tried[-1]) > 0 and way < 0:
        # With many more data than unknowns, chance alone can put the least misfit above its mean.
        if misfit > expected + 4 * np.sqrt(expected):
            raise InputError(
                f"No {name} fits the data within their noise: the misfit stays at {misfit:.6g}, "
                f"where {expected:.6g} is expected. The noise is larger than stated, or the model "
                f"or the bounds are wrong. Correct that, or give the {name} as a number."
            )
        margin = misfit - expected + np.sqrt(expected)
        while excess(tried[0]) < 0 and tried[0] < _DECADES[-1]:
            tried.insert(0, tried[0] + 2)
    for low, high in pairwise(tried):
        if excess(low) * excess(high) <= 0:
            return 10.0 ** scipy.optimize.brentq(excess, low, high, xtol=_CLOSE / 4)
    return 10.0 ** tried[0]
