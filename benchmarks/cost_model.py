"""The critical path of dense runs of many equal classes, as docs/benchmarks/scaling.md reckons it.

python -m benchmarks.cost_model                              # the page's table
python -m benchmarks.cost_model CLASSES ROWS_A_CLASS WIDTH WORKERS STAGES
"""

import math
import sys
from dataclasses import astuple, dataclass

import numpy as np

from manyclass_core.recipes.dense.schedule import DRAWS, Schedule, projected_width
from manyclass_core.training.folds import validation_rows
from manyclass_core.training.link import FLOPS_PER_SECOND

# As `benchmarks.critical_path` finds them on the server: of its link, and for each class weight
# in a round that changes them all.
BYTES_PER_SECOND = 5e8
SECONDS_A_WEIGHT = 5e-9


@dataclass(frozen=True)
class Cost:
    worker_flops: float = 0  # of each
    bytes: float = 0  # through the server
    server_seconds: float = 0  # besides moving those

    def __add__(self, other: Cost) -> Cost:
        return Cost(*np.add(astuple(self), astuple(other)))

    @property
    def server(self) -> float:
        return self.server_seconds + self.bytes / BYTES_PER_SECOND

    @property
    def seconds(self) -> float:
        return self.worker_flops / FLOPS_PER_SECOND + self.server


@dataclass(frozen=True)
class Job:
    """The letters are the page's."""

    c: int
    each: int  # rows of a class
    d: int
    K: int

    def met(self, rows: float) -> float:
        """How many classes so many random rows or draws hold."""
        return -self.c * math.expm1(-rows / self.c)

    def validation(self, width: int, bytes_a_weight: int) -> Cost:
        v = validation_rows(self.c)
        moved = self.c * width * bytes_a_weight + self.K * v * (4 * width + 330)
        return Cost(2 * v * self.c * width / self.K, moved)

    def closed_form(self) -> Cost:
        c, each, d, K = astuple(self)
        moved = K * (17 * c + self.met(c * each / K) * (2 * d + 50))
        server = 3 * c * d * d / FLOPS_PER_SECOND + 8 * c * d * SECONDS_A_WEIGHT
        validations = self.validation(d, 2) + self.validation(d, 2)
        return Cost(c * each * d * (d + 400) / K, moved, server) + validations

    def stage(self, number: int) -> Cost:
        c, each, d, K = astuple(self)
        m = projected_width(c * each, d, c)
        schedule = Schedule(c * each, c, m, K)
        stage = schedule.stage(number, 1)
        rows = stage.passes * c * each / K
        t = self.met(rows * (1 + DRAWS / stage.batch) / stage.rounds)
        moved, merging = stage.rounds * K * t * 2 * (m + 12), stage.rounds * c * m
        flops = schedule.flops / K + 2 * rows * d * m
        return Cost(flops, moved, merging * SECONDS_A_WEIGHT) + self.validation(m, 1)

    def row(self, stages: int) -> str:
        start = self.closed_form()
        whole = sum(map(self.stage, range(stages)), start)
        return (
            f"| {self.c:,} | {self.each:,} | {self.K} | {start.seconds:,.0f} "
            f"| {whole.seconds:,.0f} "
            f"| {whole.bytes / 1e9:,.1f} | {whole.server / whole.seconds:.0%} |"
        )


def main() -> None:
    print("| Classes | Rows a class | Workers | Closed form, s | With stages, s | GB | Server |")
    print("| ---: " * 7 + "|")
    if sizes := list(map(int, sys.argv[1:])):
        print(Job(*sizes[:4]).row(sizes[4]))
        return
    for classes, each in ((10**6, 10), (10**6, 1000), (10**7, 100), (10**8, 10)):
        for workers in (1, 16, 256):
            print(Job(classes, each, 128, workers).row(stages=3))


if __name__ == "__main__":
    main()
