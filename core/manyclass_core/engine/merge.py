"""How the shards' updates become one. Always in shard order, so the result is reproducible."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from ml_dtypes import bfloat16

from manyclass_core.engine.update import Part, Shape, Shapes, Update
from manyclass_core.numerics.arrays import Array, row_blocks
from manyclass_core.numerics.jit import kernel
from manyclass_core.numerics.quantisation import Bits, quantised, unpacked

Rule = Literal["agreement", "mean", "sum"]


def total(updates: Sequence[Update], name: str) -> Array:
    """The float64 sum of a small array that every shard sent whole."""
    result = np.zeros(updates[0][name].values.shape)
    for update in updates:
        result += update[name].values
    return result


def row_sums(updates: Sequence[Update], name: str, shape: Shape) -> Array:
    """The float32 sum of an array of which each shard sent all, some or none of the rows."""
    return _gather(updates, name, shape, np.ones(len(updates)), measured=False)[0]


def merge(
    base: Array,
    updates: Sequence[Update],
    name: str,
    rule: Rule,
    shares: Sequence[float] | None = None,
    ceilings: Array | None = None,
) -> Array:
    """An array of float32 or bfloat16 with the shards' changes Δ_k to it.

    The mean weighs shards by `shares`, equally by default. Agreement moves each row by
    min(1, Σ‖Δ_k‖² / ‖ΣΔ_k‖²) · ΣΔ_k: the mean of shards that agree, the sum of those that bring
    different news. `ceilings` take the place of that 1, row by row.
    """
    weights = np.ones(len(updates)) if shares is None or rule != "mean" else np.array(shares, float)
    if rule == "mean":
        weights /= weights.sum()
    merged, energy = _gather(updates, name, base.shape, weights)
    ceilings = np.ones(len(base)) if ceilings is None or rule != "agreement" else ceilings
    _weigh_rows(_matrix(merged), energy, ceilings, rule == "agreement")
    merged += base
    return merged.astype(base.dtype, copy=False)


def change(after: Array, before: Array, rows: Array | None = None, exact: bool = False) -> Part:
    """after − before on the rows that were touched, in 16 bits unless it must be `exact`."""
    chosen = np.arange(len(after), dtype=np.int32) if rows is None else rows.astype(np.int32)
    values = np.empty((len(chosen), *after.shape[1:]), np.float32 if exact else bfloat16)
    for block in row_blocks(values):
        values[block] = after[chosen[block]] - before[chosen[block]]
    return Part(values, None if len(chosen) == len(after) else chosen)


def some_rows(matrix: Array, rows: Array) -> Part:
    """In 16 bits."""
    values = np.empty((len(rows), *matrix.shape[1:]), bfloat16)
    for block in row_blocks(values):
        values[block] = matrix.take(rows[block], axis=0)
    return Part(values, rows.astype(np.int32))


def quantised_rows(name: str, matrix: Array, rows: Array, bits: Bits) -> dict[str, Part]:
    """Some rows of a matrix, quantised. That errs by about 1% of a row's norm, or in 4 bits by 12%.

    `merge` and `row_sums` take it as they take any array of this name.
    """
    codes, scales = quantised(matrix, bits, rows)
    listed = None if len(rows) == len(matrix) else rows.astype(np.int32)
    return {name: Part(codes, listed), f"{name}.scales": Part(scales)}


def quantised_shapes(name: str, shape: Shape) -> Shapes:
    """What a task that calls `quantised_rows` may return."""
    return {name: shape, f"{name}.scales": shape[:1]}


def _gather(
    updates: Sequence[Update], name: str, shape: Shape, weights: Array, measured: bool = True
) -> tuple[Array, Array]:
    """Σ w_k Δ_k, and if `measured`, Σ ‖w_k Δ_k‖² of each row."""
    sums, energy = np.zeros(shape, np.float32), np.zeros(shape[0])
    for update, weight in zip(updates, weights, strict=True):
        if (part := update.get(name)) is None:
            continue
        rows = np.arange(len(part.values)) if part.rows is None else part.rows.astype(np.int64)
        if len(rows) and (rows[-1] >= shape[0] or unpacked(part.values[:0]).shape[1:] != shape[1:]):
            raise ValueError(f"an update of {name!r} does not fit its shape {shape}")
        scales = update.get(f"{name}.scales", Part(np.ones(len(rows)))).values.astype(np.float64)
        for block in row_blocks(part.values):
            values = _matrix(unpacked(part.values[block]).astype(np.float32))
            factors = weight * scales[block]
            add_rows(_matrix(sums), rows[block], values, factors.astype(np.float32))
            if measured:
                energy[rows[block]] += factors**2 * np.einsum("ij,ij->i", values, values)
    return sums, energy


def _matrix(array: Array) -> Array:
    return array.reshape(len(array), array[:1].size)


@kernel
def add_rows(table: Array, rows: Array, values: Array, weights: Array) -> None:
    """table[rows] += weights × values, where a row may be named more than once."""
    for i in range(len(rows)):
        row, weight = table[rows[i]], weights[i]
        for j in range(len(row)):
            row[j] += weight * values[i, j]


@kernel
def _weigh_rows(sums: Array, energy: Array, ceilings: Array, by_agreement: bool) -> None:
    for i in range(len(sums)):
        row, squares = sums[i], np.float32(0)
        for j in range(len(row)):
            squares += row[j] * row[j]
        agreed = by_agreement and ceilings[i] * squares > energy[i]
        share = np.float32(energy[i] / squares if agreed else ceilings[i])
        for j in range(len(row)):
            row[j] = share * row[j] if energy[i] != 0 else np.float32(0)
