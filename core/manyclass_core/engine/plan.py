"""The server's side of a run: a chain of transitions.

A transition is a generator, given the run and its recipe's state. It yields a task, is sent the
shards' updates in shard order, and returns the transition that follows with the state for it.
Between two transitions those are all there is, so a run resumed from them repeats the interrupted
transition and reaches the same model.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, get_type_hints

from manyclass_core.engine.progress import Progress
from manyclass_core.engine.registry import Registry
from manyclass_core.engine.store import ParameterStore
from manyclass_core.engine.task import Task, TaskSpec
from manyclass_core.engine.update import Update
from manyclass_core.settings import Settings

type Rounds[T] = Generator[Task, Sequence[Update], T]
type Then = Rounds[Next | None]


@dataclass(frozen=True)
class Next:
    transition: str
    state: Any = None  # a dataclass that `records` can flatten


@dataclass(eq=False)
class State[Result]:
    settings: Settings
    shards: int
    init: Result | None = None  # the model that this run continues
    next: Next | None = Next("start.begin")
    round: int = 0  # rounds finished
    earlier_rounds: int = 0  # of an attempt that was given up, whose records stay
    progress: Progress = field(default_factory=Progress)
    best: Result | None = None  # what the run gives if it ends now
    seconds: float = 0.0  # kept up by whoever drives the plan
    store: ParameterStore = field(default_factory=ParameterStore)  # filled anew after a restart

    def has_time_for(self, seconds: float = 0.0) -> bool:
        limit = self.settings.time_limit
        return limit is None or self.seconds + seconds < limit


@dataclass(frozen=True)
class Transition[Own]:
    name: str  # part of the checkpoint format
    function: Callable[[State[Any], Own], Then]
    state_type: Any

    def on(self, state: Own) -> Next:
        return Next(self.name, state)


transitions: Registry[Transition[Any]] = Registry()


def transition[Own](
    name: str, kind: Any = None
) -> Callable[[Callable[[State[Any], Own], Then]], Transition[Own]]:
    """The type of the state is that of the parameter `state`, unless `kind` gives it."""

    def register(function: Callable[[State[Any], Own], Then]) -> Transition[Own]:
        transitions[name] = Transition(
            name, function, kind or get_type_hints(function).get("state")
        )
        return transitions[name]

    return register


def play[Result](
    run: State[Result], settled: Callable[[State[Result]], None] = lambda run: None
) -> Generator[TaskSpec, Sequence[Update]]:
    """Yield the run's tasks to its end. `settled` is called wherever a checkpoint is sound."""
    while run.next is not None:
        rounds = transitions[run.next.transition].function(run, run.next.state)
        try:
            task = next(rounds)
            while True:
                updates = yield TaskSpec.publish(task, run.store)
                run.round += 1
                del task  # which kept the arrays that are pulled by rows
                task = rounds.send(updates)
                del updates
        except StopIteration as end:
            run.next = end.value
        settled(run)
