"""The passes that make codes, and add them up, without a float32 copy of the matrix."""

import numpy as np

from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.embedding import widened
from manyclass_core.numerics.jit import kernel

f32 = np.float32


@kernel
def encode_rows(values: Array, largest: int, codes: Array, scales: Array) -> None:
    """Codes that are half as wide as the values hold two each."""
    # Floats that are not negative compare as their bits do, which vectorises.
    bits, half = values.view(np.int32), codes.shape[1]
    for i in range(len(values)):
        peak = np.int32(0)
        for j in range(values.shape[1]):
            peak = max(peak, np.int32(bits[i, j] & 0x7FFFFFFF))
        scales[i] = max(np.int32(peak).view(f32), f32(1e-30)) / f32(largest)
        row, factor = values[i], f32(1) / scales[i]
        if half == len(row):
            for j in range(half):
                codes[i, j] = np.int32(np.rint(row[j] * factor))
        else:
            low, high = row[:half], row[half:]
            for j in range(half):
                pair = np.rint(low[j] * factor) + f32(16) * np.rint(high[j] * factor)
                codes[i, j] = np.int32(pair + f32(8 + 16 * 8))


@kernel
def add_coded_rows(sums: Array, energy: Array, rows: Array, codes: Array, scales: Array) -> None:
    """sums[rows] += the values, and energy[rows] += their squared lengths.

    The codes may be floats too, with bfloat16 given as uint16.
    """
    half = codes.shape[1]
    for i in range(len(rows)):
        row, own, scale, squares = sums[rows[i]], codes[i], scales[i], f32(0)
        if half == len(row):
            for j in range(half):
                value = widened(own[j])
                row[j] += scale * value
                squares += value * value
        else:
            first, second = row[:half], row[half:]
            for j in range(half):
                low, high = f32(np.int32(own[j]) & 15) - f32(8), f32(np.int32(own[j]) >> 4) - f32(8)
                first[j] += scale * low
                second[j] += scale * high
                squares += low * low + high * high
        energy[rows[i]] += np.float64(scale) ** 2 * squares
