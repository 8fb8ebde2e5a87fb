"""The real recipes on a standing cluster."""

import re

import numpy as np
import pytest

from benchmarks import chaos
from manyclass import TrainingError, WorkerFiles
from manyclass_core.data.objects import as_rows
from manyclass_core.data.synthetic import demo_rows
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State
from manyclass_core.settings import Settings
from manyclass_server.coordination.coordinator import Timing
from manyclass_server.runs.checkpoint import Checkpoint
from manyclass_worker.data_folder import DataFolder
from manyclass_worker.holdings import Holdings
from tests.rig.relay import Relay


def dense_rows():
    return demo_rows(classes=150, rows=3000, width=48, test_rows=300)[0]


def text_rows():
    random = np.random.default_rng(0)
    labels = random.integers(30, size=900)
    texts = [
        " ".join(f"w{word}" for word in label + random.integers(9, size=4)) for label in labels
    ]
    return as_rows(texts, [f"class {label}" for label in labels])


@pytest.mark.timeout(600)
def test_random_kills_of_workers_and_server_do_not_change_the_model():
    rows, _ = demo_rows(classes=500, rows=10_000, width=48, test_rows=1)
    with chaos.Cluster() as cluster:
        assert chaos.same_model(*chaos.both_runs(cluster, rows, ["worker"] * 2 + ["server"], 0))


@pytest.mark.parametrize(
    ("rows", "settings"), [(dense_rows, Settings(projected_width=8)), (text_rows, Settings())]
)
def test_a_run_resumed_at_every_checkpoint_reaches_the_same_model(tmp_path, rows, settings):
    class Stop(Exception):
        pass

    def write_and_stop(state):
        checkpoint.write(checkpoint.snapshot(state))
        raise Stop

    shards = deal(rows(), 2)
    expected = run_in_process(State(settings, 2), shards)
    state, checkpoint, resumed = State(settings, 2), Checkpoint(tmp_path, "run"), 0
    while state.next:
        with pytest.raises(Stop):
            run_in_process(state, deal(rows(), 2), write_and_stop)
        state, resumed = checkpoint.read(), resumed + 1
    assert resumed > 3 and state.round == expected.round
    for name, array in expected.best.to_arrays().items():
        assert np.array_equal(state.best.to_arrays()[name], array), name


def test_byte_counts_agree_with_the_wire(rig):
    rig.server(timing=Timing())
    relay = rig.enter_context(Relay(rig.address))
    rig.worker("only", relay.address)
    traffic = rig.client().train(dense_rows(), shards=2).wait().communication
    assert traffic.bytes_down == pytest.approx(relay.down, rel=0.05)
    assert traffic.bytes_up == pytest.approx(relay.up, rel=0.05)


def test_sites_of_unlike_size_and_classes_are_scored_apart(rig, tmp_path):
    rows = dense_rows()
    labels = rows.labels.names[rows.labels.codes.values]
    rig.server()
    for name, own in (("large", labels < 60), ("small", labels >= 60)):
        (tmp_path / name).mkdir()
        np.savez(tmp_path / name / "train.npz", X=rows.features[own], y=labels[own])
        rig.worker(name, holdings=Holdings(folder=DataFolder(tmp_path / name)))
    status = rig.client().train(WorkerFiles("train.npz")).wait()
    assert (status.classes, status.communication.bytes_of_rows) == (150, 0)
    assert sorted(status.shard_rows) == [(labels >= 60).sum(), (labels < 60).sum()]
    assert [score.top1 > 0.5 for score in status.shard_scores] == [True, True]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_step_size_of_a_million_backs_off_or_fails_clearly(rig):
    rig.server()
    rig.worker("only")
    run = rig.client().train(dense_rows(), shards=2, step_size=1e6)
    try:
        assert np.isfinite(run.result().weights).all()
        assert run.status().valid_top1 > 0.5
    except TrainingError as error:
        assert re.search("NaN|diverged", str(error))
