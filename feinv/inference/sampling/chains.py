"""What chains have found, and whether it can be trusted."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feinv.core.layout import Block
from feinv.core.parallel import largest
from feinv.core.progress import log
from feinv.core.space import Space
from feinv.inference.sampling.chain import BATCHES, Plan

_MOST_RHAT = 1.05
_LEAST_ESS = 100


@dataclass(frozen=True)
class Chains:
    """The result of `mcmc`.

    Attributes
    ----------
    mean, mean_error
        The posterior mean, and its Monte Carlo standard error.
    samples
        A few whole draws, evenly spaced in each chain.
    traces
        For each quantity, an array indexed by chain and draw. ``"misfit"`` is Φ. ``"x"`` is an
        unknown that is a short array; of any other, ``"probes"`` holds some scattered entries.
    rhat, ess
        For each quantity, ArviZ's rank-normalised split R-hat and bulk effective sample size.
    worst_rhat, least_ess
        Over all quantities; the first also over every node of the unknown.
    mixed
        Whether R-hat is at most 1.05 and the effective sample size at least 100, throughout.
    acceptance, step
        Each chain's rate of acceptance, and its step size: an angle, at most π/2.
    evaluations
        How often the model was evaluated by all chains, warm-up included.
    """

    mean: Any
    mean_error: Any
    samples: list[Any] = field(repr=False)
    traces: dict[str, np.ndarray] = field(repr=False)
    rhat: dict[str, Any] = field(repr=False)
    ess: dict[str, Any] = field(repr=False)
    worst_rhat: float
    least_ess: float
    mixed: bool
    acceptance: np.ndarray
    step: np.ndarray
    evaluations: int
    _std: Any = field(repr=False)

    def std(self) -> Any:
        """The posterior standard deviation at each node."""
        return self._std

    def to_arviz(self) -> Any:
        """The traces, as the ``posterior`` group of the data tree that ArviZ works with."""
        import arviz_base  # slow to import, and seldom needed

        return arviz_base.from_dict({"posterior": self.traces})


def summarise(
    space: Space,
    plan: Plan,
    fields: Block,
    traces: dict[str, np.ndarray],
    chances: np.ndarray,
    steps: np.ndarray,
    evaluations: int,
) -> Chains:
    """Pool the `fields` of all chains, which stand side by side, and warn if they disagree."""
    fields = fields.reshape(space.local_size, len(steps), 2 * BATCHES + plan.keep)
    means, squares, kept = (
        part.reshape(space.local_size, len(steps) * part.shape[2])
        for part in np.split(fields, [BATCHES, 2 * BATCHES], axis=2)
    )
    counts = np.tile(np.diff(plan.batch_starts), len(steps))
    mean, variance = _pooled(means, squares, counts, 1)
    half_means, half_variances = _pooled(means, squares, counts, 2 * len(steps))
    within, between = half_variances.mean(axis=1), half_means.var(axis=1, ddof=1)
    moves = variance[:, 0] > (1e-13 * mean[:, 0]) ** 2
    rhat, ess = _diagnose(traces)
    with np.errstate(divide="ignore"):
        worst = np.sqrt(1 + largest(space.comm, np.append(between[moves] / within[moves], 0)))
    worst = float(np.nanmax(np.concatenate([worst, *rhat.values()], axis=None)))
    least = float(np.nanmin(np.concatenate([chances.size, *ess.values()], axis=None)))
    acceptance = chances.mean(axis=1)
    mixed = bool(worst <= _MOST_RHAT and least >= _LEAST_ESS and acceptance.min() > 0.01)
    if not mixed:
        log.warning(
            "The chains have not mixed: R-hat is up to %.3g, the effective sample size down to "
            "%.0f, and the acceptance down to %.2g. Do not trust them; take more draws.",
            worst,
            least,
            acceptance.min(),
        )
    return Chains(
        mean=space.write(mean),
        mean_error=space.write(means.std(axis=1, ddof=1, keepdims=True) / np.sqrt(len(counts))),
        samples=[space.write(column[:, None]) for column in kept.T],
        traces=traces,
        rhat=rhat,
        ess=ess,
        worst_rhat=worst,
        least_ess=least,
        mixed=mixed,
        acceptance=acceptance,
        step=steps,
        evaluations=evaluations,
        _std=space.write(np.sqrt(variance)),
    )


def _pooled(means: Block, squares: Block, counts: np.ndarray, runs: int) -> tuple[Block, Block]:
    """The mean and the variance of each of so many runs of batches."""
    counts = counts.reshape(runs, -1)
    means, squares = (part.reshape(len(part), *counts.shape) for part in (means, squares))
    mean = (counts * means).sum(axis=2) / counts.sum(axis=1)
    scatter = squares + counts * (means - mean[:, :, None]) ** 2
    return mean, scatter.sum(axis=2) / (counts.sum(axis=1) - 1)


def _diagnose(traces: dict[str, np.ndarray]) -> tuple[dict[str, Any], dict[str, Any]]:
    """R-hat and the effective sample size of each entry; NaN for one that is constant."""
    from arviz_stats.base import array_stats

    rhat, ess = {}, {}
    for name, trace in traces.items():
        varies = np.ptp(trace, axis=(0, 1)) > 0
        half = trace.shape[1] // 2
        several = trace if len(trace) > 1 else np.stack([trace[0, :half], trace[0, -half:]])
        with np.errstate(all="ignore"):
            rhat[name] = np.where(varies, array_stats.rhat(several, 0, 1), np.nan)[()]
            ess[name] = np.where(varies, array_stats.ess(trace, 0, 1), np.nan)[()]
    return rhat, ess
