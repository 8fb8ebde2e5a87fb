"""Embedding rows, and moving the table against a gradient. X comes as its three CSR arrays."""

import numpy as np

from manyclass_core.arrays import Array
from manyclass_core.jit import kernel

Csr = tuple[Array, Array, Array]  # starts (int64), columns (int32), values (float32)


@kernel
def embed(
    matrix: Csr,
    table: Array,
    rows: Array,
    weights: Array,
    places: Array,
    out: Array,
    lengths: Array,
) -> None:
    """out[places[i]] += weights[i] × normalise(x_i E), and lengths[i] = ‖x_i E‖."""
    starts, columns, values = matrix
    vector = np.empty(table.shape[1], np.float32)
    for i in range(len(rows)):
        for j in range(len(vector)):
            vector[j] = 0
        for entry in range(starts[rows[i]], starts[rows[i] + 1]):
            column, value = columns[entry], values[entry]
            if column < len(table):
                for j in range(len(vector)):
                    vector[j] += value * table[column, j]
        squares = np.float32(1e-20)
        for j in range(len(vector)):
            squares += vector[j] * vector[j]
        lengths[i] = np.sqrt(squares)
        share, place = weights[i] / lengths[i], places[i]
        for j in range(len(vector)):
            out[place, j] += share * vector[j]


@kernel
def descend(
    matrix: Csr, table: Array, accumulators: Array, rows: Array, slopes: Array, step_size: float
) -> None:
    """Row-wise Adagrad on the table, given the gradient at each x_i E.

    A feature's gradient is its value times its row's, so its squared norm costs nothing more.
    """
    starts, columns, values = matrix
    for i in range(len(rows)):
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
