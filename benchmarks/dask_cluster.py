"""Train on a Dask cluster of two worker processes on 127.0.0.1, and again with one killed.

    python -m benchmarks.dask_cluster FOLDER [--seeds N]

FOLDER holds train.npz and test.npz. Times run from the call to the model, on a cluster that is up
and partitions that are persisted.
"""

import argparse
import os
import signal
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import dask.array as da
import distributed
import numpy as np

from manyclass import Model, RunStatus
from manyclass.dask import train
from manyclass_core.data.read import read_rows

PARTITIONS = 16


def partitioned(path: Path, shape: tuple[int, int]) -> da.Array:
    """Each partition is read by the worker that holds it, and can be read again."""

    def read(block_info: dict) -> np.ndarray:
        start, stop = block_info[None]["array-location"][0]
        return np.array(read_rows([path]).features[start:stop])

    chunks = da.core.normalize_chunks((-(-shape[0] // PARTITIONS), -1), shape)
    return da.map_blocks(read, chunks=chunks, meta=np.empty((0, 0), np.float32))


def with_a_kill(client: distributed.Client, fit: Callable[..., Model]) -> Model:
    victims = [min(client.run(os.getpid).values())]

    def kill_in_the_stages(status: RunStatus) -> None:
        if victims and status.stage >= 2 and not status.ended:
            os.kill(victims.pop(), signal.SIGKILL)

    model = fit(watch=kill_in_the_stages)
    if victims:
        raise RuntimeError("the run ended before the kill; give it more data")
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    path, test = arguments.folder / "train.npz", dict(np.load(arguments.folder / "test.npz"))
    y, results = np.load(path)["y"], defaultdict(list)

    def measure(name: str, fit: Callable[[], Model]) -> None:
        began = time.monotonic()
        model = fit()
        seconds = time.monotonic() - began
        results[name].append((np.mean(model.top_k(test["X"], 1)[0][:, 0] == test["y"]), seconds))

    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        X = client.persist(partitioned(path, (len(y), test["X"].shape[1])))
        distributed.wait(X)
        for seed in range(arguments.seeds):
            measure("Dask", partial(train, client, X, y, seed=seed))
        measure(
            "Dask, one worker killed", lambda: with_a_kill(client, partial(train, client, X, y))
        )

    print("| Cluster | Runs | Mean test top-1 | Median seconds |\n" + "| --- " * 4 + "|")
    for name, runs in results.items():
        top1, seconds = zip(*runs, strict=True)
        print(f"| {name} | {len(runs)} | {np.mean(top1):.2%} | {statistics.median(seconds):.1f} |")


if __name__ == "__main__":
    main()
