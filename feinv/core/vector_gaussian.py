"""Gaussians on arrays."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from mpi4py import MPI

from feinv.core.errors import InputError
from feinv.core.gaussian import GaussianMeasure, White
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.operator import Linear, Operator
from feinv.core.random import Random
from feinv.core.space import Euclidean, Space, same_everywhere

_ROUNDING = 1e-10
"""Asymmetry and eigenvalues of the correlation matrix below this are rounding errors."""


class Gaussian(GaussianMeasure):
    """A Gaussian on arrays, as noise on point data or as a prior on a few parameters.

    Parameters
    ----------
    covariance
        A symmetric positive semi-definite matrix, or a 1D array of independent variances.
    mean
        A number or an array.
    comm
        The ranks that share it. A `Problem` moves it to the ranks of its forward model.
    """

    def __init__(self, covariance: Any, mean: Any = 0.0, *, comm: MPI.Intracomm = MPI.COMM_WORLD):
        matrix = np.atleast_1d(same_everywhere(comm, "The covariance", covariance))
        if matrix.shape not in ((len(matrix),), (len(matrix),) * 2) or not matrix.size:
            raise InputError(f"The covariance must be a square matrix; got shape {matrix.shape}.")
        space = Euclidean(len(matrix), comm)
        super().__init__(space, space.read(mean, "mean"))
        self._variances = matrix.diagonal() if matrix.ndim == 2 else matrix
        if (self._variances < 0).any():
            index = self._variances.argmin()
            raise InputError(f"The covariance is not positive: variance {index} is negative.")
        self._matrix = None
        self.has_precision = bool(self._variances.all())
        if np.count_nonzero(matrix) > np.count_nonzero(self._variances):
            self._matrix = (matrix + matrix.T) / 2
            self._scales = np.sqrt(np.where(self._variances > 0, self._variances, 1))[:, None]
            self._values, self._vectors = _spectrum(matrix / self._scales / self._scales.T)
            self.has_precision = bool(self._values[0] > _ROUNDING)

    def on(self, space: Space) -> Self:
        """The same Gaussian, on the ranks of `space`."""
        moved = copy.copy(self)
        moved.space = Euclidean(self.space.size, space.comm)
        moved.centre = moved.space.read(self.mean, "mean")
        for cached in "variance", "known_variance":
            vars(moved).pop(cached, None)
        return moved

    def covariance(self, block: Block) -> Block:
        if self._matrix is None:
            return self.exact_variance() * block
        return self._matrix[self.space.owned] @ self.space.gather(block)

    def precision(self, block: Block) -> Block:
        if not self.has_precision:
            return super().precision(block)
        if self._matrix is None:
            return block / self.exact_variance()
        return self._inverse[self.space.owned] @ self.space.gather(block)

    def sparse_precision(self) -> Matrix:
        if self._matrix is None:
            return super().sparse_precision()
        space = self.space
        rows, columns = space.indices[:, None], np.arange(space.size)
        return Matrix.from_entries(space, space, self._inverse[space.owned], rows, columns)

    def deviations(self, random: Random, draws: Sequence[int]) -> Block:
        return self._apply_root(random.normal(self.space.keys, draws))

    def exact_variance(self) -> Block:
        return self._variances[self.space.owned, None]

    def latent(self) -> tuple[Operator, GaussianMeasure]:
        root = Linear(self.space, self.space, self._apply_root, self._apply_root_transpose)
        return root, White(self.space, 1.0)

    def plus_white(self, alpha: float) -> GaussianMeasure:
        if not alpha:
            return self
        if self._matrix is None:
            return Gaussian(self._variances + alpha, comm=self.space.comm)
        widened = Gaussian(self._matrix + alpha * np.eye(self.space.size), comm=self.space.comm)
        return widened if widened.has_precision else super().plus_white(alpha)

    @property
    def floor(self) -> GaussianMeasure | None:
        return self if self.has_precision else None

    def _apply_root(self, block: Block) -> Block:
        if self._matrix is None:
            return np.sqrt(self.exact_variance()) * block
        return self._root[self.space.owned] @ self.space.gather(block)

    def _apply_root_transpose(self, block: Block) -> Block:
        if self._matrix is None:
            return self._apply_root(block)
        return self._root.T[self.space.owned] @ self.space.gather(block)

    @cached_property
    def _root(self) -> np.ndarray:
        return self._scales * (self._vectors * np.sqrt(self._values)) @ self._vectors.T

    @cached_property
    def _inverse(self) -> np.ndarray:
        half = self._vectors / np.sqrt(self._values) / self._scales
        return half @ half.T


def _spectrum(correlation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    asymmetry = np.abs(correlation - correlation.T)
    if asymmetry.max() > 100 * _ROUNDING:
        i, j = np.unravel_index(asymmetry.argmax(), asymmetry.shape)
        raise InputError(
            f"The covariance is not symmetric: entries ({i}, {j}) and ({j}, {i}) differ."
        )
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < -_ROUNDING * values[-1]:
        raise InputError(
            "The covariance is not positive semi-definite: "
            f"its correlation matrix has the eigenvalue {values[0]:.3g}."
        )
    return np.maximum(values, 0), vectors
