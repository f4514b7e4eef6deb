"""The term Bᵀ W B of a Hessian, for an operator B and positive weights W, in forms that invert."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from feinv.core.errors import ConvergenceError
from feinv.core.gaussian import GaussianMeasure, batches, row_squares
from feinv.core.layout import Block
from feinv.core.operator import Action, Operator, SparseOperator
from feinv.core.parallel import anywhere, total
from feinv.core.random import Random
from feinv.core.space import Space
from feinv.inference.basis import whitening
from feinv.inference.image import identity_columns

FEW_ROWS = 800
"""An operator with no more rows is written out, with one transposed product a row."""

_PROBES = 16
_MOST_RANK = 512
_MOST_ENTRIES = 2e8

type Weights = GaussianMeasure | sparse.sparray
"""The precision of a Gaussian, or a block-diagonal matrix on this rank's rows."""


@dataclass(frozen=True)
class Approximation:
    """matrix + factor factorᵀ + diag(remainder); `matrix` is this rank's part of a sum."""

    factor: Block
    remainder: Block
    matrix: sparse.sparray | None = None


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
        return _written_out(self.operator.apply_transpose, self.codomain, self.domain)

    @cached_property
    def rows(self) -> Any:
        """This rank's rows of B, sparse or dense."""
        if self.is_local:
            return self.operator.matrix.owned_rows()  # type: ignore[attr-defined]
        self._is_dense = True
        if self.codomain.size < self.domain.size:
            return self.domain.gather(self.columns).T[self.codomain.owned]
        return _written_out(self.operator.apply, self.domain, self.codomain)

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

    def approximate(self, weights: Weights) -> Approximation:
        """Exact if B is local or short, and a sketch otherwise."""
        nothing, zero = self.domain.zeros(0), self.domain.zeros()
        if self.is_local:
            return Approximation(nothing, zero, self.rows.T @ (weights @ self.rows))
        if not self.is_short:
            return self._sketch(weights)
        dense = self.codomain.gather(
            _weighted(weights, identity_columns(self.codomain, range(self.codomain.size)))
        )
        if np.count_nonzero(dense) == np.count_nonzero(dense.diagonal()):
            return Approximation(self.columns * np.sqrt(dense.diagonal()), zero)
        return Approximation(self.columns @ np.linalg.cholesky(dense), zero)

    def _sketch(self, weights: Weights) -> Approximation:
        """A factor that grows while it pays, and the diagonal of the rest from random probes.

        For data combinations Q = W P with Qᵀ P = I, the factor Bᵀ Q never exceeds the term.
        """
        X, Y = self.domain, self.codomain
        primal = dual = Y.zeros(0)
        factor, before, scale = X.zeros(0), np.inf, None
        most = min(_MOST_RANK, _MOST_ENTRIES / (X.size + 2 * Y.size))
        while True:
            rank = factor.shape[1]
            probes = _probes(weights, Y, range(rank, rank + max(rank, _PROBES)))
            rest = self.apply_transpose(probes - dual @ Y.pair(primal, probes))
            _require_finite(X, rest)
            remainder = row_squares(rest) / rest.shape[1]
            if scale is None:
                scale = 1 / np.where(remainder > 0, remainder, np.inf)
            left = total(X.comm, np.vdot(scale, remainder)) / X.size
            if left <= 1e-13 or left > 0.75 * before or 2 * rank > most:
                return Approximation(factor, remainder)
            directions = self._covariance(rest) if self._covariance else scale * rest
            if self._covariance and X.dots(rest, directions).mean() < 1:  # below the prior
                return Approximation(factor, X.zeros())
            before = left if rank >= _PROBES else min(left, before) * 1.25
            new = self.apply(directions)
            for _ in range(2):
                new = new - primal @ Y.pair(dual, new)
                weighted = _weighted(weights, new)
                rotation = whitening(Y.pair(weighted, new))[0]
                new, weighted = new @ rotation, weighted @ rotation
                if not rotation.size:
                    return Approximation(factor, remainder)
            primal, dual = np.hstack([primal, new]), np.hstack([dual, weighted])
            factor = np.hstack([factor, self.apply_transpose(weighted)])


def _written_out(action: Action, source: Space, target: Space) -> Block:
    # In batches, since a model may need far more memory for a column than its result does.
    runs = batches(source.size) if source.size * target.size > 2e6 else [range(source.size)]
    block = np.hstack([action(identity_columns(source, run)) for run in runs])
    _require_finite(target, block)
    return block


def _require_finite(space: Space, block: Block) -> None:
    if anywhere(space.comm, not np.isfinite(block.sum())):
        raise ConvergenceError("The derivative of the forward model is NaN or infinite.")


def _weighted(weights: Weights, block: Any) -> Any:
    return weights.precision(block) if isinstance(weights, GaussianMeasure) else weights @ block


def _probes(weights: Weights, space: Space, draws: range) -> Block:
    """Dual draws with covariance W; weights that are not a Gaussian's are diagonal here."""
    random = Random("curvature")
    if isinstance(weights, GaussianMeasure):
        return weights.precision(weights.deviations(random, draws))
    return np.sqrt(weights.diagonal())[:, None] * random.normal(space.keys, draws)
