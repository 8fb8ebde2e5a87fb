"""Parsing on a few threads: Arrow and NumPy release the interpreter while they work."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from manyclass_core.process import usable_cpus


def in_parallel[A, B](function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """`map`, with only a few results held ahead."""
    first = list(islice(items := iter(items), 2))
    if len(first) < 2:  # A small file is done before a thread has started.
        yield from map(function, first)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads := min(4, usable_cpus())) as pool:
        yield from pool.map(function, chain(first, items), buffersize=2 * threads)
