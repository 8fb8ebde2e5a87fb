"""How fast the REST API answers while every core trains, and how soon a long run is drawn.

python -m benchmarks.dashboard [DATA]

Without DATA it trains on the demo's rows. Drawing needs Playwright and Chromium.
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
from manyclass_core.learning.synthetic import demo_rows
from manyclass_server.web.link import sign_in_link
from tests.rig.rig import TOKEN, Rig
from tests.server.web.browser import chromium
from tests.server.web.long_run import record_long_run

ROUNDS, WORKERS = 10_000, 8
REQUESTS = 3000
PAUSE = 0.005  # between requests


def latencies(data: Path | None) -> Iterator[str]:
    """Runs are trained one after another until there are enough requests for a percentile."""
    rows = data or demo_rows()[0]
    routes = ["status", "runs/{id}", "view?run={id}"]
    seconds: dict[str, list[float]] = {route: [] for route in routes}
    with LocalCluster() as cluster, Client(cluster) as client:
        headers = {"Authorization": f"Bearer {cluster.token}"}
        with httpx.Client(base_url=cluster.url, headers=headers, trust_env=False) as http:
            began = time.perf_counter()
            http.get("/api/v1/status", timeout=60).raise_for_status()
            first = time.perf_counter() - began
            while sum(map(len, seconds.values())) < REQUESTS:
                run = client.train(rows)
                for route in cycle(routes):
                    began = time.perf_counter()
                    answer = http.get(f"/api/v1/{route.format(id=run.id)}").raise_for_status()
                    seconds[route].append(time.perf_counter() - began)
                    if route == "status" and not (answer.json()["run"] or answer.json()["queued"]):
                        break
                    time.sleep(PAUSE)
                run.wait()
    yield "| Route, during training | Requests | Median | 99th percentile | Slowest |"
    yield "| --- | ---: | ---: | ---: | ---: |"
    for route, spent in seconds.items():
        cells = " | ".join(
            f"{1000 * value:.1f} ms" for value in np.percentile(spent, [50, 99, 100])
        )
        yield f"| `/api/v1/{route}` | {len(spent):,} | {cells} |"
    yield f"\nThe first request, which loads FastAPI, took {first:.2f} s.\n"


def drawing() -> Iterator[str]:
    yield f"| A run of {ROUNDS:,} rounds on {WORKERS} workers | Seconds |"
    yield "| --- | ---: |"
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig, chromium() as browser:
        rig.server()
        run, report = record_long_run(rig.store, ROUNDS, WORKERS), Path(folder, "report.html")
        httpx.get(rig.url, trust_env=False, timeout=60)
        began = time.perf_counter()
        rig.client().run(run).report(report)
        size = report.stat().st_size / 1e6
        yield f"| Writing its report ({size:.0f} MB) | {time.perf_counter() - began:.2f} |"
        for name, url in ("live page", sign_in_link(rig.url, TOKEN)), ("report", report.as_uri()):
            page = browser.new_page()  # with an empty cache
            began = time.perf_counter()
            page.goto(url, wait_until="commit")
            page.wait_for_selector("#schedule .point", state="attached")
            yield f"| Opening the {name}, to its last chart | {time.perf_counter() - began:.2f} |"
            page.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path)
    print(*latencies(parser.parse_args().data), *drawing(), sep="\n")


if __name__ == "__main__":
    main()
