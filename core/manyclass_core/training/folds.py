"""Decides which rows validate: a few that are held out, or on small data several folds in turn."""

import math
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from manyclass_core.data.ragged import Strings
from manyclass_core.engine.plan import Rounds, State
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Part, Shapes, Update
from manyclass_core.engine.work import Work
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array
from manyclass_core.training.fingerprints import Grid
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.milestones import Run
from manyclass_core.training.split import SplitRule, own_fingerprints
from manyclass_core.training.typicality import typicality

# The fewest distinct rows on which a temperature and a reject rate are steady.
ENOUGH_ROWS = 400
_FOLDS = 5
# Leaving out a share of the rows costs about this much of that share in top-1, by the slope of
# ordinary learning curves; and all of it, as far as rows recur. So much top-1 may be given up.
_SLOPE, _TOLERATED = 0.075, 0.003
# Folds after the first stop once they would train on so many rows in all.
_MOST_WORK = 50_000
# Copies may mean that new rows will recur too, or only that a file repeats itself. The model must
# serve either way, and at this many repeats of a row the two are taken to be equally likely.
_REPEATS = 8
_LOWEST = 1 << 14


@dataclass(frozen=True, eq=False)
class Folds:
    whole: SplitRule  # which holds nothing out
    edges: list[int]  # fold k holds out the fingerprints from edges[k] up to edges[k + 1]
    refit: bool = False  # whether the held-out rows are too many to train without
    recurrence: float = 0.0  # the share of the rows that repeat another
    finer: list[int] | None = None  # edges of smaller folds, for a model that is quick to fit

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, fold: int) -> SplitRule:
        return replace(self.whole, low=self.edges[fold], high=self.edges[fold + 1])

    @property
    def crowded(self) -> bool:
        """Whether one row may be a large share of all that come."""
        return len(self.whole.crowds) > 0 or bool(self.whole.grid and self.whole.grid.coincident)

    @property
    def copies(self) -> float:
        """Rows for each distinct one."""
        return 1 / (1 - self.recurrence)


@dataclass(eq=False)
class PartRun(State[Model]):
    """That of one part of a sum. The parts share their folds, and are calibrated together."""

    folds: Folds | None = None


