"""What continuing a model means, whatever its kind of rows."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from manyclass_core.errors import InputError
from tests.core.fitting import blobs, fit, top1
from tests.core.recipes.sparse.corpus import baskets, topics

OLD, NEW = np.arange(10, 50), np.arange(10)


def dense(rows, classes, seed=0):
    return blobs(rows, classes, 48, 1.6, seed)


every_kind = pytest.mark.parametrize("make", [dense, topics, baskets])


def only(X, y, chosen):
    return X[np.isin(y, chosen)], y[np.isin(y, chosen)]


@cache
def models(make):
    """Rows, test rows, a model of the old classes and one of all."""
    train = make(1500, 50)
    return train, make(3000, 50, seed=1), fit(*only(*train, OLD)).best, fit(*train).best


@every_kind
@pytest.mark.parametrize(
    "grow",
    [
        lambda first, train: fit(*train, init=first).best,
        lambda first, train: fit(*only(*train, range(30)), init=first).best,
        lambda first, train: fit(*only(*train, NEW), shards=3, init=first).best,
        lambda first, train: first.add_classes(*only(*train, NEW)),
    ],
    ids=["old and new rows", "some old rows", "new rows", "add_classes"],
)
def test_added_classes_come_close_to_a_full_retrain(make, grow):
    train, test, first, retrained = models(make)
    grown = grow(first, train)
    assert (grown.counts == retrained.counts).all()
    for classes, allowance in ((OLD, 0.03), (NEW, 0.08)):
        rows = only(*test, classes)
        assert top1(grown, *rows) > top1(retrained, *rows) - allowance


@every_kind
def test_rows_that_the_model_has_learned_never_validate_it(make):
    (X, y), (queries, truth), _, retrained = models(make)
    more, labels = make(1000, 50, seed=2)
    joined = np.concatenate if isinstance(X, np.ndarray) else sparse.vstack
    run = fit(joined([X[:1200], more]), np.r_[y[:1200], labels], init=retrained.rejecting(0.05))
    assert run.best.counts.sum() == pytest.approx(2500, abs=10)
    summary = next(own for own in run.progress.milestones if own.name == run.progress.kept)
    assert summary.score.top1 == pytest.approx(top1(run.best, queries, truth), abs=0.05)
    assert 0.02 < run.best.predict(queries).rejected.mean() < 0.1


@every_kind
def test_classes_match_by_name_and_absent_ones_survive(make):
    X, codes = make(900, 3)
    y = np.array(["a", "b", "c"])[codes]
    model = fit(*only(X[:300], y[:300], ["a", "c"])).best
    model = fit(X[300:600], y[300:600], init=model).best
    model = fit(*only(X[600:], y[600:], ["a", "b"]), init=model).best
    assert model.classes.tolist() == ["a", "b", "c"]
    assert top1(model, X, y) > 0.9


@every_kind
def test_a_balanced_model_stays_balanced(make):
    """Classes 0 and 9 are one and the same, but for their size."""

    def skewed(seed):
        X, y = make(2000, 4, seed)
        return X, np.where((y == 0) & (np.random.default_rng(seed).random(len(y)) < 0.15), 9, y)

    first = fit(*skewed(0), class_weight="balanced").best
    for rows in (skewed(1), only(*skewed(1), [0, 1])):
        model = fit(*rows, init=first).best
        labels, probabilities = model.top_k(only(*make(800, 4, 2), [0])[0], 5)
        assert probabilities[labels == 9].mean() > 0.5 * probabilities[labels == 0].mean()
        assert model.enrolment.balanced


def test_a_model_continued_from_plain_strings_still_reads_its_columns():
    X, y = topics(300, 3)
    first = fit(pd.DataFrame({"title": X[:150]}), y[:150]).best
    for model in (fit(X[150:], y[150:], init=first).best, first.add_classes(["new words"], [7])):
        assert model.columns == first.columns == ("title",)
        assert top1(model, pd.DataFrame({"note": "unread", "title": X}), y) > 0.9


@every_kind
def test_a_model_of_ten_classes_grows_to_two_thousand(make):
    train, test = make(6000, 2000), make(2000, 2000, seed=1)
    first, retrained = fit(*only(*train, NEW)).best, fit(*train).best
    grown = fit(*only(*train, range(10, 2000)), init=first).best
    assert grown.weights.shape == retrained.weights.shape
    assert top1(grown, *test) > top1(retrained, *test) - 0.03
    assert grown.top_k(test[0], 1)[1].mean() == pytest.approx(top1(grown, *test), abs=0.15)
    old = only(*make(20_000, 2000, seed=1), NEW)
    assert top1(grown, *old) > top1(retrained, *old) - 0.12


def test_one_row_of_words_never_seen_makes_a_class():
    _, test, first, _ = models(topics)
    for grown in (
        fit(["привет мир"], [77], init=first).best,
        first.add_classes(["привет мир"], [77]),
    ):
        assert top1(grown, ["Привет, мир!"], [77]) == 1
        assert top1(grown, *only(*test, OLD)) > top1(first, *only(*test, OLD)) - 0.005


@every_kind
def test_the_reject_rate_survives_rows_too_few_to_set_one(make):
    (X, y), test, first, _ = models(make)
    grown = fit(X[y == 0][:1], [0], init=first.rejecting(0.1)).best
    assert 0.03 < grown.predict(only(*test, OLD)[0]).rejected.mean() < 0.2


def test_a_text_model_refuses_sparse_rows():
    with pytest.raises(InputError, match="takes text rows"):
        fit(*baskets(50, 5), init=models(topics)[2])
