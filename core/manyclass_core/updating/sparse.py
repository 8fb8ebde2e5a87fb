"""Continues a text or sparse model."""

from dataclasses import replace

from ml_dtypes import bfloat16

from manyclass_core.data.labels import positions
from manyclass_core.engine.plan import Rounds, Then
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.enrolment import SparseEnrolment
from manyclass_core.model.model import Model
from manyclass_core.recipes.sparse.learner import SparseLearner
from manyclass_core.recipes.sparse.plan import build_on, loop
from manyclass_core.recipes.sparse.state import Inherited
from manyclass_core.training.folds import Folds, choose_folds
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.milestones import Run

_STIFFNESS = 0.04
# Rows of the old classes hold the table in place by themselves, so it needs far less stiffness.
_REHEARSED = 0.02


def continue_sparse(run: Run, data: Dataset, old: Model) -> Then:
    folds = yield from choose_folds(run, data)
    if not data.representative:
        folds = replace(folds, edges=folds.edges[:2])
    return loop.start.on((yield from _learner(run, data, folds, old)))


def enrol_sparse(run: Run, data: Dataset, old: Model) -> Rounds[Model]:
    learner = yield from _learner(run, data, Folds(data.split, [0, 0]), old)
    for _ in range(learner.pace(run).most_stages):
        learner.open_stage(run, "finish", 1)
        while not (yield from learner.take_round(run)):
            pass
    yield from learner.recover(run)
    return learner.model()


def _learner(run: Run, data: Dataset, folds: Folds, old: Model) -> Rounds[SparseLearner]:
    assert isinstance(old.encoder, SparseEncoder) and isinstance(old.enrolment, SparseEnrolment)
    names = data.classes
    encoder = old.encoder.for_classes(positions(names, old.classes))
    inherited = Inherited(positions(old.classes, names), old.weights.astype(bfloat16), old.counts)
    # Adagrad's sums are set so that new rows move an old feature by about their share of its rows.
    # Otherwise new classes would pull common features their way, and absent classes be forgotten.
    absent = old.counts[data.counts[inherited.classes] == 0].sum() / max(old.counts.sum(), 1)
    rows = encoder.vocabulary.by_column(encoder.vocabulary.rows)[: len(encoder.table)]
    stiffness = _STIFFNESS * (_REHEARSED + absent) * rows**2
    return build_on(run, data, folds, encoder, inherited, old.enrolment.prior, stiffness)
