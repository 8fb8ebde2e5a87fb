"""Names for the arrays that pass between modules."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]
Matrix = Any  # a SciPy sparse array

CACHE_LINE = 64  # bytes


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """It starts on a cache line, which makes reading its rows at random up to twice as fast."""
    space = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, space, -space.ctypes.data % CACHE_LINE)


def read_only(array: Array) -> Array:
    """As a loaded model's arrays are, since Numba compiles anew for each kind of array."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def blocks(length: int, size: int) -> Iterator[slice]:
    """Cut range(length) into slices of at most `size`."""
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def row_blocks(array: Array) -> Iterator[slice]:
    """Cut an array's rows into slices that fit a core's cache."""
    return blocks(len(array), (1 << 16) // max(1, array[:1].size) + 1)


def distinct(values: Array) -> Array:
    """`np.unique`, whose hash table takes ten times as long as a sort on millions of integers."""
    ordered = np.sort(values)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def prefixed(prefix: str, arrays: Mapping[str, Array]) -> Arrays:
    """Nest arrays under a name, so that several groups share one flat mapping."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, Array]) -> Arrays:
    """The group that `prefixed` nested under this name; empty if there is none."""
    start = f"{prefix}."
    return {name.removeprefix(start): arrays[name] for name in arrays if name.startswith(start)}


def lengths_of(vectors: Array) -> Array:
    lengths: Array = np.sqrt(np.vecdot(vectors, vectors))
    return lengths


def normalised(vectors: Array) -> Array:
    """Scale each row to length 1, in place. A row of zeros stays so."""
    vectors /= np.maximum(lengths_of(vectors), 1e-20)[:, None]
    return vectors
