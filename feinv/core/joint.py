"""Priors of any kind side by side, one for each part of the unknown."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from feinv.core.gaussian import GaussianMeasure
from feinv.core.independent import Independent
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.model import Parametrisation, Prior
from feinv.core.operator import Linear, Operator, SparseOperator
from feinv.core.parallel import largest
from feinv.core.random import Random
from feinv.core.space import Product, Space


def parametrise(prior: Prior) -> Parametrisation:
    """The parametrisation of any prior; a Gaussian without a precision gives its latent one."""
    if isinstance(prior, Independent) and not prior.has_precision:
        return Joint(prior.parts).parametrise()
    if not isinstance(prior, GaussianMeasure):
        return prior.parametrise()
    synthesis, gaussian = (None, prior) if prior.has_precision else prior.latent()
    return Parametrisation(gaussian.space, prior.centre, synthesis, gaussian)


class Flat(Prior):
    """No knowledge at all."""

    def parametrise(self) -> Parametrisation:
        return Parametrisation(self.space, self.space.zeros())


class Joint(Prior):
    """Independent priors on the parts of a product."""

    def __init__(self, parts: Sequence[Prior]) -> None:
        super().__init__(Product([part.space for part in parts]))
        self.parts = tuple(parts)

    def parametrise(self) -> Parametrisation:
        forms = [parametrise(part) for part in self.parts]
        space = Product([form.space for form in forms])
        picks = [_selection(space, i) for i in range(len(forms))]
        synthesis = gaussian = radii = None
        if any(form.synthesis for form in forms):
            blocks = [form.synthesis or identity(form.space) for form in forms]
            synthesis = _block_diagonal(blocks, picks)
        if any(form.gaussian for form in forms):
            gaussian = Independent([form.gaussian or _Vague(form.space) for form in forms])
        if any(form.radii is not None for form in forms):
            radii = np.vstack(
                [f.space.zeros() + np.inf if f.radii is None else f.radii for f in forms]
            )
        penalties = tuple(
            replace(penalty, operator=_product(penalty.operator, pick))
            for form, pick in zip(forms, picks, strict=True)
            for penalty in form.penalties
        )
        centre = np.vstack([form.centre for form in forms])
        is_series = any(form.is_series for form in forms)
        return Parametrisation(space, centre, synthesis, gaussian, radii, penalties, is_series)


def is_proper(gaussian: GaussianMeasure | None) -> bool:
    """Whether the Gaussian of a parametrisation has a covariance on all of θ."""
    if isinstance(gaussian, Independent):
        return all(map(is_proper, gaussian.parts))
    return gaussian is not None and not isinstance(gaussian, _Vague)


def magnitudes(space: Space, block: Block) -> Block:
    """For each row, the largest entry in its part of the space, or 1 if that part is zero."""
    if isinstance(space, Product):
        return space.each(lambda i, part: magnitudes(space.parts[i], part), block)
    return np.full_like(block, largest(space.comm, np.abs(block)) or 1.0)


def identity(space: Space) -> SparseOperator:
    return SparseOperator(space, space, Matrix.from_diagonal(space, 1.0))


class _Vague(GaussianMeasure):
    """Zero precision, for the parts that have no Gaussian."""

    has_precision = True

    def precision(self, block: Block) -> Block:
        return np.zeros_like(block)

    def sparse_precision(self) -> Matrix:
        return Matrix.from_diagonal(self.space, 0.0)

    def covariance(self, block: Block) -> Block:
        raise NotImplementedError

    def deviations(self, random: Random, draws: Sequence[int]) -> Block:
        raise NotImplementedError


def _selection(space: Product, index: int) -> SparseOperator:
    part, columns = space.parts[index], space.split(space.indices)[index]
    return SparseOperator(space, part, Matrix.from_entries(part, space, 1.0, part.indices, columns))


def _product(outer: Operator, inner: SparseOperator) -> Operator:
    if isinstance(outer, SparseOperator):
        return SparseOperator(inner.domain, outer.codomain, outer.matrix @ inner.matrix)
    return outer.after(inner)


def _block_diagonal(blocks: Sequence[Operator], picks: Sequence[SparseOperator]) -> Operator:
    """Sparse if all the blocks are, since solvers can then factorise with it."""
    domain, codomain = (Product([getattr(b, s) for b in blocks]) for s in ("domain", "codomain"))
    matrices = [block.matrix for block in blocks if isinstance(block, SparseOperator)]
    if len(matrices) == len(blocks):
        first, *rest = (
            _selection(codomain, i).matrix.T @ matrices[i] @ pick.matrix
            for i, pick in enumerate(picks)
        )
        return SparseOperator(domain, codomain, sum(rest, first))
    return Linear(
        domain,
        codomain,
        lambda block: domain.each(lambda i, x: blocks[i].apply(x), block),
        lambda block: codomain.each(lambda i, y: blocks[i].apply_transpose(y), block),
    )
