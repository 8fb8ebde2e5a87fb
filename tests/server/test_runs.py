"""A run's life on a standing server, through the SDK."""

from dataclasses import replace

import numpy as np
import pytest

from manyclass import InputError, Model, TrainingError, UnknownRunError
from manyclass_core.engine.plan import transition
from manyclass_core.engine.task import perform
from tests.rig import toy
from tests.rig.rig import until


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_the_number_of_workers_does_not_change_the_model(rig, workers):
    rig.server()
    for index in range(workers):
        rig.worker(f"worker-{index}")
    assert toy.reaches_the_undisturbed_model(toy.train(rig.client(), shards=4))


def test_a_worker_pulls_once_a_round_and_pushes_once_a_shard(rig):
    rig.server()
    rig.worker("only")
    run = toy.train(rig.client(), shards=3)
    traffic = run.wait().communication
    assert (traffic.rounds, traffic.pulls, traffic.pushes) == (8, 8, 24)
    assert traffic.bytes_of_rows > toy.ROWS.features.nbytes
    model_bytes = 4 * toy.CLASSES * toy.WIDTH
    assert model_bytes < traffic.bytes_down - traffic.bytes_of_rows < 3 * model_bytes
    rounds = run.rounds()
    assert rounds[0].holders == ["only"] * 3
    assert [record.round for record in rounds] == list(range(1, 9))
    assert [record.stage for record in rounds] == [1, 1, 2, 2, 3, 3, 4, 4]
    assert [record.workers["only"].rows for record in rounds[:3]] == [12, 12, 15]


def test_a_late_worker_takes_its_share_of_the_shards(rig):
    rig.server()
    rig.worker("early")
    client = rig.client()
    run = toy.train(client, shards=4, first_move=toy.begin_endless)
    until(lambda: run.status().round)
    rig.worker("late")
    until(lambda: [len(worker.shards) for worker in client.workers()] == [2, 2])


def test_runs_queue_and_are_listed_newest_first(rig):
    rig.server()
    client = rig.client()
    first, second, third = (toy.train(client, name=name) for name in ("a", "b", "c"))
    until(lambda: first.status().state == "waiting")
    assert (third.status().state, third.status().reason) == ("queued", "behind 2 other runs")
    assert (client.status().run, client.status().queued) == (first.id, 2)
    assert second.cancel().state == "cancelled"
    rig.worker("only")
    third.wait()
    listed = [(run.name, run.state) for run in client.runs()]
    assert listed == [("c", "succeeded"), ("b", "cancelled"), ("a", "succeeded")]
    with pytest.raises(TrainingError, match="has no model"):
        second.result()


def test_a_cancelled_run_keeps_its_best_model(rig, tmp_path):
    rig.server()
    rig.worker("only")
    run = toy.train(rig.client(), first_move=toy.begin_endless)
    until(lambda: run.status().round >= 2)
    with pytest.raises(InputError, match="cancel it first"):
        run.delete()
    assert run.cancel().has_model
    run.download(tmp_path / "model")
    assert Model.load(tmp_path / "model").weights.any()
    assert toy.reaches_the_undisturbed_model(toy.train(rig.client()))


def test_a_run_outlives_its_client_and_its_server(rig):
    rig.server()
    with rig.client() as client:
        id = toy.train(client).id
    rig.worker("only")
    before = rig.client().run(id).wait()
    rig.running.close()
    rig.server()
    run = rig.client().run(id)
    assert run.status() == before
    assert toy.reaches_the_undisturbed_model(run)
    assert len(rig.store.rounds(id)) == toy.ROUNDS


def test_only_the_model_stays_on_disk_and_only_until_it_is_deleted(rig):
    rig.server()
    rig.worker("only")
    client = rig.client()
    run = toy.train(client)
    run.wait()
    assert [path.name for path in (rig.state / "runs" / run.id).iterdir()] == ["model.safetensors"]
    run.delete()
    assert not any((rig.state / "runs").iterdir())
    until(lambda: not any((rig.state / "scratch").iterdir()))
    assert client.runs() == []
    with pytest.raises(UnknownRunError):
        client.run(run.id)


def test_bad_input_on_a_worker_ends_the_run_at_once(rig):
    tries = []

    def refuse(task, work):
        tries.append(work.shard.index)
        raise InputError("row 7 is not a number")

    rig.server()
    rig.worker("only", perform=refuse)
    with pytest.raises(InputError, match=r"^row 7 is not a number$"):
        toy.train(rig.client()).result()
    assert tries == [0]


@pytest.mark.parametrize("letter", "字😀%")
def test_a_long_error_arrives_shortened_with_its_place_and_its_cause(rig, letter):
    def refuse(task, work):
        raise InputError(f"row 7: {letter * 1950} is not a number")

    rig.server()
    with pytest.raises(UnknownRunError, match=f"^there is no run '{letter}+ … {letter}+'$"):
        rig.client().run(letter * 9000)
    rig.worker("only", perform=refuse)
    run = toy.train(rig.client())
    with pytest.raises(InputError, match=f"^row 7: {letter}.* is not a number$"):
        run.wait()
    with pytest.raises(TrainingError, match=f"has no model: row 7: {letter}.* is not a number$"):
        run.download(rig.state / "model")


@transition("test.double_the_model")
def double_the_model(run, state):
    yield from ()
    run.best = replace(run.init, weights=2 * run.init.weights)


def test_a_model_to_continue_survives_a_restart_in_the_queue(rig):
    rig.server()
    worker = rig.worker("first")
    client = rig.client()
    model = toy.train(client).result()
    worker.stop()
    toy.train(client)
    run = toy.train(client, first_move=double_the_model, init=model)
    rig.running.close()
    rig.server()
    rig.worker("second")
    assert np.array_equal(run.result().weights, 2 * model.weights)


def test_validation_rows_are_dealt_like_training_rows(rig):
    seen = {}

    def spy(task, work):
        seen[work.shard.index] = work.shard.valid.features
        return perform(task, work)

    rig.server()
    rig.worker("only", perform=spy)
    X = np.arange(5 * toy.WIDTH, dtype=np.longdouble).reshape(5, -1)
    toy.train(rig.client(), shards=2, valid=(X, [1, 2, 3, 4, 5])).wait()
    assert np.array_equal(seen[0], X[0::2]) and np.array_equal(seen[1], X[1::2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shards": 0}, "shards must be from 1 to 1024"),
        ({"sed": 1}, "there is no setting 'sed'"),
        ({"seed": -1}, "seed must be"),
        ({"name": "two\nlines"}, "printable"),
        ({"first_move": "nowhere.begin"}, "no transition named"),
        ({"init": __file__}, "not a safetensors file"),
    ],
)
def test_a_bad_request_is_refused_and_leaves_nothing(rig, arguments, message):
    rig.server()
    client = rig.client()
    with pytest.raises(InputError, match=message):
        client.train(toy.ROWS, **arguments)
    assert client.runs() == []
