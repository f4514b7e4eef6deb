"""Solves the complete electrode model, and differentiates it."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from dolfinx import fem
from scipy import linalg

from feinv.core.errors import ConvergenceError, InputError
from feinv.core.layout import Block, Exchange, Layout
from feinv.core.matrix import Matrix
from feinv.core.parallel import largest, smallest, total
from feinv.core.solver import solver_for
from feinv.fem.images import bounding_box
from feinv.fem.space import L2
from feinv.forward.electrode_terms import Terms, cell_tensors, contact_tensors

_MOST_BYTES = 1e9
"""A rank keeps so much of a Jacobian. It recomputes a larger one, piece by piece, at each use."""

_PIECE_BYTES = 5e7

_PERFECT = 1e-9
"""σ z as a share of the body's size; a better contact would change nothing but the rounding."""


class ElectrodeModel:
    """The *transfer*: the distinct entries of dᵀ R s, for the electrodes' resistance matrix R.

    Here d and s are orthonormal bases of the currents and of the measurements, whose columns sum
    to zero. All readings are combinations of these few numbers, and at most L − 1 solves give them
    with their derivatives. All methods are collective.
    """

    def __init__(
        self,
        space: L2,
        facets: list[np.ndarray],
        currents: np.ndarray,
        measurements: np.ndarray,
        degree: int,
    ) -> None:
        comm, count = space.comm, len(facets)
        self.space, self._drives, self._senses = space, _span(currents), _span(measurements)
        self._extent = np.ptp(bounding_box(space.mesh), axis=0).max()
        self._basis = _span(np.hstack([self._drives, self._senses]))
        table = np.ones((self._drives.shape[1], self._senses.shape[1]))
        self._is_symmetric = table.shape == (self._basis.shape[1],) * 2
        if self._is_symmetric:  # by reciprocity, once both have one basis
            self._drives = self._senses = self._basis
        self._distinct = np.flatnonzero(np.triu(table) if self._is_symmetric else table)

        # The electrodes' potentials come last, so that the field keeps its numbering.
        potential = L2(fem.functionspace(space.mesh, ("Lagrange", degree)))
        holds_electrodes = comm.rank == comm.size - 1
        self._layout = Layout(comm, potential.local_size + count * holds_electrodes)
        self._load = self._layout.zeros(self._basis.shape[1])
        if holds_electrodes:
            self._load[-count:] = self._basis

        nodes, unknowns = np.unique(potential.cell_unknowns[:, :, 0], return_inverse=True)
        numbers = np.concatenate([nodes, potential.size + np.arange(count)])
        self._potentials = Exchange(self._layout, numbers)
        touched, parameters = np.unique(space.cell_unknowns[:, :, 0], return_inverse=True)
        self._conductivities, self._sizes = Exchange(space, touched), (len(touched), count)

        electrode = np.repeat(np.arange(count), [len(part) for part in facets])[:, None]
        cells, contacts = contact_tensors(potential, np.concatenate(facets))
        contacts[electrode[:, 0] == 0, :, -1, -1] *= 2  # earths it; no current takes that path
        joined = np.hstack([unknowns[cells], len(nodes) + electrode])
        self._terms = (
            Terms(cell_tensors(space, potential), parameters, unknowns),
            Terms(contacts, len(touched) + electrode, joined),
        )

        # Where each entry of each element goes, so that an assembly is one sum.
        pairs = [t.unknowns[:, :, None] * len(numbers) + t.unknowns[:, None] for t in self._terms]
        entries, self._slots = np.unique(np.concatenate(pairs, axis=None), return_inverse=True)
        self._pattern = numbers[np.array(np.divmod(entries, len(numbers)))]

    def readout(self, currents: np.ndarray, measurements: np.ndarray) -> np.ndarray:
        """The matrix from the transfer to the reading of each pair of columns."""
        weights = (currents.T @ self._drives)[:, :, None] * (measurements.T @ self._senses)[:, None]
        if self._is_symmetric:
            weights += np.tril(weights, -1).mT
        return weights[:, *np.divmod(self._distinct, weights.shape[2])]

    def solve(self, conductivity: Block, impedances: np.ndarray) -> "Solution":
        if not (least := smallest(self.space.comm, conductivity)) > 0:
            raise ConvergenceError(
                f"The conductivity must be positive; its least value is {least:g}. Compose with "
                "Pointwise(V, np.exp), or give the prior a positive mean or the search a start."
            )
        perfect = _PERFECT * self._extent / largest(self.space.comm, conductivity)
        conductances = 1 / np.maximum(impedances, perfect)
        p = np.concatenate([self._conductivities.fetch(conductivity)[:, 0], conductances])
        pieces = np.concatenate([terms.matrices(p) for terms in self._terms], axis=None)
        values = np.bincount(self._slots, pieces)
        matrix = Matrix.from_entries(self._layout, self._layout, values, *self._pattern)
        try:
            solver = solver_for(matrix, "eit")
        except InputError as error:
            if "positive definite" not in str(error):
                raise
            raise ConvergenceError(
                "The electrode model is singular: the conductivity is negative between nodes or "
                "spans too many orders of magnitude, or the mesh is in several pieces."
            ) from None
        fields = self._potentials.fetch(solver.solve(self._load))
        u, w = (fields @ (self._basis.T @ basis) for basis in (self._drives, self._senses))
        return Solution(self, u, w, conductances)


