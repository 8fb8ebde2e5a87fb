"""A TCP relay on loopback that counts bytes, and can go silent like a cut cable."""

import socket
from contextlib import suppress

from manyclass_core.process import in_background


class Relay:
    def __init__(self, target):
        self.target = target
        self.cut = False
        self.up = self.down = 0
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.address = f"127.0.0.1:{self._sockets[0].getsockname()[1]}"
        in_background(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *details):
        _close(*self._sockets)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._sockets[0].accept()
                try:
                    far = socket.create_connection(self.target.split(":"))
                except OSError:
                    near.close()
                    continue
                self._sockets += [near, far]
                in_background(self._pump, near, far, "up")
                in_background(self._pump, far, near, "down")

    def _pump(self, source, sink, direction):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                if not self.cut:
                    setattr(self, direction, getattr(self, direction) + len(data))
                    sink.sendall(data)
        if not self.cut:
            _close(source, sink)


def _close(*sockets):
    for one in sockets:
        with suppress(OSError):
            one.shutdown(socket.SHUT_RDWR)
        one.close()
