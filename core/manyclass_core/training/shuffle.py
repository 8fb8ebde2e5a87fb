"""The order in which passes meet a shard's examples."""

from collections.abc import Iterator

import numpy as np

from manyclass_core.numerics.arrays import Array

# Streamed examples are read in blocks of neighbours, and mixed within a window of such blocks.
_BLOCK = 128
_WINDOW = 512 * _BLOCK


def shuffled(seed: list[int], count: int, start: int, stop: int, streamed: bool) -> Iterator[Array]:
    """Places `start` to `stop`, piece by piece, in an endless chain of shuffles of range(count).

    If `streamed`, the disk is read in long runs, and only a window need be in memory at once.
    """
    while start < stop:
        number, place = divmod(start, count)
        random = np.random.default_rng([*seed, number, 0])
        if streamed:
            blocks, end = random.permutation(count // _BLOCK), min(count, stop - number * count)
            for window in range(place // _WINDOW, (end - 1) // _WINDOW + 1):
                first, chosen = window * _WINDOW, blocks[window * _WINDOW // _BLOCK :]
                whole = chosen[: _WINDOW // _BLOCK, None] * _BLOCK + np.arange(_BLOCK)
                rest = np.arange(first + whole.size, min(first + _WINDOW, count))
                mixer = np.random.default_rng([*seed, number, window + 1])
                yield mixer.permutation(np.append(whole, rest))[max(place - first, 0) : end - first]
        else:
            yield random.permutation(count)[place : stop - number * count]
        start += count - place
