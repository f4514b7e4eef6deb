"""Finds points in a distributed mesh, and evaluates fields there."""

from typing import Any

import numpy as np
from dolfinx import fem, geometry
from dolfinx.mesh import Mesh

from feinv.core.errors import InputError
from feinv.core.layout import Layout
from feinv.core.matrix import Matrix
from feinv.core.neighbours import hull, nearby
from feinv.core.parallel import smallest, total
from feinv.core.routes import Route
from feinv.core.space import Euclidean, same_everywhere
from feinv.fem.geometry import cell_nodes, coordinate_element, owned_cells, pull_back, tabulate
from feinv.fem.space import L2

_SLACK = 1e-8
"""A point this far outside a cell, as a share of the cell's size, still counts as inside."""


def as_points(points: Any, mesh: Mesh, name: str = "points") -> np.ndarray:
    """Users' points as an (m, gdim) array. A zero third column, as DOLFINx has it, is dropped."""
    array, gdim = same_everywhere(mesh.comm, name, points), mesh.geometry.dim
    if array.shape == (gdim,) or (gdim == 1 and array.ndim < 2):
        array = array.reshape(-1, gdim)
    if array.ndim != 2 or array.shape[1] < gdim or array[:, gdim:].any() or not len(array):
        raise InputError(f"{name} must have shape (m, {gdim}), with m ≥ 1; got {array.shape}.")
    return array[:, :gdim]


def evaluate(field: fem.Function, points: Any) -> np.ndarray:
    """The values of a field at points, the same on every rank. Collective.

    The result has shape (m,), followed by the shape of the field's values.
    """
    if not isinstance(field, fem.Function):
        raise InputError(f"evaluate needs a DOLFINx Function; got a {type(field).__name__}.")
    space = L2(field.function_space)
    codomain, matrix = point_matrix(space, points)
    values = matrix.apply(field.x.array[: space.local_size, None])
    return codomain.write(values).reshape(-1, *field.ufl_shape)


def point_matrix(
    space: L2, points: Any, *, outside_allowed: bool = False
) -> tuple[Euclidean, Matrix]:
    """The matrix that gives a field's values at points, component by component at each.

    A point outside the mesh is an error, or gives rows of zeros if `outside_allowed`.
    """
    points = as_points(points, space.mesh)
    shares = Layout.even(space.comm, len(points))
    found, unknowns, values = basis_values(space, shares, points[shares.owned], outside_allowed)
    components = unknowns.shape[2]
    rows = components * found[:, None, None] + np.arange(components)
    codomain = Euclidean(components * len(points), space.comm)
    return codomain, Matrix.from_entries(codomain, space, values, rows, unknowns)


def basis_values(
    space: L2, shares: Layout, points: np.ndarray, outside_allowed: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of all ranks' points, the numbers of those in this rank's cells. Collective.

    With them come the cell's unknowns, (found, functions, components), and its functions' values.
    """
    element = space.V.ufl_element()
    if element.is_mixed or element.family_name != "P":
        raise InputError(f"Values at points need a Lagrange or DG space; got {element}.")
    found, cells, reference = _locate(space.mesh, shares, points, outside_allowed)
    values = space.V.element.basix_element.tabulate(0, reference)[0]
    return found, space.cell_unknowns[cells], values


def _locate(
    mesh: Mesh, shares: Layout, points: np.ndarray, outside_allowed: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The numbers of the points that fall to this rank, their cells and reference coordinates.

    Each point in the mesh falls to exactly one cell, the same for any number of ranks.
    """
    numbers, places, cells = _candidates(mesh, shares, points)
    nodes = cell_nodes(mesh, cells)
    reference = pull_back(coordinate_element(mesh), nodes, places)
    inside = _are_inside(mesh, nodes, places, reference)
    numbers, cells, reference = numbers[inside], cells[inside], reference[inside]

    # On a facet several cells hold the point. Choose by place, since a DG field tells them apart.
    route = Route(shares.comm, shares.owners(numbers))
    claims = route.forth(numbers) - shares.owned.start
    midpoints = route.forth(np.sort(nodes[inside], axis=1).mean(axis=1))
    wins = np.ones(len(claims), dtype=bool)
    for preference in *midpoints.T, np.arange(len(claims), dtype=float):
        best = np.full(len(points), -np.inf)
        np.maximum.at(best, claims[wins], preference[wins])
        wins &= preference == best[claims]
    lost = np.flatnonzero(np.isinf(best))
    if not outside_allowed and (count := total(shares.comm, len(lost))):
        first = int(smallest(shares.comm, shares.indices[lost]))
        place = tuple(shares.take(points, np.array(first)).tolist())
        others = f", and so do {count - 1} more" if count > 1 else ""
        raise InputError(f"The point with index {first}, {place}, lies outside the mesh{others}.")
    chosen = route.back(wins)
    return numbers[chosen], cells[chosen], reference[chosen]


def _candidates(
    mesh: Mesh, shares: Layout, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of any rank's point, as a number and a place, and an owned cell whose box holds it."""
    low, high = hull(cell_nodes(mesh).swapaxes(1, 2))
    # A curved cell can bulge out of the box of its nodes.
    slack = _SLACK if mesh.geometry.cmaps[0].degree == 1 else 0.25
    padding = slack * (high - low).max(initial=0)
    margin = padding + 1e-12 * np.abs([low, high]).max(initial=0)  # as DOLFINx's boxes allow
    numbers = nearby(shares, points, low - margin, high + margin)
    places = shares.take(points, numbers)
    tree = geometry.bb_tree(mesh, mesh.topology.dim, padding=padding, entities=owned_cells(mesh))
    hits = geometry.compute_collisions_points(
        tree, np.pad(places, [(0, 0), (0, 3 - places.shape[1])])
    )
    counts = np.diff(hits.offsets)
    return numbers.repeat(counts), places.repeat(counts, axis=0), hits.array


def _are_inside(
    mesh: Mesh, nodes: np.ndarray, points: np.ndarray, reference: np.ndarray
) -> np.ndarray:
    """Whether each point's reference coordinates are within its cell, and lead back to it."""
    rounding = 4 * np.spacing(np.abs(points).max(axis=1, initial=0))
    nodes, points = nodes - nodes[:, :1], points - nodes[:, 0]
    sizes = np.abs(nodes).max(axis=(1, 2), initial=0)
    slack = _SLACK + rounding / sizes
    far_side = reference.sum(axis=1) if mesh.ufl_cell().is_simplex else reference.max(axis=1)
    outside = np.maximum(-reference.min(axis=1), far_side - 1)
    images = np.einsum("pn,png->pg", tabulate(coordinate_element(mesh), 0, reference)[0], nodes)
    return (outside <= slack) & (np.linalg.norm(points - images, axis=1) <= slack * sizes)
