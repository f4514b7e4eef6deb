"""The hot loops behind sparse products and triangular solves with many columns.

They move whole rows of a *tile*, a C-ordered array whose width is a power of two, so that each
matrix entry is read once for all columns.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from scipy import sparse

WIDEST = 32

# glibc keeps freed memory for reuse only up to twice the largest block freed so far. Without this
# untouched block, it returns each tile to the system and faults it in again, at 10 % of the time.
np.empty(30 * 2**20, dtype=np.uint8)


def empty(rows: int, columns: int, allocate: Any = np.empty) -> np.ndarray:
    """An array that starts on a cache line; rows that straddle two are a third slower."""
    room = allocate(rows * columns + 8)
    start = -room.ctypes.data % 64 // 8
    return room[start : start + rows * columns].reshape(rows, columns)


def zeros(rows: int, columns: int) -> np.ndarray:
    return empty(rows, columns, np.zeros)


def copy(tile: np.ndarray) -> np.ndarray:
    result = empty(*tile.shape)
    result[:] = tile
    return result


def product(matrix: sparse.csr_array, tile: np.ndarray) -> np.ndarray:
    out, lanes = empty(matrix.shape[0], tile.shape[1]), (0,) * tile.shape[1]
    _gather(matrix.indptr, matrix.indices, matrix.data, tile, out, np.zeros(0), lanes)
    return out


def substitute(upper: sparse.csr_array, scales: np.ndarray, tile: np.ndarray) -> None:
    """In place, solve (I − U) x = scales · tile, for the first rows U of a strict triangle."""
    _gather(upper.indptr, upper.indices, upper.data, tile, tile, scales, (0,) * tile.shape[1])


def add_transposed(matrix: sparse.csr_array, tile: np.ndarray, out: np.ndarray) -> np.ndarray:
    """out += matrix.T @ tile, from the first row down.

    With ``out is tile`` and a strictly upper triangle U, this solves with I − Uᵀ.
    """
    _scatter(matrix.indptr, matrix.indices, matrix.data, tile, out, (0,) * tile.shape[1])
    return out


def combine(matrix: sparse.csr_array, tile: np.ndarray, terms: Any, weights: Any) -> None:
    """For three `terms` (u, v, out), set out to the weighted sum of matrix @ tile, u, v and out."""
    weights = tuple(map(float, weights))
    _combine(matrix.indptr, matrix.indices, matrix.data, tile, terms, weights, (0,) * tile.shape[1])


def by_tiles(task: Callable[[np.ndarray], np.ndarray], array: np.ndarray, rows: int) -> np.ndarray:
    """Run `task` on each tile of the columns of `array`; it returns tiles of so many `rows`."""
    count = array.shape[1]
    if count and count == _width(count):
        return task(np.ascontiguousarray(array, dtype=float))
    result = np.empty((rows, count))
    for start in range(0, count, WIDEST):
        used = min(WIDEST, count - start)
        tile = zeros(len(array), _width(used))
        tile[:, :used] = array[:, start : start + used]
        result[:, start : start + used] = task(tile)[:, :used]
    return result


def _width(columns: int) -> int:
    return min(WIDEST, 1 << (columns - 1).bit_length())


@numba.njit(cache=True)
def _gather(
    starts: Any, columns: Any, values: Any, x: Any, out: Any, scales: Any, lanes: Any
) -> None:
    total, zero = numba.carray(_registers(lanes), (1, len(lanes))), np.zeros((1, len(lanes)))
    for row in range(len(starts) - 2, -1, -1):
        _copy_row(total, 0, zero, 0, lanes)
        if len(scales):
            _add_row(total, 0, out, row, lanes, scales[row])
        for entry in range(starts[row + 1] - 1, starts[row] - 1, -1):  # one way through memory
            _add_row(total, 0, x, columns[np.uint64(entry)], lanes, values[np.uint64(entry)])
        _copy_row(out, row, total, 0, lanes)


@numba.njit(cache=True)
def _scatter(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, x: Any, out: Any, lanes: Any
) -> None:
    source = numba.carray(_registers(lanes), (1, len(lanes)))
    for row in range(len(starts) - 1):
        _copy_row(source, 0, x, row, lanes)
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            _add_row(out, columns[entry], source, 0, lanes, values[entry])


@numba.njit(cache=True)
def _combine(
    starts: Any, columns: Any, values: Any, x: Any, terms: Any, weights: Any, lanes: Any
) -> None:
    total = numba.carray(_registers(lanes), (1, len(lanes)))
    zero, (u, v, out) = np.zeros((1, len(lanes))), terms
    for row in range(len(starts) - 1):
        _copy_row(total, 0, zero, 0, lanes)
        _add_row(total, 0, u, row, lanes, weights[1])
        if weights[2]:
            _add_row(total, 0, v, row, lanes, weights[2])
        if weights[3]:
            _add_row(total, 0, out, row, lanes, weights[3])
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            _add_row(total, 0, x, columns[entry], lanes, weights[0] * values[entry])
        _copy_row(out, row, total, 0, lanes)


# numba does not turn a row into vector instructions by itself, and that is worth a factor of two.
# The length of the tuple `lanes` is the width of the tiles, known when compiling.


@intrinsic
def _registers(_: Any, lanes: Any) -> Any:
    """Room for one row on the stack, which the compiler keeps in registers."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        room = cgutils.alloca_once(builder, _row_type(lanes))
        return builder.bitcast(room, ir.DoubleType().as_pointer())

    return numba.types.CPointer(numba.float64)(lanes), generate


@intrinsic
def _copy_row(_: Any, out: Any, i: Any, x: Any, j: Any, lanes: Any) -> Any:
    """out[i] = x[j]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = _addresses(context, builder, signature, arguments)
        builder.store(builder.load(source, align=8), target, align=8)

    return numba.void(out, i, x, j, lanes), generate


@intrinsic
def _add_row(_: Any, out: Any, i: Any, x: Any, j: Any, lanes: Any, value: Any) -> Any:
    """out[i] += value * x[j]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = _addresses(context, builder, signature, arguments)
        factor = arguments[5]
        if len(lanes) > 1:
            factor = _row_type(lanes)(ir.Undefined)
            for lane in range(len(lanes)):
                factor = builder.insert_element(factor, arguments[5], ir.IntType(32)(lane))
        flags = ["contract", "reassoc"]
        term = builder.fmul(factor, builder.load(source, align=8), flags=flags)
        builder.store(
            builder.fadd(builder.load(target, align=8), term, flags=flags), target, align=8
        )

    return numba.void(out, i, x, j, lanes, value), generate


def _row_type(lanes: Any) -> Any:
    return ir.VectorType(ir.DoubleType(), len(lanes)) if len(lanes) > 1 else ir.DoubleType()


def _addresses(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Of the two rows that the arguments (out, i, x, j, lanes) name."""
    types, addresses = signature.args, []
    for place in 0, 2:
        data = context.make_array(types[place])(context, builder, arguments[place]).data
        row = context.cast(builder, arguments[place + 1], types[place + 1], numba.intp)
        addresses.append(
            builder.gep(builder.bitcast(data, _row_type(types[4]).as_pointer()), [row])
        )
    return addresses
