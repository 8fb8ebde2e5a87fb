"""The server's memory as workers multiply: `python -m benchmarks.crowd DATA [WORKERS...]`.

Each worker has a shard of its own. They are threads of this process, and the server is a child.
"""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from manyclass import Client
from manyclass_core.process import in_background
from manyclass_worker.worker import Worker


def private_megabytes(process: psutil.Process) -> float:
    """Leaves out mapped files, such as the updates that wait on disk."""
    memory = process.memory_info()
    return float(memory.rss - memory.shared) / 1e6


def measure(data: Path, workers: int) -> tuple[float, float]:
    """The server's peak and the model's size, in MB."""
    with ExitStack() as exits:
        token, state = secrets.token_hex(), exits.enter_context(tempfile.TemporaryDirectory())
        places = "--state", state, "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"
        server = subprocess.Popen(
            [sys.executable, "-m", "manyclass", "server", *places],
            env=os.environ | {"MANYCLASS_TOKEN": token},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        exits.enter_context(server)
        exits.callback(server.kill)
        assert server.stdout is not None
        client = exits.enter_context(Client(server.stdout.readline().split()[2].rstrip(","), token))
        for _ in range(workers):
            worker = Worker(client.endpoint)
            exits.callback(in_background(worker.work).join)
            exits.callback(worker.stop)
        while client.status().workers < workers:
            time.sleep(0.05)
        run, process, peak = client.train(data, shards=workers), psutil.Process(server.pid), 0.0
        waiting = in_background(run.wait)
        while waiting.is_alive():
            peak = max(peak, private_megabytes(process))
            time.sleep(0.01)
        return peak, run.wait().model_bytes / 1e6


def main() -> None:
    print("| Workers | Server's peak, MB | Model, MB |\n| --- | --- | --- |")
    for workers in map(int, sys.argv[2:] or (2, 8, 32)):
        peak, model = measure(Path(sys.argv[1]), workers)
        print(f"| {workers} | {peak:.0f} | {model:.0f} |", flush=True)


if __name__ == "__main__":
    main()
