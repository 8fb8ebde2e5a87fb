"""Spreads a model's work over as many threads as BLAS has, so that one setting limits both."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from manyclass_core.numerics.arrays import blocks

_LEAST_ROWS = 32  # that are worth a thread
_CLASS_BLOCK = 2048

_all_cores = threading.Lock()


def threads() -> int:
    return min((library.num_threads for library in _blas().lib_controllers), default=1)


def on_all_cores[T](job: Callable[[slice], T], rows: int, size: int) -> list[T]:
    """Run blocks of at most `size` rows, each with a single-threaded BLAS.

    Left to its own threads, BLAS would idle them all while one core sifts its product.
    """
    cores = threads() if rows > _LEAST_ROWS else 1
    count = cores * math.ceil(rows / (cores * size))
    return _run(job, list(blocks(rows, max(math.ceil(rows / count), _LEAST_ROWS))), cores)


def for_class_blocks[T](job: Callable[[slice], T], classes: int) -> list[T]:
    """The blocks are the same on every machine, and so is what follows from their order."""
    cores = threads() if classes > 8 * _CLASS_BLOCK else 1
    return _run(job, list(blocks(classes, _CLASS_BLOCK)), cores)


def _run[T](job: Callable[[slice], T], parts: list[slice], cores: int) -> list[T]:
    # The limit below holds for the whole process. A second caller keeps to its own thread.
    if cores == 1 or not _all_cores.acquire(blocking=False):
        return [job(part) for part in parts]
    try:
        with _blas().limit(limits=1), ThreadPoolExecutor(cores) as pool:
            return list(pool.map(job, parts))
    finally:
        _all_cores.release()


def shared_out[T](job: Callable[[T], object], items: Sequence[T]) -> None:
    """For jobs too short to start threads for: this one begins, and others join in as they wake."""

    def work() -> None:
        for item in left:
            job(item)

    left, count = iter(items), min(threads(), len(items)) - 1 if len(items) > 1 else 0
    helpers = [_helpers(os.getpid()).submit(work) for _ in range(count)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """By process, since threads do not survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="scan")


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
