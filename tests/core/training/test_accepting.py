import numpy as np
import pytest

from manyclass_core.data.descriptions import read_descriptions, with_descriptions
from manyclass_core.data.mixed import Mixed
from manyclass_core.data.objects import as_labels, as_rows
from manyclass_core.data.ragged import Strings
from manyclass_core.data.rows import Rows
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State
from manyclass_core.errors import InputError
from manyclass_core.model.acceptance import Acceptance
from manyclass_core.model.model import Model
from manyclass_core.settings import Settings
from tests.core.fitting import blobs, fit

TRAIN, TEST = blobs(3000, 30, 8), blobs(6000, 30, 8, seed=1)


@pytest.fixture(scope="module")
def model():
    return fit(*TRAIN, precision=0.9).best


def outcome(model, X, y):
    ranking = model.predict(X, 1)
    return ranking.accepted.mean(), (ranking.labels[:, 0] == y)[ranking.accepted].mean()


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_accepted_rows_are_right_as_often_as_asked_and_as_many_as_foretold(method):
    run = fit(*TRAIN, precision=0.9, method=method)
    coverage, precision = outcome(run.best, *TEST)
    assert 0.89 < precision < 0.96
    assert coverage == pytest.approx(foretold := run.best.acceptance.at(0.9)[1], abs=0.06)
    assert f"about {foretold:.0%} of new rows" in run.progress.notes[-1]


def test_a_precision_changes_no_weight_and_can_be_set_later(model, tmp_path):
    fit(*TRAIN).best.save(tmp_path / "plain")
    plain = Model.load(tmp_path / "plain")
    assert np.array_equal(plain.weights, model.weights)
    assert plain.accepting(0.9).threshold == model.threshold < model.accepting(0.95).threshold
    with pytest.raises(InputError, match="no precision"):
        _ = plain.predict(TEST[0]).accepted


def test_few_rows_vouch_for_less_than_many():
    def coverage(rows):
        cues = np.random.default_rng(0).normal(size=(rows, 2))
        return Acceptance.fit(cues, np.ones(rows), np.ones(rows)).at(0.99)[1]

    assert (coverage(30), coverage(3000)) == (0, 1)


def test_rows_of_classes_never_seen_are_allowed_for():
    random = np.random.default_rng(0)
    centres, y = random.normal(size=(20_000, 12)), random.zipf(1.25, 8000) % 20_000
    X = (centres[y] + 0.5 * random.normal(size=(len(y), 12))).astype(np.float32)
    run = fit(X[:3000], y[:3000], precision=0.95)
    assert np.isin(y[3000:], y[:3000], invert=True).mean() > 0.15
    coverage, precision = outcome(run.best, X[3000:], y[3000:])
    assert coverage > 0.3
    assert precision > 0.94
    assert "classes never seen" in run.progress.notes[-1]


@pytest.mark.parametrize("described", [False, True])
def test_a_described_class_is_not_taken_for_a_sign_of_unseen_ones(described):
    labels = [*(f"c{i % 3}" for i in range(90)), *(f"rare{i}" for i in range(30))]
    rows = as_rows([f"{label} item {i}" for i, label in enumerate(labels)], labels)
    names = {f"other{i}": f"other{i}" for i in range(50)}
    names |= {label: f"on {label}" for label in labels if described}
    rows = with_descriptions(rows, read_descriptions(names))
    note = run_in_process(State(Settings(precision=0.5), 1), deal(rows, 1)).progress.notes[-1]
    assert ("25% of rows being of classes never seen" in note) != described


def test_mixed_columns_are_measured_as_their_sum(model):
    def table(X, y):
        return Rows(Mixed(Strings.of([f"s{own % 2}" for own in y]), numbers=X), as_labels(y))

    run = run_in_process(State(Settings(precision=0.9), 1), deal(table(*TRAIN), 1))
    coverage, precision = outcome(run.best, table(*TEST), TEST[1])
    assert coverage > outcome(model, *TEST)[0]
    assert 0.88 < precision < 0.96


def test_a_precision_out_of_reach_accepts_nothing():
    run = fit(*blobs(1000, 30, 8, noise=4), precision=0.95)
    assert "0.95 is out of reach" in run.progress.notes[-1]
    assert not run.best.predict(TEST[0]).accepted.any()


def test_changed_classes_accept_nothing_until_they_are_measured_again(model):
    X, y = TEST
    for changed in model.remove_classes(range(10)), model.add_classes(X[:3] + 9, [77] * 3):
        assert not changed.predict(X).accepted.any()
        _, precision = outcome(changed.measured_on(X[:3000], y[:3000]), X[3000:], y[3000:])
        assert 0.87 < precision < 0.95


def test_rows_that_trained_do_not_measure_a_precision(model):
    with pytest.raises(InputError, match="did not train on are needed, not 0"):
        model.measured_on(*TRAIN)


def test_a_continued_model_keeps_its_precision_if_the_rows_can_measure_it(model):
    X, y = blobs(3000, 30, 8, seed=2)
    assert 0.88 < outcome(fit(X, y, init=model).best, *TEST)[1] < 0.95
    few = fit(X[y < 3], y[y < 3], init=model)
    assert not few.best.predict(X).accepted.any()
    assert "manyclass accept MODEL 0.9 --known" in few.progress.notes[-1]
