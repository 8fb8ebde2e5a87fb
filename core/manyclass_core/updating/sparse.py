"""Continues a text or sparse model."""

from dataclasses import replace

import numpy as np
from ml_dtypes import bfloat16

from manyclass_core.data.labels import positions
from manyclass_core.engine.plan import Rounds, Then
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.enrolment import SparseEnrolment
from manyclass_core.model.model import Model
from manyclass_core.recipes.sparse.learner import SparseLearner, schedule_of
from manyclass_core.recipes.sparse.plan import loop
from manyclass_core.recipes.sparse.state import Inherited
from manyclass_core.training.folds import Folds, choose_folds
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.milestones import Run

_STIFFNESS = 0.04
# Rows of the old classes hold the table in place by themselves, so it needs far less stiffness.
_REHEARSED = 0.02


def continue_sparse(run: Run, data: Dataset, old: Model) -> Then:
    return loop.start.on((yield from _learner(run, data, old, validated=True)))


def enrol_sparse(run: Run, data: Dataset, old: Model) -> Rounds[Model]:
    learner = yield from _learner(run, data, old, validated=False)
    learner.open_stage(run, "finish", 1)
    while not (yield from learner.take_round(run)):
        pass
    yield from learner.recover(run)
    return learner.model()


def _learner(run: Run, data: Dataset, old: Model, validated: bool) -> Rounds[SparseLearner]:
    assert isinstance(old.encoder, SparseEncoder) and isinstance(old.enrolment, SparseEnrolment)
    encoder = old.encoder.for_classes(positions(data.classes, old.classes))
    places = positions(old.classes, data.classes)
    absent = old.counts[data.counts[places] == 0].sum() / max(old.counts.sum(), 1)
    mass = old.counts
    if data.balanced:  # Over the old rows and the new together.
        counts = np.maximum(data.counts + data.old_counts, 1)
        weights = counts.mean() / counts
        rule = replace(data.split, class_weights=weights)
        data = replace(data, mass=(weights * data.counts).astype(np.float32), split=rule)
        mass = (mass * weights[places]).astype(np.float32)
    # More classes take a sharper softmax, even if no validation says so.
    schedule = schedule_of(run, data)
    sharper = schedule.scale / replace(schedule, classes=len(places)).scale
    term = encoder.term and encoder.term.scaled(sharper)
    encoder = replace(encoder, scale=encoder.scale * sharper, term=term)
    folds = (yield from choose_folds(run, data)) if validated else Folds(data.split, [0, 0])
    if not data.representative:
        folds = replace(folds, edges=folds.edges[:2])
    # Adagrad's sums are set so that new rows move an old feature by about their share of its rows.
    # Otherwise new classes would pull common features their way, and absent classes be forgotten.
    rows = encoder.vocabulary.rows_by_column[: len(encoder.table)]
    held = _STIFFNESS * (_REHEARSED + absent) * rows**2
    inherited = Inherited(places, old.weights.astype(bfloat16), mass, old.enrolment.prior, held)
    return (yield from SparseLearner.fitted(run, data, folds, folds[0], encoder, inherited))
