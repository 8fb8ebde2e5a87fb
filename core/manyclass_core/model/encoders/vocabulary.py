"""The features that a model knows, and rows as unit vectors over them.

A feature's key is its index in a sparse row, or what the featuriser makes of a piece of text.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import sparse

from manyclass_core.data.ragged import Strings
from manyclass_core.data.rows import Features, Sparse, kind_of
from manyclass_core.errors import InputError
from manyclass_core.model.encoders.featuriser import KEY_BITS, Featuriser, emphasis
from manyclass_core.numerics.arrays import Array, Arrays, Matrix

# Every row has this feature. It keeps a row's length from being lost, and an empty row from zero.
CONSTANT = -1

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


def tallies(features: Features, featuriser: Featuriser | None) -> Iterator[Tally]:
    """Blocks that fit in a processor's cache. Without a featuriser, rows must be sparse."""
    if isinstance(features, Strings) and featuriser is not None:
        return (_tally_texts(block, featuriser) for block in _cut(features, features.starts))
    if isinstance(features, Sparse) and featuriser is None:
        return map(_tally_sparse, _cut(features, features.indices.starts))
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
    pairs, bounds = _runs(np.sort(pairs))
    keys, starts = _runs(pairs >> _ROW_BITS)
    entries = np.diff(bounds).astype(np.float32), (pairs & (1 << _ROW_BITS) - 1).astype(np.int32)
    values = sparse.csc_array((*entries, starts.astype(np.int32)), (len(texts), len(keys)))
    return Tally(keys, values, characters)


def _tally_sparse(rows: Sparse) -> Tally:
    given, count = rows.values != 0, len(rows)
    keys = np.concatenate([np.full(count, CONSTANT), rows.indices.values[given]])
    keys, columns = np.unique(keys, return_inverse=True)
    owners = np.concatenate([np.arange(count), rows.indices.owners[given]])
    entries = np.concatenate([np.ones(count, np.float32), rows.values[given]])
    places = owners.astype(np.int32), columns.astype(np.int32)
    return Tally(keys, sparse.csc_array((entries, places), (count, len(keys))), np.empty(0, int))


def _runs(ordered: Array) -> tuple[Array, Array]:
    """The distinct values, and the bounds of their runs."""
    opens = np.ones(len(ordered) + 1, bool)
    opens[1:-1] = ordered[1:] != ordered[:-1]
    bounds = np.flatnonzero(opens)
    return ordered[bounds[:-1]], bounds


