"""A server and its workers as child processes, for as long as this one lives."""

import logging
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Self

from manyclass_core.errors import InputError, ServerError
from manyclass_core.process import in_background, thread_environment, threads_each, usable_cpus

log = logging.getLogger(__name__)

Process = subprocess.Popen[bytes]


class LocalCluster:
    """Listens on loopback with a token of its own. Give it to a `Client`.

    By default there is a worker for each core, up to eight, and the workers share the cores
    evenly as BLAS `threads`. The processes start at once and load while the caller carries on.
    A worker that is killed is replaced.
    """

    def __init__(self, workers: int | None = None, threads: int | None = None) -> None:
        self.workers = min(8, usable_cpus()) if workers is None else workers
        if not 1 <= self.workers <= 256:
            raise InputError(f"workers must be from 1 to 256, not {workers}")
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1, not {threads}")
        self.token = secrets.token_hex(24)
        self.folder = Path(tempfile.mkdtemp(prefix="manyclass-")).resolve()
        self._threads = threads or threads_each(self.workers)
        self._lock = threading.Lock()
        self._closed = False
        self._places: list[str] = []
        self._server = self._spawn("manyclass_server", str(self.folder), threads_each())
        self._workers = [self._spawn_worker(index) for index in range(self.workers)]
        self._starting = in_background(self._learn_address)
        self._keepers = [in_background(self._keep_worker, index) for index in range(self.workers)]
        self._keepers.append(in_background(self._mourn_server))

    @property
    def address(self) -> str:
        """Of the gRPC service, as HOST:PORT."""
        return self._place(0)

    @property
    def url(self) -> str:
        """Of the REST API."""
        return self._place(1)

    @property
    def pids(self) -> list[int]:
        """The server's, then the workers'."""
        return [process.pid for process in (self._server, *self._workers)]

    def close(self) -> None:
        """End the processes and remove their files. Results not yet fetched are lost."""
        with self._lock:
            self._closed = True
        processes = [*self._workers, self._server]
        for process in processes:
            process.kill()
        for thread in (self._starting, *self._keepers):
            thread.join()
        for process in processes:
            _reap(process)
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _place(self, index: int) -> str:
        self._starting.join()
        if not self._places:
            raise ServerError(f"the embedded server ended with status {self._server.wait()}")
        return self._places[index]

    def _learn_address(self) -> None:
        assert self._server.stdout is not None
        self._places = self._server.stdout.readline().decode().split()

    def _mourn_server(self) -> None:
        if self._server.wait() == -signal.SIGKILL and not self._closed:
            log.error("the local server was killed, perhaps for lack of memory")

    def _keep_worker(self, index: int) -> None:
        self._starting.join()
        while self._places:
            process = self._workers[index]
            assert process.stdin is not None
            with suppress(BrokenPipeError):
                process.stdin.write(f"{self._places[0]}\n".encode())
            status = process.wait()
            with self._lock:
                if self._closed:
                    return
                if status not in (-signal.SIGKILL, -signal.SIGTERM):
                    # It would crash again, and the run would wait for ever.
                    log.error("a local worker crashed with status %d", status)
                    self._closed = True
                    self._server.kill()
                    return
                _reap(process)
                self._workers[index] = self._spawn_worker(index)

    def _spawn_worker(self, index: int) -> Process:
        return self._spawn("manyclass_worker", f"local-{index + 1}", self._threads)

    def _spawn(self, module: str, argument: str, threads: int) -> Process:
        """The child ends when its standard input closes, and is deaf to Ctrl-C."""
        own = {"MANYCLASS_TOKEN": self.token, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module, argument],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE if module == "manyclass_server" else subprocess.DEVNULL,
            env=os.environ | thread_environment(threads) | own,
            start_new_session=True,
        )


def _reap(process: Process) -> None:
    with process:  # which closes its pipes and waits
        pass
