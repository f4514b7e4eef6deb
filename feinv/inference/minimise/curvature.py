"""The term Bᵀ W B of a Hessian, for an operator B and positive weights W, in forms that invert."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from feinv.core.errors import ConvergenceError
from feinv.core.gaussian import GaussianMeasure, row_squares
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.operator import Action, Operator, SparseOperator
from feinv.core.parallel import anywhere, total
from feinv.core.random import Random
from feinv.core.space import Space
from feinv.inference.basis import whitening
from feinv.inference.image import identity_columns, written_out

FEW_ROWS = 800
"""An operator with no more rows is written out, with one transposed product a row."""

_BLOCK = 16
_MOST_RANK = 512
_MOST_ENTRIES = 2e8
_NEGLIGIBLE = 1e-2
"""The ratio of signal to noise variance, summed over all directions that a sketch leaves out."""

type Weights = GaussianMeasure | sparse.sparray
"""The precision of a Gaussian, or a block-diagonal matrix on this rank's rows."""


@dataclass(frozen=True)
class Approximation:
    """matrix + factor factorᵀ + diag(remainder).

    If `is_complete`, the factor alone misses too little, beside the prior, to slow Newton's method.
    Its `leading` columns are enough for a preconditioner.
    """

    factor: Block
    remainder: Block
    matrix: Matrix | None = None
    is_complete: bool = False
    leading: int | None = None


