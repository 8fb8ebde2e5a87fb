"""Puts a server together."""

import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Self

import grpc

from manyclass_core.errors import ServerError
from manyclass_core.process import in_background, recycle_buffers
from manyclass_proto.conventions import SERVER_OPTIONS
from manyclass_server.config import MAX_WORKERS, Config
from manyclass_server.coordination import messages as m
from manyclass_server.grpc.gate import PORTERS, Gate
from manyclass_server.grpc.rpc import add_service
from manyclass_server.grpc.run_service import RunService
from manyclass_server.grpc.worker_service import WorkerService
from manyclass_server.runs.driver import Driver
from manyclass_server.runs.monitor import Monitor
from manyclass_server.runs.scheduler import Scheduler
from manyclass_server.runs.search import Searches
from manyclass_server.runs.store import Store
from manyclass_server.web.listener import WebListener

if TYPE_CHECKING:
    from fastapi import FastAPI

# An open call holds a thread, and a worker has up to four. Threads start only as they are needed.
_THREADS = 5 * MAX_WORKERS
_OPEN_FILES = 8192
_STOPPING_SECONDS = 5


class Server:
    """Serves from the moment that it is made until it is closed."""

    def __init__(self, config: Config) -> None:
        recycle_buffers()
        _allow_open_files()
        with ExitStack() as self._exits:
            store = Store(config.state, durable=not config.embedded)
            self._exits.callback(store.close)
            driver = Driver(store, config.timing)
            self.monitor = Monitor(store, driver, config.embedded)

            pool = self._exits.enter_context(ThreadPoolExecutor(_THREADS, "call"))
            porters = self._exits.enter_context(ThreadPoolExecutor(PORTERS, "gate"))
            gate = Gate(config.access, porters)
            server = grpc.server(pool, interceptors=[gate], options=SERVER_OPTIONS)
            self.address = f"{config.grpc.rpartition(':')[0]}:{_bind(server, config)}"
            self._exits.callback(lambda: server.stop(None).wait())
            web = WebListener(config.http, config.access, partial(_web_app, self.monitor, config))
            self._exits.callback(web.close)
            self.url = self.monitor.url = web.url

            scheduler = Scheduler(store, driver, config)
            self._exits.callback(scheduler.stop, _STOPPING_SECONDS)
            searches = Searches(driver, config.timing.rejoining)
            runs = RunService(config, self.monitor, scheduler, searches)
            add_service(server, "Runs", runs)
            add_service(server, "Workers", WorkerService(store, driver, searches))
            server.start()

            closing = threading.Event()
            self._exits.callback(closing.set)
            in_background(_keep_time, driver, config.timing.heartbeat, closing)
            self._exits = self._exits.pop_all()

    def close(self) -> None:
        """A run under way is left to resume from its checkpoint."""
        self._exits.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()


def _allow_open_files() -> None:
    """Each worker and each spooled update holds one, and the usual limit is only 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < _OPEN_FILES:
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _bind(server: grpc.Server, config: Config) -> int:
    access = config.access
    # gRPC does not say why it cannot bind, and settles for some of a name's addresses.
    access.listen(config.grpc).close()
    try:
        if access.tls_cert and access.tls_key:
            pair = access.tls_key.read_bytes(), access.tls_cert.read_bytes()
            return server.add_secure_port(config.grpc, grpc.ssl_server_credentials([pair]))
        return server.add_insecure_port(config.grpc)
    except RuntimeError:
        raise ServerError(f"cannot listen on {config.grpc}") from None


def _web_app(monitor: Monitor, config: Config) -> FastAPI:
    from manyclass_server.web.app import create_app

    return create_app(monitor, config)


def _keep_time(driver: Driver, seconds: float, closing: threading.Event) -> None:
    while not closing.wait(seconds):
        driver.tell(m.TimePassed())
