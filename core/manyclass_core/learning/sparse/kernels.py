"""Embedding rows, and moving the table against a gradient. X comes as its three CSR arrays.

A large table is read at random, so these loops would mostly wait for memory. They ask for the next
row's embeddings while they work on this one's.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import int32_t, voidptr_t
from numba.extending import intrinsic

from manyclass_core.arrays import Array
from manyclass_core.jit import kernel

Csr = tuple[Array, Array, Array]  # starts (int64), columns (int32), values (float32)

_LINE = 64  # bytes of a cache line
# The commonest features come first, and this many stay in the cache by themselves.
_CACHED = 2000


def aligned_copy(table: Array) -> Array:
    """Its rows start on cache lines, which halves the time that the kernels take."""
    space = np.empty(table.nbytes + _LINE, np.uint8)
    copy: Array = np.ndarray(table.shape, table.dtype, space, -space.ctypes.data % _LINE)
    copy[:] = table
    return copy


def embed(matrix: Csr, table: Array, rows: Array) -> tuple[Array, Array]:
    """normalise(x_i E) and ‖x_i E‖ of these rows."""
    vectors = np.zeros((len(rows), table.shape[1]), np.float32)
    _multiply(matrix, table, rows, vectors)
    lengths = np.sqrt(np.vecdot(vectors, vectors) + 1e-20)
    vectors /= lengths[:, None]
    return vectors, lengths


@kernel
def _multiply(matrix: Csr, table: Array, rows: Array, vectors: Array) -> None:
    starts, columns, values = matrix
    # Four features at a time, so that a vector is read and written a quarter as often.
    at, by = np.zeros(4, np.uint32), np.zeros(4, np.float32)
    for i in range(len(rows)):
        _look_ahead(matrix, table, rows, i)
        entry, stop = starts[rows[i]], starts[rows[i] + 1]
        while entry < stop:
            for k in range(4):
                present = entry + k < stop and columns[entry + k] < len(table)
                at[k] = columns[entry + k] if present else 0
                by[k] = values[entry + k] if present else np.float32(0)
            a, b, c, d = at[0], at[1], at[2], at[3]
            p, q, r, s = by[0], by[1], by[2], by[3]
            for j in range(table.shape[1]):
                vectors[i, j] += (
                    p * table[a, j] + q * table[b, j] + r * table[c, j] + s * table[d, j]
                )
            entry += 4


@kernel
def descend(
    matrix: Csr, table: Array, accumulators: Array, rows: Array, slopes: Array, step_size: float
) -> None:
    """Row-wise Adagrad on the table, given the gradient at each x_i E.

    A feature's gradient is its value times its row's, so its squared norm costs nothing more.
    """
    starts, columns, values = matrix
    for i in range(len(rows)):
        _look_ahead(matrix, table, rows, i)
        squares = np.float32(0)
        for j in range(slopes.shape[1]):
            squares += slopes[i, j] * slopes[i, j]
        for entry in range(starts[rows[i]], starts[rows[i] + 1]):
            column, value = columns[entry], values[entry]
            if column < len(table):
                accumulators[column] += value * value * squares
                rate = np.float32(step_size) * value / np.sqrt(accumulators[column])
                for j in range(slopes.shape[1]):
                    table[column, j] -= rate * slopes[i, j]


@kernel
def _look_ahead(matrix: Csr, table: Array, rows: Array, i: int) -> None:
    """Each of the next three rows has one more link of starts → columns → table fetched."""
    starts, columns, values = matrix
    if i + 3 >= len(rows):
        return
    _prefetch(starts, rows[i + 3])
    for entry in range(starts[rows[i + 2]], starts[rows[i + 2] + 1], _LINE // 4):
        _prefetch(columns, entry)
        _prefetch(values, entry)
    for entry in range(starts[rows[i + 1]], starts[rows[i + 1] + 1]):
        if _CACHED <= columns[entry] < len(table):
            for j in range(0, table.shape[1], _LINE // 4):
                _prefetch(table, columns[entry] * table.shape[1] + j)


def _typed_prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array.flat[index]` of a contiguous array into the cache, and do not wait."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(start, [arguments[1]]), voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [voidptr_t, *[int32_t] * 3])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [voidptr_t], kind)
        builder.call(prefetch, [address, *map(int32_t, (0, 3, 1))])  # to read; all levels; data

    return types.void(array, types.intp), generate


_prefetch: Any = intrinsic(_typed_prefetch)
