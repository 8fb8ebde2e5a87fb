"""The calling end of the protocol. Every failure comes out as one of the package's errors."""

import re
import ssl
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message import Message

from manyclass_core.errors import InputError, ServerError, TokenError, UnreachableError
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.bundles import Frames
from manyclass_proto.conventions import CLIENT_OPTIONS, ERROR_CODES

_PATHS = {
    method.name: f"/{service.full_name}/{method.name}"
    for service in pb.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
_ERRORS = {code: kind for kind, code in ERROR_CODES.items()}
_SILENCES = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
)


@dataclass(frozen=True)
class Endpoint:
    """A server and the way in. `tls` is True for the usual authorities, or a certificate file."""

    address: str
    token: str = field(repr=False)
    tls: bool | Path = False

    def __post_init__(self) -> None:
        if not self.token:
            raise TokenError("no token: set MANYCLASS_TOKEN to what `manyclass token` shows")
        if not (self.token.isascii() and self.token.isprintable()):
            raise TokenError("the token must be printable ASCII")
        host, _, port = self.address.rpartition(":")
        if not host or "/" in host or not port.isdecimal():
            raise InputError(f"the server's address must be HOST:PORT, not {self.address!r}")
        if isinstance(self.tls, Path):
            try:
                ssl.create_default_context(cafile=self.tls)
            except OSError as error:
                raise InputError(f"{self.tls}: not a PEM certificate ({error.strerror})") from error


class Connection:
    """Methods are named as in the .proto. Replies are serialised messages."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._address = endpoint.address
        self._metadata = (("authorization", f"Bearer {endpoint.token}"),)
        self.closed = False
        target = f"dns:///{endpoint.address}"
        if endpoint.tls:
            roots = None if endpoint.tls is True else endpoint.tls.read_bytes()
            credentials = grpc.ssl_channel_credentials(roots)
            self._channel = grpc.secure_channel(target, credentials, CLIENT_OPTIONS)
        else:
            self._channel = grpc.insecure_channel(target, CLIENT_OPTIONS)

    def call(self, method: str, request: Message) -> bytes:
        with self._translating():
            rpc: Any = self._channel.unary_unary(_PATHS[method])
            return bytes(rpc(request.SerializeToString(), metadata=self._metadata))

    def send(self, method: str, frames: Frames) -> bytes:
        with self._translating():
            rpc: Any = self._channel.stream_unary(_PATHS[method])
            return bytes(rpc(frames, metadata=self._metadata))

    def send_in_turn(self, method: str, frames: Frames) -> bytes:
        """`send`, but what follows the first frame waits for the server's initial metadata."""
        started: Future[Any] = Future()

        def held_back() -> Frames:
            yield next(frames)
            started.result().initial_metadata()
            yield from frames

        with self._translating():
            rpc: Any = self._channel.stream_unary(_PATHS[method])
            started.set_result(rpc.future(held_back(), metadata=self._metadata))
            return bytes(started.result().result())

    def receive(self, method: str, request: Message) -> Generator[bytes]:
        with self._translating():
            rpc: Any = self._channel.unary_stream(_PATHS[method])
            replies = rpc(request.SerializeToString(), metadata=self._metadata)
            try:
                yield from replies
            finally:
                replies.cancel()

    def close(self) -> None:
        """Calls under way in other threads end with UnreachableError."""
        self.closed = True
        self._channel.close()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            code, details = error.code(), error.details()
            if code in _SILENCES:
                cause = _plainly(str(details))
                raise UnreachableError(f"no answer from {self._address} ({cause})") from None
            raise _ERRORS.get(code, ServerError)(details) from None
        except ValueError:
            if not self.closed:
                raise
            raise UnreachableError(f"the connection to {self._address} is closed") from None


def _plainly(details: str) -> str:
    """The gist of gRPC's account of a connection that failed."""
    if "http1.x server" in details:
        return "that port speaks HTTP; give the server's gRPC port"
    if "WRONG_VERSION_NUMBER" in details:
        return "it does not speak TLS"
    return re.sub(r".*(ipv[46]:\S+|remote host:) ", "", details)
