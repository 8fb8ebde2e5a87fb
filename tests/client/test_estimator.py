import pickle
from collections import deque
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from joblib import parallel_config
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from manyclass import InputError, ManyClassClassifier, estimator
from tests.core.fitting import blobs, streaks, tagged

TEXTS = ["ripe apple", "sweet pear", "apple and pear", "heavy hammer", "sharp saw", "a saw"]
KINDS = ["fruit"] * 3 + ["tool"] * 3

UNLIKE_COPIES = "A weight scales a row's loss, but its class still counts one row, not several."
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": UNLIKE_COPIES,
    "check_sample_weight_equivalence_on_sparse_data": UNLIKE_COPIES,
}


@parametrize_with_checks(
    [ManyClassClassifier()], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_digits_are_within_a_point_of_logistic_regression():
    X, y = load_digits(return_X_y=True)
    peer = make_pipeline(StandardScaler(), LogisticRegression())
    folds = StratifiedKFold(shuffle=True, random_state=0)
    ours = [cross_val_score(ManyClassClassifier(random_state=n), X, y, cv=folds) for n in range(3)]
    assert np.mean(ours) > cross_val_score(peer, X, y, cv=folds).mean() - 0.01


@pytest.mark.parametrize(
    "names", [[10, 9, -1], ["10", "9", "b"], [2.0, 11.0, 3.0], [True, False]], ids=str
)
def test_scores_follow_the_order_of_classes(names):
    X, codes = blobs(90, len(names), 8, noise=0.3)
    y = np.array(names)[codes]
    fitted = ManyClassClassifier().fit(X, y)
    assert fitted.classes_.tolist() == sorted(names)
    labels, probabilities = fitted.top_k(X, 2)
    assert labels.dtype == y.dtype
    assert (labels[:, 0] == y).all()
    assert (fitted.classes_[fitted.predict_proba(X).argmax(axis=1)] == y).all()
    assert probabilities[:, 0] == pytest.approx(fitted.predict_proba(X).max(axis=1), abs=1e-5)


@pytest.mark.parametrize("wrap", [list, np.array, pd.Series, lambda t: pd.DataFrame({"name": t})])
def test_text_needs_no_vectoriser(wrap):
    fitted = pickle.loads(pickle.dumps(ManyClassClassifier().fit(wrap(TEXTS), KINDS)))
    assert fitted.predict(wrap(["pears", "hammers"])).tolist() == ["fruit", "tool"]


def test_a_pipeline_can_give_sparse_rows():
    pipeline = make_pipeline(TfidfVectorizer(), ManyClassClassifier()).fit(TEXTS, KINDS)
    assert pipeline.predict(["pear", "hammer"]).tolist() == ["fruit", "tool"]


def test_a_dense_model_takes_sparse_rows_too():
    X, y = blobs(90, 3, 8, noise=0.3)
    assert ManyClassClassifier().fit(X, y).score(sparse.csr_array(X), y) == 1


def test_every_column_of_a_frame_is_a_feature():
    X, y = blobs(90, 3, 3, noise=0.1)
    frame = pd.DataFrame(X, columns=["id", "label", "weight"])
    model = ManyClassClassifier().fit(frame, y).model_
    assert model.columns == ("id", "label", "weight")
    assert (model.top_k(frame[["weight", "id", "label"]], 1)[0][:, 0] == y).all()


@pytest.mark.parametrize("place", [0, 3])
def test_a_frame_of_text_and_numbers_is_learned(place):
    X, y = blobs(90, 3, 3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    frame.insert(place, "colour", "red")
    assert ManyClassClassifier(n_jobs=1).fit(frame, y).score(frame, y) > 0.6


@pytest.mark.parametrize("missing", ["", None])
def test_a_missing_label_is_refused(missing):
    with pytest.raises(InputError, match="row 3 has no label"):
        ManyClassClassifier().fit(np.eye(3), ["a", "b", missing])


def test_sample_weights_move_the_boundary():
    X, y = blobs(2000, 2, 2, noise=2)
    plain, tilted = (ManyClassClassifier().fit(X, y, weights) for weights in (None, 1 + 9 * y))
    assert tilted.predict(X).mean() > plain.predict(X).mean() + 0.2


def test_a_warm_start_keeps_old_classes_and_adds_new_ones():
    X, y = blobs(300, 3, 8, noise=0.3)
    fitted = ManyClassClassifier(warm_start=True).fit(X[y > 0], y[y > 0]).fit(X[y == 0], y[y == 0])
    assert fitted.classes_.tolist() == [0, 1, 2]
    assert fitted.score(X, y) == 1


@pytest.mark.parametrize("backend", ["threading", pytest.param("loky", marks=pytest.mark.slow)])
def test_a_search_fits_several_models_at_once(backend):
    pipeline = make_pipeline(StandardScaler(), ManyClassClassifier(n_jobs=2))
    grid = {"manyclassclassifier__class_weight": [None, "balanced"]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise")
    with parallel_config(backend):
        assert search.fit(*blobs(200, 4, 8, noise=0.3)).best_score_ > 0.95


def test_a_small_fit_starts_no_process(monkeypatch):
    monkeypatch.setattr("manyclass.local_cluster.LocalCluster", None)
    assert ManyClassClassifier(n_jobs=4).fit(*blobs(90, 3, 8)).classes_.tolist() == [0, 1, 2]


def test_a_server_gives_the_model_that_this_process_would(cluster):
    X, y = streaks(2000, 20, 20)
    here, there = (
        ManyClassClassifier(shards=2, server=server, warm_start=True)
        .fit(X[y > 3], y[y > 3])
        .fit(X[y <= 3][:60], y[y <= 3][:60])
        for server in (None, cluster)
    )
    assert there.model_.enrolment.trained
    assert there.predict_proba(X) == pytest.approx(here.predict_proba(X), abs=1e-3)


@pytest.mark.slow
def test_a_large_fit_starts_its_own_workers(monkeypatch):
    monkeypatch.setattr(estimator, "SMALL_FIT", 0)
    monkeypatch.setattr(estimator, "run_in_process", None)
    X, y = blobs(300, 3, 8, noise=0.3)
    assert ManyClassClassifier(n_jobs=2).fit(X, y).score(X, y) == 1


def test_too_many_scores_are_refused_in_favour_of_top_k(monkeypatch):
    monkeypatch.setattr(estimator, "MAX_SCORES", 100)
    X, y = blobs(90, 3, 8, noise=0.3)
    fitted = ManyClassClassifier().fit(X, y)
    with pytest.raises(InputError, match="use top_k"):
        fitted.predict_proba(X)
    assert fitted.score(X, y) == 1


class Column(Sequence):
    """As Hugging Face gives a data set's column."""

    def __init__(self, values):
        self._values = values

    def __len__(self):
        return len(self._values)

    def __getitem__(self, at):
        return self._values[at]


@pytest.mark.parametrize(
    "wrap", [Column, deque, iter, pl.Series, pd.array, lambda own: pa.chunked_array([own])]
)
def test_any_sequence_trains(wrap):
    vectors = np.repeat(np.eye(2), 3, axis=0).tolist()
    for X in (TEXTS, vectors) if wrap is not pd.array else (TEXTS,):
        fitted = ManyClassClassifier().fit(wrap(X), wrap(KINDS))
        assert fitted.predict(wrap(X)).tolist() == KINDS
        assert fitted.score(wrap(X), wrap(KINDS)) == 1


@pytest.mark.parametrize("first", [3, 1234567890123456789])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda own: pd.Series(own, dtype="Int64"),
        lambda own: pd.Series(own, dtype="int64[pyarrow]"),
        lambda own: pd.Series(own, dtype="Int64").astype("category"),
        lambda own: pd.Series(own, dtype=object),
        pl.Series,
        pa.array,
    ],
)
def test_nullable_integers_stay_exact_integers(wrap, first):
    y = [first] * 3 + [first + 1] * 3
    fitted = ManyClassClassifier().fit(TEXTS, wrap(y))
    assert fitted.classes_.dtype.kind == "i" and fitted.predict(TEXTS).tolist() == y
    assert fitted.score(TEXTS, wrap(y[::-1])) == 0
    with pytest.raises(InputError, match="row 6 has no label"):
        fitted.fit(TEXTS, wrap([*y[:5], None]))


def test_indicators_give_classes_by_position_and_several_labels_are_refused():
    X, y = blobs(90, 4, 8, noise=0.3)
    fitted = ManyClassClassifier().fit(X, np.eye(4)[y])
    assert (fitted.predict(X) == y).all() and fitted.score(X, np.eye(4)[y]) == 1
    with pytest.raises(InputError, match="row 1 has several labels"):
        fitted.fit(TEXTS[:2], ["['fruit', 'new']", "['tool']"])


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_a_matrix_of_several_labels_a_row_is_predicted_as_one(wrap):
    X, y = tagged(partial(blobs, width=16, noise=0.5), 400, 6)
    Y = MultiLabelBinarizer(classes=range(7)).fit_transform(y)  # No row has the last.
    fitted = ManyClassClassifier().fit(X, wrap(Y))
    predicted, found = fitted.predict(X), fitted.model_.predict(X)
    assert sparse.issparse(predicted) == sparse.issparse(wrap(Y)) and fitted.score(X, wrap(Y)) > 0.8
    predicted = sparse.csr_array(predicted).toarray()
    assert ((fitted.decision_function(X) > 0) == predicted).all()
    for own, chances, tags, expected in zip(
        predicted, fitted.predict_proba(X), found.tags, found.tag_probabilities, strict=True
    ):
        assert np.flatnonzero(own).tolist() == sorted(tags)
        assert chances[tags] == pytest.approx(expected, abs=1e-5)


def test_missing_text_is_empty_and_printed_vectors_are_vectors():
    X = pd.Series([None, *TEXTS[1:]], dtype="string")
    assert ManyClassClassifier().fit(X, KINDS).predict(["hammer"]) == ["tool"]
    X, y = blobs(90, 3, 8, noise=0.3)
    assert ManyClassClassifier().fit(list(map(str, X)), y).score(X, y) == 1


def test_labels_that_may_be_several_are_one_since_no_other_reading_trains():
    y = ["a|b", "a", "b"]
    assert ManyClassClassifier().fit(np.eye(3), y).classes_.tolist() == sorted(y)
