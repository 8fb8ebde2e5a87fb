"""What the server asks of every shard in a round."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, dataclass_transform

from manyclass_core.engine.records import flatten, rebuild
from manyclass_core.engine.registry import Registry
from manyclass_core.engine.store import ParameterStore
from manyclass_core.engine.update import Shape, Shapes, Update
from manyclass_core.engine.work import Work
from manyclass_core.numerics.arrays import Array

_tasks: Registry[type[Task]] = Registry()


@dataclass_transform(frozen_default=True, eq_default=False)
class Task:
    """A subclass is a frozen dataclass of all that `perform` reads, beside its shard.

    The server makes one, and every worker gets an equal one, whose arrays it must not write to.
    """

    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind, _tasks[kind] = kind, cls
        dataclass(cls, frozen=True, eq=False)

    def returns(self) -> Shapes:
        """The arrays that every update holds, in exactly these shapes."""
        return {}

    def may_return(self) -> Shapes:
        """Those that it may hold besides, no longer on any axis than this."""
        return {}

    def perform(self, work: Work) -> Update:
        raise NotImplementedError(f"{self.kind} needs a worker that brings its own code")


@dataclass(frozen=True)
class TaskSpec:
    """A task as it travels: plain JSON values, so no code does. Arrays are pulled by name."""

    kind: str
    reads: Sequence[str]
    returns: Mapping[str, Shape]
    may_return: Mapping[str, Shape]
    arguments: Mapping[str, Any]

    @classmethod
    def publish(cls, task: Task, store: ParameterStore) -> Self:
        names = store.publish(flatten(task)[1])
        arguments, arrays = flatten(task, names.__getitem__)
        return cls(task.kind, tuple(arrays), task.returns(), task.may_return(), arguments)

    def task(self, arrays: Mapping[str, Array]) -> Task:
        task: Task = rebuild(_tasks[self.kind], self.arguments, arrays)
        return task


def perform(task: Task, work: Work) -> Update:
    return task.perform(work)
