"""Pictures of fields, priors and posteriors."""

import inspect
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from dolfinx import fem
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.tri import Triangulation
from mpi4py import MPI
from scipy.special import ndtri

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.parallel import together
from feinv.core.storage import write_atomically
from feinv.io.curves import curve_panels
from feinv.io.pieces import Pieces, pieces
from feinv.io.results import lagrange_field

type Panel = Callable[[Axes], None]


def plot(
    *items: Any,
    ax: Any = None,
    path: str | os.PathLike | None = None,
    title: str | None = None,
    level: float = 0.95,
    through: Any = None,
    cmap: str = "viridis",
    limits: tuple[float, float] | None = None,
    **named: Any,
) -> Figure:
    """Draw fields, priors, posteriors and estimates. Collective; every rank gets the figure.

    In 1D they share one panel, and a distribution is its mean with a credible band. In 2D each
    has its own panel, and a distribution two, for its mean and standard deviation. In 3D each of
    those is three slices. A vector field is drawn as its magnitude.

    Parameters
    ----------
    *items, **named
        What to draw, with or without a label: a `Function`, a 1D array, a prior, a posterior, a
        result with a ``.value``, or a list of these. A result's ``.choice`` gives the curve of its
        α, and a singular system its Picard plot.
    ax
        Axes to draw in, or a list of them, for the first panels. By default, a new figure.
    path
        A picture file for rank 0 to write, such as ``"mean.png"``.
    level
        The probability of the credible band at each point: mean ± 1.96 std for 0.95.
    through
        The point at which slices meet; by default, the centre of the mesh's box.
    cmap, limits
        The colour map, and the values at its ends; standard deviations keep their own.

    Examples
    --------
    >>> feinv.plot(post, truth=truth, path="posterior.png")  # doctest: +SKIP
    """
    if items and isinstance(items[-1], str | os.PathLike):
        items, path = items[:-1], items[-1]
    if not 0 < checks.number("level", level) < 1:
        raise InputError(f"level must be a probability between 0 and 1; got {level}.")
    if through is not None and (through := checks.finite_array("through", through)).shape != (3,):
        raise InputError(f"through must be a point (x, y, z); got shape {through.shape}.")
    layers: list[_Layer] = []
    charts: list[Panel] = []
    for label, item in [*(("", item) for item in items), *named.items()]:
        charts += (own := curve_panels(item))
        layers += [] if own else _layers(label, item, through)
    if not layers and not charts:
        raise InputError("plot needs something to draw, such as a Function or a posterior.")
    curves = [layer for layer in layers if len(layer.centre.axes) == 1]
    maps = [layer for layer in layers if len(layer.centre.axes) == 2]
    panels: list[Panel] = [partial(_draw_curves, curves, level)] if curves else []
    for _, run in groupby(maps, key=lambda layer: layer.item):
        slices = list(run)
        panels += [partial(_draw_map, s.centre, s.name, cmap, limits) for s in slices]
        panels += [partial(_draw_std, s.std, f"{s.label} std") for s in slices if s.std]
    panels += charts
    axes = (
        _new_axes(len(panels), len(panels) > 1 or bool(maps)) if ax is None else list(np.ravel(ax))
    )
    for panel, place in zip(panels, axes, strict=False):
        panel(place)
    figure: Any = axes[0].get_figure(root=True)
    if title is not None:
        (axes[0].set_title if ax is not None or len(axes) == 1 else figure.suptitle)(title)
    if path is not None:
        write_figure(figure, path, layers[0].comm if layers else MPI.COMM_WORLD)
        if ax is None:
            plt.close(figure)
    return figure


def write_figure(figure: Figure, path: str | os.PathLike, comm: MPI.Intracomm) -> None:
    """Rank 0 writes the picture, in the format of its suffix. Collective."""
    with together(comm, f"Writing {path}"):
        if comm.rank == 0:
            kind = Path(path).suffix[1:] or "png"
            write_atomically({Path(path): partial(figure.savefig, format=kind, dpi=130)})


@dataclass(frozen=True)
class _Layer:
    item: int
    label: str
    centre: Pieces
    std: Pieces | None
    comm: MPI.Intracomm
    is_faint: bool = False

    @property
    def name(self) -> str:
        return self.label or ("mean" if self.std else "")


