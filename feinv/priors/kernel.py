"""Gaussian fields given by their covariance function."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from dolfinx import fem

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.gaussian import GaussianMeasure, White
from feinv.core.kernels.function import Kernel, checked, require_finite
from feinv.core.kernels.matrix import KernelMatrix
from feinv.core.kernels.root import Root, indefinite, scales
from feinv.core.kernels.sites import Points
from feinv.core.layout import Block
from feinv.core.operator import Operator
from feinv.core.parallel import largest, together
from feinv.core.random import Random
from feinv.fem.space import L2, Field, scalar_space

_TOLERANCES = {1: 1e-10, 2: 1e-8, 3: 1e-6}
"""A posterior variance is a small difference of large ones, so digits are kept where cheap."""


class KernelField(GaussianMeasure):
    """The Gaussian field whose values at the nodes xᵢ have the covariance kernel(xᵢ, xⱼ).

    The covariance is never inverted, so it may be singular. It serves as a prior and as noise.

    Parameters
    ----------
    V
        A scalar Lagrange or DG space.
    kernel
        A symmetric, positive semi-definite NumPy function, called as for `Fredholm`.
    mean
        A field.
    tolerance
        The relative error that compression may cause. By default 1e-10 in 1D, 1e-8 in 2D and 1e-6
        in 3D. Zero keeps the matrix dense.
    """

    space: L2

    def __init__(
        self,
        V: fem.FunctionSpace | L2,
        kernel: Kernel,
        mean: Field = 0.0,
        *,
        tolerance: float | None = None,
    ) -> None:
        space = scalar_space(V, "KernelField")
        super().__init__(space, space.read(mean, "mean"))
        self._kernel, here = checked(kernel), space.coordinates.T[:, :, None]
        nodes = Points(space, space.coordinates, space.keys)
        if tolerance is None:
            tolerance = _TOLERANCES[nodes.dimension]
        tolerance = checks.non_negative("tolerance", tolerance)
        with together(space.comm, "The kernel"):
            variance = self._kernel(here, here) if space.local_size else space.zeros()
            require_finite(variance, here, here)
        most = largest(space.comm, np.abs(variance))
        with together(space.comm, "The kernel"):
            if (negative := np.flatnonzero(variance < -1e-12 * most)).size:
                place = space.coordinates[negative[0]].tolist()
                raise indefinite(f"it is {variance[negative[0], 0]:.3g} at t = s = {place}")
            _check_sample(self._kernel, nodes.low, most)
        self._variance = np.maximum(variance, 0)
        self.matrix = KernelMatrix(self._kernel, nodes, nodes, tolerance)
        self.variance_accuracy = max(self.matrix.error, GaussianMeasure.variance_accuracy)

    def covariance(self, block: Block) -> Block:
        return self.matrix.apply(block)

    def exact_variance(self) -> Block:
        return self._variance

    def deviations(self, random: Random, draws: Sequence[int]) -> Block:
        return self._root.apply(self._root.domain.white_noise(random, draws))

    def latent(self) -> tuple[Operator, GaussianMeasure]:
        return self._root, White(self._root.domain, 1.0)

    @cached_property
    def _root(self) -> Root:
        points = self.space.coordinates.T
        return Root(self.space, self._kernel, points, self._variance, self.matrix.apply)


def _check_sample(kernel: Kernel, points: np.ndarray, most: float) -> None:
    """Refuse what is no covariance on a few of the shuffled points, spaced at every scale."""
    by_distance = np.argsort(np.square(points - points[:, :1]).sum(axis=0))
    around = by_distance[np.geomspace(1, len(by_distance), 200).astype(int) - 1]
    t = points[:, np.union1d(around, np.arange(min(64, len(by_distance)))), None]
    matrix = kernel(t, t.mT)
    require_finite(matrix, t, t.mT)
    sizes = scales(matrix.diagonal(), most)
    correlation = matrix / np.outer(sizes, sizes)
    asymmetry = np.abs(correlation - correlation.T)
    if asymmetry.max() > 1e-6:
        i, j = np.unravel_index(asymmetry.argmax(), asymmetry.shape)
        raise InputError(
            f"The kernel is not symmetric, so not a covariance: it is {matrix[i, j]:.6g} at t = "
            f"{t[:, i, 0].tolist()}, s = {t[:, j, 0].tolist()}, and {matrix[j, i]:.6g} vice versa."
        )
    if (least := np.linalg.eigvalsh(correlation)[0]) < -1e-4:
        raise indefinite(f"its correlations at {len(matrix)} nodes have the eigenvalue {least:.3g}")
