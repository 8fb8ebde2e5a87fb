"""From the published method to the default one on tokens, one change at a time.

    python -m benchmarks.ablation [--tune] [--data DIR] [ROW ...]

Runs play in this process, on four shards. Time is CPU seconds with one BLAS thread, validation
included and loading left out. Bytes are those of the arrays that one worker a shard would pull
and push. `--tune` doubles or halves a row's step size for as long as the validation loss falls,
and the sizes below are where it ended. Test rows only score the result.
"""

import argparse
import sys
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from manyclass_core.data.read import read_rows
from manyclass_core.data.rows import Rows
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State
from manyclass_core.engine.task import Part, Task, Update
from manyclass_core.engine.work import Work, perform
from manyclass_core.evaluation import Evaluation
from manyclass_core.model.model import Model
from manyclass_core.settings import Settings

SHARDS = 4
PROJECTED = "projected classifier"


@dataclass(frozen=True)
class Row:
    name: str
    step_size: float | None
    settings: dict[str, Any]
    until: str | None = PROJECTED  # the milestone at which the run stops


def rows() -> list[Row]:
    paper: dict[str, Any] = {"method": "paper"}
    ladder = [
        Row("Unprojected full softmax", 1.0, paper | {"projected_width": 768}),
        Row("Paper", 1.0, paper),
        Row("Paper, recovered", 1.0, paper | {"keep": "recovered"}, None),
    ]
    for name, step_size, change in (
        ("+ class sampling", 1.0, {"class_sampling": True}),
        ("+ fitted projection", 4.0, {"projection": "fitted"}),
        ("+ agreement merge", 4.0, {"merge": "agreement"}),
        ("+ last iterate", 2.0, {"averaged_iterate": False}),
        ("+ no proximal term", 1.0, {"proximal": False}),
        ("+ Adagrad", 0.02, {"step_rule": "adagrad"}),
        ("+ m = 256", 0.01, {"projected_width": 256}),
    ):
        paper = paper | change
        ladder.append(Row(name, step_size, paper))
    return [
        *ladder,
        Row("+ validated stages", 0.04, {"closed_form": False}, "projected stages"),
        Row("+ closed-form start", 0.04, {}, "projected stages"),
        Row("+ damped recovery", 0.04, {}, "recovery"),
        Row("+ finish", 0.04, {}, None),
        Row("Default, untuned", None, {}, None),
    ]


@dataclass(frozen=True)
class Result:
    model: Model
    valid_loss: float
    seconds: float
    seconds_a_pass: float  # of local steps alone
    bytes: int


class PastMilestone(Exception):
    pass


class Meter:
    """Watches one run, and stops it once it has gone past the row's milestone."""

    def __init__(self, state: State, until: str | None) -> None:
        self.result: Result | None = None
        self._state, self._until = state, until
        self._started, self._stepping, self._rows, self._bytes = time.process_time(), 0.0, 0, 0
        self._held: dict[tuple[int, str], int] = defaultdict(int)
        self._loss: float | None = None

    def perform(self, task: Task, work: Work) -> Update:
        board = self._state.board
        for name in task.reads:
            if news := board.news(name, self._held[work.shard.index, name]):
                self._bytes += size(news, len(news.values if news.rows is None else news.rows))
            self._held[work.shard.index, name] = board.versions[name]
        started, counted = time.process_time(), []
        update = perform(task, replace(work, tick=counted.append))
        if "span" in task.arguments:
            self._stepping += time.process_time() - started
            self._rows += sum(counted)
        self._bytes += sum(size(part, len(part.values)) for part in update.values())
        return update

    def settled(self, state: State) -> None:
        progress = state.progress
        validated, self._loss = progress.valid_loss != self._loss, progress.valid_loss
        if not (validated or state.next_move is None):
            return
        if self._until in (None, progress.milestones[-1].name):
            scores = {milestone.name: milestone.score for milestone in progress.milestones}
            self.result = Result(
                state.best,
                scores[progress.kept].log_loss,
                time.process_time() - self._started,
                self._stepping * progress.rows / max(self._rows, 1),
                self._bytes,
            )
        elif self.result:
            raise PastMilestone


def size(part: Part, rows: int) -> int:
    return rows * (part.values[:1].nbytes + 4 * (part.rows is not None))


def run(train: Rows, row: Row, step_size: float | None) -> Result:
    keep = {"keep": "projected"} if row.until == PROJECTED else {}
    state = State(Settings(**row.settings | keep, step_size=step_size), SHARDS)
    meter = Meter(state, row.until)
    with suppress(PastMilestone):
        run_in_process(state, deal(train, SHARDS), meter.settled, meter.perform)
    assert meter.result is not None, f"the run never reached {row.until!r}"
    return meter.result


def tuned(train: Rows, row: Row) -> tuple[float, Result]:
    """A full softmax is tuned through its sampled estimate, at a fraction of the cost."""
    full = "method" in row.settings and not row.settings.get("class_sampling")
    proxy = Row(row.name, None, row.settings | {"class_sampling": True}) if full else row

    @cache
    def probe(step_size: float) -> Result:
        result = run(train, proxy, step_size)
        print(f"{row.name}: step {step_size:g}, loss {result.valid_loss:.3f}", file=sys.stderr)
        return result

    best = row.step_size
    for factor in (2, 0.5):
        while probe(best * factor).valid_loss < probe(best).valid_loss:
            best *= factor
    return best, run(train, row, best) if full else probe(best)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, help="by number; all by default")
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--data", type=Path, default=Path.home() / ".cache/manyclass-data/tokens")
    arguments = parser.parse_args()
    train, test = (read_rows(arguments.data / f"{side}.npz") for side in ("train", "test"))
    print("| | Change | Step size | Top-1 % | Log-loss | CPU s | CPU s a pass | MB |")
    print("| --- | --- |" + " ---: |" * 6)
    for number, row in enumerate(rows()):
        if arguments.rows and number not in arguments.rows:
            continue
        run(train[:500], Row("", None, row.settings, None), None)  # compiles the kernels
        if arguments.tune and row.step_size:
            step_size, result = tuned(train, row)
        else:
            step_size, result = row.step_size, run(train, row, row.step_size)
        evaluation = Evaluation(result.model)
        evaluation.add(test)
        scores = evaluation.scores()
        print(
            f"| {number} | {row.name} | {step_size or ''} | {100 * scores['top1']:.1f} "
            f"| {scores['log_loss']:.2f} | {result.seconds:.0f} | {result.seconds_a_pass:.1f} "
            f"| {result.bytes / 1e6:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