@dataclass(frozen=True, eq=False)
class Usage:
    """How often each feature occurs, and with what values."""

    keys: Array  # increasing
    rows: Array
    moments: Array  # keys × (Σ value, Σ value²), or keys × 0 for text, whose counts need no unit

    @classmethod
    def of(cls, tally: Tally, text: bool) -> Self:
        starts = tally.values.indptr
        values = tally.values.data[:, None] ** np.arange(1.0, 1 if text else 3)
        return cls(tally.keys, np.diff(starts), np.add.reduceat(values, starts[:-1]))

    @classmethod
    def total(cls, parts: list[Self]) -> Self:
        keys = np.concatenate([part.keys for part in parts])
        order = np.argsort(keys, kind="stable")
        keys, bounds = _runs(keys[order])
        rows = np.concatenate([part.rows for part in parts])[order]
        moments = np.concatenate([part.moments for part in parts])[order]
        return cls(keys, np.add.reduceat(rows, bounds[:-1]), np.add.reduceat(moments, bounds[:-1]))

    def __getitem__(self, chosen: Array) -> Self:
        return type(self)(self.keys[chosen], self.rows[chosen], self.moments[chosen])

    def commonest(self, count: int) -> Array:
        """A mask of at most this many features."""
        chosen = np.full(len(self.keys), len(self.keys) <= count)
        if len(self.keys) > count:
            chosen[np.argsort(-self.rows, kind="stable")[:count]] = True
        return chosen


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A value x of a feature becomes weight × asinh((x − centre) / unit).

    That is sublinear TF-IDF for counts. Each row is then scaled to length 1.
    """

    keys: Array  # increasing, int64
    columns: Array  # of each key, int32
    rows: Array  # how many training rows had each key, float32
    weights: Array  # of each key, float32
    scales: Array  # keys × (centre, unit), or keys × 0 for text; float64

    @classmethod
    def empty(cls, text: bool) -> Self:
        none, scales = np.empty(0, np.float32), np.empty((0, 0 if text else 2))
        return cls(none.astype(np.int64), none.astype(np.int32), none, none, scales)

    @classmethod
    def fit(cls, usage: Usage, rows: float, columns: Array) -> Self:
        known = usage.keys, columns, usage.rows.astype(np.float32)
        weights = 1 + np.log((1 + rows) / (1 + usage.rows), dtype=np.float32)
        if not usage.moments.shape[1]:
            # Boilerplate has so many features that even the least IDF would drown the rest.
            weights *= emphasis(usage.keys) * np.maximum(1 - usage.rows / rows, 0.02)
            return cls(*known, weights, usage.moments)
        means, squares = usage.moments.T / usage.rows
        # Centring would fill the zeros of any feature that has some.
        centres = np.where((usage.rows >= rows) & (squares - means**2 > 1e-13 * squares), means, 0)
        scales = np.column_stack([centres, np.sqrt(squares - centres**2)])
        return cls(*known, weights, scales)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(*(arrays[field.name] for field in fields(cls)))

    def to_arrays(self) -> Arrays:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, chosen: slice | Array) -> Self:
        return type(self)(*(array[chosen] for array in self.to_arrays().values()))

    def joined(self, other: Self) -> Self:
        """With features that this one lacks."""
        places = self.keys.searchsorted(other.keys)
        pairs = zip(self.to_arrays().values(), other.to_arrays().values(), strict=True)
        return (
            type(self)(*(np.insert(own, places, more, 0) for own, more in pairs))
            if len(self)
            else other
        )

    def recounted(self, usage: Usage) -> Self:
        """With more rows' use of the known features. Their weights stay."""
        known, places = self.find(usage.keys)
        rows = self.rows.copy()
        rows[places] += usage.rows[known]
        return replace(self, rows=rows)

    @property
    def all_rows(self) -> float:
        """How many it has met, since each had the constant feature."""
        return float(self.rows.max(initial=0))

    @property
    def rows_by_column(self) -> Array:
        ordered = np.empty_like(self.rows)
        ordered[self.columns] = self.rows
        return ordered

    def lacks(self, keys: Array) -> Array:
        lacking = np.ones(len(keys), bool)
        lacking[self.find(keys)[0]] = False
        return lacking

    def rows_of(self, blocks: Iterable[Tally]) -> Matrix:
        """X: the rows over all the columns, CSR."""
        return self.stacked(map(self.weigh, blocks))

    def stacked(self, blocks: Iterable[tuple[Matrix, Array]]) -> Matrix:
        """X, from what `weigh` made of each block."""

        def widened(matrix: Matrix, columns: Array) -> Matrix:
            entries = matrix.data, columns[matrix.indices], matrix.indptr
            return sparse.csr_array(entries, (matrix.shape[0], len(self)))

        parts = [widened(*block) for block in blocks]
        return parts[0] if len(parts) == 1 else sparse.vstack(parts, "csr")

    def find(self, keys: Array) -> tuple[Array, Array]:
        """Which of these keys are known, and where they stand in `self.keys`."""
        places = np.searchsorted(self.keys, keys)
        inside = np.flatnonzero(places < len(self))
        known = inside[self.keys[places[inside]] == keys[inside]]
        return known, places[known]

    def weigh(self, tally: Tally) -> tuple[Matrix, Array]:
        """The rows over those known features that occur (CSR), and the columns of these."""
        known, places = self.find(tally.keys)
        matrix = tally.values[:, known]
        values, repeats = matrix.data, np.diff(matrix.indptr)
        if self.scales.shape[1]:
            centres, units = np.repeat(self.scales[places], repeats, axis=0).T
            values = (values - centres) / units
        matrix.data = np.arcsinh(values).astype(np.float32) * np.repeat(
            self.weights[places], repeats
        )
        matrix = matrix.tocsr()
        # No row is empty: each has the constant.
        lengths = np.sqrt(np.add.reduceat(matrix.data**2, matrix.indptr[:-1]))
        matrix.data /= np.repeat(lengths, np.diff(matrix.indptr))
        return matrix, self.columns[places]
