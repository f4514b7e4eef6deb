"""Solves the complete electrode model, and differentiates it."""

from collections.abc import Iterator

import numpy as np
from dolfinx import fem
from scipy import linalg

from feinv.core.errors import ConvergenceError, InputError
from feinv.core.layout import Block, Exchange, Layout
from feinv.core.matrix import Matrix
from feinv.core.parallel import smallest, total
from feinv.core.solver import solver_for
from feinv.fem.space import L2
from feinv.forward.electrode_terms import Piece, Terms, cell_tensors, contact_tensors

_MOST_BYTES = 1e9
"""A rank keeps so much of a Jacobian. It recomputes a larger one, piece by piece, at each use."""

_PIECE_BYTES = 5e7


class ElectrodeModel:
    """The *transfer* dᵀ R s of the resistance matrix R, for bases d and s of the patterns in use.

    There are fewer such numbers than data wherever patterns are redundant, and at most L − 1
    solves give all of them with their derivatives. All methods are collective.

    Attributes
    ----------
    drives, senses
        Orthonormal bases of the currents and of the measurements, whose columns sum to zero.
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
        self.space, self.drives, self.senses = space, _span(currents), _span(measurements)
        self._basis = _span(np.hstack([self.drives, self.senses]))

        # The electrodes' potentials come last, so that the field keeps its numbering.
        potential = L2(fem.functionspace(space.mesh, ("Lagrange", degree)))
        holds_electrodes = comm.rank == comm.size - 1
        self._layout = Layout(comm, potential.local_size + count * holds_electrodes)
        self._load = self._layout.zeros(self._basis.shape[1])
        if holds_electrodes:
            self._load[-count:] = self._basis

        unknowns = potential.cell_unknowns[:, :, 0]
        nodes, unknowns = np.unique(unknowns, return_inverse=True)
        self._numbers = np.concatenate([nodes, potential.size + np.arange(count)])
        self._potentials = Exchange(self._layout, self._numbers)
        touched, parameters = np.unique(space.cell_unknowns[:, :, 0], return_inverse=True)
        self._conductivities, self._split = Exchange(space, touched), len(touched)

        electrode = np.repeat(np.arange(count), [len(part) for part in facets])[:, None]
        cells, contacts = contact_tensors(potential, np.concatenate(facets))
        contacts[electrode[:, 0] == 0, :, -1, -1] *= 2  # earths it; no current takes that path
        joined = np.hstack([unknowns[cells], len(nodes) + electrode])
        self._terms = (
            Terms(cell_tensors(space, potential), parameters, unknowns),
            Terms(contacts, len(touched) + electrode, joined),
        )

        # Entries that several elements share are summed before each factorisation sees them.
        size = len(self._numbers)
        pairs = [t.unknowns[:, :, None] * size + t.unknowns[:, None] for t in self._terms]
        entries, self._slots = np.unique(np.concatenate(pairs, axis=None), return_inverse=True)
        self._pattern = self._numbers[np.array(np.divmod(entries, size))]

    def solve(self, conductivity: Block, impedances: np.ndarray) -> "Solution":
        if not (least := smallest(self.space.comm, conductivity)) > 0:
            raise ConvergenceError(
                f"The conductivity must be positive; its least value is {least:g}. To keep it so, "
                "compose with Pointwise(V, np.exp) or give bounds."
            )
        p = np.concatenate([self._conductivities.fetch(conductivity)[:, 0], 1 / impedances])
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
        u, w = (fields @ (self._basis.T @ basis) for basis in (self.drives, self.senses))
        return Solution(self, u, w)


class Solution:
    """The potentials u of the drives and w of the senses; the transfer's derivative is −uᵀ Aₖ w."""

    def __init__(self, model: ElectrodeModel, u: np.ndarray, w: np.ndarray) -> None:
        self._model, self._u, self._w = model, u, w
        self._electrodes = len(model.senses)
        self.transfer = (u[-self._electrodes :].T @ model.senses).reshape(-1, 1)
        self._kept: list[Piece] = []

    def push(self, conductivity: Block, conductances: np.ndarray) -> np.ndarray:
        """The change of the transfer, for changes of the conductivity and of the contacts' 1/z."""
        p = np.vstack([self._model._conductivities.fetch(conductivity), conductances])
        change = np.zeros((len(self.transfer), p.shape[1]))
        for touched, rows in self._pieces():
            change -= rows.T @ p[touched]
        return total(self._model.space.comm, change)

    def pull(self, dual: np.ndarray) -> tuple[Block, np.ndarray]:
        """The transpose of `push`."""
        model, dual = self._model, -dual
        p = np.zeros((model._split + self._electrodes, dual.shape[1]))
        for touched, rows in self._pieces():
            p[touched] += rows @ dual
        cells, contacts = np.split(p, [model._split])
        return model._conductivities.add(cells), total(model.space.comm, contacts)

    def _pieces(self) -> Iterator[Piece]:
        if not self._kept and self._model._split * self.transfer.nbytes <= _MOST_BYTES:
            self._kept = list(self._compute(np.inf))
        return iter(self._kept or self._compute(_PIECE_BYTES))

    def _compute(self, room: float) -> Iterator[Piece]:
        for terms in self._model._terms:
            count = len(terms.tensors)
            step = int(min(count, room / self.transfer.nbytes)) + 1
            for start in range(0, count, step):
                yield terms.sensitivities(self._u, self._w, slice(start, start + step))


def _span(patterns: np.ndarray) -> np.ndarray:
    """An orthonormal basis; a column of small numbers counts as much as any other."""
    sizes = np.linalg.norm(patterns, axis=0)
    return linalg.orth(patterns[:, sizes > 0] / sizes[sizes > 0], rcond=1e-11)
