"""Electrical impedance tomography."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from dolfinx import fem

from feinv.core import checks
from feinv.core.errors import ConvergenceError, InputError
from feinv.core.layout import Block
from feinv.core.operator import Linear, Map, Operator
from feinv.core.space import Euclidean, Product, same_everywhere
from feinv.fem.space import Field, scalar_space
from feinv.forward.electrode_model import ElectrodeModel
from feinv.forward.electrodes import as_pattern, electrode_facets

_LEAK = 1e-6
"""A sum of currents up to this share of their size is rounding, as in single precision."""


class EIT(Map):
    """The conductivity σ ↦ voltages, by the complete electrode model.

    ∇·σ∇u = 0 in the body. On electrode l, u + zₗ σ ∂u/∂n = Uₗ and ∫ σ ∂u/∂n ds = Iₗ; no current
    crosses the rest of the boundary, and Σ Uₗ = 0. The data hold all measurements of the first
    injection, then all of the second, and so on, less those withheld.

    Parameters
    ----------
    V
        The space of σ, Lagrange or DG, on a 2D or 3D mesh.
    electrodes
        A `tank`, a mesh from `read_mesh`, or facet tags: an electrode for each tag, in ascending
        order. Or a list that has, for each electrode, its facets or a function of x true on it.
    currents
        The Iₗ: a row for each electrode and a column, of sum zero, for each injection. Or the name
        of an `eit_pattern`.
    measurements
        Likewise: a column m gives the reading Σ mₗ Uₗ. A named pattern withholds its readings on
        a pair that carries the current, so 16 electrodes and "adjacent" twice give 208 values.
    contact_impedance
        The zₗ, one for all or one each, such that σ z is a length.
    labels
        The numbers or names of the tags that are electrodes, in the electrodes' order.
    withheld
        True for each reading to leave out, of shape (injections, measurements); ``"driven"`` for
        those on an electrode that carries current; False for none.
    estimate_contacts
        Make the unknown a list [σ, t], with the impedances zₗ exp(tₗ).
    reference
        For difference imaging, data measured at the conductivity `background`. The map becomes
        F(σ) − F(background) + reference, in which errors common to both measurements cancel.
    background
        A field; by default the constant that fits the reference best.
    degree
        That of the potential u.

    Attributes
    ----------
    currents, measurements, withheld, background
        As used; the first three are arrays.
    contacts
        The space of the tₗ.

    Notes
    -----
    One factorisation and at most L − 1 solves, for L electrodes, give the data and the Jacobian.
    """

    def __init__(
        self,
        V: fem.FunctionSpace,
        electrodes: Any,
        currents: Any = "adjacent",
        measurements: Any = "adjacent",
        contact_impedance: Any = 0.01,
        *,
        labels: Sequence[int | str] | None = None,
        withheld: Any = None,
        estimate_contacts: bool = False,
        reference: Any = None,
        background: Field | None = None,
        degree: int = 2,
    ) -> None:
        space = scalar_space(V, "EIT")
        if space.mesh.topology.dim < 2:
            raise InputError("EIT needs a 2D or 3D mesh; got an interval.")
        comm, facets = space.comm, electrode_facets(space.mesh, electrodes, labels)
        self.contacts = Euclidean(len(facets), comm)
        self._impedances = self.contacts.write(
            self.contacts.read(contact_impedance, "contact_impedance")
        )
        checks.positive("contact_impedance", self._impedances.min())
        self.currents = _balanced(as_pattern(comm, "currents", currents, len(facets)))
        self.measurements = as_pattern(comm, "measurements", measurements, len(facets))
        if withheld is None:
            drives_pair = np.count_nonzero(self.currents, axis=0)[:, None] == 2
            withheld = self._driven() & drives_pair & isinstance(measurements, str)
        elif isinstance(withheld, str) and checks.one_of("withheld", withheld, ["driven"]):
            withheld = self._driven()
        self.withheld = _mask(same_everywhere(comm, "withheld", withheld), self._driven().shape)

        drives, senses = (p - p.mean(axis=0) for p in (self.currents, self.measurements))
        if not (np.outer(drives.any(axis=0), senses.any(axis=0)) & ~self.withheld).any():
            raise InputError("No reading is left that depends on the conductivity; withhold fewer.")
        degree = checks.whole_number("degree", degree)
        self._model = model = ElectrodeModel(space, facets, drives, senses, ~self.withheld, degree)
        domain = Product([space, self.contacts]) if estimate_contacts else space
        super().__init__(domain, model.codomain)

        self._offset, self.background = self.codomain.zeros(), background
        if reference is not None:
            readings = self.codomain.read(reference, "reference")
            if background is None:
                self.background = self._fit_constant(readings)
            expected = model.solve(space.read(self.background, "background"), self._impedances)
            self._offset = readings - expected.readings
        elif background is not None:
            raise InputError("background is the conductivity of the reference; give that too.")

    def apply(self, block: Block) -> Block:
        images = self.codomain.zeros(block.shape[1])
        for k in range(block.shape[1]):
            images[:, [k]] = self.linearise(block[:, [k]])[0]  # the Jacobian waits until it is used
        return images

    def linearise(self, point: Block) -> tuple[Block, Operator]:
        conductivity, exponents = self._parts(point)
        if np.abs(exponents).max() > 100:
            raise ConvergenceError("The logarithm of a contact impedance is out of range.")
        solution = self._model.solve(conductivity, self._impedances * np.exp(exponents[:, 0]))

        def action(block: Block) -> Block:
            return solution.push(*self._parts(block))

        def transposed(block: Block) -> Block:
            field, contacts = solution.pull(block)
            if not isinstance(self.domain, Product):
                return field
            return np.vstack([field, contacts[self.contacts.owned]])

        data = solution.readings + self._offset
        return data, Linear(self.domain, self.codomain, action, transposed)

    def _parts(self, block: Block) -> tuple[Block, np.ndarray]:
        """The conductivity, and all the exponents t."""
        if not isinstance(self.domain, Product):
            return block, np.zeros((self.contacts.size, block.shape[1]))
        conductivity, exponents = self.domain.split(block)
        return conductivity, self.contacts.gather(exponents)

    def _driven(self) -> np.ndarray:
        return (self.currents != 0).T @ (self.measurements != 0)

    def _fit_constant(self, readings: Block) -> float:
        """By Gauss-Newton in 1/σ, in which the data are nearly linear."""
        model, dots = self._model, self.codomain.dots
        conductivity = natural = 0.01 * model.extent / self._impedances.mean()
        for _ in range(30):
            field = model.space.zeros() + conductivity
            solution = model.solve(field, self._impedances)
            slope = solution.push(-field, np.zeros((self.contacts.size, 1)))
            misfit = readings - solution.readings
            change = float(dots(slope, misfit)[0] / dots(slope, slope)[0])
            conductivity /= max(1 + change, 0.1)
            if conductivity > 1e8 * natural:  # the contacts would hide the body
                break
            if abs(change) < 1e-4:
                return conductivity
        raise InputError(
            "No positive constant conductivity fits the reference. Check the signs and order of "
            "the patterns and the size of contact_impedance, or give background."
        )


def _balanced(currents: np.ndarray) -> np.ndarray:
    sums = currents.sum(axis=0)
    if (bad := np.flatnonzero(np.abs(sums) > _LEAK * np.abs(currents).sum(axis=0))).size:
        raise InputError(
            f"The currents of each injection must sum to zero; those of column {bad[0]} sum to "
            f"{sums[bad[0]]:g}. If that is measurement error, subtract their mean."
        )
    return currents


def _mask(withheld: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    is_flat = withheld.shape == (np.prod(shape),)
    if not (is_flat or withheld.shape in ((), shape)) or not np.isin(withheld, (0, 1)).all():
        raise InputError(
            f"withheld must be true or false for each of {shape[0]} injections (rows) and "
            f"{shape[1]} measurements; got an array of shape {withheld.shape}."
        )
    return np.broadcast_to(withheld.reshape(shape) if is_flat else withheld, shape) > 0
