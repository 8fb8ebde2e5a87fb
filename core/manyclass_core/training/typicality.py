"""How much a text is spelt like certain others, by its runs of three bytes."""

import numpy as np

from manyclass_core.data.ragged import Strings
from manyclass_core.io.spill import by_blocks
from manyclass_core.numerics.arrays import Array, blocks

_BITS, _BLOCK = 18, 4096


def typicality(texts: Strings, models: Array) -> Array:
    """Of each text, as a whole number from 0 up: how often the texts at `models` have its runs."""
    counts = np.ones(1 << _BITS)
    for block in blocks(len(models), _BLOCK):
        counts += np.bincount(_runs(texts[models[block]])[0], minlength=len(counts))
    logs = np.log(counts)

    def scored(block: slice) -> Array:
        runs, owners = _runs(some := texts[block])
        means: Array = np.bincount(owners, logs[runs], len(some)) / np.maximum(some.lengths - 2, 1)
        return (1000 * means).astype(np.int64)

    return by_blocks(len(texts), scored, _BLOCK)


def _runs(texts: Strings) -> tuple[Array, Array]:
    """A hash of each, and its text."""
    values, owners = texts.values.astype(np.uint32), texts.owners
    runs = (values[:-2] << 16 | values[1:-1] << 8 | values[2:]) * np.uint32(0x9E3779B1)
    within = owners[:-2] == owners[2:]
    return runs[within] >> 32 - _BITS, owners[2:][within]
