"""Which examples a model has learned from, so that continuing it does not count them twice.

An example's key is the high bits of its row's hash, over its class's position.
"""

from functools import reduce
from typing import Any

import numpy as np

from manyclass_core.data.labels import UNKNOWN
from manyclass_core.data.mixed import Mixed
from manyclass_core.data.ragged import Ragged
from manyclass_core.data.rows import Features, Sparse
from manyclass_core.numerics.arrays import Array

u32, u64 = np.uint32, np.uint64

_CLASS_BITS = np.uint64(26)
_CLASS_MASK = np.uint64((1 << 26) - 1)
# Past this many examples a model keeps no keys.
MOST_KEYS = 1 << 23


def hashes_of(features: Features) -> Array:
    """Of each row, as uint64. Saved models depend on these."""
    if isinstance(features, Mixed):
        each = map(hashes_of, features.given.values())
        return reduce(lambda some, more: some * u64(0x9E3779B97F4A7C15) + more, each)
    words = words_of(features)
    places = np.arange(1, len(words.values) + 1) - words.starts[:-1].repeat(words.lengths)
    sums = np.zeros(len(places) + 1, u64)
    np.cumsum(scrambled(places.view(u64) << u64(32) | words.values), out=sums[1:])
    hashes: Array = scrambled(np.diff(sums[words.starts]) + u64(1))
    return hashes


def words_of(features: Features | Ragged) -> Ragged:
    if isinstance(features, Ragged):
        return Ragged(features.values.astype(u32), features.starts)
    if isinstance(features, Sparse):
        words = features.indices.values.astype(u32) * u32(0x9E3779B1) + features.values.view(u32)
        return Ragged(words, features.indices.starts)
    assert isinstance(features, np.ndarray)  # Mixed rows are hashed a member at a time.
    words = features.astype(np.float32, order="C").view(u32)
    return Ragged(words.ravel(), np.arange(len(words) + 1) * words.shape[1])


def scrambled(x: Any) -> Any:
    x = (x ^ (x >> u64(32))) * u64(0xD6E8FEB86659FD93)
    x = (x ^ (x >> u64(32))) * u64(0xD6E8FEB86659FD93)
    return x ^ (x >> u64(32))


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


def recalled(hashes: Array, ordered: Array) -> Ragged:
    """The classes that each row has among these keys, which are in increasing order."""
    lowest = hashes >> _CLASS_BITS << _CLASS_BITS
    firsts, stops = (
        ordered.searchsorted(lowest),
        ordered.searchsorted(lowest | _CLASS_MASK, "right"),
    )
    lists = Ragged.from_lengths(firsts, stops - firsts)
    places = (firsts - lists.starts[:-1]).repeat(lists.lengths) + np.arange(lists.starts[-1])
    return Ragged(classes_in(ordered[places]), lists.starts)


def disputed(ordered: Array) -> float:
    """The share of these keys, in increasing order, that give their row a further class."""
    rows = rows_in(ordered)
    return float(np.mean((rows[1:] == rows[:-1]) & (ordered[1:] != ordered[:-1])))


def rows_in(keys: Array) -> Array:
    rows: Array = keys >> _CLASS_BITS
    return rows


def share_among(keys: Array, ordered: Array) -> float:
    """Of the keys, where each of these, which are in increasing order, matches only one."""
    distinct, counts = np.unique(keys, return_counts=True)
    found = ordered.searchsorted(distinct, "right") - ordered.searchsorted(distinct)
    return float(np.minimum(counts, found).sum() / max(len(keys), 1))


def recurrence(ordered: Array) -> float:
    """The chance that a new example is one of these, by Good and Turing's estimate."""
    same = ordered[1:] == ordered[:-1]
    return float(np.mean(np.append(same, False) | np.append(False, same))) if len(same) else 0


def among(keys: Array, ordered: Array) -> Array:
    """Whether each key is one of these, which are in increasing order."""
    places = ordered.searchsorted(keys)
    found: Array = places < len(ordered)
    found[found] = ordered[places[found]] == keys[found]
    return found
