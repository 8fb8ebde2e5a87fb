"""Gathers the sparse term from the shards."""

import numpy as np
from scipy import sparse

from manyclass_core.engine.merge import row_sums
from manyclass_core.engine.plan import Rounds, State
from manyclass_core.engine.registry import name_of
from manyclass_core.engine.task import Task, Update, values_of, whole
from manyclass_core.engine.work import Work, worker_half
from manyclass_core.model.encoders.sparse_term import SparseTerm, pair_sums
from manyclass_core.model.encoders.vocabulary import Vocabulary
from manyclass_core.numerics.arrays import Array, under
from manyclass_core.recipes.sparse.means import Side, examples_of
from manyclass_core.recipes.sparse.survey import class_mass, labels_of, matrix_of, row_reads

_MOST_ENTRIES = 1 << 22
# More classes than this to a feature would slow every prediction.
_MOST_CLASSES = 1024


def new_term(state: State) -> SparseTerm:
    """Over the rarest features, which the encoder knows least about, for as many as fit."""
    board, progress = state.board, state.progress
    vocabulary = Vocabulary.from_arrays(under("vocabulary", board))
    rows = vocabulary.by_column(vocabulary.rows)
    labels_a_row = board["counts"].sum() / progress.rows
    entries = np.minimum(rows * labels_a_row, progress.classes)
    order = np.argsort(rows, kind="stable")
    covered = entries <= _MOST_CLASSES
    covered[order[np.cumsum(entries[order]) > max(_MOST_ENTRIES, board["table"].size / 4)]] = False
    return SparseTerm.empty(covered, board["counts"])


def fill_term(state: State, term: SparseTerm, side: Side) -> Rounds[SparseTerm]:
    shape, classes = term.sums.shape, state.progress.classes
    state.board.put("term.covered", term.covered)
    most = int(term.covered.sum()) * classes
    updates = yield Task(
        name_of(sum_pairs),
        reads=(*row_reads(state), "term.covered"),
        may_return={
            **dict.fromkeys(("values", "features", "classes"), (most,)),
            "mass": (classes,),
        },
        arguments={"side": side},
    )
    shards = [values_of(update) for update in updates if update]
    if not shards:
        return term

    def joined(name: str) -> Array:
        return np.concatenate([shard[name] for shard in shards])

    sums = sparse.csr_array((joined("values"), (joined("features"), joined("classes"))), shape)
    return term.plus(sums, row_sums(updates, "mass", (classes,)))


@worker_half
def sum_pairs(work: Work, side: Side) -> Update:
    examples = examples_of(work, side)
    if not len(examples):
        return {}
    sums = pair_sums(
        matrix_of(work), labels_of(work, examples), work.arrays["term.covered"]
    ).tocoo()
    entries = {"values": sums.data, "features": sums.row, "classes": sums.col}
    return whole(entries | {"mass": class_mass(work, examples)})
