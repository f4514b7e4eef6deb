"""Pictures of how α was chosen, and of a singular system."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from feinv.core.errors import InputError
from feinv.inference.bidiagonal import SingularSystem
from feinv.inference.rules import RULES, Choice


def curve_panels(item: object) -> list[Callable[[Axes], None]]:
    """What to draw for a `Choice` or a `SingularSystem`; nothing for anything else."""
    if isinstance(item, SingularSystem):
        return [partial(_draw_picard, item)]
    if not isinstance(item, Choice):
        return []
    if item.rule is None:
        raise InputError('No rule chose this alpha, so it has no curve. Try alpha="lcurve".')
    return [partial(_draw_l_curve if item.rule == "lcurve" else _draw_criterion, item)]


def _draw_criterion(choice: Choice, ax: Axes) -> None:
    assert choice.rule is not None
    values, label = choice.criterion, RULES[choice.rule].label
    if choice.rule == "likelihood":
        values, label = values - values.min() + 1, f"{label}, from 1 at its least"
    ax.loglog(choice.alphas, values)
    ax.axvline(choice.alpha, color="C1", label=_caption(choice))
    if choice.rule == "discrepancy":
        ax.axhline(1, color="0.5", linewidth=0.7)
    ax.set(xlabel="α", ylabel=label)
    ax.legend(frameon=False)


def _draw_l_curve(choice: Choice, ax: Axes) -> None:
    curve = choice.residuals, choice.norms
    corner = (np.interp(np.log(choice.alpha), np.log(choice.alphas), values) for values in curve)
    ax.loglog(*curve, ".-", markersize=3)
    ax.plot(*corner, "o", color="C1", label=_caption(choice))
    ax.set(xlabel="‖y − K x‖", ylabel="norm of x")
    ax.legend(frameon=False)


def _caption(choice: Choice) -> str:
    return f"{choice.rule}: α = {choice.alpha:.2g}{'' if choice.is_interior else ', no optimum'}"


def _draw_picard(system: SingularSystem, ax: Axes) -> None:
    index = np.arange(1, len(system.values) + 1)
    ax.semilogy(index, system.values, ".-", label="σ")
    if system.coefficients is not None:
        sizes = np.abs(system.coefficients)
        ax.semilogy(index, sizes, "x", label="|⟨y, u⟩|")
        ax.semilogy(index, sizes / system.values, "o", fillstyle="none", label="|⟨y, u⟩| / σ")
    ax.set_xlabel("index")
    ax.locator_params("x", integer=True)
    ax.legend(frameon=False)
