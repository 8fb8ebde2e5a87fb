"""The solver: Adagrad with one accumulator a row."""

import numpy as np

from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.jit import kernel


@kernel
def adagrad(
    table: Array, accumulators: Array, rows: Array, gradient: Array, step_size: float
) -> None:
    """Move distinct rows of a table. Each has one running sum of its mean squared gradient."""
    for i in range(len(rows)):
        row, slope, squares = table[rows[i]], gradient[i], np.float32(0)
        for j in range(len(slope)):
            squares += slope[j] * slope[j]
        accumulators[rows[i]] += squares / len(slope)
        rate = np.float32(step_size / np.sqrt(accumulators[rows[i]] + 1e-20))
        for j in range(len(slope)):
            row[j] -= rate * slope[j]
