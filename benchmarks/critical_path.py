"""How long a run would take if the server and each worker had a core of their own. Linux only.

    python -m benchmarks.critical_path DATA [--workers 1 16] [--shards 16] [--test DATA] [--rounds]

They take turns, so that is the sum over rounds of the server's CPU seconds and the slowest
worker's. All are real processes of one thread, so what gRPC costs them counts. They have loaded
their code in a small run before. Reading the data into shards is left out. "Queueing" is the
part of the server's seconds that went on heartbeats while workers waited for a core.
"""

import argparse
import os
import threading
import time
from pathlib import Path

import numpy as np

from benchmarks.metered import scores
from manyclass import Client, LocalCluster
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.read import is_mapped, read_rows
from manyclass_core.process import in_background

_WARM_UP_ROWS = 4000
_IDLE_SECONDS = 4


def cpu_seconds(pid: int) -> float:
    """By the clock that `clock_getcpuclockid` names, which is far finer than /proc's counts."""
    return time.clock_gettime(~pid << 3 | 2)


def sample(pids: list[int], samples: list[list[float]], done: threading.Event) -> None:
    while not done.wait(0.005):
        samples.append([time.monotonic(), *map(cpu_seconds, pids)])


def measure(flags: argparse.Namespace, workers: int) -> None:
    options = ReadOptions(labels_file=flags.labels)
    rows, samples, done = read_rows(flags.data, options), [], threading.Event()
    with LocalCluster(workers, threads=1) as cluster, Client(cluster) as client:
        while client.status().workers < workers:
            time.sleep(0.1)
        client.train(rows[:: len(rows) // _WARM_UP_ROWS + 1], shards=workers).wait()
        before = cpu_seconds(cluster.pids[0])
        time.sleep(_IDLE_SECONDS)
        idling = (cpu_seconds(cluster.pids[0]) - before) / _IDLE_SECONDS
        in_background(sample, cluster.pids, samples, done)
        data = flags.data if is_mapped(flags.data) else rows
        run = client.train(data, options=options, shards=flags.shards, seed=flags.seed)
        began, end, records = time.monotonic(), run.wait(), run.rounds()
        done.set()
        model = run.result()
    (times, *clocks), ends = np.array(samples).T, [record.seconds for record in records[:-1]]
    edges = began + np.array([0, *ends, np.inf])
    server, *others = (np.diff(np.interp(edges, times, clock)) for clock in clocks)
    slowest = np.max(others, axis=0)
    moved = [own.communication.bytes_down + own.communication.bytes_up for own in records]
    for record, *costs in zip(records, server, slowest, np.diff([0, *moved]) / 1e9, strict=True):
        if flags.rounds:
            print(f"| {record.task} | | {' | '.join(f'{cost:.2f}' for cost in costs)} |")
    top1 = f"{scores(model, read_rows(flags.test))[0]:.2f}%" if flags.test else ""
    path = server.sum() + slowest.sum()
    queueing = idling * max(end.seconds - path, 0)
    costs = path, server.sum(), queueing, slowest.sum(), moved[-1] / 1e9, end.seconds
    print(f"| {workers} | {' | '.join(f'{cost:.2f}' for cost in costs)} | {top1} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--labels", type=os.path.abspath)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--shards", type=int, default=16)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--test", type=Path)
    parser.add_argument("--rounds", action="store_true", help="show each round too")
    flags = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # for the server too
    print("| Workers | Path, s | Server | Queueing | Slowest worker | GB | Real time, s | Top-1 |")
    print("| --- |" + " ---: |" * 7)
    for workers in flags.workers:
        measure(flags, workers)


if __name__ == "__main__":
    main()
