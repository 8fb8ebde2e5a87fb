"""A shard's rows as a matrix over the run's vocabulary."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from manyclass_core.engine.work import Work, per_shard
from manyclass_core.model.encoders.featuriser import Featuriser
from manyclass_core.model.encoders.vocabulary import Tally, Vocabulary, tallies
from manyclass_core.numerics.arrays import Array, Matrix
from manyclass_core.recipes.sparse.closed_form import label_matrix
from manyclass_core.training.split import Examples, SplitRule, split

# Which of a shard's examples a task is about.
Side = Literal["train", "held_out"]


@dataclass(frozen=True, eq=False)
class SparseRows:
    split: SplitRule
    featuriser: Featuriser | None
    vocabulary: Vocabulary

    @property
    def classes(self) -> int:
        return len(self.split.class_weights)

    def examples(self, work: Work, side: Side) -> Examples:
        examples: Examples = getattr(split(work, self.split), side)
        return examples

    def matrix(self, work: Work) -> Matrix:
        """X."""
        return _matrix(work, self.featuriser, self.vocabulary)

    def labels(self, work: Work, examples: Examples) -> Matrix:
        """Y."""
        shape = len(work.shard.rows), self.classes
        return label_matrix(examples.rows, examples.codes, examples.weights, shape)

    def mass(self, examples: Examples) -> Array:
        return np.bincount(examples.codes, examples.weights, self.classes).astype(np.float32)


def own_tallies(work: Work, featuriser: Featuriser | None) -> list[Tally]:
    """Made once: a featuriser that has met more characters still gives the same features."""
    kept = _tallies(work)
    if not kept:
        kept += [_ticked(work, tally) for tally in tallies(work.shard.rows.features, featuriser)]
    return kept


@per_shard
def _tallies(work: Work) -> list[Tally]:
    return []


@per_shard
def _matrix(work: Work, featuriser: Featuriser | None, vocabulary: Vocabulary) -> Matrix:
    found = own_tallies(work, featuriser)
    _tallies.forget(work)  # and each goes as soon as it has been weighed
    return vocabulary.rows_of(_ticked(work, found.pop(0)) for _ in range(len(found)))


def _ticked(work: Work, tally: Tally) -> Tally:
    work.tick(0)
    return tally