def _layers(label: str, item: Any, through: np.ndarray | None) -> Iterator[_Layer]:
    if isinstance(item, list | tuple) and not all(map(np.isscalar, item)):
        for index, part in enumerate(item):
            for layer in _layers(label, part, through):
                is_curve = len(layer.centre.axes) == 1
                name = ("" if index else label) if is_curve else f"{label} {index}"
                yield replace(layer, label=name, is_faint=True)
        return
    is_distribution = hasattr(item, "std") and not inspect.isroutine(item.mean)  # not an array
    centre = item.mean if is_distribution else getattr(item, "value", item)
    if isinstance(centre, list) and centre is not item:
        yield from _layers(label, centre, through)
        return
    comm = centre.function_space.mesh.comm if isinstance(centre, fem.Function) else MPI.COMM_WORLD
    centres = _pieces(centre, through)
    stds = _pieces(item.std(), through) if is_distribution else [None] * len(centres)
    for middle, std in zip(centres, stds, strict=True):
        yield _Layer(id(item), label, middle, std, comm)


def _pieces(value: Any, through: np.ndarray | None) -> list[Any]:
    if isinstance(value, fem.Function):
        return pieces(lagrange_field(value, "A field to plot"), through)
    if np.ndim(value) != 1:
        raise InputError(
            "plot draws Functions, 1D arrays, priors, posteriors and estimates; "
            f"got a {type(value).__name__}."
        )
    values = np.asarray(value, dtype=float)[:, None]
    return [Pieces(np.arange(len(values)).reshape(-1, 1, 1), values, "i")]


def _new_axes(count: int, is_small: bool) -> list[Axes]:
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    size = (4.3 * columns, 3.6 * rows) if is_small else (6.4, 4.0)
    figure = plt.figure(figsize=size, layout="constrained")
    return [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def _draw_curves(layers: list[_Layer], level: float, ax: Axes) -> None:
    for layer in layers:
        x, y = _profile(layer.centre)
        style: dict = {"color": "0.5", "alpha": 0.6, "linewidth": 0.7} if layer.is_faint else {}
        (line,) = ax.plot(x, y, label=layer.name, **style)
        if layer.std:
            half = ndtri((1 + level) / 2) * _profile(layer.std)[1]
            band = f"{100 * level:g} % credible band"
            ax.fill_between(x, y - half, y + half, fc=line.get_color(), alpha=0.25, label=band)
    ax.set_xlabel(layers[0].centre.axes)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False)


def _profile(segments: Pieces) -> tuple[np.ndarray, np.ndarray]:
    """Places and values from left to right, with two values at a jump."""
    x = segments.corners[:, :, 0]
    rows = np.argsort(x.mean(axis=1))
    order = rows[:, None], np.argsort(x[rows], axis=1)
    return x[order].ravel(), segments.values[order].ravel()


def _draw_std(triangles: Pieces, label: str, ax: Axes) -> None:
    """The colours stop short of a few large values, as in corners, which would darken the rest."""
    limits = None
    if triangles.values.size:
        least, most, largest = np.quantile(triangles.values, [0, 0.85, 1])
        if 1e-3 * largest < most - least < (largest - least) / 3:
            limits = least, most + (most - least) / 2
    _draw_map(triangles, label, "magma", limits, ax)


def _draw_map(triangles: Pieces, label: str, cmap: str, limits: Any, ax: Axes) -> None:
    if triangles.values.size:
        x, y = triangles.corners.reshape(-1, 2).T
        grid = Triangulation(x, y, np.arange(len(x)).reshape(-1, 3))
        values, (low, high) = triangles.values.ravel(), limits or (None, None)
        image = ax.tripcolor(grid, values, shading="gouraud", cmap=cmap, vmin=low, vmax=high)
        image.set_rasterized(True)
        is_cut = high is not None and values.max() > high
        ax.figure.colorbar(image, ax=ax, shrink=0.85, extend="max" if is_cut else "neither")
        ax.margins(0)
        # A long thin domain would be a line at its true proportions.
        ax.set_aspect("equal" if 0.1 < np.ptp(x) / np.ptp(y) < 10 else "auto")
    ax.set(xlabel=triangles.axes[0], ylabel=triangles.axes[1])
    ax.set_title(", ".join(filter(None, [label.strip(), triangles.note])))
