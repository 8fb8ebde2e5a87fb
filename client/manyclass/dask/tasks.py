"""What runs as Dask tasks. If a task's process dies, Dask remakes its rows and runs it again."""

import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import distributed
from threadpoolctl import threadpool_limits

from manyclass_core.data.rows import Rows
from manyclass_core.errors import ManyClassError, UnreachableError
from manyclass_core.numerics.arrays import Arrays
from manyclass_core.process import in_background, usable_cpus
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.connection import Connection, Endpoint
from manyclass_worker.holdings import Holdings
from manyclass_worker.worker import Worker

_POLL_SECONDS = 0.2


def submit_at(
    client: distributed.Client, holder: str, function: Callable[..., Any], *arguments: Any
) -> distributed.Future[Any]:
    """A task that runs on this worker or, once the worker is gone, on any other."""
    key = f"manyclass_{function.__name__.strip('_')}-{uuid.uuid4().hex}"
    future: distributed.Future[Any] = client.submit(
        _returning_errors, function, *arguments, key=key, workers=holder, allow_other_workers=True
    )
    return future


def settled(future: distributed.Future[Any]) -> distributed.Future[Any]:
    """Wait for a task and raise its error, but leave its value on the cluster."""
    failed = future.exception() or future.cancelled()
    if failed or issubclass(future.type or object, ManyClassError):
        raise future.result()
    return future


def _returning_errors(function: Callable[..., Any], *arguments: Any) -> Any:
    """If raised, Dask would log the rows, and lose the error's type if its cause won't pickle."""
    try:
        return function(*arguments)
    except ManyClassError as error:
        return type(error)(str(error))


@dataclass(frozen=True)
class Invitation:
    """An endpoint that carries its certificate, since the file is not on other machines."""

    endpoint: Endpoint
    certificate: bytes | None

    @classmethod
    def to(cls, endpoint: Endpoint) -> Self:
        return cls(endpoint, endpoint.tls.read_bytes() if isinstance(endpoint.tls, Path) else None)

    def try_out(self) -> None:
        """Workers retry for ever, so a server that is out of their reach is found out here."""
        with self._opened() as endpoint, closing(Connection(endpoint)) as connection:
            try:
                connection.call("Status", pb.Empty())
            except UnreachableError as error:
                raise UnreachableError(
                    f"Dask worker {distributed.get_worker().name}: {error}; "
                    "give `server=` a server that the workers can reach"
                ) from error

    def work(self, names: Sequence[str], *held: Arrays) -> None:
        """Hold rows under these names, until their run ends or the task is cancelled."""
        host = distributed.get_worker()
        task, done = host.state.tasks[host.get_current_task()], threading.Event()
        holdings = Holdings(False, rows=dict(zip(names, map(Rows.from_arrays, held), strict=True)))

        def stop_once_cancelled() -> None:
            # Dask cannot interrupt a task. It only marks it, also when the caller has died.
            while task.state != "cancelled" and not done.wait(_POLL_SECONDS):
                pass
            worker.stop()

        distributed.secede()  # A lost worker's partitions may need this thread to be made again.
        threads = min(host.state.nthreads, usable_cpus())  # Dask starts BLAS with one.
        with self._opened() as endpoint, threadpool_limits(threads, "blas"):
            worker = Worker(endpoint, holdings, name=f"dask {host.name}")
            in_background(stop_once_cancelled)
            try:
                worker.work(one_run=True)
            finally:
                done.set()

    @contextmanager
    def _opened(self) -> Iterator[Endpoint]:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(self.certificate or b"")
            yield replace(self.endpoint, tls=Path(file.name)) if self.certificate else self.endpoint
