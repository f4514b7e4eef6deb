"""Integral operators with memory."""

from typing import Any

import numpy as np
from dolfinx import fem
from scipy.special import roots_sh_jacobi

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.kernels.function import Kernel, checked
from feinv.fem.cells import Cells, distinct_rows
from feinv.fem.integral import IntegralOperator
from feinv.fem.space import L2, scalar_space


class Volterra(IntegralOperator):
    """x ↦ ∫ kernel(t, s) (t − s)^−singularity x(s) ds, from the left end of the mesh to t.

    Parameters
    ----------
    V
        A scalar Lagrange or DG space on a 1D mesh.
    kernel
        A NumPy function, as for `Fredholm`. It is only called with s ≤ t.
    codomain
        A space on any 1D mesh, or points anywhere. Default: V.
    singularity
        A number below 1, such as ½ for Abel's equation. This factor is integrated exactly.
    tolerance
        As for `Fredholm`.
    """

    def __init__(
        self,
        V: fem.FunctionSpace | L2,
        kernel: Kernel,
        codomain: Any = None,
        singularity: float = 0.0,
        *,
        tolerance: float = 1e-6,
    ) -> None:
        space, smooth = scalar_space(V, "Volterra"), checked(kernel)
        for each in space, codomain:
            if isinstance(each, fem.FunctionSpace | L2) and each.mesh.geometry.dim != 1:
                raise InputError(f"Volterra needs a 1D mesh; got {each.mesh.geometry.dim}D.")
        if (power := checks.number("singularity", singularity)) >= 1:
            raise InputError(f"singularity must be below 1, or the integral diverges; got {power}.")

        def causal(t: np.ndarray, s: np.ndarray) -> np.ndarray:
            lags = (t - s)[0]
            is_past = lags > 0
            if not is_past.any():
                return np.zeros(lags.shape)
            values = smooth(t, s if is_past.all() else np.minimum(s, t))
            with np.errstate(all="ignore"):
                return np.where(is_past, values / np.abs(lags) ** power if power else values, 0)

        super().__init__(space, _PastCells(space, smooth, power), causal, codomain, tolerance)


class _PastCells(Cells):
    """Close to t, the integral over (a, b) is that over (a, t) less that over (b, t)."""

    def __init__(self, space: L2, smooth: Kernel, power: float) -> None:
        super().__init__(space)
        self._smooth, self._power = smooth, power
        # Gauss–Jacobi in u = √(t − s), which also suits a kernel with half powers of t − s.
        u, self._radial = roots_sh_jacobi(12, 2 - 2 * power, 2 - 2 * power)
        self._radii = u**2

    def _reach(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return 0 * sizes, (2.5 if self._power else 0) * sizes

    def _integrate_close(
        self, kernel: Kernel, t: np.ndarray, nodes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        values = np.zeros((t.shape[1], self.numbers.shape[1]))
        first, last = nodes[0, :, :2].T
        for sign, end in (1, np.minimum(first, last)), (-1, np.maximum(first, last)):
            if (pairs := np.flatnonzero(t[0] > end)).size:
                spans = (np.array([t[0], end]) - first) / (last - first)
                spans, which = distinct_rows(spans.T[pairs])
                points = spans[:, :1] + np.diff(spans) * self._radii
                weights = np.broadcast_to(2 * self._radial, points.shape)
                rule = which, points[:, :, None], weights
                means = self._integrate(self._smooth, t[:, pairs], nodes[:, pairs], *rule)
                lengths = (t[0] - end)[pairs] ** (1 - self._power) / np.abs(last - first)[pairs]
                values[pairs] += sign * lengths[:, None] * means
        return np.ones(len(values), dtype=bool), values
