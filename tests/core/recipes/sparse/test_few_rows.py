"""Names that recur, catalogues, and other data with few rows to a class."""

import re

import numpy as np
import pytest
from scipy import sparse

from tests.core.fitting import fit, top1
from tests.core.recipes.sparse.corpus import misspelt, names, phrases, topics


def confidence(model, X):
    return model.top_k(X, 1)[1].mean()


@pytest.mark.parametrize("form", ["names", "suffixed names", "one-hot rows"])
def test_a_name_that_was_seen_is_sure_and_familiar_and_another_is_not(form):
    random = np.random.default_rng(0)
    labels, picked = random.integers(10, size=700), random.integers(500, size=1500)

    def rows(chosen):
        if form == "one-hot rows":
            return sparse.eye_array(700, format="csr")[chosen]
        suffixes = [f" #{n}" for n in random.integers(10_000, size=len(chosen))]
        return phrases(700)[chosen] + (np.array(suffixes, object) if form != "names" else "")

    model = fit(rows(picked), labels[picked]).best.rejecting(0.05)
    seen, unseen = rows(picked[:500]), rows(np.arange(500, 700))
    assert top1(model, seen, labels[picked[:500]]) > 0.97
    assert confidence(model, seen) > 0.9 and confidence(model, unseen) < 0.6
    assert model.predict(seen).rejected.mean() < 0.06


@pytest.mark.parametrize("examples", [0, 3, 200])
def test_a_catalogue_is_matched_whatever_examples_come_with_it_and_in_any_order(examples):
    entries, random = phrases(1000), np.random.default_rng(0)
    y = random.permutation(np.r_[np.arange(1000), np.arange(examples)])
    X = np.where(np.isin(range(len(y)), np.unique(y, True)[1]), entries[y], misspelt(entries[y], 0))
    order, queries = random.permutation(len(y)), misspelt(entries, 1)
    model = fit(X[order], y[order]).best
    assert top1(model, queries, np.arange(1000)) > 0.92
    if examples > 100:
        assert confidence(model, queries) > 0.85


def test_one_row_a_class_gives_modest_probabilities():
    assert confidence(fit(phrases(600)[:300], np.arange(300)).best, phrases(600)[300:]) < 0.35


def test_few_texts_reject_what_was_asked_though_each_has_words_of_its_own():
    def texts(rows, seed):
        X, y = topics(rows, 10, seed)
        return X + " " + phrases(rows, seed, words=10**5), y

    model = fit(*texts(400, 1)).best.rejecting(0.05)
    assert 0.02 < model.predict(texts(2000, 2)[0]).rejected.mean() < 0.1


def test_training_rows_get_their_labels_back_however_alike_they_are():
    X = np.unique(phrases(600, words=40))
    y = np.random.default_rng(0).integers(200, size=len(X))
    model = fit(X[:-1], y[:-1]).best.add_classes(X[-1:], y[-1:])
    assert top1(model, X, y) == 1
    assert top1(model.remove_classes(np.unique(y[y < 100])), X[y >= 100], y[y >= 100]) == 1


def test_labels_that_often_contradict_each_other_are_not_taken_by_heart():
    random = np.random.default_rng(0)
    X = random.integers(2, size=(3000, 10))
    y = X[:, 0] ^ (random.random(3000) < 0.25)
    rows = np.where(X, phrases(20)[:10] + " ", phrases(20)[10:] + " ").sum(axis=1)
    assert top1(fit(rows[:1500], y[:1500]).best, rows[1500:], X[1500:, 0]) > 0.97


def test_the_summary_tells_how_many_new_rows_will_be_of_unseen_classes():
    X, y = names(3000, 8)
    random = np.random.default_rng(0)
    shares = random.exponential(size=3000)[y]
    chosen = random.choice(len(y), 1200, False, shares / shares.sum())
    unseen = shares[~np.isin(y, y[chosen])].sum() / shares.sum()
    [note] = (own for own in fit(X[chosen], y[chosen]).progress.notes if "never seen" in own)
    assert int(re.search(r"(\d+)%", note)[1]) == pytest.approx(100 * unseen, abs=6)


def test_a_large_catalogue_keeps_most_of_its_examples_to_train_on():
    entries = phrases(12_000)
    X, y = np.r_[entries, misspelt(entries[:1500], 0)], np.r_[:12_000, :1500]
    assert fit(X, y).progress.milestones[-1].score.rows in range(390, 411)
