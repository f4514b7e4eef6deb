"""Gaussian fields whose covariance is a negative power of an elliptic operator."""

from collections.abc import Sequence

import numpy as np
import ufl
from dolfinx import fem

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.gaussian import GaussianMeasure
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.operator import Operator, SparseOperator
from feinv.core.parallel import anywhere, smallest, total
from feinv.core.pencil import Pencil
from feinv.core.powers import Powers
from feinv.core.random import Random
from feinv.fem.elliptic import BOUNDARIES, conductivity, elliptic_pencil, geometric_mean
from feinv.fem.space import L2, Field, scalar_space

_ROBIN = 1 / 1.42
"""Times √(γδ), the Robin coefficient that keeps the variance near a flat boundary most even."""

_HIGHEST_POWER = 20
_DRAW_TOLERANCE = 1e-5


class _PencilField(GaussianMeasure):
    """x = mean + T u, for u with covariance Λ^−power on the continuous space `inner`.

    The sparse matrix T, `readout`, is diagonal, unless x is discontinuous.
    """

    def __init__(self, space: L2, inner: L2, pencil: Pencil, power: float, mean: Field) -> None:
        super().__init__(space, space.read(mean, "mean"))
        self.power, self.has_precision = power, inner is space
        self._inner, self._pencil, self._powers = inner, pencil, Powers(pencil)
        self._readout = (
            Matrix.from_diagonal(space, 1.0) if inner is space else _cell_means(inner, space)
        )

    def covariance(self, block: Block) -> Block:
        load = self._readout.apply_transpose(block)
        return self._readout.apply(self._powers.inverse(self.power, load))

    def precision(self, block: Block) -> Block:
        if not self.has_precision:
            return super().precision(block)
        scale = self._readout.diagonal
        return self._powers.direct(self.power, block / scale) / scale

    def sparse_precision(self) -> Matrix:
        """With a lumped mass matrix, and the nearest whole power."""
        stiffness, mass, comm = self._pencil.stiffness, self._pencil.mass, self.space.comm
        volume = total(comm, mass.apply(np.ones_like(mass.diagonal)).sum())
        lumped = mass.diagonal * volume / total(comm, mass.diagonal.sum())
        whole, precision = max(1, round(self.power)), stiffness
        for _ in range(whole - 1):
            precision = precision @ stiffness.scaled(left=1 / lumped)
        middle = np.sqrt(np.prod(self._powers.spectrum)) if whole != self.power else 1.0
        scale = middle ** ((self.power - whole) / 2) / self._readout.diagonal
        return precision.scaled(scale, scale)

    @property
    def pinned(self) -> Block:
        return self._pencil.pinned if self.has_precision else super().pinned

    def latent(self) -> tuple[Operator, GaussianMeasure]:
        field = _PencilField(self._inner, self._inner, self._pencil, self.power, 0.0)
        field._powers = self._powers
        return SparseOperator(self._inner, self.space, self._readout), field

    def deviations(self, random: Random, draws: Sequence[int]) -> Block:
        noise = self._inner.white_noise(random, draws)
        return self._readout.apply(self._powers.inverse(self.power / 2, noise, _DRAW_TOLERANCE))

    def exact_variance(self) -> Block | None:
        if (variance := self._powers.variance(self.power, self._readout)) is None:
            return None
        # Fine meshes, series and iterative solvers lose digits; eight entries of C show how many.
        keys = self.space.keys
        chosen = np.sort(np.concatenate(self.space.comm.allgather(np.sort(keys)[:8])))[:8]
        units = (keys[:, None] == chosen) / np.sqrt(np.where(variance > 0, variance, np.inf))
        ratios = self.space.dots(units, self.covariance(units))
        self.variance_accuracy = max(5 * np.abs(ratios[ratios > 0] - 1).max(initial=0), 1e-13)
        return variance


