"""Making sketches, and searching them. Every row is worked on by itself, whatever its batch."""

import math

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from manyclass_core.model.index.block_scan import LARGEST_ENTRY, scan_block
from manyclass_core.model.index.layout import LANES
from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.embedding import prefetch_dense_row
from manyclass_core.numerics.exponential import exp
from manyclass_core.numerics.jit import kernel

Three = tuple[Array, Array, Array]  # `scan_block` tells what sketches and queries consist of

f32, u32 = np.float32, np.uint32

_CACHED_BYTES = 1 << 16  # of signs, which one row after another reads
_AHEAD = 8  # classes


@kernel
def sketch(weights: Three, centre: Array, order: Array, signs: Array, sketch_scales: Array) -> None:
    codes, scales, units = weights
    bits = 8 * signs.shape[1]
    columns = np.empty((bits, LANES), f32)
    squares, sizes = np.empty(LANES, f32), np.empty(LANES, f32)
    for block in range(len(signs)):
        first = block * LANES
        columns[:] = 0
        for lane in range(min(LANES, len(order) - first)):
            prefetch_dense_row(codes, order[min(first + lane + _AHEAD, len(order) - 1)])
            own, scale = codes[order[first + lane]], scales[order[first + lane]]
            for j in range(len(own)):
                columns[j, lane] = f32(own[j]) * scale * units[j] - centre[j]
        _rotate(columns.reshape(-1), LANES)
        squares[:], sizes[:], signs[block] = 0, 0, 0
        for j in range(bits):
            column, packed, bit = columns[j], signs[block, j // 8], np.uint8(1 << j % 8)
            for lane in range(len(column)):
                squares[lane] += column[lane] * column[lane]
                sizes[lane] += abs(column[lane])
            for lane in range(len(column)):
                packed[lane] |= bit if column[lane] > 0 else np.uint8(0)
        for lane in range(LANES):
            # The rotation lengthens both sides by the root of `bits`.
            sketch_scales[first + lane] = squares[lane] / max(sizes[lane] * bits, 1e-30)


@kernel
def queries_of(vectors: Array, bits: int) -> Three:
    """For every four coordinates, the rounded sum of the row's own under each choice of signs."""
    rows = len(vectors)
    tables = np.empty((rows, bits // 4, 16), np.uint8)
    gains, shifts, rotated = np.empty(rows, f32), np.zeros(rows, f32), np.empty(bits, f32)
    for row in range(rows):
        rotated[:] = 0
        for j in range(vectors.shape[1]):
            rotated[j] = vectors[row, j]
        _rotate(rotated, 1)
        fours, widest = rotated.reshape(-1, 4), f32(1e-30)
        for a, b, c, d in fours:
            widest = max(widest, abs(a) + abs(b) + abs(c) + abs(d))
        gains[row], shifts[row] = 2 * widest / LARGEST_ENTRY, -widest * len(fours)
        for table in range(len(fours)):
            for choice in range(16):
                total = widest
                for j in range(4):
                    total += fours[table, j] if choice >> j & 1 else -fours[table, j]
                tables[row, table, choice] = np.rint(total / gains[row])
    return tables, gains, shifts


@kernel
def sample(
    sketches: Three,
    queries: Three,
    stop: int,
    leaders: int,
    bars: Array,
    slots: Array,
    stands_for: Array,
    counts: Array,
) -> None:
    """Sets each row's bar by the blocks up to `stop`: the weakest score among their `leaders`.

    It counts the slots that ever led, and lists them as far as there is room. One that is pushed
    out after t slots is a random one of its score, and so stands for slots / t such classes.
    """
    scores, room = np.empty(LANES, f32), slots.shape[1]
    for row in range(len(bars)):
        entries, best, bars[row] = np.full(leaders, room), np.full(leaders, -np.inf, f32), -np.inf
        for block in range(stop):
            (above,) = scan_block(sketches, block, queries, (row,), bars, scores)
            for lane in range(LANES if above else 0):
                if scores[lane] > bars[row]:
                    slot = block * LANES + lane
                    if entries[0] < room:
                        stands_for[row, entries[0]] = len(sketches[1]) / (slot + 1)
                    if counts[row] < room:
                        slots[row, counts[row]] = slot
                    _insert(entries, best, counts[row], scores[lane])
                    bars[row], counts[row] = best[0], counts[row] + 1


@kernel
def collect(
    sketches: Three,
    queries: Three,
    blocks: tuple[int, int],
    bars: Array,
    slots: Array,
    counts: Array,
) -> None:
    """Counts the slots of these blocks that pass a row's bar, and lists those that fit."""
    step, grouped = _CACHED_BYTES // sketches[0][0].size + 1, len(bars) // 4 * 4
    for first in range(blocks[0], blocks[1], step):
        some = first, min(first + step, blocks[1])
        for row in range(0, grouped, 4):  # Four rows share the unpacking of the signs.
            _collect(sketches, queries, some, (row, row + 1, row + 2, row + 3), bars, slots, counts)
        for row in range(grouped, len(bars)):
            _collect(sketches, queries, some, (row,), bars, slots, counts)


@kernel
def _collect(
    sketches: Three,
    queries: Three,
    some: tuple[int, int],
    rows: tuple[int, ...],
    bars: Array,
    slots: Array,
    counts: Array,
) -> None:
    for block in range(*some):
        masks = scan_block(sketches, block, queries, rows, bars, None)
        for at in range(len(rows) if max(masks) else 0):
            row, above = rows[at], masks[at]
            while above:
                if counts[row] < slots.shape[1]:
                    slots[row, counts[row]] = block * LANES + np.intp(trailing_zeros(above))
                above, counts[row] = u32(above & (above - u32(1))), counts[row] + 1


@kernel
def joined(slots: Array, stands_for: Array, counts: Array, order: Array) -> Three:
    """The lists' starts, classes and weights, from parts × rows of them. Part 0 is the sample."""
    starts, size = np.zeros(counts.shape[1] + 1, np.int64), 0
    for count in counts.flat:  # `sum` would have Numba import scipy.linalg.
        size += count
    classes, weights, at = np.empty(size, np.int32), np.ones(size, f32), 0
    for row in range(counts.shape[1]):
        for j in range(counts[0, row]):
            weights[at + j] = max(stands_for[row, j], 1)
        for part in range(len(counts)):
            for slot in slots[part, row, : counts[part, row]]:
                classes[at], at = order[slot], at + 1
        starts[row + 1] = at
    return starts, classes, weights


@kernel
def logits_of(weights: Three, bias: Array, vectors: Array, starts: Array, classes: Array) -> Array:
    """Of each row's listed classes."""
    (codes, scales, units), logits = weights, np.empty(len(classes), f32)
    vector = np.empty(len(units), f32)
    for row in range(len(vectors)):
        for j in range(len(units)):
            vector[j] = vectors[row, j] * units[j]
        for at in range(starts[row], starts[row + 1]):
            prefetch_dense_row(codes, classes[min(at + _AHEAD, len(classes) - 1)])
            own, total = codes[classes[at]], f32(0)
            for j in range(len(own)):
                total += vector[j] * f32(own[j])
            logits[at] = total
    for at in range(len(classes)):
        logits[at] = logits[at] * scales[classes[at]] + bias[classes[at]]
    return logits


@kernel
def select(
    starts: Array, classes: Array, logits: Array, stands_for: Array, k: int, trusted: int
) -> Three:
    """A `Shortlist` of each row's best k candidates.

    A class lends those that it stands for no more than the weakest of the `trusted` best logits,
    or one lucky draw would count as thousands of winners.
    """
    rows, names, scores = len(starts) - 1, np.zeros(trusted, np.int64), np.empty(trusted, f32)
    positions, best, rest = np.empty((rows, k), np.int32), np.empty((rows, k), f32), np.empty(rows)
    for row in range(rows):
        scores[:] = -np.inf
        for at in range(starts[row], starts[row + 1]):
            if logits[at] >= scores[0]:
                _insert(names, scores, int(classes[at]), logits[at])
        for j in range(k):
            positions[row, j], best[row, j] = names[-1 - j], scores[-1 - j]
        floor, last, total = best[row, -1], names[-k], 0.0
        for at in range(starts[row], starts[row + 1]):
            if _behind(logits[at], int(classes[at]), floor, last):
                total += float(exp(logits[at] - floor))
            if stands_for[at] > 1:
                total += (stands_for[at] - 1) * exp(min(logits[at], scores[0]) - floor)
        rest[row] = math.log(total) + floor
    return positions, best, rest


@kernel
def _rotate(values: Array, lanes: int) -> None:
    """The Hadamard transform of so many interleaved vectors, in place."""
    half = lanes
    while half < len(values):
        for start in range(0, len(values), 2 * half):
            left, right = values[start : start + half], values[start + half : start + 2 * half]
            for j in range(len(left)):
                left[j], right[j] = left[j] + right[j], left[j] - right[j]
        half *= 2


@kernel
def _insert(names: Array, scores: Array, name: int, score: np.float32) -> None:
    """Into a list with the weakest first, which leaves it."""
    at = 0
    while at < len(scores) and _behind(scores[at], names[at], score, name):
        at += 1
    for j in range(1, at):
        names[j - 1], scores[j - 1] = names[j], scores[j]
    if at:
        names[at - 1], scores[at - 1] = name, score


@kernel
def _behind(score: np.float32, name: int, other: np.float32, others_name: int) -> bool:
    return bool(score < other or (score == other and name > others_name))
