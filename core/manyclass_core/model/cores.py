"""Spreads a model's work over as many threads as BLAS has, so that one setting limits both."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from manyclass_core.numerics.arrays import blocks

_LEAST_ROWS = 32  # that are worth a thread

_all_cores = threading.Lock()


def threads() -> int:
    return min((library.num_threads for library in _blas().lib_controllers), default=1)


def on_all_cores[T](job: Callable[[slice], T], rows: int, size: int) -> list[T]:
    """Run blocks of at most `size` rows, each with a single-threaded BLAS.

    Left to its own threads, BLAS would idle them all while one core sifts its product.
    """
    cores = threads() if rows > _LEAST_ROWS else 1
    count = cores * math.ceil(rows / (cores * size))
    parts = list(blocks(rows, max(math.ceil(rows / count), _LEAST_ROWS)))
    # The limit below holds for the whole process. A second caller keeps to its own thread.
    if cores == 1 or not _all_cores.acquire(blocking=False):
        return [job(part) for part in parts]
    try:
        with _blas().limit(limits=1), ThreadPoolExecutor(cores) as pool:
            return list(pool.map(job, parts))
    finally:
        _all_cores.release()


def side_by_side[T](job: Callable[[T], object], items: Sequence[T]) -> None:
    """The first in this thread, and each of the others in a new one."""
    if len(items) == 1:
        job(items[0])
        return
    with ThreadPoolExecutor(len(items)) as pool:
        others = pool.map(job, items[1:])
        job(items[0])
        list(others)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
