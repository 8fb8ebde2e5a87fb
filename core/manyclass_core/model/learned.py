"""Which examples a model has learned from, so that continuing it does not count them twice.

An example's key is the high bits of its row's hash, over its class's position.
"""

import numpy as np

from manyclass_core.data.labels import UNKNOWN
from manyclass_core.numerics.arrays import Array

_CLASS_BITS = np.uint64(26)
_CLASS_MASK = np.uint64((1 << 26) - 1)
# Past this many examples a model keeps no keys.
MOST_KEYS = 1 << 23


def keys_of(hashes: Array, classes: Array) -> Array:
    keys: Array = hashes >> _CLASS_BITS << _CLASS_BITS | classes.astype(np.uint64)
    return keys


def classes_in(keys: Array) -> Array:
    classes: Array = (keys & _CLASS_MASK).astype(np.int64)
    return classes


def renumbered(keys: Array, places: Array) -> Array:
    """Once class j has moved to `places[j]`, or has gone if that is UNKNOWN."""
    moved = places[classes_in(keys)]
    kept: Array = keys_of(keys, moved)[moved != UNKNOWN]
    return kept


def among(keys: Array, ordered: Array) -> Array:
    """Whether each key is one of these, which are in increasing order."""
    places = ordered.searchsorted(keys)
    found: Array = places < len(ordered)
    found[found] = ordered[places[found]] == keys[found]
    return found
