"""How the shards' updates become one. Always in shard order, so the result is reproducible."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from ml_dtypes import bfloat16

from manyclass_core.engine.update import Part, Shape, Shapes, Update
from manyclass_core.numerics.arrays import Array, blocks, distinct, read_only, row_blocks
from manyclass_core.numerics.jit import kernel
from manyclass_core.numerics.quantisation import Bits, quantised, unpacked
from manyclass_core.numerics.quantisation_kernels import add_coded_rows

Rule = Literal["agreement", "mean", "sum"]

_BLOCK_VALUES = 1 << 18


def total(updates: Sequence[Update], name: str) -> Array:
    """The float64 sum of a small array that every shard sent whole."""
    result = np.zeros(updates[0][name].values.shape)
    for update in updates:
        result += update[name].values
    return result


def row_sums(updates: Sequence[Update], name: str, shape: Shape) -> Array:
    """The float32 sum of an array of which each shard sent all, some or none of the rows."""
    result = np.empty(shape, np.float32)
    for block, sums in sums_by_blocks(updates, name, shape):
        result[block] = sums
    return result


def sums_by_blocks(
    updates: Sequence[Update], name: str, shape: Shape
) -> Iterator[tuple[slice, Array]]:
    """`row_sums`, for a caller that keeps them in another form."""
    for block, sums, _ in _gather(updates, name, shape, np.ones(len(updates))):
        yield block, sums.reshape(len(sums), *shape[1:])


def compacted_rows(
    updates: Sequence[Update], names: Sequence[str], besides: Array | None = None
) -> tuple[Array, list[Update]]:
    """The rows that any shard listed of these arrays, with some besides, and the updates with
    their rows numbered among those. Their sum then needs no room for the others."""
    listed = [own[name].rows for own in updates for name in names if name in own]
    rows = distinct(
        np.concatenate([np.empty(0, "i4"), *(r for r in (*listed, besides) if r is not None)])
    )

    def moved(part: Part) -> Part:
        assert part.rows is not None
        return Part(part.values, rows.searchsorted(part.rows).astype(np.int32))

    return rows, [
        {n: moved(part) if n in names else part for n, part in own.items()} for own in updates
    ]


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
    ceilings = np.ones(len(base)) if ceilings is None or rule != "agreement" else ceilings
    merged = np.empty(base.shape, base.dtype)
    for block, sums, energy in _gather(updates, name, base.shape, weights):
        _weigh_rows(sums, energy, ceilings[block], rule == "agreement")
        sums += _matrix(base[block]).astype(np.float32, copy=False)
        _matrix(merged)[block] = sums
    return merged


def change(after: Array, before: Array, rows: Array | None = None, exact: bool = False) -> Part:
    """after − before on the rows that were touched, in 16 bits unless it must be `exact`."""
    chosen = np.arange(len(after), dtype=np.int32) if rows is None else rows.astype(np.int32)
    values = np.empty((len(chosen), *after.shape[1:]), np.float32 if exact else bfloat16)
    for block in row_blocks(values):
        values[block] = after[chosen[block]] - before[chosen[block]]
    return Part(values, None if len(chosen) == len(after) else chosen)


def quantised_rows(
    name: str, matrix: Array, rows: Array | None, bits: Bits | None
) -> dict[str, Part]:
    """Some or all rows of a matrix. 8 bits err by about 1% of a row's norm, and 4 by 12%.

    With no `bits` they are bfloat16. `merge` and `row_sums` take any of these by this name.
    """
    listed = None if rows is None or len(rows) == len(matrix) else rows.astype(np.int32)
    if bits is None:
        values = np.empty((len(matrix if listed is None else listed), matrix.shape[1]), bfloat16)
        for block in row_blocks(values):
            values[block] = matrix[block] if listed is None else matrix.take(listed[block], axis=0)
        return {name: Part(values, listed)}
    codes, scales = quantised(matrix, bits, listed)
    return {name: Part(codes, listed), f"{name}.scales": Part(scales)}


def quantised_shapes(name: str, shape: Shape) -> Shapes:
    """What a task that calls `quantised_rows` may return."""
    return {name: shape, f"{name}.scales": shape[:1]}


def _gather(
    updates: Sequence[Update], name: str, shape: Shape, weights: Array
) -> Iterator[tuple[slice, Array, Array]]:
    """Σ w_k Δ_k and each row's Σ ‖w_k Δ_k‖², by blocks of rows that stay in the cache."""
    parts, width = [], math.prod(shape[1:])
    for update, weight in zip(updates, weights, strict=True):
        if (part := update.get(name)) is None or not len(part.values):
            continue
        rows = np.arange(len(part.values), dtype=np.int32) if part.rows is None else part.rows
        if rows[-1] >= shape[0] or unpacked(part.values[:0]).shape[1:] != shape[1:]:
            raise ValueError(f"an update of {name!r} does not fit its shape {shape}")
        scales = np.full(len(rows), weight, np.float32)
        if f"{name}.scales" in update:
            scales *= update[f"{name}.scales"].values
        parts.append((rows, _codes(part.values), scales))
    for block in blocks(shape[0], _BLOCK_VALUES // max(width, 1) + 1):
        count = block.stop - block.start
        sums, energy = np.zeros((count, width), np.float32), np.zeros(count)
        for rows, codes, scales in parts:
            own = slice(*rows.searchsorted(np.array([block.start, block.stop], rows.dtype)))
            add_coded_rows(sums, energy, rows[own] - block.start, codes[own], scales[own])
        yield block, sums, energy


def _codes(values: Array) -> Array:
    if values.dtype == bfloat16:
        values = values.view(np.uint16)
    elif values.dtype not in ("i1", "u1", "i2"):
        values = values.astype(np.float32, copy=False)
    return read_only(_matrix(values))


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
