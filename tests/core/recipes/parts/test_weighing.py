"""The nearest rows' votes, and what a sum makes of its classes' sizes."""

import numpy as np
import pandas as pd

from manyclass import ManyClassClassifier, Model
from manyclass_core.model.encoders.nearest import Nearest
from manyclass_core.numerics.arrays import normalised
from manyclass_core.recipes.parts.sums import part_of, weights_of
from tests.core.fitting import blobs


def nearest_of(rows, classes):
    order = np.argsort(classes, kind="stable")
    starts = classes[order].searchsorted(np.arange(classes.max() + 2))
    return Nearest(normalised(rows[order]), starts, np.ones(1, "f4"))


def test_rows_that_repeat_each_other_do_not_outvote_a_nearer_one():
    axes = np.eye(16, dtype="f4")
    rows = np.vstack([axes[0], axes[1] + 0.01 * axes[4:], -axes[0]])
    nearest = nearest_of(rows, np.array([0, *[1] * 12, 2]))
    logits = nearest.logits(normalised(axes[:1] + 0.8 * axes[1]))[0]
    assert logits[0] > logits[1] > logits[2] == 0
    assert not nearest.logits(0 * axes[:1]).any()  # as for a missing image


def test_votes_do_not_jump_as_neighbours_come_and_go():
    rows, classes = blobs(500, 20, 8)
    path = np.linspace(rows[0], rows[1], 4000, dtype="f4")
    logits = nearest_of(rows, classes).logits(normalised(path))
    assert np.ptp(logits, axis=0).max() > 0.5 and np.abs(np.diff(logits, axis=0)).max() < 0.01


def orders(counts):
    y = np.repeat(np.arange(len(counts)), counts)
    random = np.random.default_rng(0)
    words = (y[:, None] + random.integers(4, size=(len(y), 3))) % len(counts)
    texts = [" ".join(f"w{word}" for word in own) for own in words]
    return pd.DataFrame({"text": texts, "price": y + random.normal(0, 2, len(y))}), y


def beyond_parts(model):
    """What each class's bias has that the parts did not give it, against the first class."""
    weights = weights_of(model.encoder)
    bias = model.bias - sum(weights[own] * part_of(model, own).bias for own in model.inputs.parts)
    return bias - bias[0]


def test_a_described_class_is_as_likely_as_a_usual_one_and_stays_so(tmp_path):
    X, y = orders([50] * 8)
    model = ManyClassClassifier(classes={8: "hose"}, n_jobs=1).fit(X, y).model_
    np.testing.assert_allclose(beyond_parts(model), [0] * 8 + [np.log(50)], atol=1e-4)
    model.save(tmp_path / "model")
    changed = Model.load(tmp_path / "model").rename_classes({1: 0}).add_classes(X[:1], [9])
    np.testing.assert_allclose(beyond_parts(changed), [0] * 7 + [np.log(50), 0], atol=1e-4)
    assert changed.add_classes(classes={10: "lamp"}).reading == model.reading != {}


def test_the_weight_of_sizes_is_not_stretched_to_smaller_ones_than_were_met():
    X, y = orders([30, 200, 60, 120, 40, 150])
    model = ManyClassClassifier(n_jobs=1).fit(X, y).model_
    one, five = beyond_parts(model.add_classes(X[:6], [6, 7, 7, 7, 7, 7]))[6:]
    assert abs(beyond_parts(model)[1]) > 0.01 and abs(one - five) < 1e-4
