"""Texts, categories, numbers and vectors in one model."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.gauntlet.families import grid_table
from manyclass import InputError, ManyClassClassifier, Model
from manyclass_core.data.objects import as_rows
from manyclass_core.data.options import ReadOptions
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State
from manyclass_core.recipes.parts.sums import part_of
from manyclass_core.settings import Settings
from tests.core.fitting import blobs, fit, restored, top1


def table(rows, seed=0):
    """Twelve classes: two texts, by two shops, by three ranges of a skewed price."""
    random = np.random.default_rng(seed)
    text, shop, span = (random.integers(count, size=rows) for count in (2, 2, 3))
    columns = {
        "text": np.array(["red shirt", "steel knife"])[text],
        "shop": pd.Categorical(shop),
        "price": 10.0 ** (span + 0.1 + 0.8 * random.random(rows)),
    }
    return pd.DataFrame(columns), 6 * text + 3 * shop + span


def rows_of(X, y):
    return as_rows(X, y, columns=list(X))


@pytest.fixture(scope="module")
def model():
    return fit(rows_of(*table(600)), None, shards=2).best


def test_a_class_may_be_a_text_a_category_and_a_range_together():
    draw = grid_table(np.random.default_rng(0), rows=8000)
    classifier = ManyClassClassifier(n_jobs=1).fit(draw.X, draw.y)
    assert len(classifier.classes_) == 125
    assert classifier.score(draw.test_X, draw.test_y) >= 0.95


def test_a_missing_cell_or_a_new_category_leaves_what_the_others_tell(model):
    X, y = table(300, seed=1)
    for column, told in (("text", lambda y: y % 6), ("price", lambda y: y // 3)):
        labels, chances = model.top_k(X.assign(**{column: None}), 1)
        assert np.mean(told(labels[:, 0]) == told(y)) > 0.9
    labels, chances = model.top_k(X.assign(shop="a new one"), 1)
    assert np.mean((labels[:, 0] // 6 == y // 6) & (labels[:, 0] % 3 == y % 3)) > 0.9
    assert chances.mean() < model.top_k(X, 1)[1].mean() - 0.1


def test_a_category_is_the_same_however_a_table_types_it(model):
    X = table(20, seed=1)[0]
    spelt = [X.shop.astype(float), X.shop.astype(str), " " + X.shop.astype(float).astype(str)]
    for shop in spelt:
        np.testing.assert_array_equal(model.top_k(X.assign(shop=shop))[1], model.top_k(X)[1])


def test_a_vector_may_be_missing_but_may_not_hold_nan():
    vectors, y = blobs(400, 4, 6, noise=0.3)
    X = pd.DataFrame({"text": np.where(y < 2, "low", "high"), "vector": list(vectors)})
    X.loc[::10, "vector"] = None
    model = fit(rows_of(X, y), None).best
    assert top1(model, X[1::10], y[1::10]) == 1
    assert (model.top_k(X[::10], 1)[0][:, 0] // 2 == y[::10] // 2).all()
    vectors[2, 3] = np.nan
    with pytest.raises(InputError, match="row 3, column 'vector': nan is not a finite number"):
        model.top_k(X.assign(vector=list(vectors)))


def test_a_part_of_noise_costs_next_to_nothing():
    def noisy(seed):
        vectors, y = blobs(600, 20, 8, seed=seed)
        words = np.random.default_rng(seed).integers(50, size=(600, 4))
        texts = [" ".join(f"w{word}" for word in own) for own in words]
        return pd.DataFrame({"text": texts, "vector": list(vectors)}), vectors, y

    (X, vectors, y), (new_X, new_vectors, new_y) = noisy(0), noisy(1)
    alone = top1(fit(vectors, y).best, new_vectors, new_y)
    assert top1(fit(rows_of(X, y), None).best, new_X, new_y) > alone - 0.015


def test_the_logits_are_the_weighted_sum_of_the_parts(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = Model.load(tmp_path / "model")
    rows, total = as_rows(table(20, seed=1)[0], options=loaded.read_options()).features, 0
    for name, part in loaded.encoder.parts.items():
        logits = part_of(loaded, name).logits(loaded.inputs.of(name, rows))
        total += part.weight * logits
    assert np.ptp(model.logits(rows) - total) < 1e-3


def test_a_run_resumed_from_a_checkpoint_gives_the_same_model():
    rows, checkpoints = rows_of(*table(150)), []
    run = run_in_process(
        State(Settings(), 2), deal(rows, 2), lambda run: checkpoints.append(restored(run))
    )
    whole = run.best.to_arrays()
    for checkpoint in checkpoints[3 :: len(checkpoints) // 3]:
        resumed = run_in_process(checkpoint, deal(rows, 2)).best.to_arrays()
        assert all(np.array_equal(resumed[name], whole[name]) for name in whole)
    # A run that is stopped there keeps a model of the same rows.
    assert all(own.best.top_k(table(2)[0], 1)[0].shape == (2, 1) for own in checkpoints[5:])


@pytest.mark.parametrize("how", ["add_classes", "init", "init on all rows"])
def test_a_model_takes_new_classes_and_keeps_its_old_ones(how):
    (X, y), (new_X, new_y) = table(600), table(400, seed=1)
    old = fit(rows_of(X[y != 4], y[y != 4]), None).best.rejecting(0.05)
    if how == "add_classes":
        model = old.add_classes(X[y == 4], y[y == 4])
    else:
        chosen = (y == 4) | (how == "init on all rows")
        model = fit(rows_of(X[chosen], y[chosen]), None, init=old).best
    assert top1(model, new_X[new_y == 4], 4) > 0.85
    assert top1(model, new_X, new_y) > 0.95
    assert model.reject == 0.05 and model.counts.sum() == 600
    assert top1(model.remove_classes([0, 1, 2]), new_X[new_y > 2], new_y[new_y > 2]) > 0.95


def test_rows_of_other_columns_are_refused(model):
    X, y = table(50)
    with pytest.raises(InputError, match="takes text, categories, numbers, but these rows are"):
        model.top_k(["red shirt"])
    with pytest.raises(InputError, match="the model takes text, categories, numbers and no enc"):
        fit(as_rows(X, y, options=ReadOptions(uses={"shop": "category"})), None, init=model)
    with pytest.raises(InputError, match="the model takes text, categories, numbers and no enc"):
        fit(X.text.tolist(), y, init=model)


def test_a_described_class_needs_no_row():
    X, y = table(300)
    classes = {12: "woollen scarf", 0: "a cheap red shirt"}
    classifier = ManyClassClassifier(classes=classes).fit(X, y)
    assert np.mean(classifier.predict(X.assign(text="scarf, woollen")) == 12) > 0.6
    assert (classifier.predict(X.assign(text="scarf, woollen", price=None)) == 12).all()
    larger = classifier.model_.add_classes(classes={13: "garden hose"})
    assert top1(larger, X.assign(text="a hose for the garden", price=None), 13) == 1
    with pytest.raises(InputError, match="descriptions of classes need rows with text"):
        ManyClassClassifier(classes=classes).fit(X[["price"]], y)
    with pytest.raises(InputError, match="classes: row 2: the description is empty"):
        classifier.model_.add_classes(classes={13: "garden hose", 14: ""})
