"""The complete electrode model, element by element.

Its matrix is linear in the conductivity and in the contact conductances: A(p) = Σ pₖ Aₖ. The same
small dense pieces of the Aₖ therefore give both the matrix and every sensitivity uᵀ Aₖ w.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import basix
import numba
import numpy as np
from dolfinx.mesh import Mesh

from feinv.fem.geometry import cell_nodes, coordinate_element, is_affine, owned_cells, tabulate
from feinv.fem.space import L2


@dataclass(frozen=True)
class Terms:
    """The pieces of the Aₖ on some elements, with this rank's numbers for p and the potential."""

    tensors: np.ndarray
    """(elements, parameters of an element, unknowns of an element, the same again)."""
    parameters: np.ndarray
    """(elements, parameters of an element)."""
    unknowns: np.ndarray
    """(elements, unknowns of an element)."""

    def matrices(self, p: np.ndarray) -> np.ndarray:
        """The part of A(p) on each element."""
        return np.einsum("ek,ekij->eij", p[self.parameters], self.tensors)

    def add_sensitivities(
        self, u: np.ndarray, w: np.ndarray, wanted: np.ndarray, out: np.ndarray
    ) -> None:
        """Add the `wanted` entries of the flattened matrix uᵀ Aₖ w to row k of `out`."""
        _add_products(self.tensors, self.parameters, self.unknowns, u, w, wanted, out)

    def pieces(self, size: int) -> Iterator[tuple[np.ndarray, "Terms"]]:
        """Runs of so many elements, each with the parameters it has, which it numbers afresh."""
        for start in range(0, len(self.tensors), size):
            run = slice(start, start + size)
            touched, places = np.unique(self.parameters[run], return_inverse=True)
            yield touched, Terms(self.tensors[run], places, self.unknowns[run])


def cell_tensors(conductivity: L2, potential: L2) -> np.ndarray:
    """∫ φₖ ∇ψᵢ·∇ψⱼ on each owned cell, for the bases φ of the conductivity, ψ of the potential."""
    mesh, cells = potential.mesh, owned_cells(potential.mesh)
    degree = conductivity.degree + 2 * potential.degree - 2 * is_affine(coordinate_element(mesh))
    points, weights = basix.make_quadrature(mesh.basix_cell(), degree)
    values = tabulate(conductivity.V.element.basix_element, 0, points)[0]
    slopes = tabulate(potential.V.element.basix_element, 1, points)[1:]
    reference = np.einsum("q,qk,aqi,bqj->qabkij", weights, values, slopes, slopes)
    tangents = _tangents(mesh, cells, points)
    metric = tangents @ tangents.mT
    factors = np.linalg.inv(metric) * np.sqrt(np.linalg.det(metric))[..., None, None]
    return np.tensordot(factors, reference, 3)


def contact_tensors(potential: L2, facets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cell of each boundary facet, and the matrix of ∫ (u − U)² on the facet.

    Its unknowns are those of the potential u in the cell, and last the electrode's potential U.
    """
    mesh, element = potential.mesh, potential.V.element.basix_element
    cell_type, d = mesh.basix_cell(), mesh.topology.dim
    corners = basix.topology(cell_type)[d - 1]
    to_cell = mesh.topology.connectivity(d - 1, d)
    cells = to_cell.array[to_cell.offsets[facets]]
    facets_of_cells = mesh.topology.connectivity(d, d - 1).array.reshape(-1, len(corners))[cells]
    facet_type = basix.cell.sub_entity_type(cell_type, d - 1, 0)
    on_facet, weights = basix.make_quadrature(facet_type, 2 * potential.degree + 1)
    tensors = np.empty((len(facets), 1, element.dim + 1, element.dim + 1))
    for side, vertices in enumerate(basix.geometry(cell_type)[corners]):
        chosen = facets_of_cells[:, side] == facets
        edges = vertices[1:d] - vertices[0]
        points = vertices[0] + on_facet @ edges
        tangents = edges @ _tangents(mesh, cells[chosen], points)
        areas = weights * np.sqrt(np.linalg.det(tangents @ tangents.mT))
        jumps = np.column_stack([tabulate(element, 0, points)[0], -np.ones(len(points))])
        tensors[chosen, 0] = np.tensordot(areas, jumps[:, :, None] * jumps[:, None], 1)
    return cells, tensors


def _tangents(mesh: Mesh, cells: np.ndarray, points: np.ndarray) -> np.ndarray:
    """∂x/∂X at reference points X: (cells, points, tdim, gdim)."""
    slopes = tabulate(coordinate_element(mesh), 1, points)[1:].transpose(1, 0, 2)
    nodes = cell_nodes(mesh, cells)
    return slopes @ (nodes - nodes[:, :1])[:, None]


@numba.njit(cache=True, fastmath=True)
def _add_products(
    tensors: Any, parameters: Any, unknowns: Any, u: Any, w: Any, wanted: Any, out: Any
) -> None:
    count, width = unknowns.shape[1], w.shape[1]
    flux, product = np.empty((count, width)), np.empty((u.shape[1], width))
    flat = product.reshape(-1)
    for e in range(len(tensors)):
        for k in range(tensors.shape[1]):
            flux[:], product[:] = 0, 0
            for i in range(count):
                for j in range(count):
                    factor, source = tensors[e, k, i, j], w[unknowns[e, j]]
                    for b in range(width):
                        flux[i, b] += factor * source[b]
            for i in range(count):
                for a, factor in enumerate(u[unknowns[e, i]]):
                    for b in range(width):
                        product[a, b] += factor * flux[i, b]
            target = out[parameters[e, k]]
            for c in range(len(wanted)):
                target[c] += flat[np.uint64(wanted[c])]
