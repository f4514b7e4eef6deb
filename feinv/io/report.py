"""A web page that needs no other file: the estimate, its fit to the data, and the settings."""

import base64
import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from mpi4py import MPI

from feinv.inference.rules import Choice
from feinv.io.plots import plot
from feinv.io.views import write_csv

_MOST_DOTS = 20_000


@dataclass(frozen=True)
class Fit:
    """The data, their places, the estimate's prediction and the noise's standard deviation."""

    places: Mapping[str, np.ndarray]
    data: np.ndarray
    predicted: np.ndarray
    noise: np.ndarray

    @property
    def residuals(self) -> np.ndarray:
        return (self.data - self.predicted) / self.noise

    @property
    def figures(self) -> dict[str, float]:
        return {"rms_residual_over_noise": float(np.sqrt(np.mean(self.residuals**2)))}

    def write(self, path: Path) -> None:
        columns = {**self.places, "data": self.data, "fit": self.predicted, "noise": self.noise}
        write_csv(path, list(columns), [np.column_stack(list(columns.values()))])


def report(
    title: str, shown: Mapping[str, Any], fit: Fit, choice: Choice, summary: Mapping[str, Any]
) -> str:
    """The page on rank 0, and nothing elsewhere. Collective."""
    estimate = plot(**shown)
    plt.close(estimate)
    if MPI.COMM_WORLD.rank > 0:
        return ""
    pictures = {"estimate": estimate, "fit": _fit(fit), "residuals": _residuals(fit)}
    if choice.rule:
        pictures["alpha"] = plot(choice, ax=_figure().subplots())
    page = (resources.files("feinv.io") / "report.html").read_text(encoding="utf-8")
    return jinja2.Template(page, autoescape=True, undefined=jinja2.StrictUndefined).render(
        title=title,
        summary=summary,
        pictures={name: _embedded(figure) for name, figure in pictures.items()},
        rows=lambda tree: _rows(tree, ""),
    )


def _figure() -> Figure:
    return Figure(figsize=(8.6, 3.3), layout="constrained")


def _abscissa(fit: Fit) -> tuple[str, np.ndarray, np.ndarray]:
    """What to plot data against, and the data to draw in that order."""
    name, x = "reading", np.arange(len(fit.data))
    if len(fit.places) == 1:
        ((name, x),) = fit.places.items()
    return name, x, np.argsort(x)[:: 1 + len(x) // _MOST_DOTS]


def _fit(fit: Fit) -> Figure:
    left, right = (figure := _figure()).subplots(1, 2, width_ratios=[2, 1])
    name, x, drawn = _abscissa(fit)
    size = 5 if len(x) < 500 else 2
    left.plot(x[drawn], fit.data[drawn], ".", markersize=size, label="data")
    left.plot(x[drawn], fit.predicted[drawn], linewidth=size / 4, label="fit")
    left.set_xlabel(name)
    left.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    right.plot(fit.predicted[drawn], fit.data[drawn], ".", markersize=size)
    right.axline((fit.data.mean(),) * 2, slope=1, color="C1", linewidth=0.8)
    right.set(xlabel="fit", ylabel="data")
    return figure


def _residuals(fit: Fit) -> Figure:
    left, right = (figure := _figure()).subplots(1, 2, width_ratios=[3, 1], sharey=True)
    name, x, drawn = _abscissa(fit)
    left.plot(x[drawn], fit.residuals[drawn], ".", markersize=5 if len(x) < 500 else 2)
    left.axhspan(-2, 2, color="0.5", alpha=0.15, linewidth=0)
    left.set(xlabel=name, ylabel="(data − fit) / noise")
    right.hist(fit.residuals, 30, density=True, orientation="horizontal")
    z = np.linspace(-3.5, 3.5, 100)
    right.plot(np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi), z)
    right.set_xlabel("density")
    return figure


def _embedded(figure: Figure) -> str:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _rows(tree: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _rows(value, f"{prefix}{key}.")
        else:
            yield prefix + key, f"{value:.6g}" if isinstance(value, float) else str(value)
