"""Plays a run in this process, and counts its CPU time and the bytes that it would move."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from benchmarks.make_data import DATA
from manyclass_core.data.read import read_rows
from manyclass_core.data.rows import Rows
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State
from manyclass_core.engine.progress import Progress
from manyclass_core.engine.task import Task, perform
from manyclass_core.engine.update import Part, Update
from manyclass_core.engine.work import Work
from manyclass_core.model.model import Model
from manyclass_core.scoring.evaluation import Evaluation
from manyclass_core.settings import Settings

END = "end"


@dataclass(frozen=True)
class Result:
    """The run up to some point."""

    model: Model
    progress: Progress
    seconds: float
    seconds_a_pass: float  # of local steps alone
    bytes: Counter[str]  # by phase

    @property
    def valid_loss(self) -> float:
        scores = {milestone.name: milestone.score for milestone in self.progress.milestones}
        return scores[self.progress.kept].log_loss


class _Meter:
    """Bytes are those of the arrays that one worker a shard would pull and push."""

    def __init__(self, state: State) -> None:
        self.results: dict[str, Result] = {}
        self._state, self._started = state, time.process_time()
        self._stepping, self._rows, self._loss = 0.0, 0, None
        self._bytes: Counter[str] = Counter()
        self._held: Counter[tuple[int, str]] = Counter()

    def perform(self, task: Task, work: Work) -> Update:
        store, phase = self._state.store, self._state.progress.phase
        for name in [name for name, array in store.arrays.items() if id(array) in work.versions]:
            if news := store.news(name, self._held[work.shard.index, name]):
                rows = news.values if news.rows is None else news.rows
                self._bytes[phase] += _size(news, len(rows))
            self._held[work.shard.index, name] = store.versions[name]
        # The clock starts with the first step's end, after the rows have been encoded.
        ticks: list[tuple[int, float]] = []
        update = perform(task, replace(work, tick=lambda n: ticks.append((n, time.process_time()))))
        if task.kind.endswith(".steps") and (steps := [tick for tick in ticks if tick[0]]):
            self._stepping += steps[-1][1] - steps[0][1]
            self._rows += sum(rows for rows, _ in steps[1:])
        self._bytes[phase] += sum(_size(part, len(part.values)) for part in update.values())
        return update

    def settled(self, state: State) -> None:
        progress, ended = state.progress, state.next is None
        validated, self._loss = progress.valid_loss != self._loss, progress.valid_loss
        for name in [own.name for own in progress.milestones[-1:]] * validated + [END] * ended:
            self.results[name] = Result(
                state.best,
                replace(progress),
                time.process_time() - self._started,
                self._stepping * progress.rows / max(self._rows, 1),
                self._bytes.copy(),
            )


def _size(part: Part, rows: int) -> int:
    return rows * (part.values[:1].nbytes + 4 * (part.rows is not None))


def run(train: Rows, shards: int, settings: Settings) -> dict[str, Result]:
    """The run as it stood after the last validation of each milestone, and at its END."""
    dealt, state = deal(train, shards), State(settings, shards)
    meter = _Meter(state)
    run_in_process(state, dealt, meter.settled, meter.perform)
    return meter.results


def tokens() -> tuple[Rows, Rows]:
    return read_rows(DATA / "tokens/train.npz"), read_rows(DATA / "tokens/test.npz")


def scores(model: Model, rows: Rows) -> tuple[float, float]:
    """Top-1 in percent, and log-loss."""
    evaluation = Evaluation(model)
    evaluation.add(rows)
    found = evaluation.scores()
    return 100 * found["top1"], found["log_loss"]


def tuned(value: float, loss: Callable[[float], float]) -> float:
    """Double or halve the value for as long as the loss falls. `loss` should be cached."""
    for factor in (2, 0.5):
        while loss(value * factor) < loss(value):
            value *= factor
    return value
