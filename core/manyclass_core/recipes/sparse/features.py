"""Which features there are, and where their embeddings start."""

import numpy as np

from manyclass_core.data.ragged import Strings
from manyclass_core.data.rows import Sparse
from manyclass_core.engine.merge import row_sums, some_rows
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update, values_of, whole
from manyclass_core.engine.work import Work
from manyclass_core.model.encoders.featuriser import Featuriser
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.encoders.vocabulary import Usage
from manyclass_core.numerics.arrays import Array
from manyclass_core.recipes.sparse.closed_form import class_codes, code_sums, starting_rows
from manyclass_core.recipes.sparse.rows import SparseRows, own_tallies
from manyclass_core.recipes.sparse.state import Inherited
from manyclass_core.training.milestones import Run

MOST_FEATURES = 1 << 22

_CHARACTERS = 0x110000
# A feature is embedded if one row in this many has it, and two at least.
_RAREST = 250_000


def find_features(run: Run, encoder: SparseEncoder) -> Rounds[SparseEncoder]:
    """The encoder with the shards' features added."""
    updates = yield CountFeatures(encoder.featuriser)
    shards = [values_of(update) for update in updates if update]
    usage = Usage.total([Usage(own["keys"], own["rows"], own["moments"]) for own in shards])
    usage = usage[usage.commonest(MOST_FEATURES)]
    rows = run.progress.rows + run.progress.unlabelled_rows
    rows += 0 if run.init is None else int(run.init.counts.sum())
    characters = np.concatenate([own["characters"] for own in shards])
    return encoder.with_features(usage, characters, rows, least=max(2, rows / _RAREST))


class CountFeatures(Task, kind="sparse.count_features"):
    featuriser: Featuriser | None

    def may_return(self) -> Shapes:
        counts: Shapes = dict.fromkeys(("keys", "rows"), (MOST_FEATURES,))
        return counts | {"moments": (MOST_FEATURES, 2), "characters": (_CHARACTERS,)}

    def perform(self, work: Work) -> Update:
        features = work.shard.rows.features
        if not isinstance(features, Strings | Sparse) or not len(features):
            return {}
        found = own_tallies(work, self.featuriser)
        usage = Usage.total([Usage.of(tally, isinstance(features, Strings)) for tally in found])
        usage = usage[usage.commonest(MOST_FEATURES)]
        characters = np.unique(np.concatenate([tally.characters for tally in found]))
        return whole(vars(usage) | {"rows": usage.rows.astype(np.int32), "characters": characters})


def start_table(
    run: Run, rows: SparseRows, old: Inherited, table: Array, known: int
) -> Rounds[Array]:
    """The table, with their closed form given to its rows from `known` on."""
    updates = yield (task := SumCodes(rows, old.classes, old.directions, known, len(table)))
    table = table.copy()
    table[known:] = starting_rows(
        row_sums(updates, "sums", task.may_return()["sums"]), run.settings.seed
    )
    return table


class SumCodes(Task, kind="sparse.sum_codes"):
    rows: SparseRows
    old_classes: Array
    old_directions: Array
    start: int
    stop: int

    def may_return(self) -> Shapes:
        return {"sums": (self.stop - self.start, self.old_directions.shape[1])}

    def perform(self, work: Work) -> Update:
        rows = self.rows
        if not len(examples := rows.examples(work, "train")):
            return {}
        weights = np.zeros((rows.classes, self.old_directions.shape[1]), np.float32)
        weights[self.old_classes] = self.old_directions
        labels, codes = rows.labels(work, examples), class_codes(weights, work.seed)
        sums = code_sums(rows.matrix(work), labels, codes, self.stop)[self.start :]
        return {"sums": some_rows(sums, np.flatnonzero(np.vecdot(sums, sums)))}
