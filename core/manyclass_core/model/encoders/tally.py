"""Which features occur in a block of rows.

A feature's key is its index in a sparse row, or what the featuriser makes of a piece of text.
Keys below the constant's are of pairs of sparse features.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from manyclass_core.data.ragged import Strings
from manyclass_core.data.rows import Features, Sparse, kind_of
from manyclass_core.errors import InputError
from manyclass_core.model.encoders.featuriser import KEY_BITS, Featuriser
from manyclass_core.model.learned import scrambled
from manyclass_core.numerics.arrays import Array, Matrix

# Every row has this feature. It keeps a row's length from being lost, and an empty row from zero.
CONSTANT = -1

# Sparse rows of up to this many features may have their pairs too. Saved models depend on it.
_PAIRED = 32

_ROW_BITS = 63 - KEY_BITS
_BLOCK_VALUES = 1 << 18


@dataclass(frozen=True, eq=False)
class Tally:
    """A block of rows over just the features that occur in it."""

    keys: Array  # increasing
    values: Matrix  # rows × keys, CSC
    characters: Array

    @property
    def sizes(self) -> Array:
        """How many features each row has."""
        return np.bincount(self.values.indices)


def tallies(features: Features, featuriser: Featuriser | None, paired: bool) -> Iterator[Tally]:
    """Blocks that fit in a processor's cache. Without a featuriser, rows must be sparse."""
    if isinstance(features, Strings) and featuriser is not None:
        return (_tally_texts(block, featuriser) for block in _cut(features, features.starts))
    if isinstance(features, Sparse) and featuriser is None:
        starts = features.indices.starts * (_PAIRED // 2 if paired else 1)
        return (_tally_sparse(block, paired) for block in _cut(features, starts))
    wanted = "sparse" if featuriser is None else "text"
    raise InputError(f"the model takes {wanted} rows, but these are {kind_of(features)}")


def _cut[Block: (Strings, Sparse)](rows: Block, starts: Array) -> Iterable[Block]:
    """At least one block; counting each row as some values bounds the rows of a block too."""
    if len(rows) == 1:
        return [rows]
    sizes = starts[:-1] + np.arange(len(starts) - 1) * (_BLOCK_VALUES >> _ROW_BITS)
    edges: Array = np.flatnonzero(np.diff(sizes // _BLOCK_VALUES)) + 1
    return (rows[start:stop] for start, stop in pairwise([0, *edges.tolist(), len(sizes)]))


def _tally_texts(texts: Strings, featuriser: Featuriser) -> Tally:
    keys, rows, characters = featuriser.occurrences(texts)
    # One sort brings together both a feature's rows and its repeats within a row.
    pairs = np.concatenate(
        [CONSTANT << _ROW_BITS | np.arange(len(texts)), keys << _ROW_BITS | rows]
    )
    pairs, bounds = runs_of(np.sort(pairs))
    keys, starts = runs_of(pairs >> _ROW_BITS)
    entries = np.diff(bounds).astype(np.float32), (pairs & (1 << _ROW_BITS) - 1).astype(np.int32)
    values = sparse.csc_array((*entries, starts.astype(np.int32)), (len(texts), len(keys)))
    return Tally(keys, values, characters)


def _tally_sparse(rows: Sparse, paired: bool) -> Tally:
    given, count = rows.values != 0, len(rows)
    own = rows.indices.owners[given], rows.indices.values[given], rows.values[given]
    constants = np.arange(count), np.full(count, CONSTANT), np.ones(count, np.float32)
    parts = [constants, own, _pairs(*own)] if paired else [constants, own]
    owners, keys, entries = map(np.concatenate, zip(*parts, strict=True))
    keys, columns = np.unique(keys, return_inverse=True)
    places = owners.astype(np.int32), columns.astype(np.int32)
    return Tally(keys, sparse.csc_array((entries, places), (count, len(keys))), np.empty(0, int))


def _pairs(owners: Array, keys: Array, values: Array) -> tuple[Array, Array, Array]:
    """The sign of the product of every two features of a short row, as a text has word pairs."""
    short = np.bincount(owners)[owners] <= _PAIRED
    owners, hashes, signs = (
        owners[short],
        scrambled(keys[short].astype(np.uint64)),
        np.sign(values[short]),
    )
    later = np.cumsum(np.bincount(owners))[owners] - np.arange(len(owners)) - 1
    first = np.repeat(np.arange(len(owners)), later)
    second = first + 1 + np.arange(len(first)) - np.repeat(np.cumsum(later) - later, later)
    keys = -2 - ((hashes[first] + hashes[second]) >> np.uint64(2)).astype(np.int64)
    return owners[first], keys, signs[first] * signs[second]


def runs_of(ordered: Array) -> tuple[Array, Array]:
    """The distinct values, and the bounds of their runs."""
    opens = np.ones(len(ordered) + 1, bool)
    opens[1:-1] = ordered[1:] != ordered[:-1]
    bounds = np.flatnonzero(opens)
    return ordered[bounds[:-1]], bounds
