"""Train twice on a standing cluster, once under SIGKILLs, and compare the models bit for bit.

python -m benchmarks.chaos DATA [--seed N]
"""

import argparse
import os
import random
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from manyclass import Client, Run

WORKERS = 3


class Cluster(ExitStack):
    """A server and single-threaded workers, each replaced as soon as it is killed."""

    def __init__(self) -> None:
        super().__init__()
        self._state = self.enter_context(tempfile.TemporaryDirectory())
        self._token = secrets.token_hex()
        self._names = (f"worker-{number}" for number in count(1))
        self._address = "127.0.0.1:0"
        self._workers: dict[str, subprocess.Popen[str]] = {}
        self._start_server()
        for _ in range(WORKERS):
            self._start_worker()

    def kill_server(self) -> None:
        self._server.kill()
        self._server.wait()
        self._start_server()

    def kill_worker(self, chance: random.Random) -> None:
        """One that holds a lease."""
        working = until(
            lambda: [
                worker.name
                for worker in self.client.workers()
                if worker.state == "working" and worker.name in self._workers
            ]
        )
        self._workers.pop(chance.choice(working)).kill()
        self._start_worker()

    def _start_server(self) -> None:
        places = "--state", self._state, "--grpc", self._address, "--http", "127.0.0.1:0"
        self._server = self._start("server", *places)
        assert self._server.stdout is not None
        self._address = self._server.stdout.readline().split()[2].rstrip(",")
        # The last one would be backing off, and so miss a part of the run.
        self.client = self.enter_context(Client(self._address, self._token, patience=60))

    def _start_worker(self) -> None:
        name = next(self._names)
        self._workers[name] = self._start("worker", "--server", self._address, "--name", name)

    def _start(self, *arguments: str) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            [sys.executable, "-m", "manyclass", *arguments, "--threads", "1"],
            env=os.environ | {"MANYCLASS_TOKEN": self._token},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process


def until(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        if value := condition():
            return value
        time.sleep(0.01)
    raise TimeoutError("the cluster made no progress")


def both_runs(cluster: Cluster, data: Any, victims: list[str], seed: int) -> tuple[Run, Run]:
    """An undisturbed run, and one in which each victim is killed at a random moment."""
    calm = cluster.client.train(data)
    length = calm.wait()
    chance = random.Random(seed)
    rounds = sorted(chance.randrange(1, length.round // 2) for _ in victims)
    stormy = cluster.client.train(data)
    for round, victim in zip(rounds, chance.sample(victims, len(victims)), strict=True):
        until(lambda round=round: cluster.client.run(stormy.id).status().round >= round)
        time.sleep(chance.random() * length.seconds / length.round / 4)
        if cluster.client.run(stormy.id).status().ended:
            raise RuntimeError("the run ended before the last kill; give it more data")
        if victim == "server":
            cluster.kill_server()
        else:
            cluster.kill_worker(chance)
    stormy.wait()
    events = "\n".join(event.text for event in stormy.events())
    if events.count("the server restarted") != victims.count("server"):
        raise RuntimeError(f"a kill of the server missed the run:\n{events}")
    return cluster.client.run(calm.id), stormy


def same_model(one: Run, other: Run) -> bool:
    first, second = one.result().to_arrays(), other.result().to_arrays()
    return first.keys() == second.keys() and all(np.array_equal(first[n], second[n]) for n in first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with Cluster() as cluster:
        runs = both_runs(cluster, arguments.data, ["worker"] * 10 + ["server"] * 2, arguments.seed)
        print("| Run | Rounds | Pushes | Validation top-1 | Seconds |\n" + "| --- " * 5 + "|")
        for name, run in zip(("undisturbed", "10 workers, 2 servers killed"), runs, strict=True):
            end = run.status()
            figures = end.communication.rounds, end.communication.pushes, f"{end.valid_top1:.2%}"
            print(f"| {name}", *figures, f"{end.seconds:.0f} |", sep=" | ")
        if not same_model(*runs):
            sys.exit("The models differ.")
    print("\nThe models are the same, bit for bit.")


if __name__ == "__main__":
    main()
