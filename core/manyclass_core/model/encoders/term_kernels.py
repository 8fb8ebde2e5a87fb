"""The sparse term's sums for many rows, each row's in a dense scratch that stays in the cache.

The sums of a row and a class are three: its match, its evidence and its margin.
"""

import numpy as np

from manyclass_core.model.encoders.sparse_term import high_margin, low_margin, saturated
from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.jit import kernel

# The rows' starts, features, damped values, shares and discounted values. Then the term's starts,
# classes, sums, evidence and trained weights.
Parts = tuple[Array, ...]

u32, u64 = np.uint32, np.uint64

_saturated, _low_margin, _high_margin = map(kernel, (saturated, low_margin, high_margin))


@kernel
def add_tile(
    parts: Parts, cursors: Array, first: int, dampers: Array, weights: Array, logits: Array
) -> None:
    """For the classes from `first` on. `cursors` hold where each value's feature has got to."""
    sums = np.empty((3, len(dampers)), np.float32)
    matches, evidence, margins = sums[0], sums[1], sums[2]
    of_match, of_evidence, of_low, of_high = weights[0], weights[1], weights[2], weights[3]
    for row in range(len(logits)):
        sums[: 3 if len(parts[-1]) else 2] = 0
        _sum_row(parts, cursors, row, first, sums)
        for j in range(len(dampers)):
            match = _saturated(matches[j] * dampers[j])
            logits[row, j] += of_match * match + of_evidence * evidence[j]
        for j in range(len(dampers) if len(parts[-1]) else 0):
            logits[row, j] += of_low * _low_margin(margins[j]) + of_high * _high_margin(margins[j])


@kernel
def pick(
    parts: Parts, cursors: Array, starts: Array, listed: Array, sums: Array, found: Array
) -> None:
    """The sums of each row's listed classes. `sums` is a scratch of 3 × classes."""
    row_starts, features, term_starts = parts[0], parts[1], parts[5]
    for row in range(len(starts) - 1):
        entries, searches = 0, 0.0
        for feature in features[row_starts[row] : row_starts[row + 1]]:
            length = term_starts[feature + 1] - term_starts[feature]
            entries, searches = entries + length, searches + np.log2(np.float32(1 + length))
        # A step of a binary search is mispredicted, and costs as much as summing a few entries.
        if 3 * searches * (starts[row + 1] - starts[row]) <= entries:
            for at in range(starts[row], starts[row + 1]):
                _look_up(parts, row, listed[at], found[at])
            continue
        # What piles up for the other classes is never read.
        for at in range(starts[row], starts[row + 1]):
            for kind in range(3):
                sums[kind, listed[at]] = 0
        _sum_row(parts, cursors, row, 0, sums)
        for at in range(starts[row], starts[row + 1]):
            for kind in range(3):
                found[at, kind] = sums[kind, listed[at]]


@kernel
def _look_up(parts: Parts, row: int, wanted: int, found: Array) -> None:
    row_starts, features, damped, shares, values, starts, classes, sums, logs, trained = parts
    found[:] = 0
    for at in range(row_starts[row], row_starts[row + 1]):
        entry, stop = starts[features[at]], starts[features[at] + 1]
        above = stop
        while entry < above:
            middle = entry + (above - entry) // 2
            entry, above = (middle + 1, above) if classes[middle] < wanted else (entry, middle)
        if entry < stop and classes[entry] == wanted:
            found[0] += damped[at] * sums[entry]
            found[1] += shares[at] * logs[entry]
            if len(trained):
                found[2] += values[at] * trained[entry]


@kernel
def _sum_row(parts: Parts, cursors: Array, row: int, first: int, found: Array) -> None:
    row_starts, features, damped, shares, values, starts, classes, sums, logs, trained = parts
    matches, evidence, margins = found[0], found[1], found[2]
    for at in range(u64(row_starts[row]), u64(row_starts[row + 1])):
        entry, stop = u64(cursors[at]), u64(starts[u32(features[at]) + u32(1)])
        to_match, to_evidence, to_margin = damped[at], shares[at], values[at]
        while entry < stop:
            j = u32(classes[entry] - first)
            if j >= len(matches):
                break
            matches[j] += to_match * sums[entry]
            evidence[j] += to_evidence * logs[entry]
            if len(trained):
                margins[j] += to_margin * trained[entry]
            entry += u64(1)
        cursors[at] = entry
