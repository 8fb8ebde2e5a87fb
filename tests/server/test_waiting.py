"""Runs that lack a worker or a file: their time limits, and the runs behind them."""

import numpy as np
import pytest

from manyclass import TrainingError, WorkerFiles, WorkerRows
from manyclass_core.engine.task import perform
from manyclass_worker.data_folder import DataFolder
from manyclass_worker.holdings import Holdings
from tests.rig import toy
from tests.rig.rig import until

EVEN = Holdings(rows={"even": toy.ROWS[0::2]})
ODD = Holdings(rows={"odd": toy.ROWS[1::2]})


def ended(run):
    return until(lambda: (status := run.status()).ended and status, seconds=20)


def test_a_run_with_no_worker_fails_at_its_limit(rig):
    rig.server()
    run = toy.train(rig.client(), time_limit=0.6)
    assert ended(run).seconds >= 0.6
    with pytest.raises(TrainingError, match=r"limit of 0\.6 s passed while waiting for a worker"):
        run.result()


def test_a_run_that_loses_its_worker_ends_at_its_limit_with_its_best_model(rig):
    rig.server()
    worker = rig.worker("only")
    run = toy.train(rig.client(), first_move=toy.begin_endless, time_limit=1)
    until(lambda: run.status().round > 2)
    worker.stop()
    status = ended(run)
    assert status.state == "succeeded" and "while waiting for a worker" in status.reason
    assert run.result().weights.any()


def test_a_run_that_can_go_passes_one_that_then_carries_on_where_it_was(rig):
    rig.server()
    rig.worker("even", holdings=EVEN)
    passed = toy.train(rig.client(), data=WorkerRows("even", "odd"), shards=None)
    passing = toy.train(rig.client())
    assert ended(passing) and toy.reaches_the_undisturbed_model(passing)
    assert passed.status().reason == "waiting for a worker that can read odd"
    rig.worker("odd", holdings=ODD)
    assert toy.reaches_the_undisturbed_model(passed)
    assert passed.status().communication.pushes == 2 * toy.ROUNDS


def test_passed_runs_keep_their_limits_and_can_be_cancelled_while_another_trains(rig):
    rig.server()
    rig.worker("only")
    client = rig.client()
    patient = toy.train(client, data=WorkerRows("even"), shards=None)
    limited = toy.train(client, data=WorkerRows("odd"), shards=None, time_limit=1)
    endless = toy.train(client, first_move=toy.begin_endless)
    until(lambda: endless.status().round, seconds=20)
    assert client.status().run == endless.id
    assert ended(limited).reason.endswith("waiting for a worker that can read odd")
    assert (patient.status().state, patient.cancel().state) == ("waiting", "cancelled")
    rounds = endless.status().round
    until(lambda: endless.status().round > rounds)


def test_a_passed_run_whose_file_returns_queues_with_its_clock_stopped(rig, tmp_path):
    def leave_in_round_3(task, work):
        if work.round == 3:
            holder.stop()
        return perform(task, work)

    np.savez(
        tmp_path / "rare.npz",
        X=toy.ROWS.features,
        y=toy.ROWS.labels.names[toy.ROWS.labels.codes.values],
    )
    rig.server()
    rig.worker("bare")
    holdings = Holdings(uploads=False, folder=DataFolder(tmp_path))
    holder, client = rig.worker("holder", holdings=holdings, perform=leave_in_round_3), rig.client()
    passed = toy.train(client, data=WorkerFiles("rare.npz"))
    endless = toy.train(client, first_move=toy.begin_endless)
    until(lambda: endless.status().round, seconds=20)
    rig.worker("again", holdings=holdings)
    until(lambda: passed.status().reason == "behind 1 other run")
    seconds, later = passed.status().seconds, endless.status().seconds + 0.6
    until(lambda: endless.status().seconds > later)
    assert passed.status().seconds == seconds
    endless.cancel()
    assert toy.reaches_the_undisturbed_model(passed)
