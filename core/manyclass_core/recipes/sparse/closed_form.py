"""The closed forms of a text or sparse model.

Every class has a code, a random direction. A feature's embedding starts as the mean code of the
rows that have it, plus noise. A class's weights are the mean direction of its embedded rows.
"""

import numpy as np
from scipy import sparse

from manyclass_core.numerics.arrays import Array, Matrix, blocks, normalised
from manyclass_core.numerics.embedding import spread, zero_table

_CODE_SHARE = 0.5


def random_directions(
    shape: tuple[int, ...], seed: list[int], rows: slice | Array = slice(None)
) -> Array:
    """Signs make as good a projection as Gaussians, and are drawn far faster."""
    count, width = shape
    draws = np.random.default_rng(seed).integers(0, 256, (count, width // 8), np.uint8)[rows]
    signs = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1) * 2.0 - 1
    directions: Array = (signs / np.sqrt(width)).astype(np.float32).take(draws, axis=0)
    return directions.reshape(len(draws), width)


def label_matrix(rows: Array, codes: Array, weights: Array, shape: tuple[int, int]) -> Matrix:
    """Y: rows × classes, CSR."""
    places = rows.astype(np.int32), codes.astype(np.int32)
    return sparse.csr_array((weights.astype(np.float32), places), shape)


def code_sums(matrix: Matrix, labels: Matrix, codes: Array, features: int) -> Array:
    """XᵀY · codes, for so many of the first features."""
    sums = zero_table((features, codes.shape[1]))
    for block in blocks(matrix.shape[0], 4096):
        spread(matrix[block], labels[block] @ codes, sums)
    return sums


def starting_rows(sums: Array, seed: int) -> Array:
    """Embeddings from `code_sums`, which are overwritten."""
    normalised(sums)
    sums *= _CODE_SHARE
    sums += random_directions(sums.shape, [seed, len(sums), 2])
    return sums


def bias_of(mass: Array, prior: float) -> Array:
    bias: Array = (prior * np.log(mass + 0.5)).astype(np.float32)
    return bias
