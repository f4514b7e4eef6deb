"""Integral operators of the first kind."""

from typing import Any

from dolfinx import fem

from feinv.core.kernels.function import Kernel, checked
from feinv.fem.cells import Cells
from feinv.fem.integral import IntegralOperator
from feinv.fem.space import L2, scalar_space


class Fredholm(IntegralOperator):
    """x ↦ ∫ kernel(t, s) x(s) ds, over the mesh of V.

    Parameters
    ----------
    V
        A scalar Lagrange or DG space. A weight, as in ``L2(V, weight)``, changes only the adjoint.
    kernel
        A NumPy function of arrays t and s that broadcast together and have the coordinate on
        their first axis. It may have a kink or a weak singularity where t = s.
    codomain
        A space on any mesh, at whose nodes the integral is taken, or points anywhere. Default: V.
    tolerance
        The error that compression may cause, relative to ∫ |kernel(t, s)| ds times the largest
        |x|. Zero keeps the matrix dense.
    """

    def __init__(
        self,
        V: fem.FunctionSpace | L2,
        kernel: Kernel,
        codomain: Any = None,
        *,
        tolerance: float = 1e-6,
    ) -> None:
        space = scalar_space(V, "Fredholm")
        super().__init__(space, Cells(space), checked(kernel), codomain, tolerance)
