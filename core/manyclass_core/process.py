"""How a server or worker process fits its machine."""

import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))  # cgroup 2, 1


@cache
def release() -> str:
    from importlib.metadata import version

    return version("manyclass")


def usable_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may run on, within its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # No such controller, or a quota of "max".
            quota, period = map(int, " ".join((cgroup / n).read_text() for n in names).split())
            if quota > 0:
                return max(1, min(cores, quota // period))
    return cores


def threads_each(processes: int = 1) -> int:
    """BLAS threads for each of several processes. A lower limit in the environment stands."""
    limits = [int(text) for name in _THREAD_VARIABLES if (text := os.getenv(name, "")).isdecimal()]
    return max(1, min([usable_cpus() // processes, *limits]))


def thread_environment(threads: int) -> dict[str, str]:
    """Limits the BLAS pools that load from now on: NumPy's and SciPy's, which heed no quota."""
    # Idle OpenBLAS threads spin for 2^28 cycles by default, on cores that other processes need.
    return dict.fromkeys(_THREAD_VARIABLES, str(threads)) | {"OPENBLAS_THREAD_TIMEOUT": "20"}


def use_threads(threads: int) -> None:
    """For a process that began with one BLAS thread: in its pools so far, and in later ones."""
    os.environ.update(thread_environment(threads))
    if threads > 1:
        from threadpoolctl import threadpool_limits

        threadpool_limits(threads)


def recycle_buffers() -> None:
    """Make glibc reuse freed buffers rather than map fresh pages: a third of a transfer's cost.

    It does so for sizes up to the largest that it has seen freed, to at most 32 MiB.
    """
    bytes(31 << 20)


def in_background(function: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, name=function.__name__, daemon=True)
    thread.start()
    return thread


def ahead[T](items: Iterator[T]) -> Iterator[T]:
    """The same items, none of them None. Another thread makes the next while one is in use."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1, "ahead") as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


@contextmanager
def importing() -> Iterator[None]:
    """For a process's first imports, whose objects live on and need never be collected."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