class EllipticField(_PencilField):
    """The Gaussian field with covariance (δ − ∇·γ∇)^−power.

    Parameters
    ----------
    V
        A continuous Lagrange space, or DG0 for the cell means of a linear field.
    gamma
        A positive field, or a symmetric positive definite matrix or matrix field.
    delta
        A non-negative field. It may be zero only with a Dirichlet boundary.
    power
        Any real number above d/2; below that the variance is infinite.
    boundary
        ``"robin"``, with coefficient √(γδ)/1.42, ``"neumann"`` or ``"dirichlet"``.
    mean
        A field.
    """

    def __init__(
        self,
        V: fem.FunctionSpace,
        gamma: Field,
        delta: Field,
        power: float = 2,
        boundary: str = "robin",
        mean: Field = 0.0,
    ) -> None:
        space, inner = _spaces(V, type(self).__name__)
        power, d = checks.number("power", power), space.mesh.topology.dim
        if not d / 2 < power <= _HIGHEST_POWER:
            raise InputError(
                f"power must be above d/2 = {d / 2:g}, or the covariance is not trace class, "
                f"and at most {_HIGHEST_POWER}; got {power:g}."
            )
        boundary = checks.one_of("boundary", boundary, BOUNDARIES)
        diffusion = conductivity(inner, gamma, "gamma")
        reaction = inner.coefficient(delta, "delta", zero_allowed=True)
        if boundary != "dirichlet" and not anywhere(space.comm, inner.read(delta, "delta")):
            raise InputError(
                'delta = 0 leaves constants undetermined; it needs boundary="dirichlet".'
            )
        pencil = elliptic_pencil(
            inner,
            "prior",
            gamma=diffusion,
            delta=reaction,
            robin=_ROBIN * ufl.sqrt(geometric_mean(diffusion) * reaction)
            if boundary == "robin"
            else 0,
            dirichlet=boundary == "dirichlet",
        )
        super().__init__(space, inner, pencil, power, mean)


class MaternField(_PencilField):
    """The Gaussian field with Matérn correlation, and the given `std` up to the boundary.

    Parameters
    ----------
    V
        A continuous Lagrange space, or DG0 for the cell means of a linear field.
    std
        The standard deviation: a positive field.
    length
        A positive field: the distance at which the correlation has fallen to about 0.13.
    smoothness
        ν > 0; draws have nearly ν derivatives. The default, 2 − d/2, is the cheapest.
    mean
        A field.

    Notes
    -----
    This is the field with covariance (1 − ∇·κ⁻²∇)^−(ν + d/2), κ = √(8ν)/length, and a Robin
    boundary, rescaled at each node by its own variance.
    """

    def __init__(
        self,
        V: fem.FunctionSpace,
        std: Field,
        length: Field,
        smoothness: float | None = None,
        mean: Field = 0.0,
    ) -> None:
        space, inner = _spaces(V, type(self).__name__)
        d = space.mesh.topology.dim
        nu = 2 - d / 2 if smoothness is None else checks.positive("smoothness", smoothness)
        if nu + d / 2 > _HIGHEST_POWER:
            raise InputError(f"smoothness must be at most {_HIGHEST_POWER - d / 2:g}; got {nu:g}.")
        self._std = space.read(std, "std")
        if (least := smallest(space.comm, self._std)) <= 0:
            raise InputError(f"std must be positive; got {least:g}.")
        reach = inner.coefficient(length, "length") / fem.Constant(space.mesh, np.sqrt(8 * nu))
        pencil = elliptic_pencil(inner, "prior", gamma=reach**2, delta=1, robin=_ROBIN * reach)
        super().__init__(space, inner, pencil, nu + d / 2, mean)
        variance, error = self.variance
        self._readout = self._readout.scaled(left=self._std / np.sqrt(variance))
        self.variance = self._std**2, self._std**2 * error / variance
        self.known_variance = None if self.known_variance is None else self._std**2


def _spaces(V: fem.FunctionSpace, user: str) -> tuple[L2, L2]:
    """The space of the field, and the continuous space on which its operator acts."""
    space = scalar_space(V, user)
    if space.is_continuous:
        return space, space
    if space.degree > 0:
        raise InputError(f"{user} needs a continuous space or DG0; got {space}.")
    return space, L2(fem.functionspace(space.mesh, ("Lagrange", 1)))


def _cell_means(linear: L2, constant: L2) -> Matrix:
    corners, cells = linear.cell_unknowns[:, :, 0], constant.cell_unknowns[:, :, 0]
    return Matrix.from_entries(constant, linear, 1 / corners.shape[1], cells, corners)
