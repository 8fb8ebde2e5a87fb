"""Matrices in 8 or 16 bits: each row as whole multiples of a step of its own."""

import numpy as np
from numpy.typing import DTypeLike

from manyclass_core.arrays import Array, row_blocks


def rounded(
    matrix: Array, dtype: DTypeLike = np.int8, rows: Array | None = None
) -> tuple[Array, Array]:
    """The multiples and the float32 steps, of all the rows or of those listed."""
    multiples = np.empty((len(matrix if rows is None else rows), matrix.shape[1]), dtype)
    steps, most = np.empty(len(multiples), np.float32), np.iinfo(multiples.dtype).max
    for block in row_blocks(multiples):
        values = matrix[block if rows is None else rows[block]].astype(np.float32, copy=False)
        scaled = np.abs(values)
        # Floats that are not negative compare as their bits do, which NumPy does far faster.
        peaks = scaled.view(np.int32).max(axis=1, initial=0).view(np.float32)
        steps[block] = np.maximum(peaks, 1e-30) / most
        np.divide(values, steps[block, None], out=scaled)
        multiples[block] = np.rint(scaled, out=scaled)
    return multiples, steps


def restored(multiples: Array, steps: Array) -> Array:
    matrix = np.empty(multiples.shape, np.float32)
    for block in row_blocks(matrix):
        matrix[block] = multiples[block]
        matrix[block] *= steps[block, None]
    return matrix
