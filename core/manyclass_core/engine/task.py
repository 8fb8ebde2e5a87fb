"""What the server asks of every shard in a round."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Self, cast, dataclass_transform

from manyclass_core.engine.pulled import PulledRows
from manyclass_core.engine.records import flatten, rebuild
from manyclass_core.engine.registry import Registry
from manyclass_core.engine.store import ParameterStore
from manyclass_core.engine.update import Shape, Shapes, Update
from manyclass_core.engine.work import Work
from manyclass_core.io.tensor_file import DTYPE_NAMES, DTYPES
from manyclass_core.numerics.arrays import Array, Arrays

_tasks: Registry[type[Task]] = Registry()

# A smaller array travels whole in about the time that it takes to ask for some of its rows.
_WORTH_ASKING = 1 << 20  # bytes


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

    def by_rows(self) -> Sequence[Array]:
        """Those of its arrays that `perform` only indexes, which workers then need not hold."""
        return ()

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
    by_rows: Mapping[str, tuple[str, Shape]] = field(default_factory=dict)  # dtypes and shapes

    @classmethod
    def publish(cls, task: Task, store: ParameterStore) -> Self:
        arrays = flatten(task)[1]
        large = {id(array) for array in task.by_rows() if array.nbytes >= _WORTH_ASKING}
        names = store.publish({path: own for path, own in arrays.items() if id(own) not in large})
        reads, by_rows = tuple(dict.fromkeys(names.values())), {}
        for path in sorted(arrays.keys() - names.keys()):
            names[path] = store.publish_by_rows(array := arrays[path])
            by_rows[names[path]] = DTYPE_NAMES[array.dtype], array.shape
        arguments = flatten(task, names.__getitem__)[0]
        return cls(task.kind, reads, task.returns(), task.may_return(), arguments, by_rows)

    def stand_ins(self, pull: Callable[[str, Array], Array]) -> Arrays:
        """For the arrays that are pulled by rows. `pull` takes a name and increasing rows."""
        return {
            name: cast(Array, PulledRows(DTYPES[dtype], tuple(shape), partial(pull, name)))
            for name, (dtype, shape) in self.by_rows.items()
        }

    def versions_of(self, arrays: Arrays, versions: Mapping[str, int]) -> dict[int, Hashable]:
        """Of the task's arrays, by their id()."""
        return {id(array): versions.get(name, name) for name, array in arrays.items()}

    def task(self, arrays: Mapping[str, Array]) -> Task:
        task: Task = rebuild(_tasks[self.kind], self.arguments, arrays)
        return task


def perform(task: Task, work: Work) -> Update:
    return task.perform(work)
