"""Whatever befalls the server, the last good state stays, and nothing starts afresh in silence."""

import errno
import os
import resource
import shutil
import signal
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from manyclass import Client, ServerError, TrainingError, UnreachableError
from manyclass_core.engine.plan import transition
from manyclass_core.engine.task import perform
from manyclass_core.io.tensor_file import save_tensors
from manyclass_server.access import Access
from manyclass_server.config import Config
from manyclass_server.runs.checkpoint import Checkpoint
from manyclass_server.runs.store import Store
from manyclass_server.server import Server
from tests.rig import toy
from tests.rig.relay import Relay
from tests.rig.rig import TOKEN, until


@pytest.mark.parametrize("fault", ["dies-mid-round", "dies-mid-checkpoint"])
def test_a_killed_server_resumes_at_a_new_address_and_all_rejoin(rig, fault):
    rounds = []

    def note_round(task, work):
        rounds.append(work.round)
        return perform(task, work)

    doomed = rig.server_process(fault=fault)
    name = rig.enter_context(Relay(rig.address))  # stands in for the server's host name
    rig.worker("loyal", name.address, perform=note_round)
    pool = rig.enter_context(ThreadPoolExecutor())
    run = toy.train(rig.enter_context(Client(name.address, TOKEN)))
    waiting = pool.submit(run.result)
    assert (doomed.stdout.readlines()[-1], doomed.wait()) == ("fired\n", -signal.SIGKILL)
    rig.address = "127.0.0.1:0"
    name.target = rig.server().address
    assert np.array_equal(waiting.result(60).weights, toy.undisturbed(3))
    (restart,) = [event for event in run.events() if "restarted" in event.text]
    assert restart.round == (4 if fault == "dies-mid-round" else 2)
    assert rounds.count(0) == 3
    schedule = [(one.stage, one.local_steps) for one in rig.store.rounds(run.id)]
    assert schedule == [(stage, stage + 3) for stage in (1, 2, 3, 4) for _ in range(2)]


def test_no_record_speaks_of_a_file_that_a_power_failure_could_take(rig, monkeypatch):
    synced, recorded, fsync, write = {}, [], os.fsync, Store._write

    def note_sync(descriptor):
        fsync(descriptor)
        facts = os.fstat(descriptor)
        entries = os.scandir(descriptor) if stat.S_ISDIR(facts.st_mode) else []
        synced[facts.st_ino] = [entry.name for entry in entries]

    def would_last(path):
        named = path.name in synced.get(path.parent.stat().st_ino, [])
        return path == rig.state or (
            named and path.stat().st_ino in synced and would_last(path.parent)
        )

    def note_record(store, query, *values, sync=False):
        if sync:
            lasting = filter(would_last, rig.state.glob("runs/*/**/*.safetensors"))
            recorded.append({path.name for path in lasting})
        return write(store, query, *values, sync=sync)

    monkeypatch.setattr(os, "fsync", note_sync)
    monkeypatch.setattr(Store, "_write", note_record)
    rig.server()
    rig.worker("only")
    toy.train(rig.client(), shards=1).wait()
    submitted, ended = recorded
    assert submitted >= {"0.safetensors", "manifest.safetensors"}
    assert ended >= {"model.safetensors", "0.safetensors", "manifest.safetensors"}


def test_a_waiting_client_gives_up_when_its_patience_ends(rig):
    rig.server()
    run = toy.train(rig.client(patience=0.3))
    rig.running.close()
    with pytest.raises(UnreachableError, match=rig.address):
        run.result()


@pytest.fixture
def interrupted(rig):
    """A run that was under way when its server stopped, and its checkpoint's folder."""
    rig.server()
    worker = rig.worker("only")
    run = toy.train(rig.client(), first_move=toy.begin_endless)
    until(lambda: run.status().round > 6)
    worker.stop()
    rig.running.close()
    return run, rig.state / "runs" / run.id / "checkpoint"


def largest(folder):
    return max(folder.iterdir(), key=lambda path: path.stat().st_size)


def test_old_checkpoints_are_removed_and_shared_arrays_stored_once(interrupted):
    run, folder = interrupted
    state = Checkpoint(folder, run.id).read()
    assert state.best.weights is state.next.state.weights
    assert len(list(folder.iterdir())) <= len(state.best.to_arrays()) + 2


