"""The server's side of a run: a chain of moves over one state.

A move is a generator. It yields a task, is sent the shards' updates in shard order, changes the
state, and returns the move that follows. Between two moves the state is all there is, so a run
resumed from it repeats the interrupted move and reaches the same model.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from manyclass_core.engine.progress import Progress
from manyclass_core.engine.registry import Registry, name_of
from manyclass_core.engine.store import Board
from manyclass_core.engine.task import Task, Update
from manyclass_core.model.model import Model
from manyclass_core.settings import Settings

T = TypeVar("T")

type Rounds[T] = Generator[Task, Sequence[Update], T]
type Move = Callable[["State"], Rounds["Move | None"]]
type Next = Rounds[Move | None]

move: Registry[Move] = Registry()


@dataclass(eq=False)
class State:
    settings: Settings
    shards: int
    init: Model | None = None  # the model that this run continues
    next_move: str | None = "start.begin"
    round: int = 0  # rounds finished
    board: Board = field(default_factory=Board)
    notes: dict[str, Any] = field(default_factory=dict)  # plain JSON values
    progress: Progress = field(default_factory=Progress)
    best: Model | None = None  # what the run gives if it ends now
    seconds: float = 0.0  # kept up by whoever drives the plan

    def has_time_for(self, seconds: float = 0.0) -> bool:
        limit = self.settings.time_limit
        return limit is None or self.seconds + seconds < limit


def play(state: State, settled: Callable[[State], None] = lambda state: None) -> Rounds[None]:
    """Yield the run's tasks to its end. `settled` is called wherever a checkpoint is sound."""
    while state.next_move is not None:
        rounds = move[state.next_move](state)
        try:
            task = next(rounds)
            while True:
                updates = yield task
                state.round += 1
                task = rounds.send(updates)
                del updates
        except StopIteration as end:
            state.next_move = None if end.value is None else name_of(end.value)
        settled(state)
