"""Changes to a model's list of classes, in this process."""

from dataclasses import replace
from typing import Any

import numpy as np

from manyclass_core.data.checks import listed
from manyclass_core.data.descriptions import like, read_descriptions, with_descriptions
from manyclass_core.data.labels import UNKNOWN, as_strings, positions
from manyclass_core.data.rows import Rows
from manyclass_core.engine.in_process import run_in_process
from manyclass_core.engine.plan import Next, State
from manyclass_core.engine.work import Shard
from manyclass_core.errors import InputError
from manyclass_core.model.learned import renumbered
from manyclass_core.model.model import Model
from manyclass_core.model.quantised import stored_like
from manyclass_core.numerics.arrays import Array
from manyclass_core.settings import Settings


def add_classes(model: Model, rows: Rows | None, classes: Any = None) -> Model:
    if (classes if rows is None else rows.labels) is None:
        raise InputError("the rows of new classes need labels")
    if classes is not None:
        described = read_descriptions(classes)
        rows = with_descriptions(rows, described) if rows else like(model.blank(), described)
    assert rows is not None
    if rows.weights is not None:
        rows = rows[np.flatnonzero(rows.weights)]
    if inputs := model.inputs:
        rows = inputs.for_training(rows)
    run = State(Settings(), 1, model, Next(f"{'parts' if inputs else 'updating'}.add_classes"))
    larger = run_in_process(run, [Shard(0, rows)]).best
    assert larger is not None
    if not np.isfinite(larger.bias).all():
        raise InputError("a row's features are too far from the training rows' to be used")
    return larger


def remove_classes(model: Model, names: Array) -> Model:
    kept = positions(model.classes, names) == UNKNOWN
    if len(unknown := names[positions(names, model.classes[~kept]) == UNKNOWN]):
        raise InputError(f"the model has no class {listed(as_strings(unknown).tolist())}")
    if kept.sum() < 2:
        raise InputError("a model must keep at least two classes")
    sources = np.flatnonzero(kept)
    places = np.where(kept, np.cumsum(kept) - 1, UNKNOWN)
    return replace(
        model,
        classes=model.classes[sources],
        encoder=model.encoder.for_classes(sources),
        weights=stored_like(model.weights, model.weights[sources]),
        bias=model.bias[sources],
        counts=model.counts[sources],
        acceptance=None,  # Rows of the classes that have gone may still come, and be accepted.
        prototypes=model.prototypes and model.prototypes.for_classes(sources),
        learned=None if model.learned is None else renumbered(model.learned, places),
    )