class Solution:
    """The potentials u of the drives and w of the senses; the transfer's derivative is −uᵀ Aₖ w."""

    def __init__(
        self, model: ElectrodeModel, u: np.ndarray, w: np.ndarray, conductances: np.ndarray
    ) -> None:
        self._model, self._u, self._w, self._conductances = model, u, w, conductances[:, None]
        table = u[-len(model._senses) :].T @ model._senses
        self.transfer = table.ravel()[model._distinct, None]
        self._count = sum(model._sizes)
        self._is_kept = self._count * self.transfer.nbytes <= _MOST_BYTES

    def push(self, conductivity: Block, contacts: np.ndarray) -> np.ndarray:
        """The change of the transfer, for changes of the conductivity and of each ln z."""
        p = np.vstack(
            [self._model._conductivities.fetch(conductivity), -self._conductances * contacts]
        )
        if self._is_kept:
            change = self._whole.T @ p
        else:
            change = np.zeros((len(self.transfer), p.shape[1]))
            for touched, rows in self._pieces():
                change += rows.T @ p[touched]
        return -total(self._model.space.comm, change)

    def pull(self, dual: np.ndarray) -> tuple[Block, np.ndarray]:
        """The transpose of `push`."""
        model = self._model
        if self._is_kept:
            p = self._whole @ -dual
        else:
            p = np.zeros((self._count, dual.shape[1]))
            for touched, rows in self._pieces():
                p[touched] -= rows @ dual
        field, contacts = np.split(p, model._sizes[:1])
        return model._conductivities.add(field), -self._conductances * total(
            model.space.comm, contacts
        )

    @cached_property
    def _whole(self) -> np.ndarray:
        return self._rows(self._count, *self._model._terms)

    def _pieces(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for terms in self._model._terms:
            for touched, piece in terms.pieces(1 + int(_PIECE_BYTES / self.transfer.nbytes)):
                yield touched, self._rows(len(touched), piece)

    def _rows(self, count: int, *parts: Terms) -> np.ndarray:
        rows = np.zeros((count, len(self.transfer)))
        for terms in parts:
            terms.add_sensitivities(self._u, self._w, self._model._distinct, rows)
        return rows


def _span(patterns: np.ndarray) -> np.ndarray:
    """An orthonormal basis; a column of small numbers counts as much as any other."""
    sizes = np.linalg.norm(patterns, axis=0)
    return linalg.orth(patterns[:, sizes > 0] / sizes[sizes > 0], rcond=1e-11)
