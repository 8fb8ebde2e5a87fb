"""Time a round trip of a 256 MB model with 2 workers on loopback, against Flower.

    python -m venv FLOWER && FLOWER/bin/pip install flwr
    python -m benchmarks.round_trip [--flower FLOWER/bin/python]

In a round each worker gets the whole model, adds 1 to it and sends it back, and the server
averages. Both sides move float32 values each way, and neither writes a checkpoint or uses TLS.
Flower gets its best of a few ways to cut the model into arrays.
"""

import argparse
import json
import os
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np

from manyclass import Client, WorkerRows
from manyclass_core.data.rows import Rows
from manyclass_core.engine.merge import merge
from manyclass_core.engine.plan import Then, transition
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Part, Shapes, Update
from manyclass_core.engine.work import Work
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array
from manyclass_core.training.milestones import Run
from manyclass_proto.connection import Endpoint
from manyclass_server.access import Access
from manyclass_server.config import Config
from manyclass_server.server import Server
from manyclass_worker.holdings import Holdings
from manyclass_worker.worker import Worker

CLASSES, WIDTH, WORKERS = 250_000, 256, 2
ROUNDS = 8
FLOWER_LAYERS = (1, 64)


@transition("benchmark.average")
def average(run: Run, state: None) -> Then:
    weights = np.zeros((CLASSES, WIDTH), np.float32)
    for _ in range(ROUNDS):
        weights = merge(weights, (yield Step(weights)), "weights", "mean")
    yield Rest()  # which keeps the check below out of the last timed round
    assert (weights == ROUNDS).all()
    encoder, ones = DenseEncoder(np.zeros(1), np.ones((1, WIDTH), np.float32)), np.ones(2, "f4")
    run.best = Model(np.arange(2), encoder, weights[:2], ones, ones)
    return None


class Step(Task, kind="benchmark.step"):
    weights: Array

    def returns(self) -> Shapes:
        return {"weights": self.weights.shape}

    def perform(self, work: Work) -> Update:
        """The protocol carries changes, so this does one pass more than Flower's client."""
        stepped = self.weights + 1
        return {"weights": Part(np.subtract(stepped, self.weights, out=stepped))}


class Rest(Task, kind="benchmark.rest"):
    def perform(self, work: Work) -> Update:
        return {}


@contextmanager
def started(*command: object, **options: object) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def manyclass_rounds() -> list[float]:
    """When each round ended."""
    token, names = secrets.token_hex(), [f"worker {number}" for number in range(WORKERS)]
    with ExitStack() as exits:
        folder = Path(exits.enter_context(tempfile.TemporaryDirectory()))
        server = exits.enter_context(Server(Config(folder, Access(token), embedded=True)))
        for name in names:
            command = sys.executable, "-m", __spec__.name, "--worker", server.address, name
            exits.enter_context(started(*command, env=os.environ | {"MANYCLASS_TOKEN": token}))
        client = exits.enter_context(Client(server.address, token))
        run = client.train(WorkerRows(*names), first_move=average.name)
        run.wait()
        return [record.seconds for record in run.rounds()[:ROUNDS]]


def work(address: str, name: str) -> None:
    holdings = Holdings(rows={name: Rows(np.empty((0, 0)))})
    Worker(Endpoint(address, os.environ["MANYCLASS_TOKEN"]), holdings).work(one_run=True)


def flower_rounds(python: Path, layers: int) -> list[float]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = free.getsockname()
    address, script = f"127.0.0.1:{place[1]}", Path(__file__).with_name("flower_peer.py")
    options = {"env": os.environ | {"no_proxy": "127.0.0.1"}, "stderr": subprocess.DEVNULL}
    with ExitStack() as exits:
        command = python, script, "server", address, ROUNDS, WORKERS, CLASSES, WIDTH, layers
        server = exits.enter_context(started(*command, stdout=subprocess.PIPE, **options))
        while not listens(place):
            if server.poll() is not None:
                sys.exit(f"Flower's server did not start; try {' '.join(map(str, command))}")
            time.sleep(0.1)
        for _ in range(WORKERS):
            exits.enter_context(started(python, script, "client", address, **options))
        return json.loads(server.communicate(timeout=60 * ROUNDS)[0])


def listens(place: tuple[str, int]) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(place) == 0


def report(name: str, ends: Sequence[float]) -> float:
    """The first round, which includes start-up, is left out."""
    lengths = [end - start for start, end in pairwise(ends)]
    median = statistics.median(lengths)
    print(f"| {name} | {median:.2f} | {min(lengths):.2f} to {max(lengths):.2f} |", flush=True)
    return median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flower", type=Path, metavar="PYTHON", help="one that has flwr")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        return work(*arguments.worker)
    print("| System | Median round, s | Range |\n| --- | --- | --- |")
    ours = report("manyclass", manyclass_rounds())
    if arguments.flower:
        theirs = min(
            report(f"Flower, {count} arrays", flower_rounds(arguments.flower, count))
            for count in FLOWER_LAYERS
        )
        print(f"\nmanyclass takes {ours / theirs:.2f} of the time of Flower's best.")
    return None


if __name__ == "__main__":
    main()