DAMAGE = {
    "truncated": lambda folder: largest(folder).write_bytes(largest(folder).read_bytes()[:-9]),
    "foreign array": lambda folder: save_tensors(largest(folder), {"x": np.ones(9)}),
    "foreign manifest": lambda folder: save_tensors(folder / "manifest.safetensors", {}),
    "gone": shutil.rmtree,
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_checkpoint_fails_its_run_clearly(rig, interrupted, kind):
    run, folder = interrupted
    DAMAGE[kind](folder)
    rig.server()
    with pytest.raises(TrainingError, match=f"cannot resume from the checkpoint: {folder}"):
        run.result()
    assert (folder.parent / "uploads").exists()
    rig.worker("only")
    assert toy.reaches_the_undisturbed_model(toy.train(rig.client()))


@pytest.mark.parametrize("content", [b"", b"not a database" * 99])
def test_damaged_records_stop_the_server_from_starting(rig, interrupted, content):
    (rig.state / "runs.sqlite").write_bytes(content)
    with pytest.raises(ServerError, match=r"cannot use .*runs\.sqlite"):
        rig.server()
    assert interrupted[1].exists()


def test_a_truncated_model_does_not_replace_a_good_file(rig, tmp_path):
    rig.server()
    rig.worker("only")
    run = toy.train(rig.client())
    run.wait()
    run.download(tmp_path / "model")
    good = (tmp_path / "model").read_bytes()
    rig.store.model_file(run.id).write_bytes(good[:-1])
    with pytest.raises(TrainingError, match="is damaged"):
        run.download(tmp_path / "model")
    assert (tmp_path / "model").read_bytes() == good


def test_an_embedded_server_waits_for_room_rather_than_lose_the_model(rig, monkeypatch):
    def no_room(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    rig.server(embedded=True)
    rig.worker("only")
    monkeypatch.setattr(os, "fsync", no_room)
    run = toy.train(rig.client())
    until(lambda: "can write to its disk" in run.status().reason, seconds=20)
    monkeypatch.undo()
    assert toy.reaches_the_undisturbed_model(run)


def test_a_full_disk_makes_the_run_wait_with_its_last_good_state(rig):
    server = psutil.Process(rig.server_process().pid)
    client = rig.client()
    run = toy.train(client)
    until(lambda: run.status().state == "waiting")
    _, most = server.rlimit(resource.RLIMIT_FSIZE)
    server.rlimit(resource.RLIMIT_FSIZE, (1000, most))
    rig.worker("only")
    until(lambda: "can write to its disk" in run.status().reason)
    assert Checkpoint(rig.state / "runs" / run.id / "checkpoint", run.id).read().round == 0
    with pytest.raises(ServerError, match="cannot write"):
        toy.train(client)
    server.rlimit(resource.RLIMIT_FSIZE, (most, most))
    assert toy.reaches_the_undisturbed_model(run)
    assert len(client.runs()) == 1


@transition("test.diverge")
def diverge(run, state):
    then = yield from toy.stage.function(run, toy.fresh())
    then.state.velocity[0, 0] = np.nan
    return then


def test_no_checkpoint_holds_nan(rig):
    rig.server()
    rig.worker("only")
    with pytest.raises(TrainingError, match="velocity holds NaN"):
        toy.train(rig.client(), first_move=diverge).result()


def test_a_second_server_fails_at_once_naming_the_conflict(rig, tmp_path):
    rig.server()
    access, other, http = Access(TOKEN), tmp_path / "other", rig.url.removeprefix("http://")
    with pytest.raises(ServerError, match=f"another server is using the state folder {rig.state}"):
        Server(Config(rig.state, access))
    for taken in ({"grpc": rig.address}, {"http": http}):
        with pytest.raises(ServerError, match=f"{next(iter(taken.values()))}: Address already in"):
            Server(Config(other, access, **taken))
    rig.worker("only")
    assert toy.reaches_the_undisturbed_model(toy.train(rig.client()))


def test_50_runs_leave_memory_threads_and_open_files_level(rig):
    process = rig.server_process()
    server, client = psutil.Process(process.pid), rig.client()
    rig.worker("one")
    rig.worker("two")
    rows = toy.make_rows(30_000)  # 2 MB, so that keeping each run's would show

    def levels_after(runs):
        for _ in range(runs):
            toy.train(client, data=rows, shards=2).result()
        return np.array([server.memory_info().rss / 2**20, server.num_threads(), server.num_fds()])

    early, late = levels_after(10), levels_after(40)
    assert (late - early <= [25, 8, 2]).all(), (early, late)
    assert not any("runs/" in area.path for area in server.memory_maps())
    process.terminate()
    assert process.wait(10) == 0
