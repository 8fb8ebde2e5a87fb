import subprocess
import sys
import tracemalloc
from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import sparse, special
from threadpoolctl import threadpool_info, threadpool_limits

from manyclass_core.data.labels import UNKNOWN
from manyclass_core.data.ragged import Ragged
from manyclass_core.errors import InputError
from manyclass_core.model import ranking, shortlist
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.model.encoders.sparse_term import SparseTerm
from manyclass_core.model.encoders.term_logits import TermLogits


@pytest.fixture(params=["plain", "tiled"])
def either_path(request, monkeypatch):
    if request.param == "tiled":
        monkeypatch.setattr(ranking, "FEW_LOGITS", 0)
        monkeypatch.setattr(shortlist, "TILE_LOGITS", 1500)


def rows_of(count, width=12):
    return np.random.default_rng(1).normal(size=(count, width))


def reference_logits(model, X):
    return (X - model.encoder.centre) @ model.encoder.basis @ model.weights.T + model.bias


@pytest.mark.parametrize("k", [1, 5, 40, 211, 1000])
def test_ranking_matches_a_full_softmax(either_path, random_model, k):
    model, X = random_model(classes=211), rows_of(77)
    logs = special.log_softmax(reference_logits(model, X), axis=1)
    truth = Ragged.from_lengths(np.arange(77, dtype=np.int32), np.array([2, 0] + [1] * 75))
    found = model.rank(X, k, truth)
    expected = -np.sort(-logs)[:, :k]
    assert np.take_along_axis(logs, found.positions, 1) == pytest.approx(expected, abs=1e-4)
    assert found.probabilities == pytest.approx(np.exp(expected), abs=1e-5)
    assert found.true_log_probabilities == pytest.approx(logs[truth.owners, truth.values], abs=1e-4)


def test_ties_go_to_the_earlier_class(either_path, random_model):
    model = random_model(classes=300)
    bias = np.random.default_rng(2).integers(0, 40, 300).astype(np.float32)
    model = replace(model, weights=0 * model.weights, bias=bias)
    for k in (1, 3, 20):
        assert (model.rank(rows_of(40), k).positions == np.argsort(-bias, kind="stable")[:k]).all()


def test_an_encoders_sparse_term_counts(either_path, random_model):
    rows = sparse.random_array((40, 30), density=0.4, format="csr", dtype="f4", rng=0)
    sums = sparse.random_array((30, 90), density=0.2, format="csr", dtype="f4", rng=1)
    sums.data -= 0.2
    sizes = np.arange(90, dtype="f4")
    term = SparseTerm.empty(np.full(30, True), sizes, (20, -3, 2, 5)).plus(sums, sizes)
    trained = term.sums.copy()
    trained.data = np.random.default_rng(2).normal(size=trained.nnz).astype("f4")
    term, margins = replace(term, trained=trained.data), rows @ trained.toarray() / 2
    dense, sizes = term.sums.toarray(), sizes + 3
    mass = abs(sums).sum(axis=1)[:, None]
    match = rows @ (dense / np.sqrt(mass + 0.5)) / sizes**0.75
    evidence = rows @ (np.sign(dense) * np.log1p(10 * abs(dense) * sizes.mean() / sizes))
    evidence /= rows.sum(axis=1)[:, None]
    extra = 20 * match / (abs(match) + 0.02) - 3 * evidence
    extra += 2 * margins / (abs(margins) + 0.5) + 5 * margins.clip(0, 1) ** 3
    extra[np.arange(40), np.arange(40)] += 10

    @dataclass
    class ByRowNumber:
        def encode(self, features):
            chosen = features[:, 0].astype(int)
            sizes = 2 * np.diff(rows.indptr)[chosen]
            own = TermLogits(term, rows[chosen], sizes, Ragged.singles(chosen))
            return Encoded(features.astype(np.float32), own)

    model, X = replace(random_model(classes=90), encoder=ByRowNumber()), rows_of(40)
    X[:, 0] = np.arange(40)
    logits = X @ model.weights.T + model.bias + extra
    truth = extra.argmax(axis=1)
    found = model.rank(X, 3, Ragged(truth, np.arange(41)))
    assert (found.positions == np.argsort(-logits)[:, :3]).all()
    expected = special.log_softmax(logits, axis=1)[np.arange(40), truth]
    assert found.true_log_probabilities == pytest.approx(expected, abs=1e-3)


def test_a_very_confident_row_keeps_true_probabilities(either_path, random_model):
    model = random_model(classes=200_000)
    X = 300 * rows_of(1)
    _, five = model.top_k(X, 5)
    _, every = model.top_k(X, 200_000)
    assert ((every >= 0) & (every <= 1)).all()
    assert every.sum() == pytest.approx(1)
    assert five == pytest.approx(every[:, :5], rel=1e-6)


def test_an_unknown_class_has_no_probability(random_model):
    found = random_model().rank(rows_of(1), 1, Ragged(np.array([UNKNOWN]), np.arange(2)))
    assert found.true_log_probabilities.tolist() == [-np.inf]


def test_no_rows_give_no_answers(random_model):
    found = random_model().rank(rows_of(0), 3)
    assert found.probabilities.shape == (0, 3)
    assert found.familiarity.shape == (0,)


def test_rows_by_classes_is_never_held(random_model):
    model, X = random_model(classes=20_000), rows_of(2500)
    model.rank(X[:300])
    with threadpool_limits(2):
        before = threadpool_info()
        tracemalloc.start()
        found = model.rank(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert threadpool_info() == before
    assert peak < 2500 * 20_000 * 4 / 10
    assert (found.positions[::100, 0] == reference_logits(model, X[::100]).argmax(axis=1)).all()


@pytest.mark.parametrize(
    ("X", "k", "cause"),
    [
        (rows_of(2, width=5), 1, "takes 12 features, but rows have 5"),
        (rows_of(2), 0, "at least 1"),
        (np.outer([0, 1], np.full(12, 3e38)), 1, "row 2: .*too far"),
        (["some text"], 1, "takes dense rows"),
    ],
)
def test_rows_that_cannot_be_scored_are_refused(random_model, X, k, cause):
    with pytest.raises(InputError, match=cause):
        random_model().top_k(X, k)


def test_one_dense_row_is_scored_without_starting_numba(random_model, tmp_path):
    random_model(classes=20_000).save(tmp_path / "model")
    program = (
        "import sys, numpy; from manyclass import Model;"
        "Model.load(sys.argv[1]).top_k(numpy.ones((1, 12)));"
        "sys.exit(' '.join({'numba', 'scipy', 'grpc'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "model"], check=True)
