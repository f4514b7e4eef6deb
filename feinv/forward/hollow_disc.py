"""X-ray scans of a disc of one material, in which only the holes are unknown."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI
from scipy.optimize import least_squares
from scipy.special import expit

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.layout import Block
from feinv.core.operator import Linear, Map, Operator
from feinv.core.systematic_noise import SystematicNoise
from feinv.fem.images import pixel_centres, to_image
from feinv.forward.radon import Radon
from feinv.forward.scan import Scan

_EDGE = 0.06, 0.27
"""Rays at the edge of the shadow read between these shares of the largest reading."""

_PURITY_STAGES = 0.0, 0.3


class HollowDisc(Map):
    """φ ↦ the length of each ray in the holes, for the share of hole u = 1/(1 + exp(−φ)).

    The disc is fitted to the edges of its shadow. A ray's datum is its chord of the disc, less the
    path through material that its reading p stands for. One last datum, always zero, adds
    purity ∫ u (1 − u) to the misfit; `map_estimate` raises that weight by continuation.

    The defaults, in millimetres, describe the acrylic discs and the scanner of the Helsinki
    Tomography Challenge 2022.

    Parameters
    ----------
    scan
        With air at both ends of the detector.
    cell_size, rim
        The mesh is of squares of this size, and leaves out a solid rim so wide.
    radius
        That of the disc, or None to fit it.
    hardening
        The path is hardening[0] p + hardening[1] p² + ..., as calibrated on a solid disc.
    noise
        The standard deviation of a binned path at p = 1.5. Like photon noise, it grows as exp(p/2).
    hardening_std, drift
        Of two errors that are integrated out: the scan's own coefficient of p², and the change of
        the path at p = 1.5 in each radian, as stray light drifts.
    purity
        The cost of grey areas, with which a narrow arc could otherwise be explained as well.

    Attributes
    ----------
    centre, radius
        Of the disc.
    V, data, noise
        The bilinear space of φ, and the arguments for ``Problem(disc, data, noise, prior)``.
    """

    is_high_rank = True

    def __init__(
        self,
        scan: Scan,
        cell_size: float = 0.75,
        *,
        rim: float = 3.0,
        radius: float | None = 34.87,
        hardening: Sequence[float] = (23.9, 0.145, 1.653),
        noise: float = 0.25,
        hardening_std: float = 1.0,
        drift: float = 0.6,
        purity: float = 8.0,
        comm: MPI.Intracomm = MPI.COMM_WORLD,
    ) -> None:
        if not isinstance(scan, Scan):
            raise InputError(f"HollowDisc needs a Scan; got a {type(scan).__name__}.")
        scan, size = scan.without_air(), checks.positive("cell_size", cell_size)
        self.centre, self.radius = _fit_disc(scan, radius)
        inner = self.radius - checks.non_negative("rim", rim)
        if not 1 < inner / size < 2000:
            raise InputError(
                f"Cells of size {size:g} do not suit a radius of {inner:g} in the rim."
            )
        self.V = fem.functionspace(_squares(comm, self.centre, inner, size), ("Lagrange", 1))

        offsets = scan.offsets(self.centre)
        chords = 2 * np.sqrt(np.maximum(self.radius**2 - offsets**2, 0))
        curve = np.polynomial.Polynomial([0, *checks.finite_array("hardening", hardening).ravel()])
        # A bin moves across the object by about a cell, as the view or the detector changes.
        steps = np.median(np.abs(np.diff(scan.angles))) * inner, np.abs(np.diff(offsets)).mean()
        bins = [max(1, round(size / max(step, size / 16))) for step in steps]
        gaps = replace(scan, sinogram=chords - curve(scan.sinogram)).binned(*bins)
        used = np.abs(gaps.offsets(self.centre)) < (inner + 2 * self.radius) / 3
        # A last ray of no length holds the place of the datum on purity.
        rays = (np.vstack([points[used], self.centre]) for points in (gaps.starts, gaps.ends))
        self._radon = Radon(self.V, *rays)
        super().__init__(self._radon.domain, self._radon.codomain)
        self._areas = self.domain.to_dual(self.domain.zeros() + 1)
        self._purity = checks.non_negative("purity", purity)
        self.data = np.append(gaps.sinogram[used], 0)

        p, turns = scan.binned(*bins).sinogram[used], gaps.angles[used.nonzero()[0]]
        darkness = np.exp(p - 1.5)
        patterns = [
            checks.non_negative("hardening_std", hardening_std) * p**2,
            checks.non_negative("drift", drift) * darkness * (turns - turns.mean()),
        ]
        std = np.append(checks.positive("noise", noise) * np.sqrt(darkness), 1)
        self.noise = SystematicNoise(std, np.pad(patterns, [(0, 0), (0, 1)]), comm=comm)

    def apply(self, block: Block) -> Block:
        return np.hstack([self.linearise(column[:, None])[0] for column in block.T])

    def linearise(self, point: Block) -> tuple[Block, Operator]:
        X, Y, radon, u = self.domain, self.codomain, self._radon, expit(point)
        slope, last = u * (1 - u), (Y.indices == Y.size - 1)[:, None] * 1.0
        greyness = np.sqrt(2 * self._purity * X.dots(self._areas, slope)[0])
        pull = self._purity * self._areas * (1 - 2 * u) * slope / (greyness or 1)
        return radon.apply(u) + last * greyness, Linear(
            X,
            Y,
            lambda block: radon.apply(slope * block) + last * X.pair(pull, block),
            lambda block: slope * radon.apply_transpose(block) + pull * Y.pair(last, block),
        )

    def stages(self, start: Block) -> list[Map]:
        stages = [copy.copy(self) for _ in _PURITY_STAGES]
        for stage, share in zip(stages, _PURITY_STAGES, strict=True):
            stage._purity *= share
        return [*stages]

    def segmentation(self, phi: fem.Function, shape: int, extent: Sequence[float]) -> np.ndarray:
        """An image as from `to_image`: 1 in the disc, but 0 where φ > 0. Collective."""
        distances = np.linalg.norm(pixel_centres(self.V.mesh, shape, extent) - self.centre, axis=-1)
        is_hole = to_image(phi, shape, extent, outside=0) > 0
        return ((distances < self.radius) & ~is_hole).astype(np.uint8)


def _fit_disc(scan: Scan, radius: float | None) -> tuple[np.ndarray, float]:
    """Near the edge a chord is short, so a ray that reads p passes k p² inside the circle."""
    p = scan.sinogram
    low, high = p.max() * np.array(_EDGE)
    left, right = np.maximum.accumulate(p, 1), np.maximum.accumulate(p[:, ::-1], 1)[:, ::-1]
    edges = np.array([(p > low) & (before < high) for before in (left, right)])
    if len(p) < 3 or edges.any(axis=2).mean() < 0.5:
        raise InputError("To find the disc, 3 views or more must show both edges of its shadow.")
    used, sides = edges.any(axis=0), np.where(edges[0], -1, 1)
    origin, *moved = ((sides * scan.offsets(point))[used] for point in [(0, 0), (1, 0), (0, 1)])
    terms = np.column_stack([*(origin - moved), -(p[used] ** 2), np.ones(len(origin))])

    def fit(terms: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, float]:
        start, scale = np.linalg.lstsq(terms, targets)[0], 1e-3 * origin.mean()
        best = least_squares(lambda z: terms @ z - targets, start, loss="soft_l1", f_scale=scale)
        return best.x, np.median(np.abs(best.fun))

    (x, y, _, found), miss = fit(terms, origin)
    if not miss < 0.01 * found:
        raise InputError("The edges of the shadow are not those of a disc. Check the geometry.")
    if radius is None:
        return np.array([x, y]), found
    if abs(found / checks.positive("radius", radius) - 1) > 0.03:
        raise InputError(
            f"The shadow is that of a disc of radius {found:.4g}, not {radius:g}. "
            "Check the geometry, or give radius=None."
        )
    return fit(terms[:, :3], origin - radius)[0][:2], radius


def _squares(comm: MPI.Intracomm, centre: np.ndarray, radius: float, size: float) -> mesh.Mesh:
    """The squares of a grid whose middles lie in a disc."""
    half = int(radius / size) + 1 if comm.rank == 0 else 0
    i, j = np.indices((2 * half, 2 * half)).reshape(2, -1) - half
    lowest = (i + 1j * j)[np.hypot(i + 0.5, j + 0.5) < radius / size]
    vertices, cells = np.unique(np.add.outer(lowest, [0, 1, 1j, 1 + 1j]), return_inverse=True)
    element = ufl.Mesh(basix.ufl.element("Lagrange", "quadrilateral", 1, shape=(2,)))
    points = centre + size * np.column_stack([vertices.real, vertices.imag])
    return mesh.create_mesh(comm, cells.reshape(-1, 4), element, points)
