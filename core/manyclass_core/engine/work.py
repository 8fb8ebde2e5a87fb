"""The worker's side of a round: the shard that a task is done on, and what is kept with it."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Concatenate, cast

import numpy as np

from manyclass_core.data.rows import Rows
from manyclass_core.engine.records import flatten


@dataclass(eq=False)
class Shard:
    """One of a run's fixed parts of the data. It may be empty."""

    index: int
    rows: Rows
    valid: Rows | None = None  # this shard's part of the user's own validation rows
    whole: Rows | None = None  # the mixed rows, if `rows` are one part of those
    private: bool = False  # whether the rows are the worker's own, of which none may leave it
    derived: dict[object, tuple[object, Any]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Work:
    """All that a task may depend on beside its own fields, so that any worker gives one update."""

    shard: Shard
    versions: Mapping[int, Hashable]  # of the task's arrays, by their id()
    seed: int
    round: int
    # Called every few seconds at most, with the rows done since the last call. It shows that
    # the worker is not stuck, and raises when the work is no longer wanted.
    tick: Callable[[int], None] = lambda rows: None

    def random(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.round, self.shard.index])


class per_shard[**Parameters, Result]:
    """Keeps a function's last result with the shard. Its arguments are parts of the task."""

    def __init__(self, function: Callable[Concatenate[Work, Parameters], Result]) -> None:
        self._function = function

    def __call__(self, work: Work, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        plain, arrays = flatten([args, kwargs])
        key = plain, [work.versions[id(array)] for array in arrays.values()]
        derived = work.shard.derived
        if self not in derived or derived[self][0] != key:
            self.forget(work)
            derived[self] = key, self._function(work, *args, **kwargs)
        return cast(Result, derived[self][1])

    def forget(self, work: Work) -> None:
        work.shard.derived.pop(self, None)
