"""Gathers the sparse term from the shards."""

import numpy as np
from scipy import sparse

from manyclass_core.engine.merge import row_sums
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update, values_of, whole
from manyclass_core.engine.work import Work
from manyclass_core.model.encoders.sparse_term import SparseTerm, pair_sums
from manyclass_core.model.encoders.vocabulary import Vocabulary
from manyclass_core.numerics.arrays import Array
from manyclass_core.recipes.sparse.rows import Side, SparseRows
from manyclass_core.training.milestones import Run

_ENTRIES = "values", "features", "classes"
_MOST_ENTRIES = 1 << 22
# More classes than this to a feature would slow every prediction.
_MOST_CLASSES = 1024


def new_term(run: Run, vocabulary: Vocabulary, counts: Array, table: Array) -> SparseTerm:
    """Over the rarest features, which the encoder knows least about, for as many as fit."""
    rows = vocabulary.by_column(vocabulary.rows)
    entries = np.minimum(rows * (counts.sum() / run.progress.rows), len(counts))
    order, most = np.argsort(rows, kind="stable"), max(_MOST_ENTRIES, table.size / 4)
    covered = entries <= _MOST_CLASSES
    covered[order[np.cumsum(entries[order]) > most]] = False
    return SparseTerm.empty(covered, counts)


def fill_term(rows: SparseRows, term: SparseTerm, side: Side) -> Rounds[SparseTerm]:
    updates = yield SumPairs(rows, term.covered, side)
    shards = [values_of(update) for update in updates if update]
    if not shards:
        return term
    values, *places = (np.concatenate([shard[name] for shard in shards]) for name in _ENTRIES)
    sums = sparse.csr_array((values, tuple(places)), term.sums.shape)
    return term.plus(sums, row_sums(updates, "mass", (rows.classes,)))


class SumPairs(Task, kind="sparse.sum_pairs"):
    rows: SparseRows
    covered: Array
    side: Side

    def may_return(self) -> Shapes:
        most = int(self.covered.sum()) * self.rows.classes
        return dict.fromkeys(_ENTRIES, (most,)) | {"mass": (self.rows.classes,)}

    def perform(self, work: Work) -> Update:
        rows = self.rows
        if not len(examples := rows.examples(work, self.side)):
            return {}
        sums = pair_sums(rows.matrix(work), rows.labels(work, examples), self.covered).tocoo()
        entries = dict(zip(_ENTRIES, (sums.data, sums.row, sums.col), strict=True))
        return whole(entries | {"mass": rows.mass(examples)})
