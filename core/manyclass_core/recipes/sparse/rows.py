"""Some of a shard's rows as a matrix over the run's vocabulary."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from ml_dtypes import bfloat16

from manyclass_core.engine.work import Work, per_shard
from manyclass_core.model.encoders.featuriser import Featuriser
from manyclass_core.model.encoders.tally import Tally, tallies
from manyclass_core.model.encoders.vocabulary import Vocabulary
from manyclass_core.numerics.arrays import (
    Array,
    Matrix,
    aligned_empty,
    blocks,
    distinct,
    row_blocks,
)
from manyclass_core.recipes.sparse.closed_form import label_matrix
from manyclass_core.training.sent_weights import SentWeights
from manyclass_core.training.split import Examples, SplitRule, split

# Which of a shard's examples a task is about.
Side = Literal["train", "held_out"]

_BLOCK = 1 << 15


@dataclass(frozen=True, eq=False)
class SparseRows:
    split: SplitRule
    side: Side
    featuriser: Featuriser | None
    vocabulary: Vocabulary
    paired: bool  # whether sparse rows have pairs of features too

    @property
    def classes(self) -> int:
        return len(self.split.class_weights)

    def examples(self, work: Work) -> Examples:
        """Over the rows of X, each of which has one at least."""
        return _chosen(work, self.split, self.side).examples

    def tallies(self, work: Work) -> list[Tally]:
        """Made once: a featuriser that has met more characters still gives the same features."""
        chosen, features = _chosen(work, self.split, self.side), work.shard.rows.features
        for block in () if chosen.tallies else blocks(len(chosen.rows), _BLOCK):
            chosen.tallies.extend(
                tallies(features[chosen.rows[block]], self.featuriser, self.paired)
            )
            work.tick(0)
        return chosen.tallies

    @property
    def by_rows(self) -> list[Array]:
        """A shard needs the whole of the vocabulary's keys, to find its own among them."""
        return [own for name, own in self.vocabulary.to_arrays().items() if name != "keys"]

    def own(self, work: Work) -> OwnRows:
        return _own(work, self)

    def table(self, work: Work, table: SentWeights) -> Array:
        """The rows of the table that go with the first of the shard's own columns."""
        return _own_table(work, self, table)

    def labels(self, work: Work) -> Matrix:
        """Y."""
        examples = self.examples(work)
        shape = examples.rows[-1] + 1, self.classes
        return label_matrix(examples.rows, examples.codes, examples.weights, shape)

    def mass(self, work: Work) -> Array:
        examples = self.examples(work)
        return np.bincount(examples.codes, examples.weights, self.classes).astype(np.float32)


@dataclass(frozen=True, eq=False)
class OwnRows:
    matrix: Matrix  # X, over just the features that these rows have
    columns: Array  # of those in the vocabulary, increasing


@dataclass(frozen=True, eq=False)
class _Chosen:
    rows: Array  # of the shard
    examples: Examples
    tallies: list[Tally]


@per_shard
def _chosen(work: Work, rule: SplitRule, side: Side) -> _Chosen:
    examples: Examples = getattr(split(work, rule), side)
    opens = np.diff(examples.rows, prepend=-1) > 0
    return _Chosen(examples.rows[opens], replace(examples, rows=np.cumsum(opens) - 1), [])


@per_shard
def _own(work: Work, rows: SparseRows) -> OwnRows:
    found = rows.tallies(work)
    keys = distinct(np.concatenate([tally.keys for tally in found]))
    vocabulary = rows.vocabulary[rows.vocabulary.find(keys)[1]]
    used = np.zeros(len(rows.vocabulary), bool)
    used[vocabulary.columns] = True
    vocabulary = replace(vocabulary, columns=np.cumsum(used, dtype="i4")[vocabulary.columns] - 1)

    def spent() -> Tally:
        """Each goes as soon as it has been weighed."""
        work.tick(0)
        return found.pop(0)

    return OwnRows(vocabulary.rows_of(spent() for _ in range(len(found))), np.flatnonzero(used))


@per_shard
def _own_table(work: Work, rows: SparseRows, table: SentWeights) -> Array:
    columns = rows.own(work).columns
    if (pulled := table.only(columns[: columns.searchsorted(len(table))])).exact is not None:
        return pulled.exact
    own = aligned_empty((len(pulled), table.width), bfloat16)
    for block in row_blocks(own):
        own[block] = pulled[block]
    return own
