"""Products of sparse rows X with a table, which may lack rows for X's last columns.

A large table is read at random, so these loops would mostly wait for memory. They ask for an
embedding some entries before they need it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from ml_dtypes import bfloat16
from numba import types
from numba.core.cgutils import int32_t, voidptr_t
from numba.extending import intrinsic

from manyclass_core.numerics.arrays import CACHE_LINE, Array, Matrix, aligned_empty
from manyclass_core.numerics.jit import kernel

# Unsigned indices spare the checks for negative ones.
f32, u32, u64 = np.float32, np.uint32, np.uint64

_AHEAD = 32  # entries


def embed(matrix: Matrix, table: Array) -> Array:
    """XE, for a table of float32 or bfloat16."""
    vectors = np.empty((matrix.shape[0], table.shape[1]), f32)
    stored = table.view(np.uint16) if table.dtype == bfloat16 else table
    _embedder(table.shape[1])(matrix.indptr, matrix.indices, matrix.data, stored, vectors)
    return vectors


def zero_table(shape: tuple[int, ...]) -> Array:
    table = aligned_empty(shape, f32)
    table.fill(0)
    return table


def spread(matrix: Matrix, vectors: Array, table: Array) -> None:
    """E += Xᵀ · vectors."""
    _spreader(table.shape[1])(matrix.indptr, matrix.indices, matrix.data, table, vectors)


def descend(
    matrix: Matrix, slopes: Array, table: Array, accumulators: Array, step_size: float
) -> None:
    """Row-wise Adagrad on the table, given the gradient at each x_i E. X is overwritten.

    A feature's gradient is its value times its row's, so its squared norm costs nothing more.
    """
    squares = np.vecdot(slopes, slopes)
    _to_rates(matrix.indptr, matrix.indices, matrix.data, squares, accumulators)
    spread(matrix, f32(-step_size) * slopes, table)


@kernel
def _to_rates(
    starts: Array, columns: Array, values: Array, squares: Array, accumulators: Array
) -> None:
    for i in range(len(squares)):
        for entry in range(u64(starts[i]), u64(starts[i + 1])):
            column = u32(columns[entry])
            if column < len(accumulators):
                accumulators[column] += values[entry] * values[entry] * squares[i]
                values[entry] /= np.sqrt(accumulators[column])


# Compiled for one width, a row's vector stays in registers, which nearly halves the time.


@cache
def _embedder(width: int) -> Callable[..., None]:
    @kernel
    def run(starts: Array, columns: Array, values: Array, table: Array, vectors: Array) -> None:
        vector = np.empty(width, f32)
        for i in range(len(vectors)):
            vector[:] = 0
            for entry in range(u64(starts[i]), u64(starts[i + 1])):
                _look_ahead(columns, entry, table, width)
                column = u32(columns[entry])
                if column < len(table):
                    value = values[entry]
                    for j in range(width):
                        vector[j] += value * widened(table[column, j])
            for j in range(width):
                vectors[i, j] = vector[j]

    return run


@cache
def _spreader(width: int) -> Callable[..., None]:
    @kernel
    def run(starts: Array, columns: Array, values: Array, table: Array, vectors: Array) -> None:
        vector = np.empty(width, f32)
        for i in range(len(vectors)):
            for j in range(width):
                vector[j] = vectors[i, j]
            for entry in range(u64(starts[i]), u64(starts[i + 1])):
                _look_ahead(columns, entry, table, width)
                column = u32(columns[entry])
                if column < len(table):
                    value = values[entry]
                    for j in range(width):
                        table[column, j] += value * vector[j]

    return run


@kernel
def widened(value: np.float32 | np.uint16) -> np.float32:
    """Numba has no bfloat16, which is the upper half of a float32."""
    if isinstance(value, np.uint16):
        return u32(u32(value) << 16).view(f32)
    return f32(value)


@kernel
def _look_ahead(columns: Array, entry: int, table: Array, width: int) -> None:
    column = u32(columns[min(entry + u64(_AHEAD), u64(len(columns) - 1))])
    for j in range(0, width, CACHE_LINE // table.itemsize):
        _prefetch(table, column * width + j)


@kernel
def prefetch_row(starts: Array, columns: Array, values: Array, row: int) -> None:
    """Of a CSR matrix."""
    for entry in range(starts[row], starts[row + 1], CACHE_LINE // values.itemsize):
        _prefetch(columns, entry)
        _prefetch(values, entry)


def emit_prefetch(builder: Any, start: Any, index: Any) -> None:
    address = builder.bitcast(builder.gep(start, [index]), voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [voidptr_t, *[int32_t] * 3])
    prefetch = builder.module.declare_intrinsic("llvm.prefetch", [voidptr_t], kind)
    builder.call(prefetch, [address, *map(int32_t, (0, 3, 1))])  # to read; all levels; data


def _typed_prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array.flat[index]` into the cache. Past the array's end it does nothing."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = context.make_array(array)(context, builder, arguments[0]).data
        emit_prefetch(builder, start, arguments[1])

    return types.void(array, types.intp), generate


_prefetch: Any = intrinsic(_typed_prefetch)


@kernel
def prefetch_dense_row(matrix: Array, row: int) -> None:
    """Of a contiguous matrix, wherever in a cache line the row starts."""
    width, line = matrix.shape[1], CACHE_LINE // matrix.itemsize
    for j in range(0, width + line - 1, line):
        _prefetch(matrix, row * width + min(j, width - 1))