def validation_rows(classes: int) -> int:
    """At most. Each validation scores them against every class."""
    return int(np.clip(2**24 // classes, 1000, 4000))


def choose_folds(run: Run, data: Dataset, grid: Grid | None = None) -> Rounds[Folds]:
    if isinstance(run, PartRun):
        if run.folds:
            return run.folds
        grid = None  # Fingerprints are of whole rows.
    rows, rule = run.progress.rows, replace(data.split, grid=grid, given=0)
    # A class that the continued model knows can spare every row.
    spares = data.counts + data.old_counts > 1
    updates = yield FindCopies(rule, spares)
    # Rows that are alike but mostly differ in class are no copies: flags and counts just recur.
    repeated, disputed = np.sum([update["repeats"].values for update in updates], axis=0)
    plain = data.labels_a_row == 1 and not data.grouped
    if grid and not grid.coincident and plain and 2 * disputed > repeated:
        return (yield from choose_folds(run, data, replace(grid, coincident=True)))
    anchors = np.zeros(len(spares), np.int64)
    for part in (update["anchors"] for update in updates):
        anchors[part.rows] = np.maximum(anchors[part.rows], part.values)
    anchors = np.where(data.old_counts > 0, 0, anchors.astype(np.uint32))
    hashes, copies = reduce(_lowest, [update["lowest"].values for update in updates])
    recurrence = 0.0
    if len(hashes) and not data.grouped:
        recurrence = float((1 - 1 / copies.mean()) * (data.counts @ spares) / data.counts.sum())
    wanted = validation_rows(len(spares))
    folds = Folds(replace(rule, anchors=anchors), [0, 0], recurrence=recurrence)
    if data.given_rows:
        given = int(2**32 * min(1, 2 * wanted / data.given_rows))
        return replace(folds, whole=replace(rule, given=given))

    share = _TOLERATED / (_SLOPE + recurrence)
    size, count = min(wanted * folds.copies, rows * share), 1
    spare = data.counts.sum() - folds.copies * np.count_nonzero(data.old_counts == 0)
    if refit := size < ENOUGH_ROWS * folds.copies:
        # Most of the rows that classes can spare stay, since they alone show a class's spread.
        size = min(wanted * folds.copies, rows / _FOLDS, max(spare / 2, 1))
        count = min(math.ceil(ENOUGH_ROWS * folds.copies / size), _FOLDS, 1 + _MOST_WORK // rows)
    elif data.kind == "text" and not data.precision:
        # Steps learn how one class is put in different words from the spare rows alone. A catalogue
        # has few, and loses as much by them as other data does by that share of all its rows.
        size = min(size, max(spare * share, ENOUGH_ROWS * folds.copies))
    # A crowd of copies would swamp validation, and is never held out.
    crowded = copies > max(size / 4, 4 * np.median(copies) if len(copies) else 0)
    free = ~crowded & np.isin(hashes, anchors[anchors <= hashes.max(initial=0)], invert=True)

    def edges(size: float, count: int) -> list[int]:
        ends = np.searchsorted(np.cumsum(copies[free])[:-1], size * np.arange(1, count + 1))
        return [0, *map(int, hashes[free][np.unique(ends)] + 1)] if free.any() else [0, 0]

    odds = (folds.copies - 1) / _REPEATS
    recurring = hashes[(copies > 1) & (not data.grouped)][-math.ceil(wanted * recurrence / 4) :]
    whole = replace(folds.whole, crowds=hashes[crowded], recurring=recurring, odds_seen=odds)
    # Fitting a basis takes about as long as summing twenty rows a column.
    quick = grid is not None and count > 1 and _FOLDS * (rows + 20 * len(grid.centre)) < _MOST_WORK
    finer = edges(size / 2, min(4 * count, 2 * _FOLDS)) if quick else None
    return Folds(whole, edges(size, count), refit and bool(free.any()), recurrence, finer)


class FindCopies(Task, kind="folds.find_copies"):
    split: SplitRule
    spares: Array  # whether each class has a row to spare

    def returns(self) -> Shapes:
        return {"anchors": self.spares.shape, "repeats": (2,)}

    def may_return(self) -> Shapes:
        return {"lowest": (2, _LOWEST)}

    def perform(self, work: Work) -> Update:
        hashes, lowest = own_fingerprints(work, self.split.grid), np.empty((2, 0), np.int64)
        anchors, ranks = np.zeros(len(self.spares), np.int64), hashes
        # Texts that are mostly one a class are a catalogue, with examples of a few of its entries.
        # New rows will be like the examples, so each class keeps its row most like an entry.
        if isinstance(texts := work.shard.rows.features, Strings) and self.spares.mean() < 0.5:
            lone = [own.rows[~self.spares[own.codes]] for own in self.split.new_examples(work)]
            ranks = typicality(texts, np.concatenate([np.empty(0, int), *lone])) << 32 | hashes
        sample, bound = [np.empty(0, np.int64)], 2**32 * _LOWEST // max(len(hashes), 1)
        for found in self.split.new_examples(work):
            low = found[hashes[found.rows] < bound]
            sample.append(hashes[low.rows].astype(np.int64) << 31 | low.codes)
            np.maximum.at(anchors, found.codes, ranks[found.rows])
            rows = found.rows[self.spares[found.codes]]
            own = hashes[rows[np.diff(rows, prepend=-1) > 0]]
            lowest = _lowest(lowest, np.array(np.unique(own, return_counts=True)))
        classes = np.flatnonzero(anchors).astype(np.int32)
        counted = {"lowest": Part(lowest), "repeats": Part(_repeats(np.concatenate(sample)))}
        return counted | {"anchors": Part(anchors[classes], classes)}


def _repeats(pairs: Array) -> Array:
    """How many examples share their fingerprint, and how many do so with another class."""
    pairs = np.sort(pairs)
    _, firsts, counts = np.unique(pairs >> 31, return_index=True, return_counts=True)
    differ = pairs[firsts] != pairs[firsts + counts - 1]
    return np.array([counts[counts > 1].sum(), counts[differ].sum()])


def _lowest(some: Array, others: Array) -> Array:
    """Joins two lists of the lowest fingerprints, each over the number of rows that have it."""
    hashes, copies = np.hstack([some[:, :_LOWEST], others[:, :_LOWEST]])
    distinct, places = np.unique(hashes, return_inverse=True)
    return np.array([distinct, np.bincount(places, copies)], np.int64)[:, :_LOWEST].copy()
