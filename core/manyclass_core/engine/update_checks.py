"""Whether an update is what its task asked for. Nothing else may reach the model."""

from collections.abc import Mapping

import numpy as np

from manyclass_core.engine.task import TaskSpec
from manyclass_core.engine.update import Shape, Update
from manyclass_core.errors import TrainingError
from manyclass_core.numerics.arrays import Array, blocks


def check_update(update: Update, task: TaskSpec) -> None:
    check_shapes(
        {name: (part.values.shape, part.rows is not None) for name, part in update.items()}, task
    )
    for name, part in update.items():
        if part.rows is not None and not _rise_within(part.rows, _allowed(name, task)[0]):
            raise TrainingError(f"the row ids of {name!r} are out of order or out of range")
        if not _finite(part.values):
            raise TrainingError(f"{name!r} holds NaN or infinity")


def check_shapes(declared: Mapping[str, tuple[Shape, bool]], task: TaskSpec) -> None:
    """The checks that need no data, from each shape and whether it is only some rows."""
    if missing := task.returns.keys() - declared.keys():
        raise TrainingError(f"the update lacks {min(missing)!r}")
    for name, (shape, partial) in declared.items():
        allowed = _allowed(name, task)
        fits = len(shape) == len(allowed) and all(map(int.__le__, shape, allowed, strict=True))
        if not fits or (name in task.returns and shape[partial:] != allowed[partial:]):
            raise TrainingError(f"{name!r} has the shape {shape}, which does not fit {allowed}")


def _allowed(name: str, task: TaskSpec) -> Shape:
    if (shape := task.returns.get(name, task.may_return.get(name))) is None:
        raise TrainingError(f"the update holds {name!r}, which the task did not ask for")
    return tuple(map(int, shape))


def _rise_within(rows: Array, length: int) -> bool:
    return not len(rows) or bool(
        rows[0] >= 0 and rows[-1] < length and (rows[1:] > rows[:-1]).all()
    )


def _finite(array: Array) -> bool:
    """By the bits, since NumPy tests 16-bit floats one at a time."""
    if array.dtype.kind in "biu":
        return True
    unsigned = np.dtype(f"u{array.itemsize}")
    bits, infinity = array.reshape(-1).view(unsigned), np.array(np.inf, array.dtype).view(unsigned)
    magnitude = np.iinfo(unsigned).max >> 1
    return all((bits[block] & magnitude).max() < infinity for block in blocks(len(bits), 1 << 17))
