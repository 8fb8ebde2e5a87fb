"""An HTTP port. It is bound at once, but FastAPI loads only when somebody first connects."""

import selectors
import socket
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from manyclass_core.process import in_background
from manyclass_server.access import Access

if TYPE_CHECKING:
    import uvicorn
    from fastapi import FastAPI


class WebListener:
    """Serves the app that `build` makes, in a thread of its own, until it is closed."""

    def __init__(self, address: str, access: Access, build: Callable[[], FastAPI]) -> None:
        self._socket = access.listen(address)
        # Connections inherit this. asyncio sets it only on sockets that it made, and without it a
        # body waits 40 ms for its headers to be acknowledged.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._closing, self._closer = socket.socketpair()
        self._starting = threading.Lock()
        self._server: uvicorn.Server | None = None
        host, port = address.rpartition(":")[0], self._socket.getsockname()[1]
        host = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
        self.url = f"{'https' if access.tls_cert else 'http'}://{host}:{port}"
        self._thread = in_background(self._serve, access, build)

    def close(self) -> None:
        with self._starting:
            self._closer.close()
            if self._server:
                self._server.should_exit = True
        self._thread.join()

    def _serve(self, access: Access, build: Callable[[], FastAPI]) -> None:
        with self._socket, self._closing:
            with selectors.DefaultSelector() as selector:
                selector.register(self._socket, selectors.EVENT_READ)
                selector.register(self._closing, selectors.EVENT_READ)
                selector.select()
            with self._starting:
                if self._closer.fileno() < 0:
                    return
                self._server = _uvicorn(build(), access)
            self._server.run([self._socket])


def _uvicorn(app: FastAPI, access: Access) -> uvicorn.Server:
    import uvicorn

    settings = uvicorn.Config(
        app,
        log_config=None,
        log_level="warning",
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=1,
        ssl_certfile=access.tls_cert,
        ssl_keyfile=access.tls_key,
    )
    return uvicorn.Server(settings)
