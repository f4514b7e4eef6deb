"""What integral operators share."""

from typing import Any

import numpy as np
from dolfinx import fem

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.kernels.function import Kernel
from feinv.core.kernels.matrix import KernelMatrix
from feinv.core.kernels.sites import Points
from feinv.core.layout import Block
from feinv.core.operator import Operator
from feinv.core.space import Euclidean, Space
from feinv.fem.cells import Cells
from feinv.fem.points import as_points
from feinv.fem.space import L2, scalar_space


class IntegralOperator(Operator):
    """x ↦ ∫ k(t, s) x(s) ds, at the nodes t of a space or at points."""

    def __init__(self, space: L2, cells: Cells, kernel: Kernel, codomain: Any, tolerance: float):
        tolerance = checks.non_negative("tolerance", tolerance)
        image, places = _targets(space, codomain, type(self).__name__)
        super().__init__(space, image)
        cells.afford(image.size)
        self.matrix = KernelMatrix(kernel, Points(image, places, image.keys), cells, tolerance)

    def apply(self, block: Block) -> Block:
        return self.matrix.apply(block)

    def apply_transpose(self, block: Block) -> Block:
        return self.matrix.apply_transpose(block)


def _targets(space: L2, codomain: Any, user: str) -> tuple[Space, np.ndarray]:
    """The space of the results, and the places of this rank's rows."""
    if codomain is None or isinstance(codomain, fem.FunctionSpace | L2):
        image = space if codomain is None else scalar_space(codomain, user)
        if image.comm != space.comm:
            raise InputError("The meshes of V and of the codomain must be on the same ranks.")
        return image, image.coordinates
    points = as_points(codomain, space.mesh, "codomain")
    arrays = Euclidean(len(points), space.comm)
    return arrays, points[arrays.owned]
