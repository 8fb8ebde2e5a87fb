"""A server and its workers as child processes, for as long as this one lives."""

import json
import logging
import os
import secrets
import shutil
import signal
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Self

from manyclass.keeper import start_keeper
from manyclass_core.errors import InputError, ServerError
from manyclass_core.process import in_background, threads_each, usable_cpus

log = logging.getLogger(__name__)


class LocalCluster:
    """Listens on loopback with a token of its own. Give it to a `Client`.

    By default there is a worker for each core, up to eight, and the workers share the cores
    evenly as BLAS `threads`. The processes start at once and load while the caller carries on.
    A worker that is killed is replaced.
    """

    def __init__(self, workers: int | None = None, threads: int | None = None) -> None:
        if not hasattr(os, "fork"):
            raise InputError("training on this machine needs Linux, macOS or WSL; use a server")
        self.workers = min(8, usable_cpus()) if workers is None else workers
        if not 1 <= self.workers <= 256:
            raise InputError(f"workers must be from 1 to 256, not {workers}")
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1, not {threads}")
        self.token = secrets.token_hex(24)
        self.folder = Path(tempfile.mkdtemp(prefix="manyclass-")).resolve()
        self._keeper = start_keeper()
        shares = threads or threads_each(self.workers), threads_each()
        self._order(str(self.folder), self.token, self.workers, *shares)
        self._closed = False
        self._words: list[str] = []
        self._heard = threading.Event()
        self._listener = in_background(self._listen)

    @property
    def address(self) -> str:
        """Of the gRPC service, as HOST:PORT."""
        return self._latest()[0]

    @property
    def url(self) -> str:
        """Of the REST API."""
        return self._latest()[1]

    @property
    def pids(self) -> list[int]:
        """The server's, then the workers'."""
        return list(map(int, self._latest()[2:]))

    def keep_model(self, run: str) -> Path:
        """Move an ended run's model to a temporary file that outlasts the cluster.

        That needs no room, so it works on a full disk.
        """
        descriptor, name = tempfile.mkstemp(".safetensors", "manyclass-", self.folder.parent)
        os.close(descriptor)
        (model := self.folder / "runs" / run / "model.safetensors").chmod(0o600)
        return model.replace(name)

    def close(self) -> None:
        """End the processes and remove their files. Results not yet fetched are lost."""
        self._closed = True
        self._keeper.send_signal(signal.SIGUSR1)
        self._listener.join()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _order(self, *arguments: object) -> None:
        assert self._keeper.stdin is not None
        line = f"{json.dumps(arguments, default=int)}\n"  # A count may be NumPy's.
        with suppress(BrokenPipeError):  # `_listen` will find out how it ended.
            os.write(self._keeper.stdin.fileno(), line.encode())

    def _latest(self) -> list[str]:
        self._heard.wait()
        if not self._words:
            raise ServerError(self._fate())
        return self._words

    def _listen(self) -> None:
        assert self._keeper.stdout is not None
        with self._keeper:  # which in the end closes its pipes and waits for it
            for line in self._keeper.stdout:
                self._words = line.split()
                self._heard.set()
        if self._words and not self._closed:
            log.error("%s", self._fate())
        self._heard.set()

    def _fate(self) -> str:
        match (status := self._keeper.returncode) - 128:
            case signal.SIGKILL:
                cause = "its server was killed, perhaps for lack of memory"
            case signal.SIGBUS:
                cause = "a data file was cut short or became unreadable while it was in use"
            case _:
                cause = f"a process had status {status}"
        return f"the local cluster ended: {cause}"
