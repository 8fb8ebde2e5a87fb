"""What runs do from 50,000 classes on, with that limit and those of size scaled down."""

import numpy as np
import pytest

from manyclass import WorkerRows
from manyclass_core import limits
from manyclass_core.data.objects import as_rows
from manyclass_core.engine import dealing, task
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State
from manyclass_core.recipes.dense import statistics
from manyclass_core.recipes.sparse import learner, schedule
from manyclass_core.settings import Settings
from manyclass_core.training import indexing, memory
from manyclass_worker.holdings import Holdings
from tests.core.fitting import blobs, fit, log_loss, restored, streaks, top1
from tests.core.recipes.sparse.corpus import topics

CLASSES = 1200
KINDS = {
    "text": lambda seed=0, each=8: topics(each * CLASSES, CLASSES, seed),
    "closed form": lambda seed=0, each=8: blobs(each * CLASSES, CLASSES, 32, 1.2, seed),
    "stages": lambda seed=0, each=8: streaks(3 * each * CLASSES, CLASSES, 16, seed),
}


@pytest.fixture
def scaled_down(monkeypatch):
    monkeypatch.setattr(limits, "MANY_CLASSES", 400)
    monkeypatch.setattr(task, "_WORTH_ASKING", 2000)
    monkeypatch.setattr(dealing, "_CLASSES_A_SHARD", 64)
    monkeypatch.setattr(statistics, "_ROUND_VALUES", 1 << 14)
    monkeypatch.setattr(statistics, "_ROWS_A_COLUMN", 100)
    monkeypatch.setattr(learner, "POOL", 256)
    monkeypatch.setattr(indexing, "_SHORTEST", 24)
    monkeypatch.setattr(schedule, "_WORK", 1000)


def said(run):
    return next(own.score for own in run.progress.milestones if own.name == run.progress.kept)


def same(model, other):
    arrays, others = model.to_arrays(), other.to_arrays()
    return arrays.keys() == others.keys() and all(
        np.array_equal(arrays[name], others[name]) for name in arrays
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_model_is_as_good_as_where_every_shard_holds_all(kind, monkeypatch, request):
    rows, test = KINDS[kind](), KINDS[kind](seed=1, each=2)
    monkeypatch.setattr(schedule, "_WORK", 1000)
    plain = fit(*rows, shards=4)
    request.getfixturevalue("scaled_down")
    many = fit(*rows, shards=4)
    assert many.progress.kept == plain.progress.kept
    assert top1(many.best, *test) > top1(plain.best, *test) - 0.015
    assert log_loss(many.best, *test) < log_loss(plain.best, *test) + 0.1
    assert said(many).top1 == pytest.approx(said(plain).top1, abs=0.06)


@pytest.mark.parametrize("kind", KINDS)
def test_workers_and_restarts_do_not_change_the_model(kind, rig, scaled_down):
    rows, checkpoints = as_rows(*KINDS[kind](each=4)), []
    whole = run_in_process(
        State(Settings(), 3), deal(rows, 3), lambda run: checkpoints.append(restored(run))
    )
    for checkpoint in checkpoints[len(checkpoints) // 2], checkpoints[-2]:
        assert same(run_in_process(checkpoint, deal(rows, 3)).best, whole.best)
    rig.server()
    rig.worker("one")
    rig.worker("two")
    assert same(rig.client().train(rows, shards=3).result(), whole.best)


@pytest.mark.parametrize("kind", ["text", "closed form"])
def test_rows_that_are_the_workers_own_are_validated_where_they_are(kind, rig, scaled_down):
    rows, test = as_rows(*KINDS[kind]()), KINDS[kind](seed=1, each=1)
    rig.server()
    rig.worker("site", holdings=Holdings(rows={"a": rows[::2], "b": rows[1::2]}))
    run = rig.client().train(WorkerRows("a", "b"))
    assert top1(run.result(), *test) > top1(fit(*KINDS[kind](), shards=2).best, *test) - 0.03
    assert not any(record.task.startswith("slices") for record in run.rounds())


def test_a_text_model_of_many_classes_goes_on_with_more(scaled_down):
    (X, y), test = KINDS["text"](), KINDS["text"](seed=1, each=1)
    old = fit(X[y < 900], y[y < 900], shards=2).best
    grown = fit(X[y >= 900], y[y >= 900], shards=2, init=old).best
    assert top1(grown, *test) > top1(fit(X, y, shards=2).best, *test) - 0.05


def test_class_weights_travel_once_to_validate_however_many_workers_there_are(
    rig, scaled_down, monkeypatch
):
    monkeypatch.setattr(statistics, "_ROUND_VALUES", 1 << 20)
    rows, moved = as_rows(*blobs(3 * 20_000, 20_000, 64)), []
    rig.server()
    for workers in (["one"], ["two", "three", "four"]):
        for name in workers:
            rig.worker(name)
        run = rig.client().train(rows, shards=4)
        run.wait()
        records = run.rounds()
        down = np.diff([0, *(record.communication.bytes_down for record in records)])
        moved.append(down[[record.task == "slices.score" for record in records]].sum())
    assert moved[0] > 2 * 20_000 * 64 and moved[1] < 1.5 * moved[0]


def test_small_classes_are_dealt_whole_and_large_ones_spread(scaled_down):
    texts, y = KINDS["text"](each=3)
    y = np.where(np.arange(len(y)) % 4, y, 0)
    shards = [shard.rows.labels for shard in deal(as_rows(texts, y), 4)]
    counts = np.array(
        [np.bincount(own.names[own.codes.values], minlength=CLASSES) for own in shards]
    )
    assert np.array_equal(counts.sum(axis=0), np.bincount(y, minlength=CLASSES))
    assert np.ptp(counts.sum(axis=1)) <= 1 and np.ptp(counts[:, 0]) <= 3
    assert np.count_nonzero(np.count_nonzero(counts[:, 1:], axis=0) > 1) <= 4


def test_the_spread_within_classes_is_found_when_only_every_other_class_shows_it(scaled_down):
    def skewed(seed):
        X, y = blobs(8 * CLASSES, CLASSES, 16, np.geomspace(0.1, 3, 16), seed)
        return X @ np.linalg.qr(np.random.default_rng(0).normal(size=(16, 16))).Q, y

    X, y = skewed(0)
    kept = (y % 2 == 1) | np.isin(np.arange(len(y)), np.unique(y, return_index=True)[1])
    assert top1(fit(X[kept], y[kept]).best, *skewed(1)) > 0.95


def test_a_run_with_room_for_its_closed_form_alone_ends_there_and_says_so(scaled_down, monkeypatch):
    monkeypatch.setattr(memory, "_SERVER_MODELS", 1e9)
    run = fit(*KINDS["stages"]())
    assert run.progress.kept == "closed form" and "For stages" in "".join(run.progress.notes)
