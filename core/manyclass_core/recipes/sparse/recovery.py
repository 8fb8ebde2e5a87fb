"""Gathers the sparse term's sums from the shards."""

import numpy as np
from scipy import sparse

from manyclass_core.engine.merge import row_sums
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Part, Shapes, Update, values_of, whole
from manyclass_core.engine.work import Work
from manyclass_core.model.encoders.sparse_term import SparseTerm
from manyclass_core.model.encoders.vocabulary import Vocabulary
from manyclass_core.numerics.arrays import Array, Matrix
from manyclass_core.recipes.sparse.rows import SparseRows
from manyclass_core.recipes.sparse.schedule import Schedule

_ENTRIES = "values", "features", "classes"
_MOST_ENTRIES = 1 << 22
# More classes than this to a feature would slow every prediction.
_MOST_CLASSES = 1024
_THINNED = _MOST_ENTRIES // _MOST_CLASSES


def new_term(schedule: Schedule, vocabulary: Vocabulary, counts: Array, table: Array) -> SparseTerm:
    """Over the rarest features, which the encoder knows least about, for as many as fit."""
    rows = vocabulary.rows_by_column
    entries = np.minimum(rows * schedule.labels_a_row, len(counts))
    order, most = np.argsort(rows, kind="stable"), max(_MOST_ENTRIES, table.size / 4)
    covered = entries <= _MOST_CLASSES
    if not vocabulary.paired:  # Its rows are few, and its pairs would crowd out the rest.
        covered[order[np.cumsum(entries[order]) > most]] = False
    return SparseTerm.empty(covered, counts, schedule.term_weights)


def fill_term(rows: SparseRows, term: SparseTerm, trains: bool) -> Rounds[SparseTerm]:
    """A term that `trains` cannot do without the commonest features. Those that it does not cover
    get their entries that are above average, for the margins alone."""
    thinned = np.zeros_like(term.covered)
    if trains and not term.covered.all():
        thinned[np.argsort(-rows.vocabulary.rows_by_column, kind="stable")[:_THINNED]] = True
    updates = yield SumPairs(rows, term.covered | thinned, thinned & ~term.covered)
    shards = [values_of(update) for update in updates if update]
    if not shards:
        return term
    values, *places = (np.concatenate([shard[name] for shard in shards]) for name in _ENTRIES)
    sums = sparse.csr_array((values, tuple(places)), term.sums.shape)
    return term.plus(sums, row_sums(updates, "mass", (rows.classes,)))


class SumPairs(Task, kind="sparse.sum_pairs"):
    rows: SparseRows
    covered: Array
    thinned: Array

    def by_rows(self) -> list[Array]:
        return [*self.rows.by_rows, self.covered, self.thinned]

    def may_return(self) -> Shapes:
        most = int(self.covered.sum()) * self.rows.classes
        return dict.fromkeys(_ENTRIES, (most,)) | {"mass": (self.rows.classes,)}

    def perform(self, work: Work) -> Update:
        if not len((rows := self.rows).examples(work)):
            return {}
        own = rows.own(work)
        covered = self.covered[own.columns]
        matrix = own.matrix if covered.all() else own.matrix[:, np.flatnonzero(covered)]
        features = own.columns[covered].astype(np.int32)
        # By way of CSC they come in order, which spares the server a sort.
        sums = (rows.labels(work).T.tocsr() @ matrix).tocsc()
        sums = _thin(sums, self.thinned[features]).tocoo()
        entries = dict(zip(_ENTRIES, (sums.data, features[sums.col], sums.row), strict=True))
        classes = np.flatnonzero(mass := rows.mass(work)).astype(np.int32)
        return whole(entries) | {"mass": Part(mass[classes], classes)}


def _thin(sums: Matrix, chosen: Array) -> Matrix:
    """classes × features, CSC, less the chosen features' entries that are below their average."""
    if chosen.any():
        sizes, lengths = np.abs(sums.data), np.diff(sums.indptr)
        averages = abs(sums).sum(axis=0) / np.maximum(lengths, 1)
        sums.data[sizes < np.repeat(averages * chosen, lengths)] = 0
        sums.eliminate_zeros()
    return sums
