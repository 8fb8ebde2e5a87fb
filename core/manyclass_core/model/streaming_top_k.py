"""The pass over a tile of logits that follows each BLAS product."""

import math

import numpy as np

from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.exponential import exp, maximum
from manyclass_core.numerics.jit import kernel


@kernel
def sift(tile: Array, bias: Array, first: int, positions: Array, best: Array, rest: Array) -> None:
    """Fold the classes from `first` on into each row's shortlist. The tile is overwritten.

    `positions` and `best` are a heap a row, with the weakest class, the floor, at its root. `rest`
    is Σ exp(logit − floor) over the classes that are not in the heap, so no term exceeds 1.
    """
    for row in range(len(tile)):
        logits = tile[row]
        for j in range(len(logits)):
            logits[j] += bias[j]
        floor = best[row, 0]
        if maximum(logits) > floor:
            before = floor
            for j in range(len(logits)):
                if logits[j] > floor:
                    _replace_weakest(positions[row], best[row], first + j, logits[j])
                    logits[j] = floor  # The class that left is summed in this one's place.
                    floor = best[row, 0]
            if floor == -np.inf:
                continue  # The heap has taken every class so far.
            rest[row] *= math.exp(before - floor)
        total = np.float32(0)
        for j in range(len(logits)):
            total += exp(logits[j] - floor)
        rest[row] += total


@kernel
def _replace_weakest(positions: Array, best: Array, position: int, logit: np.float32) -> None:
    """The newcomer has the highest position yet, so it loses every tie."""
    place = 0
    while place < len(best) // 2:
        child, other = 2 * place + 1, 2 * place + 2
        if other < len(best) and (
            best[other] < best[child]
            or (best[other] == best[child] and positions[other] > positions[child])
        ):
            child = other
        if best[child] >= logit:
            break
        positions[place], best[place] = positions[child], best[child]
        place = child
    positions[place], best[place] = position, logit
