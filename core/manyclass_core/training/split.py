"""Which of a shard's rows train and which validate.

A row is held out if its fingerprint is under the rule's threshold, unless it is the largest
fingerprint, the anchor, of one of its classes. So copies of a row stay together, and every class
keeps a row to learn from. A crowd of copies that would swamp validation is not held out either.
The user's own validation rows are thinned by the same threshold.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyclass_core.data.labels import UNKNOWN, matches, names_from_arrays
from manyclass_core.data.rows import Features, Rows
from manyclass_core.engine.work import Work, per_shard
from manyclass_core.io.spill import BLOCK, Pile
from manyclass_core.numerics.arrays import Array, Arrays, blocks
from manyclass_core.training.fingerprints import fingerprints

# From this share of held-out rows on, a trained model ends by learning from them too.
SCARCE = 0.05

_MOST_HELD_OUT = 0.2
# Where the usual row has this many copies, as with a few categories, new rows will be copies too.
# Holding one out would lose a whole category, so training rows validate.
_REPEATED = 16


@dataclass(frozen=True, eq=False)
class Examples:
    """Pairs of a row and one of its labels, in row order: a row counts once for each label."""

    rows: Array  # int64
    codes: Array  # int32 positions among the classes
    weights: Array  # float32, above 0; about 1 on average over the run

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: slice | Array) -> Self:
        return type(self)(self.rows[chosen], self.codes[chosen], self.weights[chosen])

    def counts(self, classes: int) -> Array:
        """Of each class."""
        counts = np.zeros(classes, np.int64)
        for block in blocks(len(self), BLOCK):
            np.add.at(counts, self.codes[block], 1)
        return counts


@dataclass(frozen=True, eq=False)
class Split:
    train: Examples  # over the shard's rows
    held_out: Examples  # over the shard's rows; none if the user gave validation rows
    everything: Examples  # both of those
    valid_features: Features
    valid: Examples  # over `valid_features`, every row of which has an example


def validation_rows(classes: int) -> int:
    """At most. Each validation scores them against every class."""
    return int(np.clip(2**24 // classes, 1000, 4000))


@dataclass(frozen=True, eq=False)
class SplitRule:
    """The same for every shard, which applies it to its own rows."""

    classes: Arrays  # their names
    class_weights: Array
    anchors: Array
    threshold: int
    crowds: Array  # fingerprints that are never held out
    all_train: bool = False  # whether no row is held out
    one_in: int = 0  # if so, one in how many training rows validates too

    @property
    def given(self) -> bool:
        """Whether the user gave validation rows."""
        return self.all_train and not self.one_in

    def fitted(
        self, counts: Array, rows: int, given: int, grouped: bool, hashes: Array, copies: Array
    ) -> Self:
        """`hashes` are the lowest fingerprints, and `copies` the rows that have each."""
        wanted = validation_rows(len(counts))
        if given:
            return replace(self, threshold=int(2**32 * min(1, 2 * wanted / given)), all_train=True)
        if not grouped and np.median(copies) >= _REPEATED:
            return replace(self, all_train=True, one_in=math.ceil(rows / wanted))
        held = rows * min(_MOST_HELD_OUT, wanted / max(1, counts[counts > 1].sum()))
        crowded = copies > max(held / 4, 4 * np.median(copies))
        last = np.searchsorted(np.cumsum(copies[~crowded])[:-1], held, "right")
        return replace(self, threshold=int(hashes[~crowded][last]) + 1, crowds=hashes[crowded])


def names_of(rows: Rows) -> Array:
    return np.empty(0, np.int64) if rows.labels is None else rows.labels.names


def examples_in(rows: Rows, codes: Array, class_weights: Array | None = None) -> Iterator[Examples]:
    """A block of rows at a time. `codes` holds the class of each of the rows' label names."""
    if rows.labels is None:
        return
    for block in blocks(len(rows), BLOCK):
        labels = rows.labels.codes[block]
        owners, own = labels.owners + block.start, codes[labels.values]
        weights = np.ones(len(own), np.float32) if rows.weights is None else rows.weights[owners]
        if class_weights is not None:
            weights = (weights * class_weights[own]).astype(np.float32)
        yield Examples(owners, own, weights)[(weights > 0) & (own != UNKNOWN)]


@per_shard
def own_fingerprints(work: Work) -> Array:
    return fingerprints(work, work.shard.rows.features, work.shard.rows.groups)


@per_shard
def split(work: Work, rule: SplitRule) -> Split:
    classes = names_from_arrays(rule.classes)

    def examples(rows: Rows) -> Iterator[Examples]:
        codes = matches(names_of(rows), classes)
        return examples_in(rows, codes, rule.class_weights)

    source, hashes = work.shard.rows, own_fingerprints(work)
    sides = train, held_out, everything = _ExamplePile(), _ExamplePile(), _ExamplePile()
    for found in examples(source):
        own = hashes[found.rows]
        held = (own < rule.threshold) & (not rule.all_train)
        held[held] = np.isin(own[held], rule.crowds, invert=True)
        anchors = found.rows[own == rule.anchors[found.codes]]
        held[held] = np.isin(found.rows[held], anchors, invert=True)
        train.add(found[~held])
        held_out.add(found[held])
        everything.add(found)
    trained, kept_back, both = (side.examples() for side in sides)
    valid = kept_back
    if work.shard.valid is not None:
        source, thinned = work.shard.valid, _ExamplePile()
        hashes = fingerprints(work, source.features, None)
        for found in examples(source):
            thinned.add(found[hashes[found.rows] < rule.threshold])
        valid = thinned.examples()
    elif rule.one_in:
        random = np.random.default_rng([work.seed, work.shard.index])
        valid = both[
            np.sort(random.choice(len(both), math.ceil(len(both) / rule.one_in), replace=False))
        ]
    rows, places = np.unique(valid.rows, return_inverse=True)
    valid = Examples(places, valid.codes, valid.weights)
    return Split(trained, kept_back, both, source.features[rows], valid)


class _ExamplePile:
    def __init__(self) -> None:
        self._piles = Pile(), Pile(), Pile()
        self.add(Examples(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.float32)))

    def add(self, examples: Examples) -> None:
        for pile, array in zip(self._piles, vars(examples).values(), strict=True):
            pile.add(array)

    def examples(self) -> Examples:
        return Examples(*(pile.array() for pile in self._piles))
