"""Measures a finished model's precision against coverage, on its validation rows.

Those are all of classes that the model knows, and some new rows will not be. With its true classes
struck out, a validation row stands for such a row, so each counts both ways.
"""

from dataclasses import replace

import numpy as np

from manyclass_core.model.acceptance import Acceptance, cues_for, outlook
from manyclass_core.model.familiarity import LEAST_ROWS
from manyclass_core.model.model import Model
from manyclass_core.numerics.logistic import log_sum_exp
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.milestones import Run
from manyclass_core.training.sampled_logits import ABSENT
from manyclass_core.training.validation import Validation


def measured(model: Model, data: Dataset, found: Validation | None) -> Model:
    """Rows of a few classes say nothing of the precision over all."""
    curve = _acceptance(found, data.unseen) if found and data.representative else None
    return replace(model, acceptance=curve, precision=data.precision)


def note_acceptance(run: Run, data: Dataset) -> None:
    if run.best and run.best.precision:
        words = outlook(run.best.acceptance, run.best.precision)
        if run.best.acceptance and data.unseen >= 0.005:
            words += f" That allows for {data.unseen:.0%} of rows being of classes never seen."
        run.progress.notes.append(words)


def _acceptance(found: Validation, unseen: float) -> Acceptance | None:
    sample, new = found.sample, np.flatnonzero(~found.sample.seen)
    _, firsts, rows = np.unique(sample.rows[new], return_index=True, return_inverse=True)
    if len(firsts) < LEAST_ROWS:
        return None
    weights = np.bincount(rows, sample.weights[new]) / np.bincount(rows)
    classes, log_weights = sample.classes[new[firsts]], sample.log_weights[new[firsts]]
    logits = found.logits[new[firsts]].astype(np.float64)
    true = np.zeros(classes.shape, np.bool_)
    examples, places = np.nonzero(classes[rows] == sample.classes[new, :1])
    true[rows[examples], places] = True
    true &= log_weights != ABSENT
    struck = np.where(true, ABSENT, logits)
    right = np.where(true, logits, ABSENT).max(axis=1) > struck.max(axis=1)
    both = np.concatenate([logits, struck])
    best, totals = both.max(axis=1), log_sum_exp(both + np.tile(log_weights, (2, 1)))
    return Acceptance.fit(
        cues_for(np.exp(np.minimum(best - totals, 0)), best),
        np.concatenate([right, np.zeros_like(right)]),
        np.concatenate([(1 - unseen) * weights, unseen * weights]),
    )
