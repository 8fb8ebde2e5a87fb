"""Runs and workers in words, for a terminal."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from manyclass_core.errors import printable
from manyclass_core.settings import Settings

if TYPE_CHECKING:
    from manyclass_core.engine.progress import Score
    from manyclass_core.status import RunStatus, WorkerStatus

_LOG_SECONDS = 5  # between lines of progress within one phase


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5 or unit == "TB":
            break
        count /= 1000
    return f"{count:.3g} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("s", "sh")) else "s")


def table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are aligned left, and the others right."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index < left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )


def headline(run: RunStatus) -> str:
    """Where the run stands, in one line."""
    if run.state == "waiting":
        return printable(run.reason)
    if run.state != "running":
        return printable(f"{run.state}: {run.reason}" if run.reason else run.state)
    traffic = run.communication
    facts = [
        run.phase + (f" stage {run.stage}" if run.stage else ""),
        f"round {run.round + 1}",
        None if run.train_loss is None else f"train loss {run.train_loss:.3f}",
        None if run.valid_loss is None else f"valid loss {run.valid_loss:.3f}",
        None if run.valid_top1 is None else f"top-1 {run.valid_top1:.1%}",
        f"{size(traffic.bytes_down + traffic.bytes_up)} moved",
    ]
    return ", ".join(filter(None, facts))


def outcome(run: RunStatus) -> str:
    """The headline, and whether a run that was cut short left a model."""
    words = f"Run {run.id}: {headline(run)}"
    if run.state not in ("failed", "cancelled"):
        return words
    return f"{words}{'; its model can be downloaded' if run.has_model else '. No model was kept.'}"


@contextmanager
def progress() -> Iterator[Callable[[RunStatus], None]]:
    """Gives a function that shows a run on standard error: as a bar, or as lines in a log."""
    if not sys.stderr.isatty():
        yield _Log().show
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
    from rich.table import Column

    words = TextColumn("{task.description}", markup=False, table_column=Column(ratio=1))
    columns = TimeElapsedColumn(), BarColumn(16), words
    with Progress(*columns, console=Console(stderr=True), transient=True, expand=True) as bar:
        task = bar.add_task("starting", total=1)
        yield lambda run: bar.update(task, description=headline(run), completed=run.fraction)


class _Log:
    def __init__(self) -> None:
        self._place: object = None
        self._seconds = 0.0

    def show(self, run: RunStatus) -> None:
        place = run.state, run.reason, run.phase
        settling = run.state == "waiting" and run.seconds < 1  # for workers that are starting
        if run.ended or settling:
            return
        if place != self._place or run.seconds > self._seconds + _LOG_SECONDS:
            self._place, self._seconds = place, run.seconds
            print(f"{run.seconds:6.1f} s  {headline(run)}", file=sys.stderr, flush=True)


def summary(run: RunStatus) -> str:
    """What each phase gained on validation rows, and what the run cost."""
    traffic = run.communication
    unlabelled = f" ({run.unlabelled_rows:,} unlabelled left out)" if run.unlabelled_rows else ""
    lines = [
        f"{counted(run.rows, 'row')}{unlabelled} of {counted(run.classes, 'class')} "
        f"on {counted(len(run.shards), 'shard')}, {run.seconds:.1f} s",
        f"Cut short: {printable(run.reason)}" if run.state == "succeeded" and run.reason else None,
        _gains(run) if run.milestones else None,
        "\n".join(run.notes),
        _shard_scores(run) if run.shards[:1] != ["shard 0"] else None,
        f"{counted(traffic.rounds, 'round')}, {counted(traffic.pulls, 'pull')}, "
        f"{counted(traffic.pushes, 'push')}; "
        f"{size(traffic.bytes_down)} down, {size(traffic.bytes_up)} up",
    ]
    return "\n\n".join(filter(None, lines))


def runs_table(runs: Sequence[RunStatus]) -> str:
    rows = [
        (
            run.id,
            run.name,
            time.strftime("%b %d %H:%M:%S", time.localtime(run.created)),
            _chosen(run),
            headline(run)[:70],
            *_cells(run.valid_top1, run.valid_loss),
        )
        for run in runs
    ]
    headings = "run", "name", "submitted", "settings", "state", "top-1", "log-loss"
    return table([headings, *rows], left=5)


def workers_table(workers: Sequence[WorkerStatus]) -> str:
    rows = [
        (
            worker.name,
            worker.state,
            " ".join(map(str, worker.shards)),
            f"{worker.rows_per_second:,.0f}" if worker.rows_per_second else "",
        )
        for worker in workers
    ]
    return table([("worker", "state", "shards", "rows/s"), *rows], left=3)


def _chosen(run: RunStatus) -> str:
    """The settings that are not the defaults of the run's method."""
    defaults = vars(Settings(run.settings.get("method", "auto"))) | {"method": "auto"}
    pairs = run.settings.items()
    return " ".join(f"{name}={value}" for name, value in pairs if value != defaults.get(name))


def _gains(run: RunStatus) -> str:
    rows, before = [("on validation rows", "top-1", "log-loss", "gain", "at", "")], None
    kept = max(
        (i for i, reached in enumerate(run.milestones) if reached.name == run.kept), default=-1
    )
    for index, reached in enumerate(run.milestones):
        score = reached.score
        gain = f"{100 * (score.top1 - before.top1):+.1f}" if score and before else ""
        mark = "kept" if index == kept else ""
        rows.append((reached.name, *_scored(score), gain, f"{reached.seconds:.1f} s", mark))
        before = score or before
    return table(rows)


def _shard_scores(run: RunStatus) -> str | None:
    rows = [
        (name, f"{count:,}", *_scored(score))
        for name, count, score in zip(run.shards, run.shard_rows, run.shard_scores, strict=False)
    ]
    return table([("shard", "rows", "top-1", "log-loss"), *rows]) if rows else None


def _scored(score: Score | None) -> tuple[str, str]:
    return _cells(score.top1, score.log_loss) if score else ("", "")


def _cells(top1: float | None, loss: float | None) -> tuple[str, str]:
    return "" if top1 is None else f"{top1:.1%}", "" if loss is None else f"{loss:.3f}"
