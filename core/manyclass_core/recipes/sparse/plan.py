"""Where the default recipe for text and sparse rows begins."""

import numpy as np
from ml_dtypes import bfloat16

from manyclass_core.engine.plan import Then, transition
from manyclass_core.model.encoders.featuriser import Featuriser
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.encoders.vocabulary import Vocabulary
from manyclass_core.recipes.sparse.learner import SparseLearner, schedule_of
from manyclass_core.recipes.sparse.schedule import PRIOR
from manyclass_core.recipes.sparse.state import Inherited
from manyclass_core.training.folds import choose_folds
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.loop import StageLoop
from manyclass_core.training.milestones import Run

loop = StageLoop("sparse", SparseLearner)


@transition("sparse.begin")
def begin(run: Run, state: Dataset) -> Then:
    """A fresh run continues a model of no features and no classes."""
    schedule, text = schedule_of(run, state), state.kind == "text"
    table, none = np.empty((0, schedule.width), bfloat16), np.empty(0, np.float32)
    featuriser = Featuriser(ends=np.array([schedule.marks_ends])) if text else None
    encoder = SparseEncoder(featuriser, Vocabulary.empty(text), table, schedule.calibrated_scale)
    nothing = Inherited(np.empty(0, np.int32), table, none, PRIOR, none)
    folds = yield from choose_folds(run, state)
    learner = yield from SparseLearner.fitted(run, state, folds, folds[0], encoder, nothing)
    return loop.start.on(learner)
