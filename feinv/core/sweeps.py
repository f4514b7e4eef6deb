"""The two hot loops behind sparse products and triangular solves with many columns.

Both move whole rows of a *tile*, a C-ordered array whose width is a power of two, so that each
matrix entry is read once for all columns.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from scipy import sparse

WIDEST = 32


def add_product(matrix: sparse.csr_array, tile: np.ndarray, out: np.ndarray) -> np.ndarray:
    """out += matrix @ tile, from the last row up.

    With ``out is tile`` and a strictly upper triangle U, this solves with I − U.
    """
    _gather(matrix.indptr, matrix.indices, matrix.data, tile, out, (0,) * tile.shape[1])
    return out


def add_transposed(matrix: sparse.csr_array, tile: np.ndarray, out: np.ndarray) -> np.ndarray:
    """out += matrix.T @ tile, from the first row down.

    With ``out is tile`` and a strictly upper triangle U, this solves with I − Uᵀ.
    """
    _scatter(matrix.indptr, matrix.indices, matrix.data, tile, out, (0,) * tile.shape[1])
    return out


def by_tiles(task: Callable[[np.ndarray], np.ndarray], array: np.ndarray, rows: int) -> np.ndarray:
    """Run `task` on each tile of the columns of `array`; it returns tiles of so many `rows`."""
    count = array.shape[1]
    if count == _width(count):
        return task(np.ascontiguousarray(array, dtype=float))
    result = np.empty((rows, count))
    for start in range(0, count, WIDEST):
        used = min(WIDEST, count - start)
        tile = np.zeros((len(array), _width(used)))
        tile[:, :used] = array[:, start : start + used]
        result[:, start : start + used] = task(tile)[:, :used]
    return result


def _width(columns: int) -> int:
    return min(WIDEST, 1 << (columns - 1).bit_length())


@numba.njit(cache=True)
def _gather(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, x: Any, out: Any, lanes: Any
) -> None:
    for row in range(len(starts) - 2, -1, -1):
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            _add_row(out, row, values[entry], x, columns[entry], lanes)  # type: ignore[call-arg]


@numba.njit(cache=True)
def _scatter(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, x: Any, out: Any, lanes: Any
) -> None:
    for row in range(len(starts) - 1):
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            _add_row(out, columns[entry], values[entry], x, row, lanes)  # type: ignore[call-arg]


@intrinsic
def _add_row(_: Any, out: Any, i: Any, value: Any, x: Any, j: Any, lanes: Any) -> Any:
    """out[i] += value * x[j] as one vector instruction, which numba does not find by itself.

    The length of the tuple `lanes` is the width of the tiles, known when compiling.
    """
    row_type = ir.VectorType(ir.DoubleType(), len(lanes))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(place: int) -> Any:
            array = context.make_array(signature.args[place])(context, builder, arguments[place])
            row = context.cast(builder, arguments[place + 1], signature.args[place + 1], numba.intp)
            return builder.gep(builder.bitcast(array.data, row_type.as_pointer()), [row])

        factor = row_type(ir.Undefined)
        for lane in range(len(lanes)):
            factor = builder.insert_element(factor, arguments[2], ir.IntType(32)(lane))
        term = builder.fmul(factor, builder.load(address(3), align=8), flags=["contract"])
        result = builder.fadd(builder.load(address(0), align=8), term, flags=["contract"])
        builder.store(result, address(0), align=8)

    return numba.void(out, i, value, x, j, lanes), generate
