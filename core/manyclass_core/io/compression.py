"""Arrays in fewer bytes, without loss.

The same byte of every element is compressed together, by Zstandard: the high bytes of numbers are
much alike, and their low bytes are noise that it passes over quickly.
"""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from manyclass_core.io.tensor_file import DTYPES
from manyclass_core.numerics.arrays import Array, Arrays, blocks
from manyclass_core.process import threads_each

_BLOCK = 1 << 16  # elements; saved models depend on it
_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def compressed(arrays: Mapping[str, Array]) -> Arrays:
    with ThreadPoolExecutor(threads_each()) as pool:
        return dict(zip(arrays, pool.map(_compressed, arrays.values()), strict=True))


def expanded(arrays: Mapping[str, Array]) -> Arrays:
    with ThreadPoolExecutor(threads_each()) as pool:
        return dict(zip(arrays, pool.map(_expanded, arrays.values()), strict=True))


def _compressed(array: Array) -> Array:
    """A line of JSON with the dtype, the shape and the frames' lengths; then the frames."""
    from pyarrow import Codec

    codec, table = Codec("zstd", 1), _bytes_of(array)
    frames = [
        codec.compress(np.ascontiguousarray(table[block, byte]))
        for block in blocks(len(table), _BLOCK)
        for byte in range(array.itemsize)
    ]
    head = json.dumps([_NAMES[array.dtype], array.shape, [*map(len, frames)]])
    return np.frombuffer(b"".join([head.encode(), b"\n", *frames]), np.uint8)


def _expanded(content: Array) -> Array:
    from pyarrow import Codec

    head = content[: (content[: 1 << 22] == ord("\n")).argmax() + 1].tobytes()
    dtype, shape, lengths = json.loads(head)
    codec, array = Codec("zstd"), np.empty(shape, DTYPES[dtype])
    table, frames = _bytes_of(array), np.split(content[len(head) :], np.cumsum(lengths[:-1]))
    planes = (plane for block in blocks(len(table), _BLOCK) for plane in table[block].T)
    for plane, frame in zip(planes, frames, strict=True):
        plane[:] = np.frombuffer(codec.decompress(frame, len(plane)), np.uint8)
    return array


def _bytes_of(array: Array) -> Array:
    """elements × bytes"""
    return np.ravel(array).view(np.uint8).reshape(-1, array.itemsize)
