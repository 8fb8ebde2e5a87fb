"""Matrices in 4, 8 or 16 bits: each row as integer codes, times a scale of its own.

In 4 bits the codes are uint8: a row's first half in the low bits, its second in the high.
"""

from typing import Literal

import numpy as np

from manyclass_core.numerics.arrays import Array, read_only, row_blocks

Bits = Literal[4, 8, 16]

_DTYPES = {4: np.uint8, 8: np.int8, 16: np.int16}


def largest_code(bits: Bits) -> int:
    return (1 << bits - 1) - 1


def quantised(matrix: Array, bits: Bits = 8, rows: Array | None = None) -> tuple[Array, Array]:
    """The codes and the float32 scales, of all the rows or of those listed."""
    from manyclass_core.numerics.quantisation_kernels import encode_rows

    half, odd = divmod(width := matrix.shape[1], 2)
    bits = 8 if bits == 4 and odd else bits
    shape = len(matrix if rows is None else rows), half if bits == 4 else width
    codes, scales = np.empty(shape, _DTYPES[bits]), np.empty(shape[0], np.float32)
    for block in row_blocks(codes):
        values = matrix[block if rows is None else rows[block]]
        values = read_only(values.astype(np.float32, copy=False))
        encode_rows(values, largest_code(bits), codes[block], scales[block])
    return codes, scales


def is_packed(codes: Array) -> bool:
    return bool(codes.dtype == np.uint8)


def unpacked(codes: Array) -> Array:
    """One number to a column."""
    if not is_packed(codes):
        return codes
    return np.hstack([codes & 15, codes >> 4]).view(np.int8) - 8


def dequantised(*bands: tuple[Array, Array]) -> Array:
    """From the codes and the scales of each band of its columns."""
    edges = np.cumsum([0, *(unpacked(codes[:0]).shape[1] for codes, _ in bands)])
    matrix = np.empty((len(bands[0][0]), edges[-1]), np.float32)
    for block in row_blocks(matrix):
        for (codes, scales), start, stop in zip(bands, edges, edges[1:], strict=False):
            band = matrix[block, start:stop]
            band[:] = unpacked(codes[block])
            band *= scales[block, None]
    return matrix
