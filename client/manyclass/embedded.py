"""The child behind a LocalCluster: `python -m manyclass.embedded`.

It loads the libraries once and forks the server and the workers, which would otherwise each load
them, on the same cores. That is safe because this process never starts a thread or opens a channel.
Only after loading does it read the arguments of `keep`, as a line of JSON.

It prints the server's two addresses and the ids of all its children, again whenever they change.
All end, and the folder goes, on SIGUSR1, when standard input closes, or when the server dies.
systemd and SLURM send SIGTERM to every process of a job. The server and this process outlast it, so
that the parent can still fetch its model.
"""

import json
import logging
import os
import shutil
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import LazyLoader, find_spec, module_from_spec
from pathlib import Path
from typing import NoReturn

from manyclass_core.process import importing, in_background, release, use_threads

_SHARED = (
    "manyclass_server.server",
    "manyclass_worker.worker",
    "manyclass_core.recipes.start",
    # A run would wait for its recipe twice: on the server, and then on the workers.
    "manyclass_core.recipes.dense.plan",
    "manyclass_core.recipes.sparse.plan",
    "threadpoolctl",
)
_REPLACEABLE = (-signal.SIGKILL, -signal.SIGTERM)  # A worker that crashed would crash again.


def keep(folder: str, token: str, workers: int, worker_threads: int, server_threads: int) -> int:
    """Returns the exit status of the child that ended the cluster."""
    pids: list[int] = []

    def start_worker(number: int) -> int:
        return _fork(worker_threads, partial(_work, places.split()[0], token, f"local-{number}"))

    try:
        signal.signal(signal.SIGUSR1, lambda *details: sys.exit())
        reading, writing = os.pipe()
        pids.append(_fork(server_threads, partial(_serve, Path(folder), token, writing)))
        os.close(writing)
        if places := os.read(reading, 4096).decode():
            pids.extend(map(start_worker, range(1, workers + 1)))
        while True:
            with suppress(BrokenPipeError):
                os.write(1, f"{places} {' '.join(map(str, pids))}\n".encode() if places else b"")
            pid, how = os.wait()
            number, status = pids.index(pid), os.waitstatus_to_exitcode(how)
            del pids[number]
            if number == 0 or status not in _REPLACEABLE:
                return status
            pids.insert(number, start_worker(number))
    except SystemExit:
        return 0
    finally:
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        for pid in reversed(pids):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            for _ in pids:
                os.wait()
        shutil.rmtree(folder, ignore_errors=True)


def _load() -> None:
    with importing():
        from manyclass_core.numerics.warm_up import warm_up

        _defer("f2py", "testing")
        warm_up()
        release()
        for name in _SHARED:
            import_module(name)


def _defer(*names: str) -> None:
    """These parts of NumPy load on first use. SciPy names them all, which doubles its own time."""
    import numpy

    for name in names:
        if name not in vars(numpy) and (spec := find_spec(f"numpy.{name}")) and spec.loader:
            spec.loader = LazyLoader(spec.loader)
            vars(numpy)[name] = sys.modules[spec.name] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[spec.name])


def _fork(threads: int, role: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    try:
        signal.signal(signal.SIGUSR1, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        in_background(_end_with_parent)
        use_threads(threads)
        role()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def _end_with_parent() -> NoReturn:
    os.read(0, 1)
    os._exit(0)


def _serve(folder: Path, token: str, pipe: int) -> None:
    from manyclass_server.access import Access
    from manyclass_server.config import Config
    from manyclass_server.server import Server

    server = Server(Config(folder, Access(token), embedded=True))
    os.write(pipe, f"{server.address} {server.url}".encode())
    _end_with_parent()


def _work(address: str, token: str, name: str) -> None:
    from manyclass_proto.connection import Endpoint
    from manyclass_worker.holdings import Holdings
    from manyclass_worker.worker import Worker

    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    logging.disable()  # The server reports failures, and the terminal belongs to the parent.
    Worker(Endpoint(address, token), Holdings(paths=True), name=name).work()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if sys.platform == "linux":  # The system libraries of macOS do not survive a fork.
        _load()
    status = keep(*json.loads(line)) if (line := sys.stdin.readline()) else 0
    os._exit(status if status >= 0 else 128 - status)  # without unloading, which takes a while
