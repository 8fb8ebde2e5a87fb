"""Rows that stay on the workers."""

import socket

import numpy as np
import pytest

from manyclass import InputError, TrainingError, WorkerFiles, WorkerRows
from manyclass_core.data.options import ReadOptions
from manyclass_core.engine.task import perform
from manyclass_core.process import in_background
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.connection import Endpoint
from manyclass_worker.data_folder import DataFolder
from manyclass_worker.holdings import Holdings
from manyclass_worker.worker import Worker
from tests.rig import toy
from tests.rig.relay import Relay
from tests.rig.rig import TOKEN, until


def site(folder, **files):
    folder.mkdir()
    for name, rows in files.items():
        np.savez(folder / name, X=rows.features, y=rows.labels.names[rows.labels.codes.values])
    return Holdings(folder=DataFolder(folder))


def test_a_file_that_workers_share_gives_the_model_of_its_upload(rig, tmp_path):
    rig.server()
    for name in "ab":
        rig.worker(name, holdings=site(tmp_path / name, train=toy.ROWS))
    run = toy.train(rig.client(), data=WorkerFiles("train.npz"), shards=None)
    assert toy.reaches_the_undisturbed_model(run)
    assert (len(run.status().shards), run.status().communication.bytes_of_rows) == (8, 0)


def test_files_are_told_apart_by_content_and_validated_where_they_lie(rig, tmp_path):
    sizes = set()

    def note_sizes(task, work):
        sizes.add((len(work.shard.rows), len(work.shard.valid or ())))
        return perform(task, work)

    rig.server()
    sites = {
        "a": {"train": toy.ROWS[:500], "valid": toy.ROWS[:50]},
        "b": {"train": toy.ROWS[:70], "valid": toy.ROWS[:7]},
        "copy-of-b": {"train": toy.ROWS[:70], "valid": toy.ROWS[:7]},
        "c": {"train-1": toy.ROWS[:30]},
    }
    for name, files in sites.items():
        rig.worker(name, holdings=site(tmp_path / name, **files), perform=note_sizes)
    rig.worker("bare", perform=note_sizes)
    data, valid = WorkerFiles("train*.npz"), WorkerFiles("valid.npz")
    assert len(toy.train(rig.client(), data=data, valid=valid, shards=None).wait().shards) == 3
    assert sizes == {(500, 50), (70, 7), (30, 0)}


@pytest.mark.parametrize(("shards", "sizes"), [(None, [100, *[143] * 6, 142]), (2, [100, 1000])])
def test_files_past_the_number_of_shards_share_them_with_their_neighbours(
    rig, tmp_path, shards, sizes
):
    seen = {}

    def note_rows(task, work):
        seen[work.shard.index] = work.shard.rows.features
        return perform(task, work)

    rig.server()
    rows = toy.make_rows(1100)
    for name, numbers in ("a", range(100)), ("b", range(100, 1100)):
        files = {f"{number:04}": rows[number : number + 1] for number in numbers}
        rig.worker(name, holdings=site(tmp_path / name, **files), perform=note_rows)
    toy.train(rig.client(), data=WorkerFiles("*.npz"), shards=shards).wait()
    assert [len(seen[shard]) for shard in sorted(seen)] == sizes
    assert sorted(np.vstack(list(seen.values())).tolist()) == sorted(rows.features.tolist())
    with pytest.raises(InputError, match="files lie in 2 places"):
        toy.train(rig.client(), data=WorkerFiles("*.npz"), shards=1)


def test_a_list_of_files_may_pass_grpcs_usual_4_mib(rig, tmp_path):
    rig.server()
    rig.worker("only", holdings=site(tmp_path / "data", train=toy.ROWS))
    patterns = ["./" * 1000 + "train.npz"] * 2200
    assert toy.reaches_the_undisturbed_model(toy.train(rig.client(), data=WorkerFiles(*patterns)))


