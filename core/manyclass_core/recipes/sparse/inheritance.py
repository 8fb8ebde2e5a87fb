"""What a run takes over from the model that it continues. A fresh run continues an empty one."""

import numpy as np
from ml_dtypes import bfloat16

from manyclass_core.data.labels import positions
from manyclass_core.engine.plan import State
from manyclass_core.model.encoders.featuriser import Featuriser
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.encoders.vocabulary import Vocabulary
from manyclass_core.numerics.arrays import Array, prefixed
from manyclass_core.recipes.sparse.schedule import PRIOR, Schedule
from manyclass_core.training.label_counts import classes_of

# Large enough that a rare feature moves by its gradient, and not by a whole step at first sight.
_FIRST_ACCUMULATOR = 0.3
_STIFFNESS = 0.04
# Rows of the old classes hold the table in place by themselves, so it needs far less stiffness.
_REHEARSED = 0.02


def inherit(state: State, schedule: Schedule) -> SparseEncoder:
    """The encoder to build on. The old classes go on the board, to count as rows seen already."""
    board, init = state.board, state.init
    if init is None:
        text, table = state.notes["kind"] == "text", np.empty((0, schedule.width), bfloat16)
        featuriser, vocabulary = Featuriser() if text else None, Vocabulary.empty(text)
        encoder = SparseEncoder(featuriser, vocabulary, table, schedule.calibrated_scale)
        classes, directions, counts, prior = np.empty(0, np.int32), table, np.empty(0, "f"), PRIOR
    else:
        assert isinstance(init.encoder, SparseEncoder)
        names = classes_of(state)
        encoder = init.encoder.for_classes(positions(names, init.classes))
        classes, directions, counts = positions(init.classes, names), init.weights, init.counts
        prior = init.enrolment["prior"]
    old = {"classes": classes, "directions": directions.astype(bfloat16), "counts": counts.copy()}
    board.put_all(prefixed("old", old) | {"prior": np.array([prior], np.float64)})
    return encoder


def first_accumulators(state: State, inherited: SparseEncoder, embedded: int) -> Array:
    """Adagrad's sums, set so that new rows move an old feature by about their share of its rows.

    Otherwise new classes would pull common features their way, and absent classes be forgotten.
    """
    board, known, vocabulary = state.board, len(inherited.table), inherited.vocabulary
    counts = board["old.counts"]
    absent = counts[board["counts"][board["old.classes"]] == 0].sum() / max(counts.sum(), 1)
    rows = vocabulary.by_column(vocabulary.rows)[:known]
    accumulators = np.full(embedded, _FIRST_ACCUMULATOR, np.float32)
    accumulators[:known] += _STIFFNESS * (_REHEARSED + absent) * rows**2
    return accumulators
