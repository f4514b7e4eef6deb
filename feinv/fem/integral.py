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

_DEGREES = {1: (7, 11, 15, 23, 31), 2: (2, 4, 6, 8, 12), 3: (2, 3, 5, 6)}
"""The rules to choose from, by the dimension of the cells."""

_CHEAP = 4e6
"""So many values of the kernel are spent on quadrature without asking whether they are needed."""


class IntegralOperator(Operator):
    """x ↦ ∫ k(t, s) x(s) ds, at the nodes t of a space or at points."""

    def __init__(self, space: L2, cells: Cells, kernel: Kernel, codomain: Any, tolerance: float):
        tolerance = checks.non_negative("tolerance", tolerance)
        image, places = _targets(space, codomain, type(self).__name__)
        super().__init__(space, image)
        degrees = [degree for degree in _DEGREES[cells.tdim] if degree > space.degree]
        for degree in reversed(degrees):
            cells.use_degree(degree)
            if image.size * len(cells) * cells.rule_size <= _CHEAP:
                break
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
