"""Fields as pixel images and back, for comparison with other tools."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from dolfinx import fem
from dolfinx.mesh import Mesh
from scipy import ndimage

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.parallel import largest
from feinv.core.space import same_everywhere
from feinv.fem.geometry import bounding_box
from feinv.fem.points import point_matrix
from feinv.fem.space import scalar_space


def to_image(
    field: fem.Function,
    shape: int | Sequence[int],
    extent: Sequence[float] | None = None,
    *,
    outside: float = np.nan,
) -> np.ndarray:
    """The values of a field at the centres of pixels, the same on every rank. Collective.

    Parameters
    ----------
    field
        A scalar field in 2D or 3D.
    shape
        (rows, columns), or (slices, rows, columns); one number serves for all. As in a picture,
        row 0 is on top, at the largest y. Columns ascend in x, and slices in z.
    extent
        The image's outer edges, (left, right, bottom, top), followed in 3D by the least and
        greatest z. By default, the bounding box of the mesh.
    outside
        The value of pixels outside the mesh.
    """
    if not isinstance(field, fem.Function):
        raise InputError(f"to_image needs a DOLFINx Function; got a {type(field).__name__}.")
    space = scalar_space(field.function_space, "to_image")
    centres = pixel_centres(space.mesh, shape, extent)
    points = centres.reshape(-1, centres.shape[-1])
    pixels, matrix = point_matrix(space, points, outside_allowed=True)
    values = field.x.array[: space.local_size]
    values, ones = pixels.gather(matrix.apply(np.column_stack([values, np.ones_like(values)]))).T
    return np.where(ones > 0.5, values, outside).reshape(centres.shape[:-1])


def from_image(
    V: fem.FunctionSpace,
    image: Any,
    extent: Sequence[float] | None = None,
    *,
    outside: float | None = None,
) -> fem.Function:
    """The field whose nodes take the values of an image, laid out as in `to_image`. Collective.

    A node of degree 0 takes the pixel that it is in; others interpolate linearly between the
    pixels' centres. Nodes beyond the image are refused, unless `outside` gives their value.
    """
    space = scalar_space(V, "from_image")
    corner, sides = _frame(space.mesh, extent)
    image = same_everywhere(space.comm, "image", image)
    if image.ndim != len(sides) or not image.size:
        raise InputError(f"image must have {len(sides)} axes, like the mesh; got {image.shape}.")
    places = (space.coordinates[:, ::-1] - corner) / sides
    excess = np.abs(places - 0.5).max(axis=1) - (0.5 + 1e-9)
    if outside is None and largest(space.comm, excess) > 0:
        raise InputError("The mesh reaches beyond the image. Widen extent, or give outside=.")
    indices = (places * image.shape - 0.5).T
    values = ndimage.map_coordinates(image, indices, order=min(space.degree, 1), mode="nearest")
    values[excess > 0] = checks.number("outside", outside or 0)
    return space.write(values[:, None])


def pixel_centres(mesh: Mesh, shape: Any, extent: Sequence[float] | None) -> np.ndarray:
    """The point (x, y) or (x, y, z) of each pixel of `to_image`, along a last axis."""
    corner, sides = _frame(mesh, extent)
    counts = np.atleast_1d(shape).tolist() * (1 if np.ndim(shape) else len(sides))
    if len(counts) != len(sides):
        raise InputError(f"shape must have {len(sides)} entries, like the mesh; got {shape}.")
    counts = [checks.whole_number("shape", count) for count in counts]
    places = (np.moveaxis(np.indices(counts), 0, -1) + 0.5) / counts
    return (corner + places * sides)[..., ::-1]


def _frame(mesh: Mesh, extent: Sequence[float] | None) -> tuple[np.ndarray, np.ndarray]:
    """The outer corner of the first pixel and the image's signed sides, in the order z, y, x."""
    d = mesh.geometry.dim
    if d < 2:
        raise InputError("Images need a mesh in 2D or 3D; in 1D, use evaluate.")
    edges = bounding_box(mesh).T if extent is None else same_everywhere(mesh.comm, "extent", extent)
    if edges.size != 2 * d or (np.diff(edges := edges.reshape(d, 2)) <= 0).any():
        raise InputError(
            f"extent must give the least and then the greatest value of each of {d} coordinates; "
            f"got {edges.ravel().tolist()}."
        )
    edges[1] = edges[1, ::-1]
    return edges[::-1, 0], edges[::-1, 1] - edges[::-1, 0]
