"""Decides by its metadata alone whether a call gets in, and answers health checks.

gRPC gives a call a thread and then waits in it for the request, which may never come. So the calls
of strangers are answered as streams, which looks the same on the wire. Of those only health checks
are read, and never so many at once that no thread is left to answer.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import StringValue

from manyclass_core.errors import TokenError
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.conventions import ERROR_CODES
from manyclass_server.access import Access

PORTERS = 5  # threads

# The names that a health check may ask after. The empty one stands for the server as a whole.
_SERVICES = {"", *(service.full_name for service in pb.DESCRIPTOR.services_by_name.values())}
_SERVING, _SERVICE_UNKNOWN = b"\x08\x01", b"\x08\x03"  # grpc.health.v1.HealthCheckResponse
_REFUSAL = "the server refused the token; `manyclass token` shows the right one"


class Gate(grpc.ServerInterceptor):
    """`porters` answer strangers, so that however many they are, they take no worker's thread."""

    def __init__(self, access: Access, porters: ThreadPoolExecutor) -> None:
        self._access = access
        self._reading = threading.Semaphore(PORTERS - 1)
        self._refusal: Any = grpc.stream_unary_rpc_method_handler(_on(porters, _refuse))
        check, watch = _on(porters, self._check), _on(porters, self._watch)
        watch.experimental_non_blocking = True  # The stream stays open with no thread.
        self._health: dict[str, Any] = {
            "/grpc.health.v1.Health/Check": grpc.stream_unary_rpc_method_handler(check),
            "/grpc.health.v1.Health/Watch": grpc.stream_stream_rpc_method_handler(watch),
        }

    def intercept_service(
        self, continuation: Callable[[Any], Any], handler_call_details: Any
    ) -> Any:
        if handler_call_details.method in self._health:
            return self._health[handler_call_details.method]
        header = dict(handler_call_details.invocation_metadata).get("authorization", "")
        return continuation(handler_call_details) if self._access.admits(header) else self._refusal

    def _check(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        if not self._is_served(requests):
            context.abort(grpc.StatusCode.NOT_FOUND, "the server has no such service")
        return _SERVING

    def _watch(
        self, requests: Iterator[bytes], context: object, send: Callable[[bytes], None]
    ) -> None:
        send(_SERVING if self._is_served(requests) else _SERVICE_UNKNOWN)

    def _is_served(self, requests: Iterator[bytes]) -> bool:
        if not self._reading.acquire(blocking=False):
            return True  # Silent callers must not make a sound server look ill.
        try:
            # On the wire a HealthCheckRequest is the same as this.
            return StringValue.FromString(next(requests, b"")).value in _SERVICES
        except DecodeError:
            return False
        finally:
            self._reading.release()


def _on(pool: ThreadPoolExecutor, function: Callable[..., Any]) -> Any:
    behaviour: Any = partial(function)
    behaviour.experimental_thread_pool = pool
    return behaviour


def _refuse(requests: object, context: grpc.ServicerContext) -> None:
    context.abort(ERROR_CODES[TokenError], _REFUSAL)
