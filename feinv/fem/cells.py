"""Quadrature of a kernel against the basis functions of each cell."""

from collections.abc import Callable

import basix
import numpy as np
from dolfinx import fem
from scipy.special import roots_sh_legendre

from feinv.core.kernels.function import Kernel, require_finite
from feinv.core.kernels.sites import CloseCalls, Sites
from feinv.core.layout import Layout
from feinv.core.parallel import total
from feinv.fem.space import L2

_DEGREES = {1: (7, 11, 15, 31), 2: (2, 4, 6, 12), 3: (2, 3, 5, 6)}
"""The rules to choose from, by the dimension of the cells."""

_CHEAP = 4e6
"""So many values of a kernel are spent on quadrature without asking whether they are needed."""


class Cells(Sites):
    """The cells of a space, whose rules give ∫ f φ ds for each basis function φ.

    Gauss's rule serves, except for k(t, ·) with t in or beside the cell. Then the cell is cut into
    cones with their apex at t, in which a kink or a weak singularity there does no harm.
    """

    def __init__(self, space: L2) -> None:
        mesh, unknowns = space.mesh, space.cell_unknowns[:, :, 0]
        constants = L2(fem.functionspace(mesh, ("DG", 0)))
        cells = Layout(space.comm, len(unknowns))
        keys = constants.keys[constants.cell_unknowns[:, 0, 0] - constants.owned.start]
        order = np.argsort(cells.gather(keys))
        nodes = mesh.geometry.x[mesh.geometry.dofmaps[0][: len(unknowns)], : mesh.geometry.dim]
        self.layout, self.numbers = space, cells.gather(unknowns)[order]
        self._nodes = np.ascontiguousarray(cells.gather(nodes)[order].transpose(2, 0, 1))
        self.low, self.high = self._nodes.min(axis=2), self._nodes.max(axis=2)
        self._element = space.V.element.basix_element
        self._shape = mesh.ufl_domain().ufl_coordinate_element().basix_element
        self._is_simplex, self.tdim = mesh.ufl_cell().is_simplex, mesh.topology.dim
        self._is_affine = self._is_simplex and self._shape.degree == 1
        self._degrees = [d for d in _DEGREES[self.tdim] if d > space.degree] or [space.degree + 1]
        self._use(self._degrees[0])
        self.measure = total(space.comm, self.rule(cells.indices)[1].sum())

    def afford(self, targets: int) -> None:
        """Start from the best rule that is cheap for so many targets."""
        for degree in reversed(self._degrees):
            self._use(degree)
            if targets * len(self) * self.rule_size <= _CHEAP:
                break

    def choose_rule(self, row_sums: Callable[[], np.ndarray]) -> np.ndarray:
        """Raise the degree until quadrature errs far less than elements of this size do."""
        allowed, sums = max(1e-7, 0.03 * len(self) ** (-2 / self.tdim)), row_sums()
        most = 4 * self.rule_size  # across a jump no degree would do
        for degree in self._degrees[self._degrees.index(self.degree) + 1 :]:
            lower, before = self.degree, sums
            self._use(degree)
            sums = row_sums() if self.rule_size <= most else before
            if np.abs(sums[0] - before[0]).max() <= allowed * sums[1].max():
                self._use(lower)
                break
        return sums[1]

    def _use(self, degree: int) -> None:
        """Make Gauss's rule exact for polynomials of this degree."""
        points, weights = basix.make_quadrature(self._element.cell_type, degree)
        self.degree, self.rule_size = degree, len(weights)
        self._geometry = _tabulate(self._shape, 1, points)
        self._weights = weights[:, None] * _tabulate(self._element, 0, points)[0]

    def rule(self, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, volumes = self._push_forward(sites.ravel(), self._geometry[:, None])
        weights = volumes[:, :, None] * self._weights
        return points.reshape(len(points), *sites.shape, self.rule_size), weights.reshape(
            *sites.shape, *self._weights.shape
        )

    def close_calls(self, kernel: Kernel, t: np.ndarray, sites: np.ndarray) -> CloseCalls | None:
        if len(t) != self.dimension:
            return None
        low, high = self.low[:, sites], self.high[:, sites]
        before, after = self._reach((high - low).max(axis=0))
        low, high = low - before, high + after
        meets = (low <= t.max(axis=2, keepdims=True)) & (t.min(axis=2, keepdims=True) <= high)
        tile, site = np.nonzero(meets.all(axis=0))
        is_close = np.ones((len(tile), t.shape[2]), dtype=bool)
        for x, start, stop in zip(t, low, high, strict=True):
            x = x[tile]
            is_close &= (start[tile, site, None] <= x) & (x <= stop[tile, site, None])
        pair, point = np.divmod(np.flatnonzero(is_close), t.shape[2])
        tile, site = tile[pair], site[pair]
        if not len(tile):
            return None
        kept, values = self._integrate_close(kernel, t[:, tile, point], sites[tile, site])
        return CloseCalls(tile[kept], site[kept], point[kept], values)

    def _reach(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far below and above its box a point is close to a cell."""
        reach = (0.9 if self.tdim == 1 else 0.2) * sizes
        return reach, reach

    def _integrate_close(
        self, kernel: Kernel, t: np.ndarray, cells: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which pairs of a point and a cell need cones, and their integrals."""
        reference = self._pull_back(t, cells)
        apexes = np.clip(reference, 0, 1)
        if self._is_simplex:
            apexes /= np.maximum(apexes.sum(axis=1, keepdims=True), 1)
        kept = np.abs(apexes - reference).max(axis=1) < (1 if self.tdim == 1 else 0.2)
        t, cells = t[:, kept], cells[kept]
        # Nodes share a few apexes, whose rules are made once.
        apexes, which = distinct_rows(apexes[kept])
        values = np.zeros((len(cells), self.numbers.shape[1]))
        for corners, points, weights in self._cones():
            edges = corners - apexes[:, None]
            volumes = np.abs(np.linalg.det(edges))
            if (pairs := np.flatnonzero(volumes[which] > 1e-8)).size:
                rule = apexes[:, None] + points @ edges, volumes[:, None] * weights
                values[pairs] += self._integrate(
                    kernel, t[:, pairs], cells[pairs], which[pairs], *rule
                )
        return kept, values

    def _cones(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each facet: corners, and a rule in terms of the edges from an apex to them."""
        kind, tdim = self._element.cell_type, self.tdim
        # With radius = u^power, r^−½ and log r become nearly polynomials.
        power, count = (
            (4, min(2 * self.degree + 2, 24)) if tdim == 1 else (2, self.degree + tdim + 2)
        )
        u, radial = roots_sh_legendre(count)
        radii, radial = u**power, radial * power * u ** (power * tdim - 1)
        cones = []
        for facet, facet_kind in zip(
            basix.topology(kind)[tdim - 1], basix.cell.subentity_types(kind)[tdim - 1], strict=True
        ):
            across, weights = np.zeros((1, 0)), np.ones(1)
            if tdim > 1:
                across, weights = basix.make_quadrature(facet_kind, self.degree + 6)
            shares = np.column_stack([1 - across.sum(axis=1), across])
            points = (radii[:, None, None] * shares).reshape(-1, tdim)
            cones.append(
                (basix.geometry(kind)[facet[:tdim]], points, np.outer(radial, weights).ravel())
            )
        return cones

    def _integrate(
        self,
        kernel: Kernel,
        t: np.ndarray,
        cells: np.ndarray,
        which: np.ndarray,
        points: np.ndarray,
        weights: np.ndarray,
    ) -> np.ndarray:
        """∫ k(t, s) φ(s) ds for each pair, by the rule on the reference cell that `which` names."""
        geometry = _tabulate(self._shape, 1, points)
        basis = weights[:, :, None] * _tabulate(self._element, 0, points)[0]
        values = np.empty((len(cells), basis.shape[2]))
        is_shared = 16 * len(points) < len(cells)
        for rule in np.unique(which)[:, None] if is_shared else [which]:
            pairs = which == rule
            s, volumes = self._push_forward(cells[pairs], geometry[:, rule])
            here = t[:, pairs, None]
            heights = kernel(here, s)
            if not np.isfinite(heights).all():  # s may have been rounded to t
                heights[(np.abs(s - here) <= 4 * np.spacing(np.abs(here))).all(axis=0)] = 0
                require_finite(heights, here, s)
            values[pairs] = _row_products(heights * volumes, basis[rule])
        return values

    def _push_forward(
        self, cells: np.ndarray, geometry: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Places (dimension, cells, q) and volume elements, from the table of each or all cells."""
        nodes = self._nodes[:, cells]
        origins = nodes[:, :, :1]
        nodes = nodes - origins
        slopes = geometry[1:, :, :1] if self._is_affine else geometry[1:]
        tangents = np.array([_row_products(nodes, slope.mT) for slope in slopes])
        return origins + _row_products(nodes, geometry[0].mT), _volumes(tangents)

    def _pull_back(self, t: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Reference coordinates (cells, tdim), of points that may lie outside their cells."""
        nodes = self._nodes[:, cells]
        nodes, t = nodes - nodes[:, :, :1], t - nodes[:, :, 0]
        reference = self._shape.points.mean(axis=0, keepdims=True)
        for _ in range(1 if self._is_affine else 6):
            reference = np.clip(reference, -0.25, 1.25)
            table = (nodes * _tabulate(self._shape, 1, reference)[:, None]).sum(axis=3)
            tangents = table[1:].transpose(2, 0, 1)
            metric, misses = tangents @ tangents.mT, tangents @ (t - table[0]).T[:, :, None]
            steps = misses / metric if self.tdim == 1 else np.linalg.solve(metric, misses)
            reference = reference + steps[:, :, 0]
        return reference


def node_places(space: L2) -> np.ndarray:
    """The owned nodes, none rounded out of the mesh's box: a kernel such as √t would fail there."""
    x, places = space.mesh.geometry.x[:, : space.mesh.geometry.dim], space.coordinates
    inside = np.clip(places, x.min(axis=0, initial=np.inf), x.max(axis=0, initial=-np.inf))
    return np.where(np.abs(inside - places) <= 1e-14 * np.abs(x).max(initial=0), inside, places)


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of numbers near one that differ by more than rounding, and each row's index."""
    labels = np.rint(rows * 2.0**44).astype(np.int64) @ 1_000_003 ** np.arange(rows.shape[1])
    _, first, which = np.unique(labels, return_index=True, return_inverse=True)
    return rows[first], which


def _tabulate(
    element: basix.finite_element.FiniteElement, order: int, points: np.ndarray
) -> np.ndarray:
    """Values and derivatives: (derivatives, *points.shape[:-1], basis functions)."""
    table = element.tabulate(order, points.reshape(-1, points.shape[-1]))
    return table.reshape(len(table), *points.shape[:-1], element.dim)


def _row_products(rows: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Each row times its own matrix, or all of them times the only one."""
    return rows @ matrices[0] if len(matrices) == 1 else (rows[..., None, :] @ matrices)[..., 0, :]


def _volumes(tangents: np.ndarray) -> np.ndarray:
    """The volume that vectors span: (vectors, dimension, ...) to (...)."""
    if len(tangents) == 1:
        return np.linalg.norm(tangents[0], axis=0)
    a, b = tangents[:2]
    if len(a) == 2:
        return np.abs(a[0] * b[1] - a[1] * b[0])
    normal = np.cross(a, b, axis=0)
    return (
        np.linalg.norm(normal, axis=0)
        if len(tangents) == 2
        else np.abs((normal * tangents[2]).sum(axis=0))
    )