def test_a_run_waits_for_the_only_holder_of_a_file(rig, tmp_path):
    def leave_in_round_3(task, work):
        if work.round == 3:
            holder.stop()
        return perform(task, work)

    rig.server()
    rig.worker("other", holdings=site(tmp_path / "other", train=toy.ROWS[:9], more=toy.ROWS[:8]))
    holder = rig.worker(
        "holder", holdings=site(tmp_path / "own", rare=toy.ROWS), perform=leave_in_round_3
    )
    run = toy.train(rig.client(), data=WorkerFiles("rare.npz"))
    until(lambda: run.status().round == 3 and run.status().state == "waiting")
    assert run.status().reason.startswith("waiting for a worker that can read rare.npz")
    rig.worker("holder-again", holdings=Holdings(folder=DataFolder(tmp_path / "own")))
    assert toy.reaches_the_undisturbed_model(run)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("../outside/secret.npz", "leaves the worker's data folder"),
        ("*/../../outside/*", "leaves the worker's data folder"),
        ("{outside}/secret.npz", "leaves the worker's data folder"),
        ("links/file.npz", "a link that leaves"),
        ("links/folder/*.npz", "leaves"),
        ("links", "a link that leaves"),
        ("missing.npz", "no worker has missing.npz in its --data folder"),
    ],
)
def test_a_path_that_leaves_the_data_folder_is_refused(rig, tmp_path, pattern, message):
    outside, links = tmp_path / "outside", tmp_path / "data" / "links"
    site(outside, secret=toy.ROWS)
    holdings = site(links.parent)
    links.mkdir()
    (links / "file.npz").symlink_to(outside / "secret.npz")
    (links / "folder").symlink_to(outside)
    rig.server()
    rig.worker("only", holdings=holdings)
    with pytest.raises(InputError, match=message) as refusal:
        toy.train(rig.client(), data=WorkerFiles(pattern.format(outside=outside)))
    assert "secret" in pattern or "secret" not in str(refusal.value)


def test_a_worker_reads_no_path_that_a_server_names(tmp_path):
    holdings = site(tmp_path / "data", train=toy.ROWS)
    (file,) = holdings.folder.find(["train.npz"])
    by_path = pb.Source(paths=[str(tmp_path / "data" / "train.npz")])
    by_option = pb.Source(keys=[file.digest], options='{"labels_file": "labels.txt"}')
    for source in (by_path, by_option):
        with pytest.raises(InputError, match="only data files under"):
            holdings.read(0, pb.Shard(train=source))


def test_a_file_that_changes_during_a_run_is_not_trained_on(tmp_path):
    folder = site(tmp_path / "data", train=toy.ROWS).folder
    (file,) = folder.find(["train.npz"])
    (tmp_path / "data" / "train.npz").write_bytes(b"other")
    with pytest.raises(TrainingError, match=r"train\.npz has changed"):
        folder.read([file.digest], ReadOptions(), (0, 1))


def test_a_script_outstays_a_restart_and_hears_of_an_end_that_it_missed(rig):
    rig.server()
    relay = rig.enter_context(Relay(rig.address))
    worker = Worker(Endpoint(relay.address, TOKEN))
    rig.callback(worker.stop)
    script = in_background(worker.work, True)
    run = toy.train(rig.client(), first_move=toy.begin_endless)
    until(lambda: run.status().round)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        relay.target = f"127.0.0.1:{closed.getsockname()[1]}"
        rig.running.close()
        rig.server()
        rig.client().run(run.id).cancel()
        script.join(0.2)
        assert script.is_alive()
    relay.target = rig.address
    until(lambda: not script.is_alive())


def test_scripts_bring_their_own_rows_and_leave_after_one_run(rig):
    served = []
    rig.server()
    run = toy.train(rig.client(), data=WorkerRows("even", "odd"), shards=None)
    for name, rows in (("even", toy.ROWS[0::2]), ("odd", toy.ROWS[1::2])):
        worker = Worker(Endpoint(rig.address, TOKEN), Holdings(uploads=False, rows={name: rows}))
        rig.callback(worker.stop)
        in_background(lambda worker=worker: served.append(worker.work(one_run=True)))
    assert toy.reaches_the_undisturbed_model(run)
    until(lambda: served == [run.id] * 2)
