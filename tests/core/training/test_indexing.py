import json
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from manyclass.cli.app import app
from manyclass_core import limits
from manyclass_core.training import indexing
from tests.core.fitting import blobs, fit, top1

CLASSES, WIDTH = 4000, 64


@pytest.fixture(scope="module", autouse=True)
def smaller_is_large():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "MANY_CLASSES", 2000)
        patch.setattr(indexing, "_SHORTEST", 40)
        yield


def rows(each, seed=0):
    return blobs(each * (CLASSES + 50), CLASSES + 50, WIDTH, 0.7, seed)


@pytest.fixture(scope="module")
def model():
    X, y = rows(4)
    return fit(X[y < CLASSES], y[y < CLASSES], shards=2).best


def test_training_measures_an_index_on_validation_rows_and_new_rows_bear_it_out(model):
    agreement, (X, y) = model.weights.agreement, rows(1, seed=1)
    assert agreement.rows >= 400 and agreement.other_best < 0.01 and agreement.missed <= 0.003
    found, exact = (model.predict(X[y < CLASSES], exact=exact) for exact in (False, True))
    assert (found.labels == exact.labels)[:, 0].mean() > 0.995
    assert np.abs(found.probabilities - exact.probabilities)[:, 0].mean() < 0.01
    assert np.abs(found.familiarity - exact.familiarity).mean() < 0.05


def test_an_index_that_would_lose_answers_or_cannot_be_measured_is_left_out():
    for each, noise, cause in ((3, 3.0, "none that is faster"), (1, 0.5, "100 validation rows")):
        run = fit(*blobs(each * 2000, 2000, 16, noise))
        assert run.best.searcher is None and cause in "".join(run.progress.notes)


def test_weights_keep_16_bits_where_8_would_blur_the_logits(model):
    assert model.weights.bits == 8
    means = np.random.default_rng(0).normal(size=(100, WIDTH)).astype(np.float32)
    assert [indexing._bits(means, reach) for reach in (50, 500)] == [8, 16]


def test_added_and_continued_classes_are_in_the_index(model):
    (X, y), (test, truth) = rows(4), rows(1, seed=1)
    new, asked = y >= CLASSES, truth >= CLASSES
    for larger in (model.add_classes(X[new], y[new]), fit(X[new], y[new], init=model).best):
        assert larger.searcher.index.classes == CLASSES + 50
        assert top1(larger, test[asked], truth[asked]) > 0.95
        assert top1(larger, test[~asked], truth[~asked]) > 0.98


def test_the_commands_show_the_agreement_and_can_score_every_class(model, tmp_path):
    def said(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout

    replace(model, bias=model.bias / 10).save(path := tmp_path / "model")
    np.save(data := tmp_path / "X.npy", X := rows(1)[0][:20] / 10)
    assert "% of " in said("inspect", path).partition("against --exact")[2]
    assert json.loads(said("inspect", path, "--json"))["index"] == vars(model.weights.agreement)
    for flags in ([], ["--exact"]):
        found = [json.loads(line) for line in said("predict", path, data, *flags).splitlines()]
        expected = model.load(path).top_k(X, exact=bool(flags))[1]
        assert np.array_equal(np.float32([row["probabilities"] for row in found]), expected)
    assert said("predict", path, data) != said("predict", path, data, "--exact")
