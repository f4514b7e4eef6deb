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
from feinv.core.space import Euclidean
from feinv.fem.geometry import bounding_box
from feinv.fem.space import L2
from feinv.forward.electrode_terms import Terms, cell_tensors, contact_tensors

_MOST_BYTES = 1e9
"""A rank keeps so much of a Jacobian. It recomputes a larger one, piece by piece, at each use."""

_PIECE_BYTES = 5e7

_PERFECT = 1e-9
"""σ z as a share of the body's size; a better contact would change nothing but the rounding."""


class ElectrodeModel:
    """The `wanted` entries of currentsᵀ R measurements, for the electrodes' resistance matrix R.

    They are combinations of the *transfers*, the distinct entries of dᵀ R s for orthonormal bases
    d and s of the two patterns, whose columns sum to zero. At most L − 1 solves give these few
    numbers with their derivatives. All methods are collective.
    """

    def __init__(
        self,
        space: L2,
        facets: list[np.ndarray],
        currents: np.ndarray,
        measurements: np.ndarray,
        wanted: np.ndarray,
        degree: int,
    ) -> None:
        comm, count = space.comm, len(facets)
        self.space, self.codomain = space, Euclidean(int(wanted.sum()), comm)
        self._drives = _span(currents[:, wanted.any(axis=1)])
        self._senses = _span(measurements[:, wanted.any(axis=0)])
        self.extent = np.ptp(bounding_box(space.mesh), axis=0).max()
        self._basis = _span(np.hstack([self._drives, self._senses]))
        table = np.ones((self._drives.shape[1], self._senses.shape[1]))
        self._is_symmetric = table.shape == (self._basis.shape[1],) * 2
        if self._is_symmetric:  # by reciprocity, once both have one basis
            self._drives = self._senses = self._basis
        self._distinct = np.flatnonzero(np.triu(table) if self._is_symmetric else table)
        self._left, self._right = currents.T @ self._drives, self._senses.T @ measurements
        self._owned = np.argwhere(wanted)[self.codomain.owned].T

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

    def _read(self, transfers: np.ndarray) -> Block:
        """The wanted readings, for each column of transfers."""
        tables = np.zeros((transfers.shape[1], self._left.shape[1], len(self._right)))
        tables.reshape(len(tables), -1)[:, self._distinct] = transfers.T
        if self._is_symmetric:
            tables += np.triu(tables, 1).mT
        return np.ascontiguousarray((self._left @ tables @ self._right)[:, *self._owned].T)

    def _read_transposed(self, dual: Block) -> np.ndarray:
        readings = np.zeros((dual.shape[1], len(self._left), self._right.shape[1]))
        readings[:, *self._owned] = dual.T
        tables = self._left.T @ readings @ self._right.T
        if self._is_symmetric:
            tables += np.tril(tables, -1).mT
        return total(self.space.comm, tables.reshape(len(tables), -1)[:, self._distinct].T)

    def solve(self, conductivity: Block, impedances: np.ndarray) -> "Solution":
        if not (least := smallest(self.space.comm, conductivity)) > 0:
            raise ConvergenceError(
                f"The conductivity must be positive; its least value is {least:g}. Compose with "
                "Pointwise(V, np.exp), or give the prior a positive mean or the search a start."
            )
        perfect = _PERFECT * self.extent / largest(self.space.comm, conductivity)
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
    """The potentials u of the drives and w of the senses; a transfer's derivative is −uᵀ Aₖ w."""

    def __init__(
        self, model: ElectrodeModel, u: np.ndarray, w: np.ndarray, conductances: np.ndarray
    ) -> None:
        self._model, self._u, self._w, self._conductances = model, u, w, conductances[:, None]
        table = u[-len(model._senses) :].T @ model._senses
        self.readings = model._read(table.ravel()[model._distinct, None])
        self._count, self._width = sum(model._sizes), len(model._distinct)
        self._is_kept = 8 * self._count * self._width <= _MOST_BYTES

    def push(self, conductivity: Block, contacts: np.ndarray) -> Block:
        """The change of the readings, for changes of the conductivity and of each ln z."""
        p = np.vstack(
            [self._model._conductivities.fetch(conductivity), -self._conductances * contacts]
        )
        if self._is_kept:
            change = self._whole.T @ p
        else:
            change = np.zeros((self._width, p.shape[1]))
            for touched, rows in self._pieces():
                change += rows.T @ p[touched]
        return self._model._read(-total(self._model.space.comm, change))

    def pull(self, block: Block) -> tuple[Block, np.ndarray]:
        """The transpose of `push`."""
        model, dual = self._model, self._model._read_transposed(block)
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
            for touched, piece in terms.pieces(1 + int(_PIECE_BYTES / 8 / self._width)):
                yield touched, self._rows(len(touched), piece)

    def _rows(self, count: int, *parts: Terms) -> np.ndarray:
        rows = np.zeros((count, self._width))
        for terms in parts:
            terms.add_sensitivities(self._u, self._w, self._model._distinct, rows)
        return rows


def _span(patterns: np.ndarray) -> np.ndarray:
    """An orthonormal basis; a column of small numbers counts as much as any other."""
    sizes = np.linalg.norm(patterns, axis=0)
    return linalg.orth(patterns[:, sizes > 0] / sizes[sizes > 0], rcond=1e-11)
