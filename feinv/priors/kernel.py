"""Gaussian fields given by their covariance function."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from dolfinx import fem

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.gaussian import GaussianMeasure, White
from feinv.core.kernels.function import Kernel, checked, first_pair, require_finite
from feinv.core.kernels.matrix import KernelMatrix
from feinv.core.kernels.root import Root, indefinite, scales
from feinv.core.kernels.sites import Points
from feinv.core.layout import Block
from feinv.core.operator import Operator
from feinv.core.parallel import largest, together
from feinv.core.random import Random
from feinv.core.routes import sorted_places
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
        self._kernel, self._places = checked(kernel), space.coordinates
        nodes, here = Points(space, self._places, space.keys), self._places.T[:, :, None]
        if tolerance is None:
            tolerance = _TOLERANCES[nodes.dimension]
        tolerance = checks.non_negative("tolerance", tolerance)
        with together(space.comm, "The kernel"):
            variance = self._kernel(here, here) if space.local_size else space.zeros()
            require_finite(variance, here, here)
        most, sample = largest(space.comm, np.abs(variance)), _sample(nodes)
        own, others = (nodes.at((nodes.shares.indices + i) % len(nodes))[..., None] for i in (0, 1))
        with together(space.comm, "The kernel"):
            if (negative := np.flatnonzero(variance < -1e-12 * most)).size:
                place = self._places[negative[0]].tolist()
                raise indefinite(f"it is {variance[negative[0], 0]:.3g} at t = s = {place}")
            _require_symmetry(self._kernel, sample[:, :, None], sample[:, None], most)
            if own.size:  # each node with a random other
                _require_symmetry(self._kernel, own, others, most)
            _require_positive(self._kernel, sample, most)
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
        return Root(self.space, self._kernel, self._places.T, self._variance, self.matrix.apply)


def _sample(points: Points) -> np.ndarray:
    """A few of the shuffled points, and a few more at every distance from the first."""
    comm, sites = points.shares.comm, points.shares.indices
    distances = np.square(points.nodes - points.at(np.zeros(1, int))).sum(axis=(1, 2))
    wanted = np.geomspace(1, len(points), 200).astype(int) - 1
    is_chosen = (sites < 64) | np.isin(sorted_places(comm, distances), wanted)
    return points.at(np.concatenate(comm.allgather(sites[is_chosen])))


def _require_symmetry(kernel: Kernel, t: np.ndarray, s: np.ndarray, most: float) -> None:
    there, back = kernel(t, s), kernel(s, t)
    require_finite(there, t, s)
    if (differs := np.abs(there - back) > 1e-6 * np.abs(there) + 1e-10 * most).any():
        place, pair = first_pair(differs, t, s)
        raise InputError(
            f"The kernel is not symmetric, so not a covariance: it is {there[place]:.8g} at "
            f"{pair}, and {back[place]:.8g} vice versa."
        )


def _require_positive(kernel: Kernel, points: np.ndarray, most: float) -> None:
    matrix = kernel(points[:, :, None], points[:, None])
    sizes = scales(matrix.diagonal(), most)
    if (least := np.linalg.eigvalsh(matrix / np.outer(sizes, sizes))[0]) < -1e-4:
        raise indefinite(f"its correlations at {len(matrix)} nodes have the eigenvalue {least:.3g}")
