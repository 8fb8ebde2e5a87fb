"""The features that a model knows, and rows as unit vectors over them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from scipy import sparse

from manyclass_core.model.encoders.featuriser import emphasis
from manyclass_core.model.encoders.tally import CONSTANT, Tally, runs_of
from manyclass_core.numerics.arrays import Array, Arrays, Matrix

# How much a pair of sparse features counts, beside a single one that is as rare.
_PAIR_EMPHASIS = 0.3
# A feature's unit is its least value, which for a count is 1; but no finer a share of a usual one.
_FINEST = 1 / 8


@dataclass(frozen=True, eq=False)
class Usage:
    """How often each feature occurs, and with what values."""

    keys: Array  # increasing
    rows: Array
    moments: Array  # keys × (Σ value, Σ value², least |value|), or keys × 0 for text

    @classmethod
    def of(cls, tally: Tally, text: bool) -> Self:
        starts, values = tally.values.indptr, tally.values.data[:, None]
        values = values[:, :0] if text else np.hstack([values ** [1.0, 2.0], np.abs(values)])
        return cls(tally.keys, np.diff(starts), _moments(values, starts))

    @classmethod
    def total(cls, parts: list[Self]) -> Self:
        keys = np.concatenate([part.keys for part in parts])
        order = np.argsort(keys, kind="stable")
        keys, bounds = runs_of(keys[order])
        rows = np.concatenate([part.rows for part in parts])[order]
        moments = np.concatenate([part.moments for part in parts])[order]
        return cls(keys, np.add.reduceat(rows, bounds[:-1]), _moments(moments, bounds))

    def __getitem__(self, chosen: Array) -> Self:
        return type(self)(self.keys[chosen], self.rows[chosen], self.moments[chosen])

    def commonest(self, count: int) -> Array:
        """A mask of at most this many features."""
        chosen = np.full(len(self.keys), len(self.keys) <= count)
        if len(self.keys) > count:
            chosen[np.argsort(-self.rows, kind="stable")[:count]] = True
        return chosen


def _moments(parts: Array, bounds: Array) -> Array:
    sums, least = parts[:, :2], parts[:, 2:]
    return np.hstack([np.add.reduceat(sums, bounds[:-1]), np.minimum.reduceat(least, bounds[:-1])])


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
        weights[usage.keys < CONSTANT] *= _PAIR_EMPHASIS
        (means, squares), least = usage.moments.T[:2] / usage.rows, usage.moments[:, 2]
        variances = squares - means**2
        # Centring would fill the zeros of any feature that has some.
        offset = (usage.rows >= rows) & (variances > 1e-13 * squares) & (least**2 > variances)
        units = np.sqrt(np.where(offset, variances, np.maximum(least**2, _FINEST**2 * squares)))
        scales = np.column_stack([means * offset, units])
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
    def words_a_row(self) -> float:
        """Distinct ones, or a sparse row's own features."""
        words = self.keys > CONSTANT
        if not self.scales.shape[1]:
            words &= emphasis(self.keys) == 1
        return float(self.rows[words].sum() / self.all_rows)

    @property
    def paired(self) -> bool:
        """Whether it has pairs of sparse features."""
        return bool((self.keys[:1] < CONSTANT).any())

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
        """X, from what `weigh` made of each block, which is used up."""

        def widened(matrix: Matrix, columns: Array) -> Matrix:
            matrix.indices = columns.astype(matrix.indptr.dtype).take(matrix.indices)
            matrix.has_sorted_indices = False
            matrix.resize(matrix.shape[0], len(self))
            return matrix

        parts = [widened(*block) for block in blocks]
        return parts[0] if len(parts) == 1 else sparse.vstack(parts, "csr")

    def find(self, keys: Array) -> tuple[Array, Array]:
        """Which of these keys are known, and where they stand in `self.keys`."""
        places = np.searchsorted(self.keys, keys)
        inside = np.flatnonzero(places < len(self))
        known = inside[self.keys[places[inside]] == keys[inside]]
        return known, places[known]

    def weigh(self, tally: Tally) -> tuple[Matrix, Array]:
        """The rows over the tally's keys (CSR), and their columns. An unknown key has no entries.

        The matrix is changed in place, since making one costs a single row more than its values do.
        """
        known, found = self.find(tally.keys)
        # Unknown keys stand at 0, since a worker that pulls these arrays cannot ask for row -1.
        places, matrix = np.zeros(len(tally.keys), np.intp), tally.values.tocsr()
        places[known] = found
        if len(known) < len(places):
            kept = np.zeros(len(places), bool)
            kept[known] = True
            matrix.data *= kept.take(matrix.indices)
            matrix.eliminate_zeros()
        values = matrix.data
        if self.scales.shape[1]:
            centres, units = self.scales[places].take(matrix.indices, axis=0).T
            values = (values - centres) / units
        weights = self.weights[places].take(matrix.indices)
        matrix.data = np.arcsinh(values).astype(np.float32, copy=False) * weights
        # No row is empty: each has the constant.
        lengths = np.sqrt(np.add.reduceat(matrix.data**2, matrix.indptr[:-1]))
        matrix.data /= np.repeat(lengths, np.diff(matrix.indptr))
        return matrix, self.columns[places]
