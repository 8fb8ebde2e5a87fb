"""`manyclass serve` under load, with the clients on the same cores.

    python -m benchmarks.serving MODEL TEST [--seconds 5] [--python PYTHON] [--rates-only]

TEST is a text data set's test.txt. `--python` serves with another installation.
"""

import argparse
import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from itertools import cycle
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.text_peers import read

TOKEN, LARGEST = "benchmark", 64 << 20
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


def request(rows: list[str], k: int = 5) -> bytes:
    body = json.dumps({"rows": rows, "k": k}, ensure_ascii=False).encode()
    assert len(body) <= LARGEST
    head = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {len(body)}"
    return f"POST /api/v1/top_k HTTP/1.1\r\n{head}\r\n\r\n".encode() + body


async def client(port: int, requests, until: float, found: list[tuple[int, float]]) -> None:
    """One request after another. HTTP is spoken by hand, to leave the cores to the server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with closing(writer):
        while (started := time.perf_counter()) < until:
            writer.write(next(requests))
            head = await reader.readuntil(b"\r\n\r\n")
            if length := head.lower().partition(b"content-length: ")[2]:
                await reader.readexactly(int(length.split()[0]))
            else:
                while size := int(await reader.readline(), 16):
                    await reader.readexactly(size + 2)
                await reader.readline()
            found.append((int(head.split()[1]), time.perf_counter() - started))


async def crowd(name: str, port: int, requests: list[bytes], clients: int, seconds: float) -> None:
    found, started, turns = [], time.perf_counter(), cycle(requests)
    await asyncio.gather(*(client(port, turns, started + seconds, found) for _ in range(clients)))
    statuses = Counter(status for status, _ in found)
    rate = statuses[200] / (time.perf_counter() - started)
    times = 1e3 * np.quantile([taken for _, taken in found], [0.5, 0.99, 1])
    cells = name, f"{rate:,.0f}", *(f"{own:,.1f}" for own in times), str(dict(statuses))
    print(f"| {' | '.join(cells)} |", flush=True)


async def beside(name: str, port: int, large: bytes, small: list[bytes], seconds: float) -> None:
    """The large request is given up once the time is over."""
    sending = asyncio.create_task(client(port, cycle([large]), np.inf, answered := []))
    await asyncio.gather(
        crowd(f"1 client beside {name}", port, small, 1, seconds),
        crowd("… and /healthz", port, [HEALTH], 1, seconds),
    )
    sending.cancel()
    with suppress(asyncio.CancelledError):
        await sending
    assert all(status == 200 for status, _ in answered), answered


async def measure(options: argparse.Namespace, port: int, served: Path) -> None:
    async def swap() -> None:
        shutil.copy(options.model, draft := served.with_name("next"))
        swapped, url = time.time(), f"http://127.0.0.1:{port}/metrics"
        draft.replace(served)
        await crowd("32 clients and a swap", port, small, 32, seconds)
        metrics = httpx.get(url, headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False)
        loaded = metrics.text.rpartition("model_loaded_timestamp_seconds ")[2].split()[0]
        assert float(loaded) > swapped, "the swap took longer than the load lasted"

    texts, seconds = read(options.test)[0], options.seconds
    small = [request([text]) for text in texts]
    print("| | Answers a second | Median, ms | 99%, ms | Slowest, ms | Statuses |")
    print("| --- |" + " ---: |" * 4 + " --- |")
    await crowd("Warming up", port, small, 8, 1)
    await crowd("1 client", port, small, 1, seconds)
    await crowd("32 clients", port, small, 32, seconds)
    if options.rates_only:
        return
    await swap()
    await crowd("900 clients", port, small, 900, seconds)
    padded = [text.encode()[:28].decode(errors="ignore").replace('"', "") for text in texts]
    rows = [text + " " * (29 - len(text.encode())) for text in padded] * 200
    await beside("2,000,000 rows", port, request(rows[:2_000_000], 1), small, 2 * seconds)
    book = (" ".join(padded) * 50).encode()[:1_040_000].decode(errors="ignore")
    await beside("64 rows of 1 MB", port, request([book] * 64), small, 2 * seconds)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--rates-only", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(options.model, served := Path(folder, "model"))
        command = [options.python, "-m", "manyclass", "serve", served, "--http", "127.0.0.1:0"]
        environment = os.environ | {"MANYCLASS_TOKEN": TOKEN}
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as server:
            try:
                port = int(server.stdout.readline().split(b":")[2].partition(b"/")[0])
                asyncio.run(measure(options, port, served))
                memory = psutil.Process(server.pid).memory_info().rss
                print(f"\nMemory in the end: {memory / 1e6:,.0f} MB")
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