class Curvature:
    """An operator whose entries are written out, once, when that pays. Methods are collective.

    If `is_local`, B is sparse and so is Bᵀ B. `covariance` is the prior's, where there is one.
    """

    def __init__(self, operator: Operator, is_local: bool, covariance: Action | None) -> None:
        self.operator, self._covariance = operator, covariance
        self.domain, self.codomain = operator.domain, operator.codomain
        self.is_local = is_local and isinstance(operator, SparseOperator)
        self.is_short = not self.is_local and self.codomain.size <= FEW_ROWS
        self._is_dense = False

    def apply(self, block: Block) -> Block:
        if self._is_dense:
            return self.rows @ self.domain.gather(block)
        if self.is_short:
            return self.domain.pair(self.columns, block)[self.codomain.owned]
        return self.operator.apply(block)

    def apply_transpose(self, block: Block) -> Block:
        if self._is_dense:
            return total(self.domain.comm, self.rows.T @ block)[self.domain.owned]
        if self.is_short:
            return self.columns @ self.codomain.gather(block)
        return self.operator.apply_transpose(block)

    @cached_property
    def columns(self) -> Block:
        """Bᵀ, as a block of the domain."""
        return _finite_matrix(self.operator.apply_transpose, self.codomain, self.domain)

    @cached_property
    def rows(self) -> Any:
        """This rank's rows of B, sparse or dense."""
        if self.is_local:
            return self.operator.matrix.owned_rows()  # type: ignore[attr-defined]
        self._is_dense = True
        if self.codomain.size < self.domain.size:
            return self.domain.gather(self.columns).T[self.codomain.owned]
        return _finite_matrix(self.operator.apply, self.domain, self.codomain)

    @cached_property
    def is_selection(self) -> bool:
        """Whether each row picks one unknown."""
        return self.is_local and not anywhere(
            self.domain.comm, (np.diff(self.rows.indptr) != 1).any() or (self.rows.data != 1).any()
        )

    def gram(self, weights: Weights) -> np.ndarray:
        """Bᵀ W B as a dense matrix, the same on every rank."""
        part = self.rows.T @ _weighted(weights, self.rows)
        return total(self.domain.comm, part.toarray() if self.is_local else part)

    def product(self, weights: Weights, block: Block) -> Block:
        """Bᵀ W B times a block."""
        return self.apply_transpose(_weighted(weights, self.apply(block)))

    def approximate(self, weights: Weights, *, is_reused: bool = False) -> Approximation:
        """Exact if B is local or short, and a sketch otherwise.

        If many systems are to be solved with the result, a low rank is tried even for a short B.
        """
        nothing, zero = self.domain.zeros(0), self.domain.zeros()
        if self.is_local:
            return Approximation(nothing, zero, Matrix.from_gram(self.domain, self.rows, weights))
        size = self.codomain.size
        if size > FEW_ROWS:
            most = min(_MOST_RANK, _MOST_ENTRIES / (self.domain.size + 2 * size))
            return self._sketch(weights, most)
        may_be_cheaper = is_reused and self._covariance and size > 8 * _BLOCK
        if may_be_cheaper and (sketch := self._sketch(weights, size / 3)).is_complete:
            return sketch
        dense = _weighted(weights, identity_columns(self.codomain, range(size)))
        dense = self.codomain.gather(dense)
        if np.count_nonzero(dense) == np.count_nonzero(dense.diagonal()):
            return Approximation(self.columns * np.sqrt(dense.diagonal()), zero, is_complete=True)
        return Approximation(self.columns @ np.linalg.cholesky(dense), zero, is_complete=True)

    def _sketch(self, weights: Weights, most: float) -> Approximation:
        """Block Lanczos while it pays, and the diagonal of what is left from random probes.

        For data combinations Q = W P with Qᵀ P = I, the factor Bᵀ Q never exceeds the term.
        """
        X, Y = self.domain, self.codomain
        primal, dual, factor = Y.zeros(0), Y.zeros(0), X.zeros(0)

        def probe() -> Block:
            probes = dual_draws(weights, Y, range(factor.shape[1], factor.shape[1] + _BLOCK))
            return self.operator.apply_transpose(probes - dual @ Y.pair(primal, probes))

        _require_finite(X, front := probe())
        remainder = row_squares(front) / _BLOCK
        scale, before, due = 1 / np.where(remainder > 0, remainder, np.inf), np.inf, _BLOCK
        metric, leading = self._covariance or partial(np.multiply, scale), 0
        while True:
            rank, directions = factor.shape[1], metric(front)
            strength = X.dots(front, directions).sum() if self._covariance else np.inf
            is_weak, leading = strength < 30 * _NEGLIGIBLE, rank if strength > _BLOCK else leading
            is_last, is_thin = rank + _BLOCK > most, front.shape[1] < _BLOCK
            if rank and (is_weak or is_last or is_thin or rank >= due):
                remainder = row_squares(rest := probe()) / _BLOCK
                if is_weak or is_thin:  # so start afresh, from what is left
                    directions = metric(rest)
                    if self._covariance and X.dots(rest, directions).mean() < _NEGLIGIBLE:
                        return Approximation(factor, X.zeros(), is_complete=True, leading=leading)
                left = total(X.comm, np.vdot(scale, remainder)) / X.size
                if is_last or left <= 1e-13 or (rank >= due and left > 0.75 * before):
                    return Approximation(factor, remainder)
                if rank >= due:
                    before, due = left, 2 * rank
            new = self.operator.apply(directions)
            for _ in range(2):
                new = new - primal @ Y.pair(dual, new)
                weighted = _weighted(weights, new)
                rotation = whitening(Y.pair(weighted, new))[0]
                new, weighted = new @ rotation, weighted @ rotation
                if not rotation.size:
                    return Approximation(factor, remainder)
            front = self.operator.apply_transpose(weighted)
            primal, dual = np.hstack([primal, new]), np.hstack([dual, weighted])
            factor = np.hstack([factor, front])


def _finite_matrix(action: Action, source: Space, target: Space) -> Block:
    _require_finite(target, block := written_out(action, source))
    return block


def _require_finite(space: Space, block: Block) -> None:
    if anywhere(space.comm, not np.isfinite(block.sum())):
        raise ConvergenceError("The derivative of the forward model is NaN or infinite.")


def _weighted(weights: Weights, block: Any) -> Any:
    return weights.precision(block) if isinstance(weights, GaussianMeasure) else weights @ block


def dual_draws(weights: Weights, space: Space, draws: range) -> Block:
    """Dual draws with covariance W; weights that are not a Gaussian's are diagonal here."""
    random = Random("curvature")
    if isinstance(weights, GaussianMeasure):
        return weights.precision(weights.deviations(random, draws))
    return np.sqrt(weights.diagonal())[:, None] * random.normal(space.keys, draws)
