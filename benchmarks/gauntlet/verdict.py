"""Sets the defaults against untuned baselines, on one draw."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, StandardScaler, normalize
from sklearn.svm import LinearSVC

from benchmarks.gauntlet.families import Draw
from manyclass import ManyClassClassifier

MOST_BEHIND = 0.03  # in top-1, the best baseline
MOST_MISJUDGED = 0.10  # the mean top probability, against top-1
ASKED, LEAST_REJECTED, MOST_REJECTED = 0.05, 0.02, 0.10
# With fewer rows that share a class, confidence and rejection can only be guesses.
_TELLING = 200
_MOST_FITTED_CLASSES = 400


@dataclass(frozen=True)
class Verdict:
    faults: list[str]
    behind: float
    figures: str


def judge(draw: Draw) -> Verdict:
    with warnings.catch_warnings(action="ignore"):
        best, name = max((right(labels, draw).mean(), name) for name, labels in baselines(draw))
    model = ManyClassClassifier(n_jobs=1).fit(draw.X, draw.y).model_
    found = model.predict(draw.test_X, 1)
    top1, confidence = right(found.labels[:, 0], draw).mean(), found.probabilities.mean()
    deserved = top1
    if found.tags is not None:  # Each tag has a probability of its own.
        confidence = np.concatenate(found.tag_probabilities).mean()
        deserved = np.concatenate([*map(np.take, draw.test_y, found.tags, strict=True)]).mean()
    faults = {"behind": top1 < best - MOST_BEHIND}
    figures = f"top-1 {top1:.3f}, {name} {best:.3f}, confidence {confidence:.2f}"
    if len(draw.y) - len(model.classes) >= _TELLING:
        rejected = model.rejecting(ASKED).predict(draw.test_X, 1).rejected.mean()
        faults["misjudged"] = abs(confidence - deserved) > MOST_MISJUDGED
        faults["rejection"] = not LEAST_REJECTED * (not draw.recurring) <= rejected <= MOST_REJECTED
        figures += f", rejected {rejected:.3f}"
    return Verdict([fault for fault, found in faults.items() if found], best - top1, figures)


def right(labels: np.ndarray, draw: Draw) -> np.ndarray:
    """Several labels a row come as a 0/1 matrix, and any of them counts."""
    y = draw.test_y
    return labels == y if y.ndim == 1 else y[np.arange(len(y)), labels]


def baselines(draw: Draw) -> Iterator[tuple[str, np.ndarray]]:
    """Each one's answers on the test rows."""
    X, y, test_X = draw.X, draw.y, draw.test_X
    classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    peers = {}
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True)
    words = make_union(TfidfVectorizer(sublinear_tf=True), letters)
    if hasattr(X, "columns"):
        features = make_column_transformer(
            (words, "text"),
            (OneHotEncoder(handle_unknown="ignore"), ["shop"]),
            (make_pipeline(SimpleImputer(strategy="median"), KBinsDiscretizer(30)), ["price"]),
            sparse_threshold=1,
        )
        X, test_X = (own.fillna({"text": ""}) for own in (X, test_X))
        X, test_X = features.fit_transform(X), features.transform(test_X)
    elif X.dtype == object:
        X, test_X = words.fit_transform(X), words.transform(test_X)
    if y.ndim == 2:
        each = OneVsRestClassifier(LogisticRegression(alpha=0.1 if sparse.issparse(X) else 100))
        yield "one-vs-rest", each.fit(X, y).predict_proba(test_X).argmax(axis=1)
        return
    if sparse.issparse(X):
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        peers["SVM"] = LinearSVC()
    else:
        X, test_X = X - X.mean(axis=0), test_X - X.mean(axis=0)
        peers["logistic"] = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300))
        if counts.min() > 1:
            peers["LDA"] = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
        if len(y) > 5 * X.shape[1] + len(classes):
            yield "plain LDA", LinearDiscriminantAnalysis().fit(X, y).predict(test_X)
    for name, peer in peers.items() if len(classes) <= _MOST_FITTED_CLASSES else ():
        yield name, peer.fit(X, y).predict(test_X)
    means = normalize(sparse.csr_array((np.ones(len(y)), (codes, np.arange(len(y))))) @ X)
    yield "nearest mean", classes[np.ravel((test_X @ means.T).argmax(axis=1))]
