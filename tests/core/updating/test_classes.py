from dataclasses import replace

import numpy as np
import pytest

from manyclass_core.errors import InputError
from manyclass_core.model.model import Model
from manyclass_core.model.prototypes import Prototypes
from tests.core.fitting import blobs, fit, log_loss, streaks, top1

TEXTS = {
    "fruit": ["ripe apple", "sweet pear", "apple and pear"],
    "tool": ["heavy hammer", "sharp saw", "hammer and saw"],
}


@pytest.fixture(scope="module", params=[blobs, streaks])
def case(request):
    """A model of the classes from 2 on, closed-form or trained, and rows of all classes."""
    X, y = request.param(3000, 30, 20)
    model = fit(X[y >= 2], y[y >= 2]).best
    assert (model.prototypes is not None) == (request.param is streaks)
    return model, *request.param(3000, 30, 20, seed=1)


def test_five_rows_enrol_a_class_and_leave_the_others_alone(case):
    model, X, y = case
    before = {name: array.copy() for name, array in model.to_arrays().items()}
    larger = model.add_classes(X[y == 0][:5], [0] * 5)
    assert larger.classes.tolist() == [0, *range(2, 30)]
    assert larger.counts[0] == 5
    assert top1(larger, X[y == 0][5:], 0) > 0.75
    assert top1(larger, X[y >= 2], y[y >= 2]) > top1(model, X[y >= 2], y[y >= 2]) - 0.01
    assert (larger.weights[1:] == model.weights).all()
    np.testing.assert_equal(model.to_arrays(), before)


def test_classes_added_one_by_one_through_int8_files_respect_each_other(case, tmp_path):
    model, X, y = case
    for label in (0, 1):
        model.save(tmp_path / "model", int8=True)
        model = Model.load(tmp_path / "model").add_classes(X[y == label][:50], [label] * 50)
    assert min(top1(model, X[y == label][50:], label) for label in (0, 1)) > 0.85


def test_rows_that_weigh_nothing_are_left_out(case):
    model, X, y = case
    own = X[y == 0][:5]
    weighed = model.add_classes(np.vstack([own, X[:2]]), [0] * 6 + [1], [1] * 5 + [0, 0])
    np.testing.assert_equal(weighed.to_arrays(), model.add_classes(own, [0] * 5).to_arrays())


def test_a_class_that_the_model_has_takes_in_its_new_rows(case):
    model, X, y = case
    moved = (X[y == 7] + X[y == 8]) / 2
    larger = model.add_classes(moved[:50], [7] * 50)
    assert larger.counts.sum() == model.counts.sum() + 50
    assert log_loss(larger, moved[50:], [7] * 50) < 0.7 * log_loss(model, moved[50:], [7] * 50)
    assert larger.add_classes(moved[:50], [7] * 50).counts.sum() == larger.counts.sum()


def test_a_named_class_joins_numbered_ones(case):
    model, X, y = case
    larger = model.add_classes(X[y == 0], ["new"] * 100)
    assert top1(larger, X[y == 0], "new") > 0.9
    assert top1(larger, X[y == 12], "12") > 0.9


def test_removing_classes_shares_their_probability_among_the_rest(case):
    model, X, _ = case
    smaller = model.remove_classes(["2", 17])
    assert smaller.classes.tolist() == [n for n in range(3, 30) if n != 17]
    assert smaller.logits(X) == pytest.approx(np.delete(model.logits(X), [0, 15], 1), abs=1e-4)


def test_a_removed_class_can_be_enrolled_again(case):
    model, X, y = case
    assert top1(model.remove_classes(9).add_classes(X[y == 9], y[y == 9]), X, y) > 0.88


def test_text_classes_come_and_go():
    pairs = [(text, label) for label, texts in TEXTS.items() for text in texts]
    model = fit(*map(list, zip(*pairs, strict=True))).best
    model = model.add_classes(["tabby cat", "small kitten"], ["pet", "pet"])
    assert top1(model, ["a kitten", "a pear", "a saw"], ["pet", "fruit", "tool"]) == 1
    assert top1(model.remove_classes("fruit"), ["a kitten", "a saw"], ["pet", "tool"]) == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model, X: model.add_classes(X[:2], ["0.0", "7.0"]), "write them alike"),
        (lambda model, X: model.add_classes(X[:2]), "need labels"),
        (lambda model, X: model.add_classes(X[:0], []), "no labelled rows"),
        (lambda model, X: model.add_classes(X[:1, :3], [0]), "takes 20 features, but rows have 3"),
        (lambda model, X: model.add_classes(["words"], [0]), "takes dense rows"),
        (lambda model, X: model.add_classes(X[:1] * 1e30, [0]), "times its usual ones"),
        (lambda model, X: replace(model, enrolment=None).add_classes(X[:1], [0]), "default method"),
        (lambda model, X: model.remove_classes([2, "02"]), "no class '02'"),
        (lambda model, X: model.remove_classes(range(3, 30)), "at least two"),
    ],
)
def test_a_change_that_cannot_be_made_is_refused(case, change, cause):
    with pytest.raises(InputError, match=cause):
        change(*case[:2])


def test_prototypes_are_few_and_stand_for_every_row():
    counts = (1 + 5000 // np.arange(1, 20_001))[::-1]
    classes, rows = Prototypes.choose(counts)
    assert len(classes) <= 1024
    assert rows.sum() == pytest.approx(counts.sum())
    assert (classes[0], rows[0]) == (19_999, 5001)


def test_joined_prototypes_average_a_class_by_its_rows():
    old = Prototypes(np.array([4, 7]), np.array([[0.0], [5.0]]), np.array([9.0, 2.0]))
    both = Prototypes(np.array([4]), np.array([[10.0]]), np.ones(1)).joined(old)
    assert (both.classes.tolist(), both.rows.tolist()) == ([4, 7], [10, 2])
    assert both.means.tolist() == [[1], [5]]
