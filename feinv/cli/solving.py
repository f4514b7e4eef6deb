"""From settings to a `Problem`, and from that to fields and figures of convergence."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import feinv
from feinv.cli import schema
from feinv.cli.domain import Domain
from feinv.cli.experiments import BUILDERS
from feinv.cli.formulas import Formula
from feinv.core import checks
from feinv.core.errors import ConvergenceError, FeinvError, InputError
from feinv.core.gaussian import GaussianMeasure
from feinv.core.operator import Map
from feinv.core.progress import log
from feinv.inference.alpha import choose_alpha, requested
from feinv.inference.bounds import read_bounds
from feinv.inference.rules import Choice
from feinv.inference.sampling.chain import BATCHES
from feinv.io.report import Fit

_IDLE = {
    "posterior": "draws warmup chains",
    "map": "draws warmup chains samples std",
    "mcmc": "tolerance max_iterations std",
}


@dataclass(frozen=True)
class Solution:
    """`fields` begins with the estimate; `shown` is what the report draws, by label."""

    fields: dict[str, Any]
    shown: dict[str, Any]
    convergence: dict[str, Any]
    choice: Choice = field(repr=False)


class Job:
    """Building it checks all that can be checked without solving. Collective."""

    def __init__(self, settings: schema.Settings) -> None:
        self.options, model = settings.solve, settings.model
        with _blaming("[mesh]"):
            domain = Domain(settings)
        with _blaming("[model] and [data]"):
            self.experiment = made = BUILDERS[model.kind](domain, model, settings.data)
        with _blaming("[prior]"):
            prior = settings.prior and _prior(domain, settings.prior)
        with _blaming("[solve]"):
            self.bounds = tuple(
                domain.field(f"solve.{key}", getattr(self.options, key))
                for key in ("lower", "upper")
            )
            limits = read_bounds(made.forward.domain, self.bounds)
            if self.options.method == "mcmc":
                checks.whole_number("draws", self.options.draws, least=BATCHES)
        with _blaming("[unknown]"):
            self.material = _material(
                domain, settings.unknown, {**made.known, **settings.constants}
            )
            if self.material and isinstance(prior, GaussianMeasure):
                self.material.apply(limits.clip(prior.centre))
        forward = made.forward @ self.material if self.material else made.forward
        self.problem = feinv.Problem(forward, made.data, made.noise, prior)
        requested(self.problem, self.options.alpha)
        method = self.options.method
        for key in self.options.given(*_IDLE[method].split()):
            log.info('solve.%s has no effect with method = "%s"', key, method)

    def solve(self, checkpoint_path: Path) -> Solution:
        checkpoint = feinv.Checkpoint(checkpoint_path, self.options.checkpoint_seconds)
        solution = getattr(self, f"_{self.options.method}")(checkpoint)
        if self.material:
            transformed = self.material(next(iter(solution.fields.values())))
            solution.fields["transformed"] = solution.shown["transformed"] = transformed
        return solution

    def fit(self, solution: Solution) -> Fit:
        made, noise = self.experiment, self.problem.noise
        predicted = self.problem.forward(next(iter(solution.fields.values())))
        if isinstance(noise, GaussianMeasure):
            std = noise.std()
        elif isinstance(noise, feinv.LaplaceNoise):
            std = np.broadcast_to(np.sqrt(2) * noise.scale, len(predicted))
        else:  # counts
            std = np.sqrt(np.maximum(predicted, 1))
        return Fit(made.places, made.data, predicted, std)

    def _posterior(self, checkpoint: Any) -> Solution:
        options = self.options
        limits = options.given("tolerance", "max_iterations")
        post = feinv.posterior(self.problem, options.alpha, **limits)
        fields = {"mean": post.mean}
        if options.std:
            fields |= {"std": post.std(), "std_error": post.std_error()}
        if options.samples:
            fields["samples"] = post.sample(options.samples, seed=options.seed)
        convergence = {"converged": True, **_figures(post, "iterations", "misfit", "rank")}
        shown = {"posterior": post} if options.std else {"mean": post.mean}
        return Solution(fields, shown, convergence, post.choice)

    def _map(self, checkpoint: Any) -> Solution:
        choice = choose_alpha(self.problem, self.options.alpha)
        limits = self.options.given("tolerance", "max_iterations")
        try:
            best = feinv.map_estimate(
                self.problem, self.bounds, choice.alpha, checkpoint=checkpoint, **limits
            )
        except ConvergenceError as error:
            advice = "To go on, pass --resume with a larger solve.max_iterations."
            raise ConvergenceError(re.sub("The best estimate.*", advice, str(error))) from None
        figures = _figures(
            best, "iterations", "cost", "misfit", "error", "is_strong_mode", "weight"
        )
        fields = {"map": best.value, "on_bound": best.value_on_bound}
        return Solution(fields, {"MAP": best.value}, {"converged": True, **figures}, choice)

    def _mcmc(self, checkpoint: Any) -> Solution:
        options, choice = self.options, choose_alpha(self.problem, self.options.alpha)
        chains = feinv.mcmc(
            self.problem,
            options.draws,
            bounds=self.bounds,
            alpha=choice.alpha,
            keep=-(-options.samples // options.chains),
            seed=options.seed,
            checkpoint=checkpoint,
            **options.given("chains", "warmup"),
        )
        fields = {"mean": chains.mean, "std": chains.std(), "mean_error": chains.mean_error}
        fields |= {"samples": chains.samples[: options.samples]} if options.samples else {}
        figures = _figures(chains, "worst_rhat", "least_ess", "acceptance", "evaluations")
        return Solution(
            fields, {"posterior": chains}, {"converged": chains.mixed, **figures}, choice
        )


@contextlib.contextmanager
def _blaming(section: str) -> Iterator[None]:
    try:
        yield
    except FeinvError as error:
        raise InputError(f"In {section}: {error}") from None


def _figures(result: Any, *names: str) -> dict[str, Any]:
    values = {name: getattr(result, name) for name in names}
    return {name: np.asarray(value).tolist() for name, value in values.items() if value is not None}


def _material(domain: Domain, unknown: schema.Unknown, constants: dict[str, float]) -> Map | None:
    """The map from the unknown to what the model acts on: first the levels, then the formula."""
    levels = feinv.LevelSet(domain.V, **unknown.levels.model_dump()) if unknown.levels else None
    if unknown.transform is None:
        return levels
    formula = Formula("unknown.transform", unknown.transform, ["u"], constants)
    transform = feinv.Pointwise(domain.V, lambda u: formula({"u": u}) + 0 * u)
    return transform @ levels if levels else transform


def _prior(domain: Domain, section: Any) -> Any:
    options = section.given(*section.model_fields_set - {"kind"})
    for key in sorted(options.keys() - {"boundary", "wavelet"}):
        read = domain.kernel if key == "kernel" else domain.field
        options[key] = read(f"prior.{key}", options[key])
    return getattr(feinv, schema.PRIORS[section.kind])(domain.V, **options)
