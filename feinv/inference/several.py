"""One problem from several data sets on the same unknown."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from feinv.core.errors import InputError
from feinv.core.gaussian import GaussianMeasure
from feinv.core.independent import Independent
from feinv.core.layout import Block
from feinv.core.model import Prior
from feinv.core.operator import Linear, Map, Operator, flattening
from feinv.core.random import Random
from feinv.core.space import Product, Space
from feinv.inference.noise_parts import Joined, agree, probe
from feinv.inference.problem import Problem, as_noise


def stacked(problems: Iterable[Problem]) -> Problem:
    """The problem that holds all these data sets, with independent noises. Collective.

    The models may be nonlinear. Arrays are joined end to end; if any data are a field, the data
    are a list. The problems that have a prior must have the same one.
    """
    problems = list(problems) if isinstance(problems, Iterable) else []
    if not problems or not all(isinstance(problem, Problem) for problem in problems):
        raise InputError("stacked needs a list of Problems, with at least one.")
    models = [problem.forward for problem in problems]
    stack = _Stack(models)
    priors = [problem.prior for problem in problems if problem.prior is not None]
    if not all(_same_prior(priors[0], prior) for prior in priors):
        raise InputError("The problems have different priors. Give them the same one.")
    noises = [p.noise for p in problems if isinstance(p.noise, GaussianMeasure)]
    if len(noises) < len(problems):
        raise InputError("stacked needs Gaussian noise on each data set.")
    forward = stack.joined(models) if all(isinstance(m, Operator) for m in models) else stack
    join = stack.join
    data = join.codomain.write(join.apply(np.vstack([problem.data for problem in problems])))
    noise = Joined(noises) if join.codomain.is_euclidean else Independent(noises)
    return Problem(forward, data, noise, priors[0] if priors else None)


def pooled(forwards: Any, data: Iterable[Any], noise: Any, prior: Prior | None = None) -> Problem:
    """The problem of the statistic (1/n) Σ Kᵢ* yᵢ of observations yᵢ = Kᵢ x + Uᵢ. Collective.

    Its operator is (1/n) Σ Kᵢ* Kᵢ and its noise (1/n²) Σ Kᵢ* Σᵢ Kᵢ. The statistic loses nothing if
    the noises are white and equal; otherwise `stacked` gives a narrower posterior.

    Parameters
    ----------
    forwards
        A linear model for each observation, or one for all. A model that recurs is applied once.
    data
        The observations. They are read one at a time and not kept, so this may be a generator.
    noise
        As in `Problem`, for all observations; or a list with one noise for each.
    """
    is_field = callable(data)  # a Function passes for an Iterable
    if is_field or not isinstance(data, Iterable) or not isinstance(forwards, Map | Iterable):
        raise InputError("pooled needs a list of models and a list of data, one for each.")
    models: list[Any] = [forwards] if isinstance(forwards, Map) else list(forwards)
    if not models or not all(isinstance(model, Operator) for model in models):
        raise InputError("pooled needs linear models; stacked takes nonlinear ones too.")
    space, is_shared = _common_domain(models), isinstance(forwards, Map)
    is_each = isinstance(noise, list | tuple) and len(noise) == len(models) and not is_shared
    groups: dict[tuple[int, int], _Group] = {}
    statistic, count = space.zeros(), 0
    for count, item in enumerate(data, 1):
        if not is_shared and count > len(models):
            raise InputError(f"pooled got {len(models)} models, but more data sets than that.")
        model, own = models[0 if is_shared else count - 1], noise[count - 1] if is_each else noise
        if (key := (id(model), id(own))) not in groups:
            groups[key] = _Group(model, own)
        groups[key].count += 1
        y = model.codomain.read(item, f"data[{count - 1}]")
        statistic += model.apply_transpose(model.codomain.to_dual(y))
    if count < len(models):
        raise InputError(f"pooled got {len(models)} models, but {count} data sets.")
    members = list(groups.values())

    def normal(block: Block) -> Block:
        terms = (g.count / count * g.pull(g.model.apply(block)) for g in members)
        return sum(terms, np.zeros_like(block))

    forward = Linear(
        space, space, lambda x: space.to_primal(normal(x)), lambda y: normal(space.to_primal(y))
    )
    mean = space.write(space.to_primal(statistic / count))
    return Problem(forward, mean, _PooledNoise(space, members, count), prior)


class _Group:
    """The observations that share a model and a noise."""

    def __init__(self, model: Operator, noise: Any) -> None:
        noise = as_noise(model.codomain, noise)
        if not isinstance(noise, GaussianMeasure):
            raise InputError("pooled needs Gaussian noise.")
        self.model, self.noise, self.count = model, noise, 0

    def pull(self, block: Block) -> Block:
        """K* times a primal block, as a dual block."""
        return self.model.apply_transpose(self.model.codomain.to_dual(block))


class _PooledNoise(GaussianMeasure):
    def __init__(self, space: Space, groups: list[_Group], count: int) -> None:
        super().__init__(space)
        self._groups, self._count = groups, count

    def covariance(self, block: Block) -> Block:
        primal, result = self.space.to_primal(block), np.zeros_like(block)
        for g in self._groups:
            dual = g.model.codomain.to_dual(g.model.apply(primal))
            result += g.count * g.pull(g.noise.covariance(dual))
        return self.space.to_primal(result) / self._count**2

    def deviations(self, random: Random, draws: Sequence[int]) -> Block:
        result = self.space.zeros(len(draws))
        for i, g in enumerate(self._groups):
            result += np.sqrt(g.count) * g.pull(g.noise.deviations(random.child(i), draws))
        return self.space.to_primal(result) / self._count


class _Stack(Map):
    """Several models of one unknown, with their outputs in a row."""

    def __init__(self, models: Sequence[Map]) -> None:
        self._models = models
        self.join = flattening(Product([model.codomain for model in models]))
        super().__init__(_common_domain(models), self.join.codomain)

    def apply(self, block: Block) -> Block:
        return self.join.apply(np.vstack([model.apply(block) for model in self._models]))

    def linearise(self, point: Block) -> tuple[Block, Operator]:
        values, derivatives = zip(*(m.linearise(point) for m in self._models), strict=True)
        return self.join.apply(np.vstack(values)), self.joined(derivatives)

    def stages(self, start: Block) -> list[Map]:
        each = [[*model.stages(start), model] for model in self._models]
        longest = max(map(len, each))
        return [_Stack([s[min(i, len(s) - 1)] for s in each]) for i in range(longest - 1)]

    def joined(self, operators: Sequence[Any]) -> Operator:
        outputs = Product([operator.codomain for operator in operators])

        def transposed(block: Block) -> Block:
            pieces = zip(operators, outputs.split(block), strict=True)
            return sum(operator.apply_transpose(piece) for operator, piece in pieces)

        return self.join.after(
            Linear(
                self.domain,
                outputs,
                lambda block: np.vstack([operator.apply(block) for operator in operators]),
                transposed,
            )
        )


def _common_domain(models: Sequence[Map]) -> Space:
    for index, model in enumerate(models):
        models[0].domain.require(model.domain, f"Model {index} must act on the same unknown")
    return models[0].domain


def _same_prior(one: Prior, other: Prior) -> bool:
    if one is other or not (
        isinstance(one, GaussianMeasure) and isinstance(other, GaussianMeasure)
    ):
        return one is other
    space, dual = one.space, probe(one.space)
    covariances = one.covariance(dual), other.covariance(dual)
    return agree(space, one.centre, other.centre) and agree(space, *covariances, 1e-8)
