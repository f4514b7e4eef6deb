"""The time steps of a run, and the times at which it is read."""

from typing import Any

import numpy as np

from feinv.core import checks
from feinv.core.errors import InputError

GAMMA = 1 - np.sqrt(0.5)
CARRY = (1 - GAMMA) / GAMMA
"""A step from u ends its first stage U at the share γ; the second starts at u + CARRY (U − u)."""


class Timeline:
    """The steps of `grid` up to the last of `times`.

    Attributes
    ----------
    instants
        The start, then the time of each stage: 2n + 1 and 2n + 2 belong to step n.
    rates
        1/(γ Δt) for each step.
    shares
        For each end of a step that is read, the indices of those times and its weight in them.
    """

    def __init__(self, grid: Any, times: Any) -> None:
        grid = checks.finite_array("grid", grid)
        if grid.ndim != 1 or len(grid) < 2 or (np.diff(grid) <= 0).any():
            raise InputError(
                "grid must be two or more rising times, such as np.linspace(0, 1, 51)."
            )
        times = checks.finite_array("times", grid[-1] if times is None else times)
        if times.ndim > 1 or not times.size:
            raise InputError(f"times must be a time or a list of times; got shape {times.shape}.")
        self.is_list, self.times = times.ndim == 1, times.ravel()
        rounding = 16 * np.spacing(np.abs(grid).max())
        outside = (self.times < grid[0] - rounding) | (self.times > grid[-1] + rounding)
        if outside.any():
            raise InputError(
                f"The sensor time {self.times[outside][0]:g} lies outside the run, "
                f"{grid[0]:g} to {grid[-1]:g}. Extend grid, or leave that time out."
            )

        places = np.interp(self.times, grid, np.arange(len(grid)))
        places = np.where(np.abs(places - places.round()) < 1e-9, places.round(), places)
        self.steps = max(1, int(np.ceil(places.max())))
        self.shares = {}
        for n in np.unique([np.floor(places), np.ceil(places)]).astype(int).tolist():
            indices = np.flatnonzero(np.abs(places - n) < 1)
            self.shares[n] = indices, 1 - np.abs(places[indices] - n)

        grid = grid[: self.steps + 1]
        widths = np.diff(grid)
        self.instants = np.append(
            np.column_stack([grid[:-1], grid[:-1] + GAMMA * widths]), grid[-1]
        )
        for n in range(1, self.steps):  # widths that differ by rounding share a factorisation
            if abs(widths[n] - widths[n - 1]) <= rounding:
                widths[n] = widths[n - 1]
        self.rates = 1 / (GAMMA * widths)
