"""Which features there are, and where their embeddings start."""

from dataclasses import replace

import numpy as np

from manyclass_core.data.labels import UNKNOWN, positions
from manyclass_core.engine.merge import quantised_rows, quantised_shapes, row_sums
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update, renumbered, values_of, whole
from manyclass_core.engine.work import Work
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.encoders.tally import CONSTANT
from manyclass_core.model.encoders.vocabulary import Usage
from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.quantisation import Bits
from manyclass_core.recipes.sparse.closed_form import code_sums, random_directions, starting_rows
from manyclass_core.recipes.sparse.rows import Side, SparseRows
from manyclass_core.recipes.sparse.state import Inherited
from manyclass_core.training.split import SplitRule

MOST_FEATURES = 1 << 22

_CHARACTERS = 0x110000
# A feature is embedded if one row in this many has it, and two at least.
_RAREST = 250_000
# A pair of sparse features is kept if this many rows have it.
_LEAST_PAIRS = 5


def find_features(
    encoder: SparseEncoder, rule: SplitRule, side: Side, paired: bool
) -> Rounds[tuple[SparseEncoder, SparseRows]]:
    """The encoder with the features of one side's rows added, and those rows.

    A model that knew the features of its validation rows would score them unlike new ones. So
    the held-out rows' come last, and serve the sparse term alone.
    """
    rows = SparseRows(rule, side, encoder.featuriser, encoder.vocabulary[:0], paired)
    if shards := [values_of(update) for update in (yield CountFeatures(rows)) if update]:
        usage = Usage.total([Usage(own["keys"], own["rows"], own["moments"]) for own in shards])
        usage = usage[usage.commonest(MOST_FEATURES)]
        usage = usage[(usage.keys >= CONSTANT) | (usage.rows >= _LEAST_PAIRS)]
        count = encoder.vocabulary.all_rows + int(usage.rows.max())
        characters = np.concatenate([own["characters"] for own in shards])
        least = max(2, count / _RAREST) if side == "train" else None
        encoder = encoder.with_features(usage, characters, count, least)
    return encoder, replace(rows, featuriser=encoder.featuriser, vocabulary=encoder.vocabulary)


class CountFeatures(Task, kind="sparse.count_features"):
    rows: SparseRows

    def may_return(self) -> Shapes:
        counts: Shapes = dict.fromkeys(("keys", "rows"), (MOST_FEATURES,))
        return counts | {"moments": (MOST_FEATURES, 3), "characters": (_CHARACTERS,)}

    def perform(self, work: Work) -> Update:
        if not (found := self.rows.tallies(work)):
            return {}
        usage = Usage.total([Usage.of(tally, self.rows.featuriser is not None) for tally in found])
        usage = usage[usage.commonest(MOST_FEATURES)]
        characters = np.unique(np.concatenate([tally.characters for tally in found]))
        return whole(vars(usage) | {"rows": usage.rows.astype(np.int32), "characters": characters})


def start_table(
    rows: SparseRows,
    old: Inherited,
    known: SparseEncoder,
    table: Array,
    seed: int,
    bits: Bits | None,
) -> Rounds[Array]:
    """The table, with their closed form given to the rows and columns that were not `known`."""
    height, width = known.table.shape
    first = height if width == table.shape[1] else 0
    directions = np.pad(old.directions, ((0, 0), (0, table.shape[1] - width)))
    updates = yield (task := SumCodes(rows, old.classes, directions, first, len(table), bits))
    fresh = starting_rows(row_sums(updates, "sums", task.may_return()["sums"]), seed)
    table = table.copy()
    table[height:] = fresh[height - first :]
    if first < height:
        # The old classes lie in the old columns, so a feature leaves those only as far as its
        # rows are new ones.
        before, now = (own.rows_by_column[:height] for own in (known.vocabulary, rows.vocabulary))
        table[:height, width:] = fresh[:height, width:] * (1 - before / now)[:, None]
    return table


class SumCodes(Task, kind="sparse.sum_codes"):
    rows: SparseRows
    old_classes: Array
    old_directions: Array
    start: int
    stop: int
    bits: Bits | None

    def by_rows(self) -> list[Array]:
        return [*self.rows.by_rows, self.old_directions]

    def may_return(self) -> Shapes:
        return quantised_shapes("sums", (self.stop - self.start, self.old_directions.shape[1]))

    def perform(self, work: Work) -> Update:
        rows = self.rows
        if not len(rows.examples(work)):
            return {}
        own, classes = rows.own(work), np.flatnonzero(rows.mass(work))
        shape = rows.classes, self.old_directions.shape[1]
        codes = random_directions(shape, [work.seed, rows.classes, 1], classes)
        # A class that has weights already takes them as its code.
        known = np.flatnonzero((places := positions(classes, self.old_classes)) != UNKNOWN)
        trained = (weights := self.old_directions[places[known]].astype(np.float32)).any(axis=1)
        codes[known[trained]] = weights[trained]
        start, stop = own.columns.searchsorted([self.start, self.stop])
        sums = code_sums(own.matrix, rows.labels(work)[:, classes], codes, stop)[start:]
        update = quantised_rows("sums", sums, None, self.bits)
        return renumbered(update, own.columns[start:stop] - self.start)
