"""Receives an update and checks it against its task, before any of it can reach the model."""

from pathlib import Path

import numpy as np

from manyclass_core.arrays import Array, blocks
from manyclass_core.engine.task import Shape, Task, Update
from manyclass_core.errors import InputError
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.bundles import Bundle, Frames

# A round's updates that would take more than this together wait on disk.
ROUND_MEMORY = 256 << 20


def receive_update(frames: Frames, task: Task, shards: int, scratch: Path) -> Update:
    bundle = Bundle(frames)
    if missing := task.returns.keys() - {header.name for header in bundle.headers}:
        raise InputError(f"the update lacks {min(missing)!r}")
    shapes = {header.name: _allowed_shape(header, task) for header in bundle.headers}
    update = bundle.read(scratch if bundle.size * shards > ROUND_MEMORY else None)
    for name, part in update.items():
        if part.rows is not None and not _rise_within(part.rows, shapes[name][0]):
            raise InputError(f"the row ids of {name!r} are out of order or out of range")
        if not _finite(part.values):
            raise InputError(f"{name!r} holds NaN or infinity")
    return update


def _allowed_shape(header: pb.ArrayHeader, task: Task) -> Shape:
    name, shape = header.name, tuple(header.shape)
    allowed = task.returns.get(name, task.may_return.get(name))
    if allowed is None:
        raise InputError(f"the update holds {name!r}, which the task did not ask for")
    fits = len(shape) == len(allowed) and all(map(int.__le__, shape, map(int, allowed)))
    fixed = slice(int(header.partial), None)
    if not fits or (name in task.returns and shape[fixed] != tuple(allowed[fixed])):
        raise InputError(f"{name!r} has the shape {shape}, which does not fit {tuple(allowed)}")
    return allowed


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
