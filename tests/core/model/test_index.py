import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from manyclass_core.data.ragged import Ragged
from manyclass_core.errors import InputError
from manyclass_core.io.tensor_file import load_tensors, save_tensors
from manyclass_core.model import cores, searching, storage
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.model.index.sketches import Agreement
from manyclass_core.model.model import Model
from manyclass_core.model.quantised import QuantisedWeights
from tests.core.fitting import fit

CLASSES, WIDTH = 20_011, 100


def indexed(model, shortlist=400, bits=8):
    weights = QuantisedWeights.of(model.weights[:], bits)
    return replace(model, weights=weights.indexed(Agreement(len(weights), shortlist)))


def gallery(heat=1.0, spreads=1.0, noise=1.0):
    """A linear discriminant of Gaussian classes, and rows of them."""
    random = np.random.default_rng(0)
    means = (0.7 * spreads * random.standard_normal((CLASSES, WIDTH))).astype(np.float32)
    basis = np.linalg.qr(random.standard_normal((WIDTH, WIDTH)))[0].astype(np.float32)
    X = (means[:200] + noise * random.standard_normal((200, WIDTH))) @ basis.T
    encoder, bias = DenseEncoder(np.zeros(WIDTH), basis), -heat / 2 * np.vecdot(means, means)
    return Model(np.arange(CLASSES), encoder, heat * means, bias, np.ones(CLASSES, "f4")), X


@pytest.fixture(scope="module")
def model():
    return indexed(gallery()[0])


@pytest.fixture(scope="module")
def X():
    return gallery()[1]


@pytest.mark.parametrize("heat", [1, 0.4, 0.05], ids=["sure", "doubtful", "flat"])
def test_it_finds_the_best_class_and_its_probability(heat):
    plain, X = gallery(heat)
    model = indexed(plain)
    found, exact = model.predict(X), model.predict(X, exact=True)
    assert not np.array_equal(found.log_total, exact.log_total)
    assert (same := found.positions[:, 0] == exact.positions[:, 0]).mean() >= 0.98
    assert found.logits[same, 0] == pytest.approx(exact.logits[same, 0], abs=1e-3)
    assert abs((found.log_total - exact.log_total)[same].mean()) < 0.03
    assert np.abs(found.probabilities - exact.probabilities)[:, 0].mean() < 0.01


def test_coordinates_of_unlike_sizes_lose_neither_precision_nor_the_best_class():
    plain, X = gallery(spreads=np.geomspace(4, 0.01, WIDTH))
    model = indexed(plain)
    errors = np.asarray(model.weights) - plain.weights
    assert (errors.std(axis=0) < 0.015 * plain.weights.std(axis=0)).all()
    assert (model.top_k(X, 1)[0] == model.top_k(X, 1, exact=True)[0]).mean() >= 0.99


def test_a_rows_answer_is_the_same_to_the_bit_in_any_batch_on_any_threads(model, X, monkeypatch):
    whole = model.predict(X)
    monkeypatch.setattr(cores, "threads", lambda: 3)
    monkeypatch.setattr(searching, "_PART_BYTES", 1000)
    for rows in (slice(7, 8), slice(5, 8), slice(3, 70), slice(None, None, -7)):
        part = model.predict(np.asfortranarray(X[rows]))
        for name in ("positions", "logits", "rest", "probabilities"):
            assert np.array_equal(getattr(part, name), getattr(whole, name)[rows])


def test_probabilities_do_not_depend_on_a_small_k_and_a_large_k_scores_every_class(model, X):
    assert model.top_k(X, 1)[1] == pytest.approx(model.top_k(X, 8)[1][:, :1], rel=1e-5)
    labels, chances = indexed(gallery()[0], 100).top_k(X, 40)
    assert (np.diff(np.sort(labels)) > 0).all() and (np.diff(chances) <= 0).all()
    assert np.array_equal(model.top_k(X, 100)[1], model.top_k(X, 100, exact=True)[1])
    assert np.array_equal(model.without_index().top_k(X)[1], model.top_k(X, exact=True)[1])
    assert model.top_k(X[:0])[0].shape == (0, 5)


