"""Parsing on a few threads: Arrow and NumPy release the interpreter while they work."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from manyclass_core.process import usable_cpus


def in_parallel[A, B](function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """`map`, with only a few results held ahead."""
    with ThreadPoolExecutor(threads := min(4, usable_cpus())) as pool:
        yield from pool.map(function, items, buffersize=2 * threads)
