"""Flags, codes and empty rows recur by nature, which must not be taken for copying."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from manyclass import ManyClassClassifier


def fit(X, y, **options):
    return ManyClassClassifier(n_jobs=1, **options).fit(X, y)


def rejected(classifier, X):
    return classifier.model_.rejecting(0.05).predict(X).rejected.mean()


def blobs(random, rows, classes, width, spread, shares=None):
    y = random.choice(classes, rows, p=shares)
    return random.normal(size=(classes, width))[y] + spread * random.normal(size=(rows, width)), y


@pytest.mark.parametrize("kind", ["flags", "names"])
def test_a_new_week_of_the_same_merchants_is_not_reduced_to_its_mistakes(kind):
    random = np.random.default_rng(0)
    keys = random.integers(100, size=8000)
    y = np.where(random.random(8000) < 0.05, random.integers(10, size=8000), keys % 10)
    names = np.array(["".join(random.choice(list("abcdefghik"), 9)) for _ in range(100)], object)
    X = (np.eye(100) if kind == "flags" else names)[keys]
    weekly = ManyClassClassifier(n_jobs=1, warm_start=True)
    for week in np.arange(6000).reshape(3, -1):
        weekly.fit(X[week], y[week])
    assert weekly.score(X[6000:], y[6000:]) > 0.93
    assert weekly.predict_proba(X[6000:]).max(axis=1).mean() > 0.85


def test_a_few_flags_are_learned_as_well_as_by_logistic_regression():
    random = np.random.default_rng(1)
    y = random.choice(4, 7000, p=[0.6, 0.2, 0.1, 0.1])
    X = 1.0 * (random.random((7000, 3)) < random.random((4, 3))[y])
    peer = LogisticRegression().fit(X[2000:], y[2000:]).score(X[:2000], y[:2000])
    assert fit(X[2000:], y[2000:]).score(X[:2000], y[:2000]) > peer - 0.015


@pytest.mark.parametrize("seed", [1, 4])
def test_a_crowd_of_empty_rows_is_not_turned_away(seed):
    random = np.random.default_rng(seed)
    X, y = blobs(random, 5000, 10, 20, 1, [0.05] * 9 + [0.55])
    X[random.random(5000) < 0.6] = 0
    assert rejected(fit(X[2000:], y[2000:]), X[:2000]) < 0.1


def test_balanced_weights_keep_the_reject_rate():
    shares = np.arange(1, 51) ** -1.5
    X, y = blobs(np.random.default_rng(1), 7000, 50, 20, 1.3, shares / shares.sum())
    assert rejected(fit(X[2000:], y[2000:], class_weight="balanced"), X[:2000]) < 0.1


def test_one_code_that_decides_the_class_is_found_beside_noise():
    X, y = blobs(np.random.default_rng(4), 3000, 10, 5, 2)
    X = np.column_stack([X, y])
    assert fit(X[2000:], y[2000:]).score(X[:2000], y[:2000]) > 0.98


def test_a_model_that_began_too_small_to_calibrate_is_calibrated_later():
    X, y = blobs(np.random.default_rng(0), 2240, 30, 20, 1.3)
    weekly = ManyClassClassifier(n_jobs=1, warm_start=True)
    for week in np.arange(2000, 2240).reshape(6, -1):
        weekly.fit(X[week], y[week])
    sureness = weekly.predict_proba(X[:2000]).max(axis=1).mean()
    assert sureness == pytest.approx(weekly.score(X[:2000], y[:2000]), abs=0.15)


def test_a_file_with_corrected_labels_replaces_what_was_learned_from_it():
    X, y = blobs(np.random.default_rng(0), 600, 10, 10, 1)
    classifier = fit(X, np.where(np.arange(600) < 60, 0, y), warm_start=True).fit(X, y)
    np.testing.assert_allclose(classifier.predict_proba(X), fit(X, y).predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("first", [0, 400])
def test_a_model_with_no_memory_of_its_rows_counts_each_once(first):
    y = np.arange(1000) % 50
    random = np.random.default_rng(0)
    X = random.normal(size=(50, 32))[y] + 3 * random.normal(size=(1000, 32))
    classifier = fit(X[:400], y[:400], warm_start=True)
    classifier.model_ = replace(classifier.model_, learned=None)
    assert classifier.fit(X[first:], y[first:]).model_.counts.sum() == 1000
