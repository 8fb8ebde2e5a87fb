"""Measure the time that a run loses to the network. Needs root and iproute2.

    python -m benchmarks.network FOLDER [--seeds N] [--links 1000 100]

FOLDER holds train.npz and test.npz. A server and two single-threaded workers each get a network
namespace, joined by a bridge in a fourth; nothing is routed beyond them. The rows stay on the
workers. Every link's rate is set in both directions by the kernel's token bucket. Not every
kernel has netem, so delay is added by a TCP relay in front of the server: HTTP/2 feels it, but
TCP's congestion control does not.
"""

import argparse
import asyncio
import json
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from manyclass import Model

HOSTS = {"server": "192.0.2.1", "worker1": "192.0.2.2", "worker2": "192.0.2.3"}
DIRECT, DELAYED = 50051, 50052
DELAYS = {1000: 0, 100: 20}  # milliseconds each way, by Mbit/s
MANYCLASS = sys.executable, "-m", "manyclass"


class Network(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._environment = os.environ | {"MANYCLASS_TOKEN": secrets.token_hex()}

    def build(self) -> None:
        for host in ("switch", *HOSTS):
            subprocess.run(["ip", "netns", "add", self._namespace(host)], check=True)
            self.callback(subprocess.run, ["ip", "netns", "delete", self._namespace(host)])
        self._configure("switch", "ip link add name hub up type bridge")
        for host, address in HOSTS.items():
            cable = f"type veth peer name eth0 netns {self._namespace(host)}"
            self._configure("switch", f"ip link add name {host} master hub up {cable}")
            self._configure(host, f"ip address add {address}/24 dev eth0")
            for device in ("eth0", "lo"):
                self._configure(host, f"ip link set {device} up")

    @contextmanager
    def shaped(self, mbits: int) -> Iterator[None]:
        ends = [end for host in HOSTS for end in ((host, "eth0"), ("switch", host))]
        bucket = f"tbf rate {mbits}mbit burst 128kb latency 50ms"
        for host, device in ends:
            self._configure(host, f"tc qdisc add dev {device} root {bucket}")
        yield
        for host, device in ends:
            self._configure(host, f"tc qdisc delete dev {device} root")

    def run(self, host: str, *command: object) -> str:
        ended = subprocess.run(
            self._on(host, command), env=self._environment, capture_output=True, text=True
        )
        if ended.returncode:
            sys.exit(f"{' '.join(map(str, command))}: {ended.stderr}")
        return ended.stdout

    @contextmanager
    def running(self, host: str, *command: object, ready: str) -> Iterator[None]:
        """From when it has printed a line with `ready` in it."""
        with tempfile.NamedTemporaryFile("r") as log, Path(log.name).open("a") as output:
            streams = {"stdout": output, "stderr": output}
            with subprocess.Popen(self._on(host, command), env=self._environment, **streams) as own:
                try:
                    while ready not in (said := Path(log.name).read_text()):
                        with suppress(subprocess.TimeoutExpired):
                            sys.exit(f"{host} ended with status {own.wait(0.1)}: {said}")
                    yield
                finally:
                    own.kill()

    def _configure(self, host: str, line: str) -> None:
        self.run(host, *line.split())

    def _on(self, host: str, command: tuple[object, ...]) -> list[str]:
        return ["ip", "netns", "exec", self._namespace(host), *map(str, command)]

    def _namespace(self, host: str) -> str:
        return f"manyclass-{os.getpid()}-{host}"


async def relay(milliseconds: float) -> None:
    """Pass on what arrives, that much later. HTTP/2's flow control bounds what is held."""
    loop = asyncio.get_running_loop()

    async def pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            while data := await source.read(1 << 20):
                loop.call_later(milliseconds / 1000, sink.write, data)
        loop.call_later(milliseconds / 1000, sink.close)

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", DIRECT)
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    server = await asyncio.start_server(connect, HOSTS["server"], DELAYED)
    print("relaying", flush=True)
    await server.serve_forever()


@dataclass(frozen=True)
class Result:
    seconds: float
    rounds: float
    megabytes: float
    top1: float


class Bench:
    def __init__(self, network: Network, folder: Path, scratch: Path) -> None:
        self._network, self._folder = network, folder
        self._model = scratch / "model.safetensors"
        self._test = dict(np.load(folder / "test.npz"))

    @contextmanager
    def workers(self, port: int) -> Iterator[None]:
        """That have joined, and have loaded their kernels in a small run."""
        flags = "--server", f"{HOSTS['server']}:{port}", "--data", self._folder, "--threads", 1
        with ExitStack() as exits:
            for host in ("worker1", "worker2"):
                worker = self._network.running(host, *MANYCLASS, "worker", *flags, ready="joined")
                exits.enter_context(worker)
            self._train("test.npz")
            yield

    def measure(self, seeds: int, link_speed: int | None) -> Result:
        """The median time of the seeds, and the mean of the rest."""
        told, figures = ("--link-speed", link_speed) if link_speed else (), []
        for seed in range(seeds):
            run = self._train("train.npz", "--seed", seed, *told)
            moved = run["communication"]["bytes_down"] + run["communication"]["bytes_up"]
            labels, _ = Model.load(self._model).top_k(self._test["X"], 1)
            top1 = np.mean(labels[:, 0] == self._test["y"])
            figures.append((run["seconds"], run["round"], moved / 1e6, top1))
        seconds, *others = zip(*figures, strict=True)
        return Result(statistics.median(seconds), *map(statistics.mean, others))

    def _train(self, *arguments: object) -> dict:
        flags = "--on-workers", "--shards", 2, "--json", "--out", self._model
        command = *MANYCLASS, "train", *arguments, *flags, "--server", f"127.0.0.1:{DIRECT}"
        return json.loads(self._network.run("server", *command))


def compare(network: Network, bench: Bench, links: list[int], seeds: int) -> None:
    """Each run on shaped links, against the same run on links left as they are."""
    with ExitStack() as workers:
        workers.enter_context(bench.workers(DIRECT))
        unshaped = {setting: bench.measure(seeds, setting) for setting in (None, *links)}
        for mbits in sorted(links, key=DELAYS.get):
            if delay := DELAYS[mbits]:
                workers.close()
                command = sys.executable, "-m", __spec__.name, "--relay", delay
                workers.enter_context(network.running("server", *command, ready="relaying"))
                workers.enter_context(bench.workers(DELAYED))
            with network.shaped(mbits):
                for setting in (None, mbits):
                    run, free = bench.measure(seeds, setting), unshaped[setting].seconds
                    print(
                        f"| {mbits} Mbit/s{f', {delay} ms' if delay else ''} "
                        f"| {setting or 'not given'} | {run.rounds:.0f} | {run.megabytes:.0f} "
                        f"| {run.top1:.2%} | {free:.1f} | {run.seconds:.1f} "
                        f"| {1 - free / run.seconds:.0%} |",
                        flush=True,
                    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("folder", type=Path, nargs="?")
    what.add_argument("--relay", type=float, help=argparse.SUPPRESS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--links", type=int, nargs="+", choices=DELAYS, default=list(DELAYS))
    arguments = parser.parse_args()
    if arguments.relay:
        asyncio.run(relay(arguments.relay))
    with Network() as network:
        network.build()
        scratch = Path(network.enter_context(tempfile.TemporaryDirectory()))
        flags = "--state", scratch / "state", "--grpc", f"0.0.0.0:{DIRECT}", "--insecure"
        network.enter_context(network.running("server", *MANYCLASS, "server", *flags, ready="gRPC"))
        bench = Bench(network, arguments.folder.resolve(), scratch)
        print(
            "| Link | `--link-speed` | Rounds | MB | Test top-1 | Seconds unshaped | Seconds "
            "| Lost |\n" + "| --- " * 8 + "|"
        )
        compare(network, bench, arguments.links, arguments.seeds)


if __name__ == "__main__":
    main()
