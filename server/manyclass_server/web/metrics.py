"""A server's figures in Prometheus's terms, read afresh at each scrape."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from manyclass_core.engine.progress import Phase
from manyclass_core.status import RunState, RunStatus, WorkerStatus
from manyclass_server.runs.monitor import Monitor

_RUN_GAUGES = {
    "fraction": "An estimate of the share of the work that is done.",
    "stage": "The stage under way.",
    "local_steps": "Steps between two merges, on the largest shard.",
    "step_size": "The stage's step size.",
    "train_loss": "Training loss in the latest round.",
    "valid_loss": "The latest log-loss on validation rows.",
    "valid_top1": "The latest top-1 accuracy on validation rows, from 0 to 1.",
}
_RUN_COUNTERS = {
    "rounds": "Rounds merged.",
    "pulls": "Pulls by workers.",
    "pushes": "Updates accepted from workers.",
}


def exposition(monitor: Monitor) -> bytes:
    registry = CollectorRegistry()
    registry.register(_ServerCollector(monitor))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


class _ServerCollector(Collector):
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        status, store = self._monitor.status(), self._monitor.store
        yield GaugeMetricFamily("manyclass_workers", "Workers connected.", status.workers)
        yield GaugeMetricFamily("manyclass_runs_queued", "Runs in the queue.", status.queued)
        # One run at a time keeps the number of series from growing with the history.
        for run in [store.run(status.run)] if status.run else store.runs(1):
            yield from _of_run(run)
        yield from _of_workers(self._monitor.workers())


def _of_run(run: RunStatus) -> Iterator[Metric]:
    for name, choices in (("state", RunState), ("phase", Phase)):
        about = f"1 for the run's {name}, and 0 for the others."
        gauge = GaugeMetricFamily(f"manyclass_run_{name}", about, labels=["run", name])
        for choice in get_args(choices):
            gauge.add_metric([run.id, choice], choice == getattr(run, name))
        yield gauge
    for name, about in _RUN_GAUGES.items():
        gauge = GaugeMetricFamily(f"manyclass_run_{name}", about, labels=["run"])
        if (value := getattr(run, name)) is not None:
            gauge.add_metric([run.id], value)
        yield gauge
    for name, about in _RUN_COUNTERS.items():
        counter = CounterMetricFamily(f"manyclass_run_{name}", about, labels=["run"])
        counter.add_metric([run.id], getattr(run.communication, name))
        yield counter
    moved = CounterMetricFamily(
        "manyclass_run_bytes",
        "Bytes down to workers and up from them.",
        labels=["run", "direction"],
    )
    moved.add_metric([run.id, "down"], run.communication.bytes_down)
    moved.add_metric([run.id, "up"], run.communication.bytes_up)
    yield moved


def _of_workers(workers: list[WorkerStatus]) -> Iterator[Metric]:
    rows = CounterMetricFamily("manyclass_worker_rows", "Rows worked through.", labels=["worker"])
    seconds = CounterMetricFamily(
        "manyclass_worker_seconds", "Time spent in rounds.", labels=["worker", "activity"]
    )
    for worker in workers:
        rows.add_metric([worker.name], worker.effort.rows)
        for activity in ("compute", "transfer", "wait"):
            spent = getattr(worker.effort, f"{activity}_seconds")
            seconds.add_metric([worker.name, activity], spent)
    yield from (rows, seconds)
