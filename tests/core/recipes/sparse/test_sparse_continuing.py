import numpy as np
import pytest

from manyclass_core.errors import InputError
from tests.core.fitting import fit, top1
from tests.core.recipes.sparse.corpus import baskets, topics

TRAIN, TEST = topics(2500, 50), topics(5000, 50, seed=1)
OLD, NEW = np.arange(10, 50), np.arange(10)


def only(X, y, chosen):
    return X[np.isin(y, chosen)], y[np.isin(y, chosen)]


@pytest.fixture(scope="module")
def first():
    return fit(*only(*TRAIN, OLD)).best


@pytest.fixture(scope="module")
def retrained():
    return fit(*TRAIN).best


@pytest.mark.parametrize(
    "grow",
    [
        lambda model: fit(*TRAIN, init=model).best,
        lambda model: fit(*only(*TRAIN, NEW), init=model).best,
        lambda model: model.add_classes(*only(*TRAIN, NEW)),
    ],
    ids=["with the old rows", "from their own rows", "with no training"],
)
def test_added_classes_come_close_to_a_full_retrain(first, retrained, grow):
    grown = grow(first)
    for classes, allowance in ((OLD, 0.03), (NEW, 0.08)):
        rows = only(*TEST, classes)
        assert top1(grown, *rows) > top1(retrained, *rows) - allowance


@pytest.mark.parametrize("make", [topics, baskets])
def test_classes_match_by_name_and_absent_ones_survive(make):
    X, codes = make(900, 3)
    y = np.array(["a", "b", "c"])[codes]
    model = fit(*only(X[:300], y[:300], ["a", "c"])).best
    model = fit(X[300:600], y[300:600], init=model).best
    model = fit(*only(X[600:], y[600:], ["a", "b"]), init=model).best
    assert model.classes.tolist() == ["a", "b", "c"]
    assert top1(model, X, y) > 0.9


def test_one_row_of_words_never_seen_makes_a_class(first):
    for grown in (
        fit(["привет мир"], [77], init=first).best,
        first.add_classes(["привет мир"], [77]),
    ):
        assert top1(grown, ["Привет, мир!"], [77]) == 1
        rows = only(*TEST, OLD)
        assert top1(grown, *rows) > top1(first, *rows) - 0.005


def test_the_reject_rate_survives_rows_too_few_to_set_one(first):
    grown = fit(["hello world"], [77], init=first.rejecting(0.1)).best
    assert 0.03 < grown.predict(only(*TEST, OLD)[0]).rejected.mean() < 0.2


def test_a_text_model_refuses_sparse_rows(first):
    with pytest.raises(InputError, match="takes text rows"):
        fit(*baskets(50, 5), init=first)
