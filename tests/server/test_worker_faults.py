"""Whatever befalls a worker, the run reaches the undisturbed model or says why it cannot."""

import signal
import threading
import time
from collections import defaultdict

import grpc
import httpx
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from manyclass import TrainingError
from manyclass_core.engine.plan import transition
from manyclass_core.engine.task import Task, perform
from manyclass_core.engine.update import Part
from manyclass_core.numerics.arrays import Array
from manyclass_proto.conventions import CLIENT_OPTIONS
from manyclass_server.coordination.coordinator import Timing
from manyclass_server.grpc import worker_service
from tests.rig import toy
from tests.rig.relay import Relay
from tests.rig.rig import until

IMPATIENT = Timing(heartbeat=0.05, silence=1, stall=1)


@pytest.mark.parametrize("fault", ["dies-pulling", "dies-stepping", "dies-pushing"])
def test_a_killed_workers_shard_is_leased_again(rig, fault):
    rig.server()
    doomed = rig.worker_process("doomed", fault=fault)
    run = toy.train(rig.client())
    assert (doomed.stdout.readline(), doomed.wait()) == ("fired\n", -signal.SIGKILL)
    until(lambda: run.status().state == "waiting")
    assert run.status().reason == "waiting for a worker to join"
    rig.worker("heir")
    assert toy.reaches_the_undisturbed_model(run)
    assert run.status().communication.pushes == 3 * toy.ROUNDS
    lost, joined = run.events()[-2:]
    assert "worker doomed was lost" in lost.text and lost.fault and not joined.fault


def test_a_frozen_worker_is_noticed_and_may_return(rig):
    rig.server(timing=Timing(heartbeat=0.05, silence=1))
    frozen = rig.worker_process("frozen", fault="freezes")
    client = rig.client()
    run = toy.train(client)
    assert frozen.stdout.readline() == "fired\n"
    until(lambda: run.status().state == "waiting")
    assert "worker frozen was lost: no heartbeat" in rig.events(run)
    frozen.send_signal(signal.SIGCONT)
    assert toy.reaches_the_undisturbed_model(run)


def test_a_worker_that_is_cut_off_is_noticed(rig):
    def cut_the_cable(task, work):
        relay.cut = work.round == 2
        return perform(task, work)

    rig.server(timing=Timing(heartbeat=0.05, silence=1))
    relay = rig.enter_context(Relay(rig.address))
    rig.worker("remote", relay.address, perform=cut_the_cable)
    run = toy.train(rig.client())
    until(lambda: relay.cut)
    rig.worker("near")
    assert toy.reaches_the_undisturbed_model(run)
    assert "worker remote was lost: no heartbeat" in rig.events(run)


def test_a_worker_that_beats_but_is_stuck_is_passed_over_and_carries_on(rig):
    freed = threading.Event()

    def hang(task, work):
        freed.wait()
        return perform(task, work)

    rig.server(timing=Timing(heartbeat=0.05, stall=1))
    rig.worker("stuck", perform=hang)
    rig.callback(freed.set)
    sound = rig.worker("sound")
    client = rig.client()
    run = toy.train(client)
    assert toy.reaches_the_undisturbed_model(run)
    assert "worker stuck is stuck" in rig.events(run)
    assert client.workers()[0].state == "stuck"
    sound.stop()
    freed.set()
    assert toy.reaches_the_undisturbed_model(toy.train(client))


def test_a_healthy_round_may_outlast_every_timeout(rig):
    def slowly(task, work):
        for _ in range(50 * (work.round == 1)):
            time.sleep(0.05)
            work.tick(0)
        return perform(task, work)

    rig.server(timing=IMPATIENT)
    rig.worker("slow", perform=slowly)
    run = toy.train(rig.client(), shards=1)
    assert toy.reaches_the_undisturbed_model(run)
    assert rig.store.rounds(run.id)[1].workers["slow"].compute_seconds > 2 * IMPATIENT.silence
    assert rig.events(run) == ""


def broken(task, work):
    raise MemoryError("no room")


def test_a_task_that_raises_on_every_try_fails_the_run_with_its_cause(rig):
    rig.server()
    rig.worker("only", perform=broken)
    with pytest.raises(TrainingError, match=r"failed 3 times.* worker only: MemoryError: no room"):
        toy.train(rig.client()).result()


def test_one_broken_worker_does_not_fail_the_run(rig):
    rig.server()
    rig.worker("broken", perform=broken)
    rig.worker("sound")
    run = toy.train(rig.client())
    assert toy.reaches_the_undisturbed_model(run)
    assert 1 <= rig.events(run).count("worker broken failed") <= 3


SHAPE = (64, 1024)


class Fill(Task, kind="test.fill"):
    round: Array

    def returns(self):
        return {"shard": SHAPE}


@transition("test.fill_with_round_numbers")
def fill_with_round_numbers(run, state):
    """Each round's array is its round number throughout, and each update is 256 kB."""
    for round in range(3):
        updates = yield Fill(np.full((300, 1024), round, np.float32))
        assert [update["shard"].values.mean() for update in updates] == list(range(run.shards))
        assert not any(update["shard"].values.flags.owndata for update in updates)
    run.best = toy.model_of(np.zeros((toy.CLASSES, toy.WIDTH), np.float32))


def test_64_workers_some_slow_see_whole_rounds_while_health_answers(rig, monkeypatch):
    seen, slow_ones_may_go = defaultdict(set), threading.Event()

    def report(task, work):
        seen[work.round] |= {task.round.min(), task.round.max()}
        if work.round == 1 and work.shard.index % 8 == 0:
            slow_ones_may_go.wait()
        return {"shard": Part(np.full(SHAPE, work.shard.index, np.float32))}

    monkeypatch.setattr(worker_service, "_ROUND_MEMORY", 4 << 20)  # so that updates wait on disk
    rig.server(timing=Timing())
    for index in range(64):
        rig.worker(f"worker-{index}", perform=report, wait=False)
    client = rig.client()
    until(lambda: client.status().workers == 64)
    rig.callback(slow_ones_may_go.set)
    run = toy.train(client, shards=64, first_move=fill_with_round_numbers)
    until(lambda: run.status().communication.pushes == 64 + 56)
    with grpc.insecure_channel(rig.address, CLIENT_OPTIONS) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), 10)
    assert health.status == health.SERVING
    assert httpx.get(f"{rig.url}/healthz", timeout=30, trust_env=False).status_code == 200
    slow_ones_may_go.set()
    assert run.wait().communication.pushes == 3 * 64
    assert seen == {0: {0}, 1: {1}, 2: {2}}
