"""The worker's side of a round: one task done on one shard."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np

from manyclass_core.data.rows import Rows
from manyclass_core.engine.registry import Registry
from manyclass_core.engine.task import Task, Update
from manyclass_core.numerics.arrays import Array

T = TypeVar("T")

worker_half: Registry[Callable[..., Update]] = Registry()


@dataclass(eq=False)
class Shard:
    """One of a run's fixed parts of the data. It may be empty."""

    index: int
    rows: Rows
    valid: Rows | None = None  # this shard's part of the user's own validation rows
    derived: dict[str, tuple[Hashable, Any]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Work:
    """All that a worker half may depend on, so that any worker returns the same update."""

    shard: Shard
    arrays: Mapping[str, Array]  # not to be written to
    versions: Mapping[str, Hashable]
    seed: int
    round: int
    # Called every few seconds at most, with the rows done since the last call. It shows that
    # the worker is not stuck, and raises when the work is no longer wanted.
    tick: Callable[[int], None] = lambda rows: None

    def random(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.round, self.shard.index])

    def derive(self, name: str, reads: Sequence[str], build: Callable[[], T], *more: Hashable) -> T:
        """`build()`, kept with the shard until the arrays that it reads or `more` change."""
        key = (*(self.versions[read] for read in reads), *more)
        derived = self.shard.derived
        if name not in derived or derived[name][0] != key:
            derived.pop(name, None)
            derived[name] = key, build()
        return cast(T, derived[name][1])


def perform(task: Task, work: Work) -> Update:
    return worker_half[task.kind](work, **task.arguments)
