"""The stage engine: rounds of local steps at one step size, merged after each round.

Work is counted in passes over the data. Each shard covers the same share of its examples in a
round, so a small shard takes fewer steps; equal steps would let it overfit its few rows. The
published method does ask for equal steps, and counts them exactly.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from manyclass_core.engine.merge import total
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.progress import Phase
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Part, Update
from manyclass_core.engine.work import Work
from manyclass_core.numerics.arrays import Array
from manyclass_core.training.milestones import Run
from manyclass_core.training.shuffle import shuffled
from manyclass_core.training.split import Examples


@dataclass(frozen=True)
class Stage:
    step_size: float  # η_s
    passes: float  # T_s, as passes over the data
    rounds: int  # T_s / I_s
    batch: int


@dataclass(frozen=True)
class ExactStage:
    """Every shard takes the same steps, and the last round takes those that are left."""

    step_size: float  # η_s
    steps: int  # T_s
    local_steps: int  # I_s
    batch: int

    @property
    def rounds(self) -> int:
        return math.ceil(self.steps / self.local_steps)


@dataclass(frozen=True)
class LocalSteps:
    """What every shard does in one round."""

    step_size: float
    batch: int
    start: float  # in passes over the data, or in an ExactStage in steps
    stop: float

    @property
    def span(self) -> tuple[float, float]:
        return self.start, self.stop


@dataclass
class Stages:
    """Where a run stands in its stages."""

    current: Stage | ExactStage | None = None
    rounds_left: int = 0
    done: float = 0.0  # passes or steps, over all stages
    ended: bool = False  # whether the current stage has, perhaps for want of time

    def open(self, run: Run, phase: Phase, stage: Stage | ExactStage) -> None:
        self.current, self.rounds_left, self.ended = stage, stage.rounds, False
        progress = run.progress
        progress.phase, progress.stage = phase, progress.stage + 1
        progress.step_size = stage.step_size
        if isinstance(stage, ExactStage):
            progress.local_steps = stage.local_steps
        else:
            largest = max(progress.shard_rows) * stage.passes / stage.rounds
            progress.local_steps = math.ceil(largest / stage.batch)

    def take_round(self, run: Run, task: Callable[[LocalSteps], Task]) -> Rounds[Sequence[Update]]:
        """Play one round of the open stage. The task returns "loss", from `loss_part`."""
        stage, started, progress = self.current, run.seconds, run.progress
        assert stage is not None
        steps = progress.local_steps or 0
        if isinstance(stage, ExactStage):
            steps = min(steps, stage.steps - steps * (stage.rounds - self.rounds_left))
        stop = self.done + (steps if isinstance(stage, ExactStage) else stage.passes / stage.rounds)
        updates = yield task(LocalSteps(stage.step_size, stage.batch, self.done, stop))
        loss, weight = total(updates, "loss")
        progress.train_loss = float(loss / weight) if weight else None
        progress.steps += steps
        self.done, self.rounds_left = stop, self.rounds_left - 1
        # Twice a round's time leaves room to validate what the last round made.
        self.ended = not (self.rounds_left and run.has_time_for(2 * (run.seconds - started)))
        return updates


def loss_part(loss: float, weight: float) -> Part:
    return Part(np.array([loss, weight], np.float64))


def order_of(
    work: Work, count: int, span: tuple[float, float], streamed: bool = False
) -> Iterator[Array]:
    """In pieces: which of so many examples come from `span[0]` passes to `span[1]`."""
    start, stop = (round(passes * count) for passes in span)
    return shuffled([work.seed, work.shard.index], count, start, stop, streamed)


def batches(
    work: Work, examples: Examples, span: tuple[float, float], size: int, streamed: bool = False
) -> Iterator[Examples]:
    """The examples from `span[0]` passes to `span[1]`. Each pass has its own shuffle."""
    start, stop = (round(passes * len(examples)) for passes in span)
    orders = order_of(work, len(examples), span, streamed)
    count, order = math.ceil((stop - start) / size), np.empty(0, np.int64)
    for number in range(count):
        length = (stop - start) // count + (number < (stop - start) % count)
        while len(order) < length:
            order = np.concatenate([order, next(orders)])
        yield examples[order[:length]]
        order = order[length:]
        work.tick(length)
