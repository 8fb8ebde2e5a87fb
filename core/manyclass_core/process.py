"""How a server or worker process fits its machine."""

import gc
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",  # Apple's Accelerate
)
_PROC = Path("/proc")


@cache
def release() -> str:
    from importlib.metadata import version

    return version("manyclass")


def usable_cpus(proc: Path = _PROC) -> int:
    """The cores that this process may run on, within the quota of its container, unit or job."""
    quotas = [
        *_limits(proc, "cpu", "cpu.max"),
        *_limits(proc, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    cores = [quota // period for quota, period in quotas if quota > 0]
    return max(1, min([os.process_cpu_count() or 1, *cores]))


def usable_memory(proc: Path = _PROC) -> int:
    """The machine's bytes of memory, within the limit of this process's container, unit or job."""
    import psutil

    names = "memory.max", "memory.limit_in_bytes"
    limits = [limit for name in names for (limit,) in _limits(proc, "memory", name)]
    return min([psutil.virtual_memory().total, *limits])


def host_id(proc: Path = _PROC) -> int:
    """Equal for processes that share a machine's memory, in containers or not. It fits an int64."""
    from hashlib import sha256
    from platform import node

    try:
        name = (proc / "sys/kernel/random/boot_id").read_text()
    except OSError:  # Only Linux has one, and only there do containers have names of their own.
        name = node()
    return int.from_bytes(sha256(name.encode()).digest()[:7])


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


def _limits(proc: Path, controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each of the process's cgroups that has them."""
    with suppress(OSError):  # not Linux
        for folder in _cgroups(proc, controller):
            with suppress(OSError, ValueError):  # The other version's files, or a limit of "max".
                yield [int(word) for name in files for word in (folder / name).read_text().split()]


def _cgroups(proc: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of all above it, whose limits bind it too."""
    own = {}  # by the type of their file system: version 2, and version 1 with this controller
    for line in os.fsdecode((proc / "self/cgroup").read_bytes()).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in os.fsdecode((proc / "self/mountinfo").read_bytes()).split("\n")[:-1]:
        _, _, _, root, place, *_, kind, _, options = line.split(" ")
        if kind in own and (kind == "cgroup2" or controller in options.split(",")):
            # A container may see only a part of the tree, at whose root it then stands.
            inner = own[kind].relative_to(root) if own[kind].is_relative_to(root) else Path()
            yield from (Path(place, part) for part in (inner, *inner.parents))
