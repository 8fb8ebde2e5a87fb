"""The cost model of docs/benchmarks/scaling.md: checked against runs, and carried to larger ones.

    python -m benchmarks.cost_model [TRAIN.npz...]

Each file trains on two single-threaded workers. The model is told how many stages and rounds the
run chose, and predicts what they cost.
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from manyclass import Client, LocalCluster
from manyclass_core.recipes.dense.rows import CACHED_VALUES
from manyclass_core.recipes.dense.schedule import DRAWS, projected_width
from manyclass_core.training.link import FLOPS_PER_SECOND, SERVER_SPEED
from manyclass_core.training.split import validation_rows

SERVER_BYTES_PER_SECOND = SERVER_SPEED * 1e6 / 8
BATCH, PASSES, RECOVERY_BATCH = 256, 2 / 3, 512


@dataclass(frozen=True)
class Cost:
    worker_flops: float = 0  # of each
    server_flops: float = 0
    bytes: float = 0  # through the server

    def __add__(self, other: Cost) -> Cost:
        return Cost(*np.add(astuple(self), astuple(other)))

    @property
    def worker_seconds(self) -> float:
        return self.worker_flops / FLOPS_PER_SECOND

    @property
    def server_seconds(self) -> float:
        return self.server_flops / FLOPS_PER_SECOND + self.bytes / SERVER_BYTES_PER_SECOND

    @property
    def seconds(self) -> float:
        """The two take turns."""
        return self.worker_seconds + self.server_seconds


class Job:
    """`sizes` says how many classes have each number of rows. The letters are the page's."""

    def __init__(self, sizes: Counter[int], d: int, K: int) -> None:
        self._rows, self._classes = np.array(list(sizes.items()), float).T
        self.n, self.c, self.d, self.K = self._rows @ self._classes, self._classes.sum(), d, K
        self.m = projected_width(int(self.n), d, int(self.c))

    def touched(self, share: float, draws: float = 0) -> float:
        """The classes that this share of the rows holds, or that are drawn beside them."""
        chances = np.sqrt(self._rows) / (np.sqrt(self._rows) @ self._classes)
        missed = (1 - share) ** self._rows * np.exp(-draws * chances)
        return (1 - missed) @ self._classes

    def validation(self, w: int) -> Cost:
        return Cost(2 * validation_rows(int(self.c)) * self.c * w / self.K)

    def survey(self) -> Cost:
        n, c, d, K = self.n, self.c, self.d, self.K
        moved = K * (c * (d + 24) + self.touched(1 / K) * (2 * d + 56) + 8 * d * d)
        return Cost(n * d * d / K, 4 * c * d * d, moved) + self.validation(d)

    def stage(self, rounds: int, first: bool) -> Cost:
        n, c, d, m, K = self.n, self.c, self.d, self.m, self.K
        share = PASSES / rounds
        draws = share * n / BATCH * DRAWS
        rows = self.touched(share, draws) + self.touched(share / K, draws / K)
        encoded = PASSES * n if n * m > CACHED_VALUES else first * n
        flops = 4 * PASSES * n * m * (BATCH + DRAWS) + 2 * encoded * d * m
        return Cost(flops / K, 0, K * (rounds * rows + first * c) * (m + 16)) + self.validation(m)

    def recovery(self) -> Cost:
        n, c, d, m, K = self.n, self.c, self.d, self.m, self.K
        sent = self.touched(1 / K, n / K / RECOVERY_BATCH * DRAWS)
        flops = 2 * n * (RECOVERY_BATCH + DRAWS) * (m + d)
        return Cost(flops / K, 0, K * (c * (d - m + 12) + sent * (d - m + 16))) + self.validation(m)

    def run(self, stages: Sequence[int], recovered: bool) -> Cost:
        """`stages` holds the rounds of each."""
        costs = [self.stage(rounds, number == 0) for number, rounds in enumerate(stages)]
        return sum(costs + [self.recovery()] * recovered, self.survey())


def check(client: Client, path: Path) -> None:
    run = client.train(path)
    end, records = run.wait(), run.rounds()
    stages = Counter(record.stage for record in records if record.task.endswith("take_steps"))
    job = Job(Counter(Counter(np.load(path)["y"].tolist()).values()), end.width, len(end.shards))
    cost = job.run(list(stages.values()), any(record.phase == "recovery" for record in records))
    working = sum(max(own.compute_seconds for own in record.workers.values()) for record in records)
    moved = end.communication.bytes_down + end.communication.bytes_up
    print(
        f"| {path.parent.name} | {'+'.join(map(str, stages.values())) or 'none'} "
        f"| {cost.bytes / 1e6:,.0f} / {moved / 1e6:,.0f} "
        f"| {cost.worker_seconds:.1f} / {working:.1f} "
        f"| {cost.server_seconds:.1f} / {end.seconds - working:.1f} |",
        flush=True,
    )


def project(classes: int, rows_a_class: int, workers: int) -> None:
    job = Job(Counter({rows_a_class: classes}), 256, workers)
    closed_form, trained = job.survey(), job.run([6, 3, 2, 1], recovered=job.m < job.d)
    print(
        f"| {classes:,} | {rows_a_class:,} | {workers} | {closed_form.seconds / 60:,.1f} "
        f"| {trained.seconds / 60:,.1f} | {trained.bytes / 1e9:,.0f} "
        f"| {trained.server_seconds / trained.seconds:.0%} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*")
    if files := parser.parse_args().files:
        print(
            "| Data | Rounds by stage | MB | Worker seconds | Other seconds |\n"
            + "| --- " * 5
            + "|"
        )
        with LocalCluster(workers=2, threads=1) as cluster, Client(cluster) as client:
            client.train(files[0].with_name("test.npz")).wait()  # which loads the kernels
            for path in files:
                check(client, path)
        print()
    print(
        "| Classes | Rows a class | Workers | Closed form, minutes | Whole recipe, minutes "
        "| GB moved | Server's share |\n" + "| --- " * 7 + "|"
    )
    for classes, rows_a_class in ((10**6, 10), (10**6, 1000), (10**7, 100), (10**8, 10)):
        for workers in (8, 32, 256):
            project(classes, rows_a_class, workers)


if __name__ == "__main__":
    main()
