"""Quadrature of a kernel against the basis functions of each cell."""

from collections.abc import Callable
from functools import cache

import basix
import numpy as np
from dolfinx import fem
from scipy.special import roots_sh_legendre

from feinv.core.kernels.function import Kernel, require_finite
from feinv.core.kernels.sites import CloseCalls, Sites
from feinv.core.parallel import total
from feinv.fem.geometry import cell_nodes, coordinate_element, is_affine, pull_back, tabulate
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
        keys = constants.keys[constants.cell_unknowns[:, 0, 0] - constants.owned.start]
        super().__init__(space, keys, cell_nodes(mesh).swapaxes(1, 2), unknowns)
        self._element = space.V.element.basix_element
        self._shape = coordinate_element(mesh)
        self._is_simplex, self.tdim = mesh.ufl_cell().is_simplex, mesh.topology.dim
        self._degrees = [d for d in _DEGREES[self.tdim] if d > space.degree] or [space.degree + 1]
        self._use(self._degrees[0])
        self.measure = total(space.comm, self.rule(self.nodes.swapaxes(0, 1))[1].sum())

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
        self._geometry = tabulate(self._shape, 1, points)
        self._weights = weights[:, None] * tabulate(self._element, 0, points)[0]

    def rule(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        listed = nodes.reshape(len(nodes), -1, nodes.shape[-1])
        points, volumes = self._push_forward(listed, self._geometry[:, None])
        weights = (volumes[:, :, None] * self._weights).reshape(
            *nodes.shape[1:-1], *self._weights.shape
        )
        return points.reshape(*nodes.shape[:-1], self.rule_size), weights

    def close_calls(
        self, kernel: Kernel, t: np.ndarray, nodes: np.ndarray, boxes: np.ndarray
    ) -> CloseCalls | None:
        if len(t) != self.dimension:
            return None
        low, high = boxes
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
        kept, values = self._integrate_close(kernel, t[:, tile, point], nodes[:, tile, site])
        return CloseCalls(tile[kept], site[kept], point[kept], values)

    def _reach(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far below and above its box a point is close to a cell."""
        reach = (0.9 if self.tdim == 1 else 0.2) * sizes
        return reach, reach

    def _integrate_close(
        self, kernel: Kernel, t: np.ndarray, nodes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which pairs of a point and a cell need cones, and their integrals."""
        reference = pull_back(self._shape, nodes.transpose(1, 2, 0), t.T)
        apexes = np.clip(reference, 0, 1)
        if self._is_simplex:
            apexes /= np.maximum(apexes.sum(axis=1, keepdims=True), 1)
        kept = np.abs(apexes - reference).max(axis=1) < (1 if self.tdim == 1 else 0.2)
        t, nodes = t[:, kept], nodes[:, kept]
        # Nodes share a few apexes, whose rules are made once.
        apexes, which = distinct_rows(apexes[kept])
        values = np.zeros((len(which), self.numbers.shape[1]))
        for corners, points, weights in _cones(self._element.cell_type, self.tdim, self.degree):
            edges = corners - apexes[:, None]
            volumes = np.abs(np.linalg.det(edges))
            if (pairs := np.flatnonzero(volumes[which] > 1e-8)).size:
                rule = apexes[:, None] + points @ edges, volumes[:, None] * weights
                values[pairs] += self._integrate(
                    kernel, t[:, pairs], nodes[:, pairs], which[pairs], *rule
                )
        return kept, values

    def _integrate(
        self,
        kernel: Kernel,
        t: np.ndarray,
        nodes: np.ndarray,
        which: np.ndarray,
        points: np.ndarray,
        weights: np.ndarray,
    ) -> np.ndarray:
        """∫ k(t, s) φ(s) ds for each pair, by the rule on the reference cell that `which` names."""
        geometry = tabulate(self._shape, 1, points)
        basis = weights[:, :, None] * tabulate(self._element, 0, points)[0]
        values = np.empty((len(which), basis.shape[2]))
        is_shared = 16 * len(points) < len(which)
        for rule in np.unique(which)[:, None] if is_shared else [which]:
            pairs = which == rule
            s, volumes = self._push_forward(nodes[:, pairs], geometry[:, rule])
            here = t[:, pairs, None]
            heights = kernel(here, s)
            if not np.isfinite(heights).all():  # s may have been rounded to t
                heights[(np.abs(s - here) <= 4 * np.spacing(np.abs(here))).all(axis=0)] = 0
                require_finite(heights, here, s)
            values[pairs] = _row_products(heights * volumes, basis[rule])
        return values

    def _push_forward(
        self, nodes: np.ndarray, geometry: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Places (dimension, cells, q) and volume elements, from the table of each or all cells."""
        origins = nodes[:, :, :1]
        nodes = nodes - origins
        slopes = geometry[1:, :, :1] if is_affine(self._shape) else geometry[1:]
        tangents = np.array([_row_products(nodes, slope.mT) for slope in slopes])
        return origins + _row_products(nodes, geometry[0].mT), _volumes(tangents)


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of numbers near one that differ by more than rounding, and each row's index."""
    labels = np.rint(rows * 2.0**44).astype(np.int64) @ 1_000_003 ** np.arange(rows.shape[1])
    _, first, which = np.unique(labels, return_index=True, return_inverse=True)
    return rows[first], which


@cache
def _cones(
    kind: basix.CellType, tdim: int, degree: int
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each facet: corners, and a rule in terms of the edges from an apex to them."""
    # With radius = u^power, r^−½ and log r become nearly polynomials.
    power, count = (4, min(2 * degree + 2, 24)) if tdim == 1 else (2, degree + tdim + 2)
    u, radial = roots_sh_legendre(count)
    radii, radial = u**power, radial * power * u ** (power * tdim - 1)
    cones = []
    for facet, facet_kind in zip(
        basix.topology(kind)[tdim - 1], basix.cell.subentity_types(kind)[tdim - 1], strict=True
    ):
        across, weights = np.zeros((1, 0)), np.ones(1)
        if tdim > 1:
            across, weights = basix.make_quadrature(facet_kind, degree + 6)
        shares = np.column_stack([1 - across.sum(axis=1), across])
        points = (radii[:, None, None] * shares).reshape(-1, tdim)
        cones.append(
            (basix.geometry(kind)[facet[:tdim]], points, np.outer(radial, weights).ravel())
        )
    return cones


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
