import numpy as np
import pytest

from manyclass_core.errors import InputError
from tests.core.fitting import blobs, fit, log_loss, streaks, top1

OLD, NEW = np.arange(10, 100), np.arange(10)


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


@pytest.fixture(scope="module", params=[blobs, streaks])
def grown(request):
    """Rows, test rows, a model of the old classes and one of all. Only streaks need training."""
    train, test = request.param(10_000, 100, 20), request.param(10_000, 100, 20, seed=1)
    first = fit(*only(*train, OLD)).best
    assert first.enrolment.trained == (request.param is streaks)
    return train, test, first, fit(*train).best


@pytest.mark.parametrize(
    "grow",
    [
        lambda first, train: first.add_classes(*only(*train, NEW)),
        lambda first, train: fit(*only(*train, NEW), init=first).best,
        lambda first, train: fit(*only(*train, NEW), shards=4, init=first).best,
        lambda first, train: fit(*only(*train, range(30)), init=first).best,
        lambda first, train: fit(*train, init=first).best,
    ],
    ids=["add_classes", "new rows", "four shards", "some old rows", "all rows"],
)
def test_added_classes_come_close_to_a_full_retrain(grown, grow):
    train, test, first, retrained = grown
    continued = grow(first, train)
    for classes, allowance in ((OLD, 0.015), (NEW, 0.06)):
        rows = only(*test, classes)
        assert top1(continued, *rows) > top1(retrained, *rows) - allowance


def test_classes_without_rows_stay_as_they_were_and_so_does_rejection(grown):
    train, _, first, _ = grown
    continued = fit(*only(*train, NEW), init=first.rejecting(0.1)).best
    if first.enrolment.trained:  # A closed form's basis is fitted anew, and moves all classes.
        assert (continued.weights[OLD] == first.weights).all()
        assert (continued.bias[OLD] == first.bias).all()
    assert (continued.familiarity.quantiles == first.familiarity.quantiles).all()
    assert continued.reject == 0.1


def test_old_classes_learn_from_rows_of_their_own_alone(grown):
    (X, y), test, first, _ = grown
    drift = np.random.default_rng(0).normal(size=20).astype(np.float32)
    X, y = only(X, y, [10, 11])
    continued = fit(X + drift, y, init=first).best
    X, y = only(*test, [10, 11])
    assert log_loss(continued, X + drift, y) < 0.7 * log_loss(first, X + drift, y)
    assert top1(continued, *only(*test, OLD)) > top1(first, *only(*test, OLD)) - 0.01


@pytest.mark.parametrize("others", [1, 4])
def test_rows_mostly_of_one_class_do_not_crowd_out_the_rest(grown, others):
    _, test, first, _ = grown
    X, y = only(*test, OLD)
    chosen = [np.flatnonzero(y == label)[: 100 if label == 10 else others] for label in OLD]
    chosen = np.concatenate([*chosen, *[chosen[0]] * 5])
    continued = fit(X[chosen], y[chosen], init=first).best
    assert top1(continued, X, y) > top1(first, X, y) - 0.01


def test_one_new_row_of_one_new_class_is_enough():
    X, y = blobs(600, 6, 30, noise=0.3)
    first = fit(*only(X, y, range(5))).best
    assert top1(fit(X[y == 5][:1], [5], init=first).best, X, y) > 0.97


def test_rows_of_another_width_are_refused():
    first = fit(*blobs(60, 3, 5)).best
    with pytest.raises(InputError, match="takes 5 features, but rows have 6"):
        fit(*blobs(60, 3, 6), init=first)
