"""On a real Dask cluster: two single-threaded workers, each a process under a nanny."""

import os
import socket
from contextlib import ExitStack

import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import pytest

from manyclass import Client, InputError, ReadOptions, TrainingError, UnreachableError
from manyclass.dask import train
from manyclass_core.engine.work import Work
from tests.core.fitting import streaks, top1
from tests.rig.faulty import before_call, fire
from tests.rig.rig import until

X, Y = streaks(2000, 20, 12)
TEST = streaks(500, 20, 12, seed=1)
COLUMNS = [f"x{index}" for index in range(12)]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with ExitStack() as exits:
        exits.enter_context(dask.config.set({"distributed.worker.profile.enabled": False}))
        cluster = distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=str(tmp_path_factory.mktemp("dask")),
        )
        yield exits.enter_context(distributed.Client(exits.enter_context(cluster)))


@pytest.fixture(autouse=True)
def nothing_is_left_on_the_workers(client):
    yield
    until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.active_keys)).values()))


def frame(X=X, y=Y, label="label"):
    table = pd.DataFrame(X, columns=COLUMNS).assign(**{label: y})
    return dd.from_pandas(table, npartitions=4)


def placed(client, *pieces):
    """An array with each of these pieces on a worker of its own, in several partitions."""
    arrays = [
        client.persist(da.from_array(piece, chunks=(250, -1)) * 1, workers=worker)
        for piece, worker in zip(pieces, sorted(client.nthreads()), strict=True)
    ]
    distributed.wait(arrays)
    return da.concatenate(arrays)


def bytes_moved(client):
    totals = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
    return sum(totals.values())


def arm(client, worker):
    """Its process will die in the middle of a run."""
    client.run(before_call, Work, "random", 3, fire, workers=[worker])


def test_partitions_train_where_they_lie(client):
    features, seen = placed(client, X[:1500], X[1500:]), []
    before = bytes_moved(client)
    model = train(client, features, Y.astype(np.uint8), watch=seen.append)
    assert bytes_moved(client) - before < X[:250].nbytes
    assert seen[-1].shard_rows == [1500, 500]
    assert seen[-1].communication.bytes_of_rows == 0
    assert top1(model, *TEST) > 0.8


def test_partitions_that_had_no_place_are_evened_out(client):
    with dask.annotate(workers=min(client.nthreads())):
        features, seen = da.from_array(X, chunks=(500, -1)) + 1, []
    train(client, features, Y, watch=seen.append)
    assert seen[-1].shard_rows == [1000, 1000]


def test_a_frame_holds_its_own_labels_and_validation_columns_match_by_name(client):
    names = np.array([f"class {label}" for label in range(20)], object)
    rows, seen = frame(y=names[Y], label="tag").assign(noise=1.0), []
    valid = frame(TEST[0], names[TEST[1]], "tag")[["tag", *reversed(COLUMNS)]]
    options = ReadOptions(label="tag", ignore=["noise"])
    model = train(client, rows, valid=valid, options=options, watch=seen.append)
    assert model.columns == tuple(COLUMNS)
    assert seen[-1].valid_top1 == pytest.approx(top1(model, TEST[0], names[TEST[1]]), abs=0.01)
    assert seen[-1].valid_top1 > 0.8


def test_vectors_that_dask_made_strings_of_are_still_vectors(client):
    rows = dd.from_pandas(pd.DataFrame({"vector": X.tolist(), "label": Y}), npartitions=2)
    model = train(client, rows["vector"], rows["label"])
    assert model.kind == "dense"
    assert top1(model, *TEST) > 0.8


def test_empty_partitions_and_columns_in_chunks_change_nothing(client):
    plain = train(client, da.from_array(X, chunks=(1000, -1)), Y, shards=2)
    chunks = (1000, 1000, 0, 0, 0), (5, 7)
    odd = train(client, da.from_array(X, chunks=chunks), da.from_array(Y, chunks=300), shards=3)
    assert np.array_equal(plain.weights, odd.weights)


@pytest.mark.slow
def test_text_with_a_list_of_labels_and_weights_continues_a_model(client):
    words = ["apple pie", "plum tart", "iron nail", "steel bolt"] * 10
    texts = da.from_array(np.array(words, object), chunks=10)
    first = train(client, texts[:20], ["cake", "cake", "007", "007"] * 5)
    model = train(client, texts, ["cake", "cake", 7, 7] * 10, weights=np.ones(40), init=first)
    assert sorted(model.classes) == ["007", "7", "cake"]
    assert model.top_k(["plum pie"], 1)[0][0, 0] == "cake"


def with_nan():
    features = X.copy()
    features[502, 1] = np.nan
    return da.from_array(features, chunks=(500, -1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: (X, Y), "X must be a Dask array or data frame, not ndarray"),
        (lambda: (with_nan(), Y), r"partitions\[1\]: X: row 3, column 2: the value is missing"),
        (lambda: (da.from_array(X), Y[1:]), "2000 rows but 1999 entries in y"),
        (lambda: (da.from_array(X),), "give y"),
        (lambda: (da.from_array(X[:0]), Y[:0]), "there are no rows"),
        (lambda: (da.from_array(X), Y * 0), "two classes are needed"),
        (lambda: (frame(), Y), "y must be a Dask collection"),
        (lambda: (frame(), frame()["label"].repartition(npartitions=2)), "but y has 2"),
        (lambda: (frame(), frame()["label"].map_partitions(np.flip)), "index of y differs"),
    ],
)
def test_bad_input_is_refused_with_its_place(client, arguments, message):
    with pytest.raises(InputError, match=message):
        train(client, *arguments())


def test_an_interrupted_call_leaves_a_standing_server_free(client, rig):
    def interrupt(status):
        raise KeyboardInterrupt

    rig.server()
    server = rig.client()
    with pytest.raises(KeyboardInterrupt):
        train(client, da.from_array(X), Y, server=server, watch=interrupt)
    assert [run.state for run in server.runs()] == ["cancelled"]


def test_a_server_out_of_the_workers_reach_is_named(client):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        server = Client(f"127.0.0.1:{deaf.getsockname()[1]}", "token")
        with pytest.raises(UnreachableError, match=r"Dask worker .* give `server=`"):
            train(client, da.from_array(X), Y, server=server)


def test_a_restarted_worker_changes_nothing(client):
    features = da.from_array(X, chunks=(250, -1))
    calm = train(client, features, Y, shards=2)
    before = set(client.run(os.getpid).values())
    arm(client, min(client.nthreads()))
    stormy = train(client, features, Y, shards=2)
    assert np.array_equal(calm.weights, stormy.weights)
    client.wait_for_workers(2)
    assert len(set(client.run(os.getpid).values()) - before) == 1


def test_rows_that_cannot_be_made_again_fail_the_run(client):
    worker = min(client.nthreads())
    scattered = client.scatter(X, workers=[worker])
    arm(client, worker)
    with pytest.raises(TrainingError, match="Dask gave up shard 0"):
        train(client, da.from_delayed(scattered, X.shape, X.dtype), Y)
    client.wait_for_workers(2)
