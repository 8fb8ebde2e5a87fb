"""How fast the REST API answers, how soon a long run is drawn, and how true its traffic is.

python -m benchmarks.dashboard training [DATA]    while every core trains, by default on demo rows
python -m benchmarks.dashboard history            on a short and a long history; needs Chromium
python -m benchmarks.dashboard traffic [DATA]     the bytes reported, and those that a relay saw
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import httpx
import numpy as np

from manyclass import Client, LocalCluster
from manyclass_core.data.synthetic import demo_rows
from manyclass_core.io.tensor_file import save_tensors
from manyclass_server.coordination.coordinator import Timing
from manyclass_server.web.link import sign_in_link
from tests.rig.relay import Relay
from tests.rig.rig import TOKEN, Rig
from tests.server.web.browser import chromium
from tests.server.web.long_run import record_long_run

REQUESTS = 3000
PAUSE = 0.005  # between requests
WORKERS = 8
# Runs; then the rounds (and as many events) and the model's megabytes of the newest.
HISTORIES = [(1, 30, 1), (1000, 10_000, 100)]
REPEATS = 9
ROUTES = [
    "/healthz",
    "/",
    "/openapi.json",
    "/metrics",
    "/api/v1/status",
    "/api/v1/workers",
    "/api/v1/read-token",
    "/api/v1/runs",
    "/api/v1/runs?limit=1000",
    "/api/v1/runs/{id}",
    "/api/v1/runs/{id}/rounds",
    "/api/v1/runs/{id}/events",
    "/api/v1/runs/{id}/model",
    "/api/v1/view?run={id}",
    "/api/v1/view?run={id}&after={end}&offset={end}",
]


def connect(url: str, token: str) -> httpx.Client:
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60)


def timed(http: httpx.Client, route: str) -> float:
    began = time.perf_counter()
    http.get(route).raise_for_status()
    return time.perf_counter() - began


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.1f} ms"


def during_training(data: Path | None) -> Iterator[str]:
    """Runs are trained one after another until there are enough requests for a percentile."""
    rows = data or demo_rows()[0]
    routes = ["/api/v1/status", "/api/v1/runs/{id}", "/api/v1/view?run={id}"]
    seconds: dict[str, list[float]] = {route: [] for route in routes}
    with (
        LocalCluster() as cluster,
        Client(cluster) as client,
        connect(cluster.url, cluster.token) as http,
    ):
        first = timed(http, routes[0])
        while sum(map(len, seconds.values())) < REQUESTS:
            run = client.train(rows)
            for route in cycle(routes):
                if route == routes[0] and run.status().ended:
                    break
                time.sleep(PAUSE)
                seconds[route].append(timed(http, route.format(id=run.id)))
            run.wait()
    yield "| Route | Requests | Median | 99th percentile | Slowest |"
    yield "| --- | ---: | ---: | ---: | ---: |"
    for route, spent in seconds.items():
        cells = " | ".join(map(milliseconds, np.percentile(spent, [50, 99, 100])))
        yield f"| `{route}` | {len(spent):,} | {cells} |"
    yield f"\nThe first request, which loads FastAPI, took {first:.2f} s."


def on_histories() -> Iterator[str]:
    columns = [dict(on_history(*history)) for history in HISTORIES]
    headings = ["Runs: {:,}; rounds: {:,}; model: {} MB".format(*sizes) for sizes in HISTORIES]
    yield f"| | {' | '.join(headings)} |"
    yield "| --- |" + " ---: |" * len(columns)
    for name in columns[0]:
        yield f"| {name} | {' | '.join(column[name] for column in columns)} |"


def on_history(runs: int, rounds: int, megabytes: int) -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig, chromium() as browser:
        rig.server()
        for number in range(runs - 1):
            record_long_run(rig.store, 1, WORKERS, id=f"earlier-{number}")
        run = record_long_run(rig.store, rounds, WORKERS, has_model=True)
        weights = np.zeros(megabytes * 10**6, np.uint8)
        save_tensors(rig.store.folder(run) / "model.safetensors", {"weights": weights})
        for _ in range(rounds):
            rig.store.add_event(run, "worker worker-0 joined", fault=False)
        with connect(rig.url, TOKEN) as http:
            for route in ROUTES:
                spent = [timed(http, route.format(id=run, end=rounds)) for _ in range(REPEATS)]
                yield f"`{route}`", milliseconds(float(np.median(spent)))
        began, report = time.perf_counter(), Path(folder, "report.html")
        rig.client().run(run).report(report)
        spent, size = time.perf_counter() - began, report.stat().st_size / 1e6
        yield "Writing the report", f"{spent:.2f} s, {size:.2g} MB"
        for name, url in ("live page", sign_in_link(rig.url, TOKEN)), ("report", report.as_uri()):
            page = browser.new_page()  # with an empty cache
            began = time.perf_counter()
            page.goto(url, wait_until="commit")
            page.wait_for_selector("#schedule .series", state="attached")
            yield f"Opening the {name}, to its last chart", f"{time.perf_counter() - began:.2f} s"
            page.close()


def traffic(data: Path | None) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
        rig.server(timing=Timing())
        relay = rig.enter_context(Relay(rig.address))
        for name in ("first", "second"):
            rig.worker(name, relay.address)
        counted = rig.client().train(data or demo_rows()[0], shards=2).wait().communication
        seen = {"Down": (counted.bytes_down, relay.down), "Up": (counted.bytes_up, relay.up)}
    yield "| Bytes | Reported | Through the relay | Difference |"
    yield "| --- | ---: | ---: | ---: |"
    for way, (reported, relayed) in seen.items():
        yield f"| {way} | {reported:,} | {relayed:,} | {reported / relayed - 1:+.2%} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parts = {"training": during_training, "history": lambda _: on_histories(), "traffic": traffic}
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", nargs="?", type=Path)
    given = parser.parse_args()
    print(*parts[given.part](given.data), sep="\n")


if __name__ == "__main__":
    main()
