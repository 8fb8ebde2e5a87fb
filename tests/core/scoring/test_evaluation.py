from dataclasses import replace

import numpy as np
import pytest

from manyclass_core.data.objects import as_rows
from manyclass_core.errors import InputError
from manyclass_core.scoring.evaluation import Evaluation
from tests.core.known_answers import model_of


def scores(model, probabilities, y, weights=None, block=1000, **choices):
    evaluation = Evaluation(model, **choices)
    rows = as_rows(np.log(probabilities), y, weights)
    for start in range(0, len(rows), block):
        evaluation.add(rows[start : start + block])
    return evaluation.scores()


def test_an_unseen_label_is_wrong_and_left_out_of_the_log_loss():
    found = scores(model_of("ab"), [[0.8, 0.2], [0.6, 0.4], [0.5, 0.5]], ["a", "c", None])
    assert (found["rows"], found["top1"], found["top5"]) == (2, 0.5, 0.5)
    assert (found["unseen_labels"], found["unlabelled_rows"]) == (1, 1)
    assert found["log_loss"] == pytest.approx(-np.log(0.8))
    assert found["calibration_error"] == pytest.approx((0.2 + 0.6) / 2)


def test_with_no_known_label_there_is_no_log_loss_and_with_no_label_no_score():
    found = scores(model_of("ab"), [[0.8, 0.2]], ["c"])
    assert (found["top1"], found["log_loss"], found["macro_accuracy"]) == (0, None, None)
    with pytest.raises(InputError, match="no labelled rows"):
        scores(model_of("ab"), [[0.8, 0.2]], [None])


def test_any_true_label_counts_and_precision_and_recall_count_them_all():
    ranked = [[0.4, 0.3, 0.2, 0.1]] * 2
    found = scores(model_of("abcd"), ranked, [["c", "a"], ["b", "d", "z"]], at=(1, 3))
    assert (found["top1"], found["unseen_labels"]) == (0.5, 0)
    assert found["precision_at"] == pytest.approx({"1": 1 / 2, "3": (2 / 3 + 1 / 3) / 2})
    assert found["recall_at"] == pytest.approx({"1": 1 / 4, "3": (1 + 1 / 3) / 2})
    assert found["macro_accuracy"] == 0.5  # a is in its row's top 2, and b in its row's top 3.
    assert found["calibration_error"] == pytest.approx(0.4 - (1 / 2 + 0) / 2)


def test_weighted_scores_over_blocks_agree_with_scikit_learn():
    from sklearn import metrics

    random = np.random.default_rng(0)
    p, weights = random.dirichlet(np.ones(9), 500), random.random(500)
    y = np.array([random.choice(9, p=row) for row in p])
    found = scores(model_of(range(9)), p, y, weights, block=64)
    expected = {
        "top1": metrics.accuracy_score(y, p.argmax(1), sample_weight=weights),
        "top5": metrics.top_k_accuracy_score(y, p, k=5, sample_weight=weights),
        "log_loss": metrics.log_loss(y, p, sample_weight=weights),
        "macro_accuracy": metrics.balanced_accuracy_score(y, p.argmax(1), sample_weight=weights),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_calibration_error_is_the_mean_gap_within_bins_of_confidence():
    p = [[0.9, 0.1]] * 2 + [[0.62, 0.38]] * 2
    found = scores(model_of("ab"), p, list("abaa"), block=1)
    assert found["calibration_error"] == pytest.approx((0.4 + 0.38) / 2)


def test_mistakes_are_broken_down_by_class_frequency_and_by_pair():
    model = replace(model_of("abc"), counts=np.array([1000, 9, 2], np.float32))
    found = scores(model, [[0.6, 0.3, 0.1]] * 4 + [[0.1, 0.6, 0.3]], list("accbb"), block=2)
    bands = [tuple(band.values()) for band in found["by_frequency"]]
    assert bands == [(2, 9, 2, 4, 0.25), (1000, None, 1, 1, 1.0)]
    assert found["most_confused"] == [
        {"label": "c", "predicted": "a", "rows": 2},
        {"label": "b", "predicted": "a", "rows": 1},
    ]


def test_rejection_counts_unseen_rows_caught_and_known_rows_turned_away():
    p = [[0.55, 0.45], [0.99, 0.01], [0.55, 0.45], [0.55, 0.45], [0.99, 0.01], [0.55, 0.45]]
    found = scores(model_of("ab").rejecting(0.3), p, [*"aazzz", None])["rejection"]
    assert (found["unseen_caught"], found["unseen_rows"]) == (2, 3)
    assert (found["known_turned_away"], found["known_rows"]) == (1, 2)
    assert "rejection" not in scores(model_of("ab"), p, [*"aazzz", None])
