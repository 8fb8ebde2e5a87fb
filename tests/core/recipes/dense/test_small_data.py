"""Few rows, stray values and odd columns, and what the run says of its own scores."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from benchmarks.gauntlet.families import draw, each, gaussian
from tests.core.fitting import blobs, fit, top1


def kept_score(run):
    return next(own.score for own in run.progress.milestones if own.name == run.progress.kept)


def weeks(count, rows=1):
    """Rows of the same classes, whose noise is correlated; and test rows."""
    y = np.tile(each(120, rows), count)
    found = gaussian(np.random.default_rng(0), y, 48, 1 / np.arange(1, 49) ** 0.5)
    return list(zip(np.split(found.X, count), np.split(y, count), strict=True)), (
        found.test_X,
        found.test_y,
    )


def joined(parts):
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def test_three_rows_a_class_give_an_honest_summary_confidence_and_reject_rate():
    found = gaussian(np.random.default_rng(0), each(300, 3), 96)
    run = fit(found.X, found.y)
    right = top1(run.best, found.test_X, found.test_y)
    answers = run.best.rejecting(0.05).predict(found.test_X, 1)
    assert right > 0.75 and kept_score(run).top1 == pytest.approx(right, abs=0.04)
    assert answers.probabilities.mean() == pytest.approx(right, abs=0.04)
    assert 0.025 < answers.rejected.mean() < 0.08


def test_one_row_a_class_is_modest_about_noise_and_says_that_it_cannot_tell():
    random = np.random.default_rng(0)
    run = fit(random.normal(size=(300, 64)), np.arange(300))
    assert run.best.top_k(random.normal(size=(500, 64)), 1)[1].mean() < 0.2
    assert "Too few rows" in run.progress.notes[0]


def test_the_summary_estimates_the_share_of_rows_of_unseen_classes():
    random = np.random.default_rng(0)
    y = np.minimum(random.zipf(1.3, 4000), 5000)
    X = random.normal(size=(5001, 16))[y] + 0.3 * random.normal(size=(4000, 16))
    [note] = [note for note in fit(X[:2000], y[:2000]).progress.notes if "never seen" in note]
    said = int(note.partition("about ")[2].partition("%")[0]) / 100
    assert said == pytest.approx(np.isin(y[2000:], y[:2000], invert=True).mean(), abs=0.025)


def test_a_better_score_that_is_passed_over_gets_its_reason():
    passed_over = 0
    for seed in range(6):
        run = fit(*blobs(1500, 10, 6, seed=seed), valid=blobs(400, 10, 6, seed=9), seed=seed)
        better = (
            min(own.score.log_loss for own in run.progress.milestones) < kept_score(run).log_loss
        )
        assert better == any("too slight" in note for note in run.progress.notes)
        passed_over += better
    assert passed_over


def test_prediction_holds_a_stray_value_to_the_bounds_that_training_did():
    (X, y), (T, t) = blobs(5000, 50, 20), blobs(5000, 50, 20, seed=1)
    X[::100, 3], T[:, 3] = -9999, -9999
    model = fit(X, y).best
    assert top1(model, T, t) > 0.6
    weights, bias = model.to_linear()
    assert T.clip(*model.bounds) @ weights.T + bias == pytest.approx(model.logits(T), abs=1e-2)


@pytest.mark.parametrize("name", ["rare_flags", "skewed"])
def test_odd_columns_serve_every_class_as_they_do_in_logistic_regression(name):
    found = draw(name, 0, 1)
    scaled = StandardScaler().fit(found.X).transform
    peer = (
        LogisticRegression(max_iter=300).fit(scaled(found.X), found.y).predict(scaled(found.test_X))
    )
    ours = fit(found.X, found.y).best.top_k(found.test_X, 1)[0][:, 0]
    weights = 1 / np.bincount(found.test_y)[found.test_y]
    ours, peer = (np.average(own == found.test_y, weights=weights) for own in (ours, peer))
    assert ours > peer - 0.03


def test_continuing_on_old_and_new_rows_is_a_new_run_that_keeps_the_reject_rate():
    parts, _ = weeks(5)
    first = fit(*joined(parts[:4])).best.rejecting(0.05)
    continued, fresh = fit(*joined(parts), init=first), fit(*joined(parts))
    assert np.array_equal(continued.best.weights, fresh.best.weights)
    assert (continued.best.counts.sum(), continued.best.reject) == (600, 0.05)
    assert kept_score(continued) == kept_score(fresh)


def test_rows_that_a_model_has_learned_neither_count_again_nor_validate():
    parts, _ = weeks(5)
    first = fit(*joined(parts[:4])).best
    run = fit(*joined(parts[2:]), init=first)
    assert run.best.counts.sum() == 600 and kept_score(run).rows <= 120
    assert fit(*parts[0], init=first).best.weights is first.weights


def test_six_weeks_of_one_row_a_class_end_within_a_point_of_a_new_run():
    parts, test = weeks(8)
    first = model = fit(*joined(parts[:2])).best
    for week in parts[2:]:
        model = fit(*week, init=model).best
    assert top1(model, *test) > top1(fit(*joined(parts)).best, *test) - 0.01 > top1(first, *test)


def test_many_rows_of_most_classes_leave_the_others_known():
    (X, y), (T, t) = blobs(6700, 100, 32), blobs(2000, 100, 32, seed=1)
    first, more = fit(X[:1000], y[:1000]).best, np.flatnonzero(y[1000:] < 95) + 1000
    model = fit(X[more], y[more], init=first).best
    assert top1(model, T[t >= 95], t[t >= 95]) > top1(first, T[t >= 95], t[t >= 95]) - 0.05


@pytest.mark.parametrize("first", [2, 5])
def test_digits_added_one_class_at_a_time_come_within_three_points_of_a_new_run(first):
    X, y = load_digits(return_X_y=True)
    train, test = np.arange(len(y)) % 3 > 0, (X[::3], y[::3])
    model = fit(X[train & (y < first)], y[train & (y < first)]).best
    for digit in range(first, 10):
        model = model.add_classes(X[train & (y == digit)], y[train & (y == digit)])
    assert top1(model, *test) > top1(fit(X[train], y[train]).best, *test) - 0.03
