"""Which of a shard's rows train and which validate.

A row is held out if its fingerprint is under the census's threshold, unless it is the largest
fingerprint, the anchor, of one of its classes. So copies of a row stay together, and every class
keeps a row to learn from. The user's own validation rows are thinned by the same threshold.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from manyclass_core.arrays import Array, under
from manyclass_core.data.labels import UNKNOWN, Labels, names_from_arrays
from manyclass_core.data.ragged import Ragged
from manyclass_core.data.rows import Features, Rows
from manyclass_core.engine.work import Work
from manyclass_core.learning.fingerprints import fingerprints


@dataclass(frozen=True, eq=False)
class Examples:
    """Pairs of a row and one of its labels, in row order: a row counts once for each label."""

    rows: Array  # int64
    codes: Array  # int32 positions among the classes
    weights: Array  # float32, above 0; about 1 on average over the run

    @classmethod
    def of(cls, codes: Ragged, weights: Array | None, class_weights: Array | None = None) -> Self:
        rows = codes.owners
        weights = np.ones(len(rows), np.float32) if weights is None else weights[rows]
        if class_weights is not None:
            weights = weights * class_weights[codes.values]
        return cls(rows, codes.values, weights)[(weights > 0) & (codes.values != UNKNOWN)]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: slice | Array) -> Self:
        return type(self)(self.rows[chosen], self.codes[chosen], self.weights[chosen])


@dataclass(frozen=True, eq=False)
class Split:
    train: Examples  # over the shard's rows
    held_out: Examples  # over the shard's rows; none if the user gave validation rows
    everything: Examples  # both of those
    valid_features: Features
    valid: Examples  # over `valid_features`, every row of which has an example


def split_reads(names: Iterable[str]) -> tuple[str, ...]:
    """Those of the board's names that a task must read for its worker half to call `split`."""
    return tuple(name for name in names if name.startswith(("classes.", "split.")))


def split(work: Work) -> Split:
    return work.derive("split", split_reads(work.arrays), lambda: _split(work))


def labels_of(rows: Rows) -> Labels:
    nothing = Ragged(np.empty(0, np.int32), np.zeros(len(rows) + 1, np.int64))
    return Labels(np.empty(0, np.int64), nothing) if rows.labels is None else rows.labels


def own_fingerprints(work: Work) -> Array:
    rows = work.shard.rows
    return work.derive("fingerprints", (), lambda: fingerprints(work, rows.features, rows.groups))


def _split(work: Work) -> Split:
    classes = names_from_arrays(under("classes", work.arrays))
    threshold, given = work.arrays["split.rule"]

    def examples(rows: Rows) -> Examples:
        codes = labels_of(rows).coded_as(classes)
        return Examples.of(codes, rows.weights, work.arrays["split.class_weights"])

    source = work.shard.rows
    everything, hashes = examples(source), own_fingerprints(work)
    held = (hashes < threshold) & (not given)
    anchoring = hashes[everything.rows] == work.arrays["split.anchors"][everything.codes]
    held[everything.rows[anchoring]] = False
    valid = held_out = everything[held[everything.rows]]
    if work.shard.valid is not None:
        source = work.shard.valid
        valid = examples(source)
        valid = valid[fingerprints(work, source.features, None)[valid.rows] < threshold]
    rows, places = np.unique(valid.rows, return_inverse=True)
    return Split(
        train=everything[~held[everything.rows]],
        held_out=held_out,
        everything=everything,
        valid_features=source.features[rows],
        valid=Examples(places, valid.codes, valid.weights),
    )
