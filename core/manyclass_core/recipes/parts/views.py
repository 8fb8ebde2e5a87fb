"""Lets a recipe that knows one kind of rows work on its part of mixed ones."""

from dataclasses import replace

from manyclass_core.data.mixed import Mixed
from manyclass_core.data.rows import Rows, Sparse
from manyclass_core.engine.records import flatten
from manyclass_core.engine.task import Task, TaskSpec
from manyclass_core.engine.update import Shapes, Update
from manyclass_core.engine.work import Shard, Work, per_shard
from manyclass_core.io.spill import by_blocks
from manyclass_core.model.encoders.inputs import Inputs, PartName
from manyclass_core.numerics.arrays import Array, Arrays


class OnPart(Task, kind="parts.on_part"):
    """Another task, done on a shard that shows it one part's features."""

    inputs: Inputs
    part: PartName
    spec: TaskSpec
    arrays: Arrays
    indexed: list[str]  # those of them that it pulls by rows

    @classmethod
    def of(cls, inputs: Inputs, part: PartName, task: Task) -> OnPart:
        arguments, arrays = flatten(task)
        spec = TaskSpec(task.kind, (), task.returns(), task.may_return(), arguments)
        indexed = set(map(id, task.by_rows()))
        return cls(inputs, part, spec, arrays, [n for n in arrays if id(arrays[n]) in indexed])

    def by_rows(self) -> list[Array]:
        return [self.arrays[name] for name in self.indexed]

    def returns(self) -> Shapes:
        return dict(self.spec.returns)

    def may_return(self) -> Shapes:
        return dict(self.spec.may_return)

    def perform(self, work: Work) -> Update:
        shard = view(work, self.inputs, self.part)
        return self.spec.task(self.arrays).perform(replace(work, shard=shard))


@per_shard
def view(work: Work, inputs: Inputs, part: PartName) -> Shard:
    def seen(rows: Rows) -> Rows:
        if isinstance(mixed := rows.features, Sparse):
            matrix = by_blocks(len(rows), lambda block: inputs.filled(rows.features[block]), 4096)
            return replace(rows, features=matrix, reading={})
        assert isinstance(mixed, Mixed)
        reading = {name: own for name, own in rows.reading.items() if name == "unseen"}
        if part == "sparse" or tuple(mixed.members) == ("text", "encoded"):  # Nothing is copied.
            return replace(rows, features=inputs.of(part, mixed), reading=reading)
        matrix = by_blocks(len(mixed), lambda block: inputs.numeric.matrix(mixed[block]), 4096)
        return replace(rows, features=matrix, reading=reading)

    shard = work.shard
    valid = None if shard.valid is None else seen(shard.valid)
    whole = None if inputs.kind == "sparse" else shard.rows
    return Shard(shard.index, seen(shard.rows), valid, whole, shard.private)
