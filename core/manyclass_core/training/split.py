"""Which of a shard's rows train and which validate.

A row is held out if its fingerprint is within the rule's range, unless it is the largest
fingerprint, the anchor, of one of its classes. So copies of a row stay together, and every class
keeps a row to learn from.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from manyclass_core.data.labels import UNKNOWN, matches, names_from_arrays
from manyclass_core.data.rows import Features, Rows
from manyclass_core.engine.work import Work, per_shard
from manyclass_core.io.spill import BLOCK, Pile
from manyclass_core.model.learned import among, keys_of
from manyclass_core.numerics.arrays import Array, Arrays, blocks
from manyclass_core.training.fingerprints import Grid, fingerprints, row_hashes

_PROBES = 256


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

    def of_classes(self, start: int, stop: int, classes: int) -> Examples:
        """Those of a range of so many classes, which are numbered from its start."""
        if stop - start == classes:
            return self
        pile = _ExamplePile()
        for some in map(self.__getitem__, blocks(len(self), BLOCK)):
            some = some[np.flatnonzero((start <= some.codes) & (some.codes < stop))]
            pile.add(replace(some, codes=some.codes - start))
        return pile.examples()

    def counts(self, classes: int) -> Array:
        """Of each class."""
        counts = np.zeros(classes, np.int64)
        for block in blocks(len(self), BLOCK):
            np.add.at(counts, self.codes[block], 1)
        return counts


@dataclass(frozen=True, eq=False)
class Split:
    train: Examples  # over the shard's rows
    held_out: Examples  # likewise; none if the user gave validation rows
    valid_features: Features
    valid: Examples  # over `valid_features`, every row of which has an example
    seen: Array  # whether each of those examples trains too


def _none() -> Array:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class SplitRule:
    """The same for every shard, which applies it to its own rows."""

    classes: Arrays  # their names
    class_weights: Array
    learned: Array | None = None  # keys of examples to leave out, as the model has them already
    grid: Grid | None = None
    low: int = 0
    high: int = 0
    anchors: Array = field(default_factory=_none)
    crowds: Array = field(default_factory=_none)  # fingerprints that are never held out
    # Some new rows will be ones that training saw, so these fingerprints validate as they train.
    recurring: Array = field(default_factory=_none)
    odds_seen: float = 0.0  # their weight, against that of the held-out rows
    given: int = 0  # if the user gave validation rows, the fingerprint under which they are used
    probe: bool = False  # whether a sample of the training rows validates, and nothing else

    def examples_of(self, rows: Rows) -> Iterator[Examples]:
        codes = matches(names_of(rows), names_from_arrays(self.classes))
        return examples_in(rows, codes, self.class_weights)

    def new_examples(self, work: Work) -> Iterator[Examples]:
        for found in self.examples_of(work.shard.rows):
            if self.learned is not None:
                found = found[
                    ~among(keys_of(own_hashes(work)[found.rows], found.codes), self.learned)
                ]
            yield found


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
def own_hashes(work: Work) -> Array:
    return row_hashes(work, (work.shard.whole or work.shard.rows).features)


@per_shard
def own_fingerprints(work: Work, grid: Grid | None) -> Array:
    return fingerprints(work, work.shard.whole or work.shard.rows, grid)


@per_shard
def split(work: Work, rule: SplitRule) -> Split:
    source, train, held_out, validating = work.shard.rows, *(_ExamplePile() for _ in range(3))
    hashes = own_fingerprints(work, rule.grid) if len(rule.anchors) else None
    for found in rule.new_examples(work):
        if hashes is None:
            train.add(found)
            continue
        own = hashes[found.rows]
        held = (rule.low <= own) & (own < rule.high)
        held[held] = np.isin(own[held], rule.crowds, invert=True)
        anchors = found.rows[own == rule.anchors[found.codes]]
        held[held] = np.isin(found.rows[held], anchors, invert=True)
        train.add(found[~held])
        held_out.add(found[held])
        validating.add(found[held | np.isin(own, rule.recurring)])
    trained, kept_back, valid = (side.examples() for side in (train, held_out, validating))
    if rule.probe:
        random = np.random.default_rng([work.seed, work.shard.index])
        valid = trained[np.sort(random.choice(len(trained), min(len(trained), _PROBES), False))]
    elif work.shard.valid is not None and rule.given:
        source, used = (
            work.shard.valid,
            row_hashes(work, work.shard.valid.features) >> 32 < rule.given,
        )
        for found in rule.examples_of(source):
            validating.add(found[used[found.rows]])
        valid = validating.examples()
    elif hashes is not None and source.groups is None:
        valid = _distinct(valid, hashes)
    seen = np.isin(valid.rows, kept_back.rows, invert=True) & (not rule.given and not rule.probe)
    rows, places = np.unique(valid.rows, return_inverse=True)
    return Split(trained, kept_back, source.features[rows], replace(valid, rows=places), seen)


def _distinct(examples: Examples, hashes: Array) -> Examples:
    """The first copy of each example, with the weight of all."""
    pairs = hashes[examples.rows].astype(np.int64) << 31 | examples.codes
    _, firsts, places = np.unique(pairs, return_index=True, return_inverse=True)
    weights = np.bincount(places, examples.weights).astype(np.float32)
    return replace(examples[firsts], weights=weights)[np.argsort(firsts)]


class _ExamplePile:
    def __init__(self) -> None:
        self._piles = Pile(), Pile(), Pile()
        self.add(Examples(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.float32)))

    def add(self, examples: Examples) -> None:
        for pile, array in zip(self._piles, vars(examples).values(), strict=True):
            pile.add(array)

    def examples(self) -> Examples:
        return Examples(*(pile.array() for pile in self._piles))
