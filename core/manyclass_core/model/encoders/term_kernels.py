"""The sparse term's sums for many rows, each row's in a dense scratch that stays in the cache."""

import numpy as np

from manyclass_core.model.encoders.sparse_term import saturated
from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.jit import kernel

# The rows' starts, features, damped values and shares. Then the term's starts, classes, sums and
# evidence.
Parts = tuple[Array, ...]

u32, u64 = np.uint32, np.uint64

# So few of a row's classes are found sooner than all are summed.
_FEW_LISTED = 8

_saturated = kernel(saturated)


@kernel
def add_tile(
    parts: Parts, cursors: Array, first: int, dampers: Array, weights: Array, logits: Array
) -> None:
    """For the classes from `first` on. `cursors` hold where each value's feature has got to."""
    matches, evidence = np.empty(len(dampers), np.float32), np.empty(len(dampers), np.float32)
    of_match, of_evidence = weights[0], weights[1]
    for row in range(len(logits)):
        matches[:], evidence[:] = 0, 0
        _sum_row(parts, cursors, row, first, matches, evidence)
        for j in range(len(dampers)):
            match = _saturated(matches[j] * dampers[j])
            logits[row, j] += of_match * match + of_evidence * evidence[j]


@kernel
def pick(
    parts: Parts, cursors: Array, starts: Array, listed: Array, sums: Array, found: Array
) -> None:
    """The two sums of each row's listed classes. `sums` is a scratch of 2 × classes."""
    matches, evidence = sums[0], sums[1]
    for row in range(len(starts) - 1):
        if starts[row + 1] - starts[row] <= _FEW_LISTED:
            for at in range(starts[row], starts[row + 1]):
                _look_up(parts, row, listed[at], found[at])
            continue
        # What piles up for the other classes is never read.
        for at in range(starts[row], starts[row + 1]):
            matches[listed[at]] = evidence[listed[at]] = 0
        _sum_row(parts, cursors, row, 0, matches, evidence)
        for at in range(starts[row], starts[row + 1]):
            found[at, 0], found[at, 1] = matches[listed[at]], evidence[listed[at]]


@kernel
def _look_up(parts: Parts, row: int, wanted: int, found: Array) -> None:
    row_starts, features, damped, shares, starts, classes, sums, logs = parts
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


@kernel
def _sum_row(
    parts: Parts, cursors: Array, row: int, first: int, matches: Array, evidence: Array
) -> None:
    row_starts, features, damped, shares, starts, classes, sums, logs = parts
    for at in range(u64(row_starts[row]), u64(row_starts[row + 1])):
        entry, stop = u64(cursors[at]), u64(starts[u32(features[at]) + u32(1)])
        to_match, to_evidence = damped[at], shares[at]
        while entry < stop:
            j = u32(classes[entry] - first)
            if j >= len(matches):
                break
            matches[j] += to_match * sums[entry]
            evidence[j] += to_evidence * logs[entry]
            entry += u64(1)
        cursors[at] = entry
