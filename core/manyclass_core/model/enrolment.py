"""Changes to a model's list of classes, with no training run."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from manyclass_core.arrays import Array, blocks
from manyclass_core.data.checks import listed
from manyclass_core.data.labels import UNKNOWN, as_strings, positions, union
from manyclass_core.data.rows import Features, Rows
from manyclass_core.errors import InputError
from manyclass_core.limits import check_size
from manyclass_core.model.dense_enrolment import mass_of, new_classes

if TYPE_CHECKING:
    from manyclass_core.model.model import Model


def add_classes(model: "Model", rows: Rows) -> "Model":
    if rows.labels is None:
        raise InputError("the rows of new classes need labels")
    owners = rows.labels.codes.owners
    weights = np.ones(len(owners), np.float32) if rows.weights is None else rows.weights[owners]
    if not (used := weights > 0).any():
        raise InputError("there are no labelled rows to add classes from")
    owners, weights = owners[used], weights[used]
    present, codes = np.unique(rows.labels.codes.values[used], return_inverse=True)
    names, counts = rows.labels.names[present], np.bincount(codes).astype(np.float32)
    if len(known := names[positions(names, model.classes) != UNKNOWN]):
        raise InputError(
            f"the model already has {listed(as_strings(known).tolist())}; remove those classes "
            "first, or continue the model with `train --init`"
        )
    classes = union([model.classes, names])
    check_size(len(classes), 0)
    larger, places = _with_classes(model, classes), positions(names, classes)

    if model.kind == "dense":
        shares = weights / np.bincount(codes, weights)[codes]
        averaging = sparse.csc_array((shares, (codes, owners)), (len(names), len(rows)), np.float32)
        # How few rows a class is enrolled from says nothing about how rare it is.
        mass = mass_of(model, np.maximum(counts, np.median(model.counts)))
        means = _averaged(model, rows.features, averaging)
        larger.weights[places], larger.bias[places] = new_classes(model, means, counts, mass)
    else:
        from manyclass_core.model.sparse_enrolment import enrol

        encoder, directions, bias = enrol(larger, rows.features, owners, places[codes], weights)
        larger = replace(larger, encoder=encoder, weights=directions, bias=bias)
    if not np.isfinite(larger.bias[places]).all():
        raise InputError("a row's features are too far from the training rows' to be used")
    larger.counts[places] = counts
    return larger


def remove_classes(model: "Model", names: Array) -> "Model":
    places = positions(names, model.classes)
    if len(unknown := names[places == UNKNOWN]):
        raise InputError(f"the model has no class {listed(as_strings(unknown).tolist())}")
    if len(classes := np.delete(model.classes, places)) < 2:
        raise InputError("a model must keep at least two classes")
    return _with_classes(model, classes)


def _with_classes(model: "Model", classes: Array) -> "Model":
    """New classes get zeros."""
    sources = positions(classes, model.classes)
    weights, bias, counts = (array[sources] for array in (model.weights, model.bias, model.counts))
    for array in (weights, bias, counts):
        array[sources == UNKNOWN] = 0
    return replace(
        model,
        classes=classes,
        encoder=model.encoder.for_classes(sources),
        weights=weights,
        bias=bias,
        counts=counts,
        landmarks=model.landmarks and model.landmarks.for_classes(sources),
    )


def _averaged(model: "Model", features: Features, averaging: sparse.csc_array) -> Array:
    """averaging @ the encoded rows, a block of them at a time."""
    means = np.zeros((averaging.shape[0], model.weights.shape[1]), np.float32)
    for block in blocks(len(features), 1 << 14):
        part = averaging[:, block]
        touched = np.unique(part.indices)
        means[touched] += part[touched] @ model.encoder.encode(features[block]).vectors
    return means
