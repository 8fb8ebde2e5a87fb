"""Changes to a model's list of classes, with no training run."""

import re
from dataclasses import replace

import numpy as np
from scipy import sparse

from manyclass_core.data.checks import listed
from manyclass_core.data.labels import UNKNOWN, WHOLE_FLOAT, as_strings, positions, union
from manyclass_core.data.rows import Features, Rows
from manyclass_core.errors import InputError
from manyclass_core.limits import check_size
from manyclass_core.model.model import Model
from manyclass_core.model.prototypes import Prototypes
from manyclass_core.numerics.arrays import Array, blocks
from manyclass_core.recipes.dense.enroller import Enroller, mass_of


def add_classes(model: Model, rows: Rows) -> Model:
    if rows.labels is None:
        raise InputError("the rows of new classes need labels")
    owners = rows.labels.codes.owners
    weights = np.ones(len(owners), np.float32) if rows.weights is None else rows.weights[owners]
    if not (used := weights > 0).any():
        raise InputError("there are no labelled rows to add classes from")
    owners, weights = owners[used], weights[used]
    present, codes = np.unique(rows.labels.codes.values[used], return_inverse=True)
    names, counts = rows.labels.names[present], np.bincount(codes).astype(np.float32)
    if len(known := model.classes[positions(model.classes, names) != UNKNOWN]):
        raise InputError(
            f"the model already has {listed(as_strings(known).tolist())}; remove those classes "
            "first, or continue the model with `train --init`"
        )
    check_spelling(model.classes, names)
    classes = union([model.classes, names])
    check_size(len(classes), 0)
    sources = positions(classes, model.classes)
    larger, fresh = _with_classes(model, classes, sources), np.flatnonzero(sources == UNKNOWN)
    places = fresh[positions(names, classes[fresh])]

    if model.kind == "dense":
        larger = _enrol_dense(model, larger, rows.features, owners, places[codes], weights)
    else:
        from manyclass_core.updating.sparse import enrol

        encoder, directions, bias = enrol(larger, rows.features, owners, places[codes], weights)
        larger = replace(larger, encoder=encoder, weights=directions, bias=bias)
    if not np.isfinite(larger.bias[places]).all():
        raise InputError("a row's features are too far from the training rows' to be used")
    larger.counts[places] = counts
    return larger


def remove_classes(model: Model, names: Array) -> Model:
    kept = positions(model.classes, names) == UNKNOWN
    if len(unknown := names[positions(names, model.classes[~kept]) == UNKNOWN]):
        raise InputError(f"the model has no class {listed(as_strings(unknown).tolist())}")
    if kept.sum() < 2:
        raise InputError("a model must keep at least two classes")
    return _with_classes(model, model.classes[kept], np.flatnonzero(kept))


def check_spelling(old: Array, names: Array) -> None:
    """Refuse names that write 7 as 7.0 where the old ones do not, or the other way round."""
    fresh = names[positions(names, old) == UNKNOWN]
    for whole, pointed in ((old, fresh), (fresh, old)):
        if len(fresh) and _all_like(WHOLE_FLOAT, pointed) and _all_like(r"-?\d+", whole):
            raise InputError(
                f"the model writes its labels like {str(old[0])!r}, but these rows like "
                f"{str(fresh[0])!r}, which would be another class; write them alike"
            )


def _all_like(pattern: str | re.Pattern[str], names: Array) -> bool:
    return all(re.fullmatch(pattern, str(name)) for name in names)


def _with_classes(model: Model, classes: Array, sources: Array) -> Model:
    """Class j was `sources[j]`. A new one, whose source is UNKNOWN, gets zeros."""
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
        prototypes=model.prototypes and model.prototypes.for_classes(sources),
    )


def _enrol_dense(
    old: Model, model: Model, features: Features, rows: Array, codes: Array, weights: Array
) -> Model:
    """`model` is `old` with zeros for the new classes, and is written to."""
    places, codes, counts = np.unique(codes, return_inverse=True, return_counts=True)
    shares = weights / np.bincount(codes, weights)[codes]
    averaging = sparse.csc_array((shares, (codes, rows)), (len(places), len(features)), np.float32)
    enroller = Enroller.of(old)
    with np.errstate(over="ignore", invalid="ignore"):
        taught = Prototypes(places, _averaged(old, features, averaging), counts.astype(np.float32))
        mass = model.counts.copy()
        # How few rows a class is enrolled from says nothing about how rare it is.
        mass[places] = np.maximum(counts, np.median(old.counts))
        mass = mass_of(old, mass)
        start = enroller.start(taught.means, taught.rows, mass[places])
    model.weights[places], model.bias[places] = start
    if model.prototypes is None or not np.isfinite(model.bias[places]).all():
        return model

    # These load Numba, which a closed-form model does without.
    from manyclass_core.training.split import Examples
    from manyclass_core.updating.rehearsal import Rehearsal

    assert isinstance(features, np.ndarray)
    rehearsal = Rehearsal(model, taught, mass, enroller.leeway, np.random.default_rng(0))
    fitted = rehearsal.fit(features, Examples(rows, places[codes], weights))
    model.weights[places], model.bias[places] = fitted
    return replace(model, prototypes=taught.joined(model.prototypes))


def _averaged(model: Model, features: Features, averaging: sparse.csc_array) -> Array:
    """averaging @ the encoded rows, a block of them at a time."""
    means = np.zeros((averaging.shape[0], model.weights.shape[1]), np.float32)
    for block in blocks(len(features), 1 << 14):
        part = averaging[:, block]
        touched = np.unique(part.indices)
        means[touched] += part[touched] @ model.encoder.encode(features[block]).vectors
    return means
