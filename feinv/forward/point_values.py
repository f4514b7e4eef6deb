"""Sensors."""

from typing import Any

from dolfinx import fem

from feinv.core.operator import SparseOperator
from feinv.fem.points import point_matrix
from feinv.fem.space import as_space


class PointValues(SparseOperator):
    """The values of a field at points, in the order given.

    Parameters
    ----------
    V
        The space of the field. For a vector space, each point gives all its components in turn.
    points
        An (m, gdim) array, or (m,) in 1D, the same on every rank and inside the mesh.
    """

    def __init__(self, V: fem.FunctionSpace, points: Any) -> None:
        space = as_space(V)
        super().__init__(space, *point_matrix(space, points))
