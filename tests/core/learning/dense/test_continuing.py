import numpy as np
import pytest

from manyclass_core.errors import InputError
from tests.core.learning.fitting import blobs, fit, streaks, top1


def only(X, y, chosen):
    return X[np.isin(y, chosen)], y[np.isin(y, chosen)]


def test_classes_match_by_name_and_absent_ones_survive():
    X, codes = blobs(900, 3, 10, noise=0.5)
    y = np.array(["a", "b", "c"])[codes]
    model = fit(*only(X[:300], y[:300], ["a", "c"])).best
    model = fit(X[300:600], y[300:600], init=model).best
    model = fit(*only(X[600:], y[600:], ["a", "b"]), init=model).best
    assert model.classes.tolist() == ["a", "b", "c"]
    assert top1(model, X, y) > 0.97


@pytest.mark.parametrize("make", [blobs, streaks])
@pytest.mark.parametrize("with_old_rows", [False, True])
def test_added_classes_come_close_to_a_full_retrain(make, with_old_rows):
    train, test = make(10_000, 100, 20), make(10_000, 100, 20, seed=1)
    old, new = np.arange(10, 100), np.arange(10)
    first = fit(*only(*train, old)).best
    continued = fit(*(train if with_old_rows else only(*train, new)), init=first).best
    retrained = fit(*train).best
    for classes, allowance in ((old, 0.015), (new, 0.06)):
        rows = only(*test, classes)
        assert top1(continued, *rows) > top1(retrained, *rows) - allowance


def test_one_new_row_of_one_new_class_is_enough():
    X, y = blobs(600, 6, 30, noise=0.3)
    first = fit(*only(X, y, range(5))).best
    assert top1(fit(X[y == 5][:1], [5], init=first).best, X, y) > 0.97


def test_rows_of_another_width_are_refused():
    first = fit(*blobs(60, 3, 5)).best
    with pytest.raises(InputError, match="takes 5 features, but rows have 6"):
        fit(*blobs(60, 3, 6), init=first)
