"""The embedded cluster works wherever Python does, and leaves nothing behind."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from manyclass import Client, InputError, LocalCluster, Model, ServerError
from manyclass.keeper import head_start, start_keeper
from manyclass_core.data.synthetic import demo_rows
from manyclass_core.process import thread_environment, threads_each, usable_cpus
from tests.rig import toy
from tests.rig.rig import until

X, y = toy.ROWS.features, toy.ROWS.labels.codes.values % 20

# No main guard, inside a running event loop, and killed before it can clean up.
SCRIPT = """
import asyncio, json, os, signal
import numpy as np
from manyclass import Client, LocalCluster

async def main():
    cluster = LocalCluster(workers=1)
    labels = np.arange(60) % 3
    X = np.eye(3)[labels] + np.random.default_rng(0).normal(size=(60, 3)) / 20
    model = Client(cluster).train(X, labels).result()
    found = model.top_k(np.eye(3), 1)[0].ravel().tolist()
    print(json.dumps([found, cluster.pids, str(cluster.folder)]), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(main())
"""


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def run_script(folder, **environment):
    (folder / "script.py").write_text(SCRIPT)
    command = [sys.executable, folder / "script.py"]
    ended = subprocess.run(command, stdout=subprocess.PIPE, env=os.environ | environment)
    assert ended.returncode == -signal.SIGKILL
    found, pids, scratch = json.loads(ended.stdout)
    assert found == [0, 1, 2]
    until(lambda: all(map(gone, pids)) and not Path(scratch).exists())


def test_a_careless_script_behind_a_proxy_trains_and_leaves_no_orphans(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        run_script(tmp_path, http_proxy=url, https_proxy=url, grpc_proxy=url, no_proxy="")
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


@pytest.mark.slow
def test_it_trains_where_numba_can_cache_nothing(tmp_path):
    (tmp_path / "file").touch()
    nowhere = str(tmp_path / "file" / "cache")
    run_script(
        tmp_path, NUMBA_CACHE_DIR=nowhere, NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator"
    )


def test_files_in_place_and_arrays_give_one_model_and_leave_no_copies(cluster, tmp_path):
    np.savez(tmp_path / "mapped.npz", X=X, y=y)
    np.savez_compressed(tmp_path / "packed.npz", X=X, y=y)
    with Client(cluster) as client:
        models = [client.train(tmp_path / name).result() for name in ("mapped.npz", "packed.npz")]
        expected = client.train(X, y).result()
    assert all(np.array_equal(model.weights, expected.weights) for model in models)
    assert not any((cluster.folder / "inbox").iterdir())


def test_a_killed_worker_is_replaced_and_one_worker_gives_the_model_of_two(cluster, caplog):
    with Client(cluster) as client:
        expected = client.train(X, y, shards=3).result()
    with LocalCluster(workers=1, threads=1) as lone, Client(lone) as client:
        until(client.workers)
        os.kill(killed := lone.pids[1], signal.SIGKILL)
        assert np.array_equal(client.train(X, y, shards=3).result().weights, expected.weights)
        assert killed not in lone.pids
        os.kill(lone.pids[0], signal.SIGKILL)
        with pytest.raises(ServerError):
            client.train(X, y).result()
        until(lambda: "its server was killed" in caplog.text)
    assert all(map(gone, lone.pids)) and not lone.folder.exists()


def test_a_cluster_that_is_closed_while_it_loads_leaves_nothing(rig, caplog):
    with LocalCluster(workers=2) as cluster:
        pass
    assert not cluster.folder.exists() and not caplog.text


def test_a_head_start_serves_the_next_cluster_or_is_ended():
    def new_children():
        return set(psutil.Process().children()) - before

    before = set(psutil.Process().children())
    with head_start():
        assert len(new_children()) == 1
    assert not new_children()
    with head_start():
        (early,) = new_children()
        with LocalCluster(workers=np.int64(1)) as cluster:
            assert psutil.Process(cluster.pids[0]).parent() == early
    assert not new_children()


def test_a_keeper_whose_parent_dies_before_asking_for_a_cluster_ends():
    with start_keeper() as keeper:
        assert keeper.communicate() == ("", None)
    assert keeper.returncode == 0


@pytest.mark.skipif(usable_cpus() < 2, reason="needs two cores")
def test_a_process_that_began_with_one_thread_can_take_more(monkeypatch):
    for name in thread_environment(1):
        monkeypatch.setenv(name, "1")
    code = (
        "import numpy, threadpoolctl; from manyclass_core.process import use_threads; "
        "use_threads(2); import scipy.linalg; "
        "print(*{pool['num_threads'] for pool in threadpoolctl.threadpool_info()})"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b"2\n"


def test_more_shards_than_rows_is_fine_but_no_rows_are_refused(cluster):
    with Client(cluster) as client:
        model = client.train(np.eye(2), ["a", "b"], shards=4).result()
        assert model.top_k(np.eye(2), 1)[0].ravel().tolist() == ["a", "b"]
        with pytest.raises(InputError, match=r"no .*rows"):
            client.train(np.empty((0, 2)), np.empty(0, int)).result()


def test_labels_past_the_precision_of_floats_stay_exact(cluster):
    labels = np.array([16777216, 16777217, 9007199254740993])
    with Client(cluster) as client:
        assert client.train(X, labels[y % 3]).result().classes.tolist() == labels.tolist()


def test_ctrl_c_keeps_the_best_model_so_far(rig, tmp_path):
    rows, _ = demo_rows(classes=5000, rows=50_000, width=64, test_rows=1)
    np.savez(tmp_path / "rows.npz", X=rows.features, y=rows.labels.codes.values)
    arguments = "train", tmp_path / "rows.npz", "--out", tmp_path / "model", "--workers", 1
    training = rig.process(*arguments, "--json", stderr=subprocess.PIPE, start_new_session=True)
    next(line for line in training.stderr if "top-1" in line)
    children = psutil.Process(training.pid).children(recursive=True)
    os.killpg(training.pid, signal.SIGINT)  # as a terminal does
    output, errors = training.communicate()
    assert (training.returncode, json.loads(output)["state"]) == (130, "cancelled")
    assert "Traceback" not in errors
    assert len(Model.load(tmp_path / "model").classes) == 5000
    assert len(children) == 3 and all(gone(child.pid) for child in children)


def test_a_thread_limit_in_the_environment_stands(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads_each() == threads_each(1000) == 1