def test_more_candidates_than_expected_are_all_scored(model, X):
    rising = np.empty(CLASSES, np.float32)
    rising[model.weights.index.order] = np.arange(CLASSES)  # Every slot beats all before it.
    model = replace(model, bias=rising)
    assert np.array_equal(model.top_k(X[:5])[0], model.top_k(X[:5], exact=True)[0])


def test_equal_classes_share_the_probability(X):
    plain = gallery()[0]
    model = indexed(replace(plain, weights=0 * plain.weights, bias=0 * plain.bias))
    labels, chances = model.top_k(X[:2])
    assert len(set(labels[0])) == 5 and chances == pytest.approx(1 / CLASSES, rel=0.4)


@pytest.mark.slow
def test_a_processor_without_avx2_finds_the_same(model, X, tmp_path):
    model.save(tmp_path / "model")
    np.save(tmp_path / "X", X[:5])
    code = (
        "import numpy as np; from manyclass import Model;"
        "print(Model.load('model').top_k(np.load('X.npy'))[0].tolist())"
    )
    plain = os.environ | {"NUMBA_CPU_NAME": "generic"}
    said = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=plain, text=True)
    assert said.strip() == str(model.top_k(X[:5])[0].tolist())


@pytest.mark.parametrize("bits", [8, 16])
def test_the_file_is_small_and_answers_alike(X, bits, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_WORTH_COMPRESSING", 1000)
    (plain := gallery()[0]).save(tmp_path / "plain")
    (model := indexed(plain, bits=bits)).save(path := tmp_path / "model")
    assert path.stat().st_size < (bits + 7) / 32 * (tmp_path / "plain").stat().st_size
    for loaded in (Model.load(path), Model.load(path, mapped=True)):
        assert all(map(np.array_equal, loaded.top_k(X), model.top_k(X), strict=True))
    model.save(path, int8=True)
    assert Model.load(path).weights.bits == 8 and Model.load(path).searcher
    W, bias = model.to_linear()
    assert np.array_equal((X @ W.T + bias).argmax(axis=1), model.top_k(X, 1, True)[0][:, 0])


@pytest.mark.parametrize("name", ["quantised.index.signs", "quantised.scales", "zstd.bias"])
def test_a_file_whose_parts_do_not_fit_is_refused(model, name, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_WORTH_COMPRESSING", 1000)
    model.save(path := tmp_path / "model")
    arrays, metadata = load_tensors(path, mapped=False)
    save_tensors(path, arrays | {name: arrays[name][:-1]}, metadata)
    with pytest.raises(InputError, match="a damaged model"):
        Model.load(path)


def test_removing_classes_keeps_the_others_weights_and_the_index_while_it_helps(model, X):
    fewer = model.remove_classes(range(100))
    assert np.allclose(fewer.weights, model.weights[100:], atol=1e-6) and fewer.searcher
    assert (fewer.top_k(X[100:], 1)[0] == fewer.top_k(X[100:], 1, True)[0]).mean() >= 0.98
    assert model.remove_classes(range(15_000)).searcher is None


def test_text_is_ranked_with_its_sparse_term():
    letters = np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz"), (3000, 9))
    names = ["".join(name) for name in letters]
    model, typed = indexed(fit(names, range(3000)).best, 64), [name[1:] for name in names[:200]]
    assert model.searcher and model.encoder.term
    found, exact = model.predict(typed), model.predict(typed, exact=True)
    assert np.array_equal(found.labels[:, 0], exact.labels[:, 0])
    assert found.logits[:, 0] == pytest.approx(exact.logits[:, 0], abs=1e-3)
    assert np.array_equal(model.top_k(typed[9:10])[1], found.probabilities[9:10])
    larger = model.add_classes(["zebra crossing"], ["new"])
    assert larger.searcher and larger.top_k(["zebra"])[0][0, 0] == "new"


def test_a_remembered_class_is_scored_whatever_its_sketch():
    listed = Ragged.from_lengths(np.int32([4, 5, 6, 7]), [2, 0, 2])
    certain = Ragged.from_lengths(np.int32([5, 9, 1, 2]), [2, 1, 1])
    found, weights = searching._including(certain, listed, np.float32([1, 3, 1, 8]))
    assert found.values.tolist() == [9, 4, 5, 1, 2, 6, 7] and found.lengths.tolist() == [3, 1, 3]
    assert weights.tolist() == [1, 1, 3, 1, 1, 1, 8]
