from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from manyclass_core.errors import InputError
from tests.core.fitting import blobs, fit

X, y = blobs(6000, 60, 24, seed=1)
KNOWN = y < 50


@pytest.fixture(scope="module")
def model():
    X, y = blobs(24_000, 60, 24)
    return fit(X[y < 50], y[y < 50]).best


def test_familiarity_tells_unknown_classes_better_than_probability(model):
    found = model.predict(X)
    by_probability = roc_auc_score(KNOWN, found.logits[:, 0] - found.log_total)
    assert roc_auc_score(KNOWN, found.familiarity) > max(by_probability, 0.9)


@pytest.mark.parametrize("rate", [0.05, 0.3])
def test_the_reject_rate_is_the_share_of_known_rows_turned_away(model, rate):
    assert not model.predict(X).rejected.any()
    assert model.rejecting(rate).predict(X[KNOWN]).rejected.mean() == pytest.approx(rate, rel=0.3)


def test_familiarity_does_not_depend_on_k(model):
    assert model.predict(X, 1).familiarity == pytest.approx(
        model.predict(X, 50).familiarity, abs=1e-4
    )


def test_rows_unlike_any_are_turned_away(model):
    strange = np.random.default_rng(0).normal(size=(500, 24)) * 30
    assert model.rejecting(0.05).predict(strange).rejected.mean() > 0.95


def test_known_rows_from_elsewhere_set_the_scale_anew(model):
    X, y = blobs(6000, 60, 24, noise=1.5, seed=2)
    X, y = X[y < 50], y[y < 50]
    assert model.rejecting(0.1).predict(X).rejected.mean() > 0.2
    adapted = model.familiar_with(X[::2], y[::2]).rejecting(0.1)
    assert adapted.predict(X[1::2]).rejected.mean() == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model: model.rejecting(1), "below 1"),
        (lambda model: replace(model, familiarity=None).rejecting(0.1), "too few validation rows"),
        (lambda model: model.familiar_with(X[:5], y[:5]), "20 rows of known classes"),
    ],
)
def test_a_rate_that_cannot_be_kept_is_refused(model, change, cause):
    with pytest.raises(InputError, match=cause):
        change(model)
