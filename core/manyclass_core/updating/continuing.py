"""A run that continues a model, whatever its kind of rows. Adding classes is such a run too."""

import math
from dataclasses import replace

import numpy as np

from manyclass_core.data.labels import positions
from manyclass_core.engine.plan import Next, Rounds, Then, transition
from manyclass_core.errors import InputError
from manyclass_core.model.enrolment import DenseEnrolment
from manyclass_core.model.learned import (
    MOST_KEYS,
    among,
    classes_in,
    recurrence,
    renumbered,
    rows_in,
    share_among,
)
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array
from manyclass_core.training.accepting import measured, note_acceptance
from manyclass_core.training.indexing import compacted
from manyclass_core.training.label_counts import Dataset, count_labels
from manyclass_core.training.milestones import Run
from manyclass_core.training.tagging import tagger_for
from manyclass_core.updating.dense import continue_dense, enrol_dense, has_old_means
from manyclass_core.updating.names import check_spelling
from manyclass_core.updating.sparse import continue_sparse, enrol_sparse

# The share of the rows that a run's own must speak for, to stand for all classes.
_LEAST_COVERED = 0.9
# A file that holds this share of a model's rows, under whatever labels, is theirs, corrected.
_NEARLY_ALL = 0.99


@transition("updating.begin")
def begin(run: Run, state: Dataset) -> Then:
    assert run.init is not None
    old, data = run.init, _inherit(run.init, state)
    if (yield from _holds_old_rows(run, old, data)):
        run.progress.notes.append("The model's own rows are among these, so it was trained afresh.")
        run.init, fresh = None, replace(state, reject=old.reject, columns=data.columns)
        return Next("dense.begin" if data.kind == "dense" else "sparse.begin", fresh)
    data = _only_new(run, old, data)
    if not data.counts.any():
        run.best = replace(old, precision=data.precision)
        note_acceptance(run, data)
        run.progress.notes.append(
            "The model has learned all of these rows already, and is unchanged."
        )
        return None
    # A model too small to have been calibrated takes the first fair sample that comes.
    first = old.familiarity is None and _is_fair(data.old_counts, data.counts)
    data = replace(data, representative=first or _covers(data.old_counts, data.counts))
    return (yield from (continue_dense if old.kind == "dense" else continue_sparse)(run, data, old))


@transition("updating.add_classes")
def add_classes(run: Run, state: None) -> Then:
    """With no validation, and no steps beyond those that the new rows themselves need."""
    assert run.init is not None
    old = run.init
    data = _only_new(run, old, _inherit(old, (yield from count_labels(run))))
    if not data.counts.any():
        run.best = old
        return None
    # How few rows a class is enrolled from says nothing about how rare it is.
    mass = np.where(data.old_counts > 0, data.mass, np.maximum(data.mass, np.median(old.counts)))
    data = replace(data, mass=mass, representative=False)
    model = yield from (enrol_dense if old.kind == "dense" else enrol_sparse)(run, data, old)
    model = measured(compacted(run, model, None), data, None)
    run.best = replace(
        model,
        familiarity=old.familiarity,
        tagger=tagger_for(run, data, None),
        reject=old.reject,
        learned=data.learned,
    )
    return None


def _inherit(old: Model, data: Dataset) -> Dataset:
    if old.kind != data.kind:
        raise InputError(f"the model takes {old.kind} rows, not {data.kind} ones")
    if old.kind == "dense":
        DenseEnrolment.of(old.enrolment)
    check_spelling(old.classes, classes := data.classes)
    counts = np.zeros_like(data.counts)
    counts[positions(old.classes, classes)] = old.counts
    return replace(data, old_counts=counts, columns=data.columns or old.columns, reject=old.reject)


def _holds_old_rows(run: Run, old: Model, data: Dataset) -> Rounds[bool]:
    """Then the model has nothing to add to them."""
    if not data.counts.all():
        return False
    if old.learned is not None and data.learned is not None:
        return share_among(rows_in(old.learned), rows_in(data.learned)) >= _NEARLY_ALL
    if (data.counts < data.old_counts).any():
        return False
    if old.kind == "dense" and (yield from has_old_means(run, data, old)):
        return True
    run.progress.notes.append(
        "The model does not remember its rows. If they are among these, the scores flatter it: "
        "train afresh instead."
    )
    return False


def _keys(old: Model, data: Dataset) -> Array:
    assert old.learned is not None
    return np.sort(renumbered(old.learned, positions(old.classes, data.classes)))


def _only_new(run: Run, old: Model, data: Dataset) -> Dataset:
    """Rows that the model has learned would count twice, and flatter it on validation."""
    if old.learned is None or data.learned is None:
        return replace(data, learned=None if old.learned is None else _keys(old, data))
    again = among(data.learned, keys := _keys(old, data))
    # Where examples recur by nature, a known one is news too; the others are mostly mistakes.
    if again.mean() < 2 * recurrence(keys) and share_among(data.learned, keys) < 1:
        again[:] = False
    counts = data.counts - np.bincount(classes_in(data.learned[again]), minlength=len(data.counts))
    if again.any() and not again.all():
        run.progress.rows = math.ceil(run.progress.rows * (1 - again.mean()))
        run.progress.notes.append(
            f"The model had learned {again.mean():.0%} of the rows; those were left out."
        )
    learned = np.sort(np.concatenate([keys, data.learned[~again]]))
    return replace(
        data,
        counts=counts.astype(np.float32),
        mass=(data.mass * counts / np.maximum(data.counts, 1)).astype(np.float32),
        split=replace(data.split, learned=data.learned[again] if again.any() else None),
        learned=learned if len(learned) <= MOST_KEYS else keys,
    )


def _is_fair(old: Array, new: Array) -> bool:
    """Whether the new rows reach most of the classes that so many drawn at random would."""
    expected = -np.expm1(-new.sum() * (old + new) / (old + new).sum()).sum()
    return bool(np.count_nonzero(new) > 0.75 * expected)


def _covers(old: Array, new: Array) -> bool:
    """A class is covered if it has as many rows as it had, or half its old share of them."""
    worth = max(1, 2 * old.sum() / new.sum())
    uncovered = np.maximum(old - worth * new, 0).sum()
    return bool(uncovered <= (1 - _LEAST_COVERED) * max(old.sum(), new.sum()))
