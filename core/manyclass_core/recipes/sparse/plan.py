"""Where the default recipe for text and sparse rows begins."""

from dataclasses import replace

import numpy as np
from ml_dtypes import bfloat16

from manyclass_core.engine.plan import Rounds, Then, transition
from manyclass_core.model.encoders.featuriser import Featuriser
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.encoders.vocabulary import Vocabulary
from manyclass_core.numerics.arrays import Array
from manyclass_core.recipes.sparse.features import find_features
from manyclass_core.recipes.sparse.learner import SparseLearner, Start, schedule_of
from manyclass_core.recipes.sparse.rows import SparseRows
from manyclass_core.recipes.sparse.schedule import PRIOR
from manyclass_core.recipes.sparse.state import Inherited
from manyclass_core.training.folds import Folds, choose_folds
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.loop import StageLoop
from manyclass_core.training.memory import check_memory
from manyclass_core.training.milestones import Run

# Large enough that a rare feature moves by its gradient, and not by a whole step at first sight.
_FIRST_ACCUMULATOR = 0.3

loop = StageLoop("sparse", SparseLearner)


@transition("sparse.begin")
def begin(run: Run, state: Dataset) -> Then:
    data, schedule, text = state, schedule_of(run, state), state.kind == "text"
    table = np.empty((0, schedule.width), bfloat16)
    featuriser, vocabulary = Featuriser() if text else None, Vocabulary.empty(text)
    encoder = SparseEncoder(featuriser, vocabulary, table, schedule.calibrated_scale)
    nothing = Inherited(np.empty(0, np.int32), table, np.empty(0, np.float32))
    folds = yield from choose_folds(run, data)
    learner = yield from build_on(
        run, data, folds, encoder, nothing, PRIOR, np.empty(0, np.float32)
    )
    return loop.start.on(learner)


def build_on(
    run: Run,
    data: Dataset,
    folds: Folds,
    encoder: SparseEncoder,
    old: Inherited,
    prior: float,
    stiffness: Array,
) -> Rounds[SparseLearner]:
    """Give the encoder this run's features. `stiffness` adds to its own ones' accumulators."""
    progress, known = run.progress, len(encoder.table)
    encoder = yield from find_features(run, encoder)
    progress.width, progress.fraction = len(encoder.vocabulary), 0.15
    progress.model_bytes = 4 * encoder.table.shape[1] * (len(encoder.table) + progress.classes)
    check_memory(data.machines, progress.model_bytes)
    accumulators = np.full(len(encoder.table), _FIRST_ACCUMULATOR, np.float32)
    accumulators[:known] += stiffness
    rows = SparseRows(folds[0], encoder.featuriser, encoder.vocabulary)
    start = Start(
        encoder.table, known, accumulators, encoder.scale, prior, replace(old, term=encoder.term)
    )
    return (yield from SparseLearner.fitted(run, data, folds, rows, start))
