"""The stage engine: rounds of local steps at one step size, merged after each round.

Work is counted in passes over the data. Each shard covers the same share of its examples in a
round, so a small shard takes fewer steps; equal steps would let it overfit its few rows. The
published method does ask for equal steps, and counts them exactly.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from manyclass_core.engine.merge import Rule, merge, total
from manyclass_core.engine.plan import Rounds, State
from manyclass_core.engine.progress import Phase
from manyclass_core.engine.task import Part, Task, Update
from manyclass_core.engine.work import Work
from manyclass_core.numerics.arrays import Array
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


def open_stage(state: State, phase: Phase, stage: Stage | ExactStage) -> None:
    state.notes |= {"stage": asdict(stage), "rounds_left": stage.rounds}
    progress = state.progress
    progress.phase, progress.stage = phase, progress.stage + 1
    progress.step_size = stage.step_size
    if isinstance(stage, ExactStage):
        progress.local_steps = stage.local_steps
    else:
        largest = max(progress.shard_rows) * stage.passes / stage.rounds
        progress.local_steps = math.ceil(largest / stage.batch)


def current_stage(state: State) -> Stage | ExactStage:
    values = state.notes["stage"]
    return Stage(**values) if "passes" in values else ExactStage(**values)


def take_round(
    state: State,
    task: Task,
    rules: Mapping[str, Rule],
    find_ceilings: Callable[[Sequence[Update]], Array] | None = None,
) -> Rounds[bool]:
    """Play one round of the open stage, and say whether the stage has ended.

    The task's worker half also gets `step_size`, `batch` and the `span` to hand to `batches`, which
    in an ExactStage counts steps instead. It returns its changes to the arrays in `rules`, and
    "loss" from `loss_part`. `find_ceilings` gives the ceilings of `merge`.
    """
    stage, started = current_stage(state), state.seconds
    notes, progress = state.notes, state.progress
    steps = progress.local_steps or 0
    if isinstance(stage, ExactStage):
        steps = min(steps, stage.steps - steps * (stage.rounds - notes["rounds_left"]))
        unit, length = "steps", float(steps)
    else:
        unit, length = "passes", stage.passes / stage.rounds
    done = notes.get(unit, 0.0)
    updates = yield replace(
        task,
        returns={**task.returns, "loss": (2,)},
        may_return={**task.may_return, **{name: state.board[name].shape for name in rules}},
        arguments={
            **task.arguments,
            "step_size": stage.step_size,
            "batch": stage.batch,
            "span": [done, done + length],
        },
    )
    ceilings = find_ceilings(updates) if find_ceilings else None
    for name, rule in rules.items():
        merge(state.board, updates, name, rule, progress.shard_rows, ceilings)
    loss, weight = total(updates, "loss")
    progress.train_loss = float(loss / weight) if weight else None
    progress.steps += steps
    notes[unit] = done + length
    notes["rounds_left"] -= 1
    # Twice a round's time leaves room to validate what the last round made.
    return not (notes["rounds_left"] and state.has_time_for(2 * (state.seconds - started)))


def loss_part(loss: float, weight: float) -> Part:
    return Part(np.array([loss, weight], np.float64))


def batches(
    work: Work, examples: Examples, span: list[float], size: int, streamed: bool = False
) -> Iterator[Examples]:
    """The examples from `span[0]` passes to `span[1]`. Each pass has its own shuffle."""
    start, stop = (round(passes * len(examples)) for passes in span)
    orders = shuffled([work.seed, work.shard.index], len(examples), start, stop, streamed)
    count, order = math.ceil((stop - start) / size), np.empty(0, np.int64)
    for number in range(count):
        length = (stop - start) // count + (number < (stop - start) % count)
        while len(order) < length:
            order = np.concatenate([order, next(orders)])
        yield examples[order[:length]]
        order = order[length:]
        work.tick(length)
