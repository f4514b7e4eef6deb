"""The heat equation, from the initial to a later temperature."""

from collections.abc import Sequence

import numpy as np
from dolfinx import fem

from feinv.core import checks
from feinv.core.chebyshev import Function, Series
from feinv.core.errors import InputError
from feinv.core.layout import Block
from feinv.core.operator import Operator
from feinv.core.parallel import total
from feinv.core.pencil import Pencil, Resolvent
from feinv.core.space import Product
from feinv.fem.elliptic import BOUNDARIES, conductivity, elliptic_pencil
from feinv.fem.regions import Where
from feinv.fem.space import Field, scalar_space

_WIDEST_RATIO = 30
"""Times within this factor of each other share one factorisation."""


class Heat(Operator):
    """u(0) ↦ u(time), for ∂u/∂t = ∇·(diffusivity ∇u).

    Parameters
    ----------
    V
        A continuous Lagrange space. The initial field is L²-projected onto the boundary condition.
    time
        A time, or a list of times. A list gives a list of fields, and time-major data after
        ``PointValues(V, points) @ Heat(V, times)``.
    diffusivity
        A positive field, or a symmetric positive definite matrix or matrix field.
    boundary
        ``"dirichlet"``: u = 0. ``"neumann"``: no flux. ``"robin"``: the outward flux is
        `transfer` times u.
    steps
        Reach each time in so many implicit Euler steps. By default time is not discretised.
    where
        The part of the boundary where `boundary` holds, as a function of x that is true there or as
        facet indices; the rest is insulated.
    tolerance
        The error, relative to the slowest mode at that time.

    Notes
    -----
    One application costs about twenty solves with one factorisation, whatever `steps` is.
    """

    def __init__(
        self,
        V: fem.FunctionSpace,
        time: float | Sequence[float],
        diffusivity: Field = 1.0,
        boundary: str = "dirichlet",
        steps: int | None = None,
        *,
        transfer: Field = 1.0,
        where: Where | None = None,
        tolerance: float = 1e-8,
    ) -> None:
        space = scalar_space(V, "Heat", continuous=True)
        times = checks.finite_array("time", time)
        if times.ndim > 1 or not times.size or times.min() < 0:
            raise InputError(f"time must be a time or a list of times, none negative; got {time}.")
        super().__init__(space, Product([space] * len(times)) if times.ndim else space)
        boundary = checks.one_of("boundary", boundary, BOUNDARIES)
        steps = None if steps is None else checks.whole_number("steps", steps)
        tolerance = max(checks.positive("tolerance", tolerance), 1e-13)

        # Weights are no physics.
        plain = space if space.weight == 1 else scalar_space(space.V, "Heat")
        is_robin = boundary == "robin"
        pencil = elliptic_pencil(
            plain,
            "heat",
            gamma=conductivity(plain, diffusivity, "diffusivity"),
            robin=plain.coefficient(transfer, "transfer", zero_allowed=True) if is_robin else 0,
            dirichlet=boundary == "dirichlet",
            where=where,
        )
        self._mass, self._count = plain.mass, times.size
        times = times.ravel()
        self._groups = [
            (group, *_propagator(pencil, times[group], steps, tolerance, space.mesh.topology.dim))
            for group in _similar(times)
        ]

    def apply(self, block: Block) -> Block:
        load = self._mass.apply(block)
        states = np.empty((self._count, *block.shape))
        for group, resolvent, series in self._groups:
            states[group] = resolvent.spread(series, load).reshape(len(group), *block.shape)
        return states.reshape(-1, block.shape[1])

    def apply_transpose(self, block: Block) -> Block:
        columns = block.shape[1]
        loads = block.reshape(self._count, self.domain.local_size, columns)
        state = self.domain.zeros(columns)
        for group, resolvent, series in self._groups:
            state += resolvent.collect(series, loads[group].reshape(-1, columns))
        return self._mass.apply(state)


def _similar(times: np.ndarray) -> list[list[int]]:
    """The indices of the times, in groups of similar size."""
    groups: list[list[int]] = []
    for index in np.argsort(times):
        if not groups or times[index] > _WIDEST_RATIO * times[groups[-1][0]]:
            groups.append([])
        groups[-1].append(index)
    return groups


def _decay(time: float, steps: int | None) -> Function:
    if steps is None:
        return lambda rate: np.exp(-time * rate)
    return lambda rate: np.exp(-steps * np.log1p(time * rate / steps))


def _propagator(
    pencil: Pencil, times: np.ndarray, steps: int | None, tolerance: float, dimension: int
) -> tuple[Resolvent, Series]:
    """The resolvent in which the series for these times are cheapest, and those series."""
    last = times.max()
    if last == 0:  # the projection alone
        return Resolvent(pencil, 0.0), Series.fit([np.ones_like] * len(times), 0, 1, tolerance)
    decays = [_decay(time, steps) for time in times]
    choices = [last / min(steps or 1, 64), *(last / 2 ** np.arange(2, 9, 0.5))]
    growth = 0.3 if dimension == 3 else 0  # solves in 3D iterate, and for longer if τ is larger
    tau = min(choices, key=lambda t: t**growth * len(Resolvent.fit(decays, t, 0, 1, tolerance)))
    resolvent = Resolvent(pencil, tau)

    # If even the slowest mode decays a lot, accuracy must be measured against that mode.
    smooth = resolvent.solver.solve(pencil.mass.apply(pencil.free))
    energy, mass = (
        total(pencil.layout.comm, np.vdot(smooth, m.apply(smooth)))
        for m in (pencil.stiffness, pencil.mass)
    )
    top = min(1, pencil.top_eigenvalue(resolvent.solver)) if last * energy > 2 * mass else 1
    return resolvent, Resolvent.fit(decays, tau, 0, top, tolerance)
