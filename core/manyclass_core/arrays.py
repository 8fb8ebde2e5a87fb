"""Names for the arrays that pass between modules."""

from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


def blocks(length: int, size: int) -> Iterator[slice]:
    """Cut range(length) into slices of at most `size`."""
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def row_blocks(array: Array) -> Iterator[slice]:
    """Cut an array's rows into slices that fit a core's cache."""
    return blocks(len(array), (1 << 16) // max(1, array[:1].size) + 1)


def prefixed(prefix: str, arrays: Mapping[str, Array]) -> Arrays:
    """Nest arrays under a name, so that several groups share one flat mapping."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, Array]) -> Arrays:
    """The group that `prefixed` nested under this name; empty if there is none."""
    start = f"{prefix}."
    return {name.removeprefix(start): arrays[name] for name in arrays if name.startswith(start)}
