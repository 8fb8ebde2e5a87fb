"""One stay with the server: its orders come in, and heartbeats go out."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from manyclass_core.errors import ManyClassError, StaleLeaseError
from manyclass_core.process import in_background
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.connection import Connection, Endpoint


class Session:
    def __init__(
        self, endpoint: Endpoint, progress: Callable[[], int], heard: Callable[[], None]
    ) -> None:
        self.connection = Connection(endpoint)
        self.key = ""
        self.leases: set[int] = set()  # those that are still wanted
        self._progress = progress
        self._heard = heard
        self._ended = threading.Event()

    def orders(self, hello: pb.Hello) -> Iterator[pb.Order]:
        try:
            for order in map(pb.Order.FromString, self.connection.receive("Join", hello)):
                match order.WhichOneof("content"):
                    case "welcome":
                        self.key = order.welcome.session
                        in_background(self._beat, order.welcome.heartbeat_seconds)
                    case "lease":
                        self.leases.add(order.lease.stamp.lease)
                    case "revoke":
                        self.leases.discard(order.revoke)
                yield order
        finally:
            self.end()

    def end(self) -> None:
        """The server notices at once, and leases this worker's shards again."""
        self._ended.set()
        self.leases.clear()
        self.connection.close()

    def _beat(self, seconds: float) -> None:
        with suppress(ManyClassError):
            while not self._ended.wait(seconds):
                beat = pb.Beat(session=self.key, progress=self._progress())
                self.connection.call("Heartbeat", beat)
                self._heard()
        self.end()


@dataclass(eq=False)
class Assignment:
    """A lease in a worker's hands."""

    session: Session
    lease: pb.Lease
    rows: int = 0
    pull_seconds: float = 0.0

    def check(self) -> None:
        if self.lease.stamp.lease not in self.session.leases:
            raise StaleLeaseError("the lease was revoked")

    def finish(self) -> None:
        self.session.leases.discard(self.lease.stamp.lease)
