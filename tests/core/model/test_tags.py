from functools import cache

import numpy as np
import pytest

from manyclass_core.data.objects import as_rows
from manyclass_core.model.model import Model
from manyclass_core.scoring.evaluation import Evaluation
from tests.core.fitting import blobs, fit, tagged
from tests.core.recipes.sparse.corpus import baskets, topics


def vectors(rows, classes, seed):
    return blobs(rows, classes, 32, seed=seed)


@cache
def trained(make):
    return fit(*tagged(make, 2000, 60), shards=2).best, *tagged(make, 2000, 60, seed=1)


def micro_f1(tags, truth):
    right = sum(len({*given} & {*true}) for given, true in zip(tags, truth, strict=True))
    return 2 * right / sum(map(len, [*tags, *truth]))


@pytest.mark.parametrize("make", [vectors, topics, baskets])
def test_tags_beat_any_fixed_number_of_labels_and_their_probabilities_are_calibrated(make):
    model, X, y = trained(make)
    found = model.predict(X)
    assert micro_f1(found.tags, y) > 0.03 + max(micro_f1(found.labels[:, :k], y) for k in (1, 2, 3))
    chances = np.concatenate(found.tag_probabilities)
    applies = np.concatenate([np.isin(*pair) for pair in zip(found.tags, y, strict=True)])
    for half in (chances <= np.median(chances), chances >= np.median(chances)):
        assert chances[half].mean() == pytest.approx(applies[half].mean(), abs=0.06)


def test_tags_do_not_depend_on_k_and_probabilities_keep_their_meaning(tmp_path):
    model, X, y = trained(topics)
    model.save(tmp_path / "model")
    one, every = model.predict(X[:50], 1), Model.load(tmp_path / "model").predict(X[:50], 60)
    assert every.probabilities.sum(axis=1) == pytest.approx(1, abs=1e-4)
    assert one.probabilities == pytest.approx(every.probabilities[:, :1], abs=1e-5)
    for tags, again, labels in zip(one.tags, every.tags, every.labels, strict=True):
        assert tags.tolist() == again.tolist() == labels[: len(tags)].tolist()
    assert model.rank(as_rows(X).features[:0]).tags == []
    (evaluation := Evaluation(model, at=[1])).add(as_rows(X, y))
    assert evaluation.scores()["micro_f1"] == pytest.approx(micro_f1(model.predict(X).tags, y))


@pytest.mark.parametrize("make", [vectors, topics])
def test_tags_outlive_changes_to_the_classes(make):
    model, X, y = trained(make)
    rows, labels = make(610, 61, seed=2)
    new = rows[labels == 60], labels[labels == 60]
    least = micro_f1(model.predict(X).tags, y) - 0.03
    for changed in (model.add_classes(*new), fit(*new, init=model).best, model.remove_classes(0)):
        assert micro_f1(changed.predict(X).tags, y) > least


def test_rows_too_few_to_validate_give_tags_too_and_single_labels_give_none():
    texts = ["red apple", "green pear", "red car", "green car"]
    labels = [["red", "fruit"], ["green", "fruit"], ["red", "car"], ["green", "car"]]
    assert {*fit(texts, labels).best.predict(["a red apple"]).tags[0]} == {"red", "fruit"}
    found = fit(texts, [own[:1] for own in labels]).best.predict(texts)
    assert found.tags is None and found.tag_probabilities is None
