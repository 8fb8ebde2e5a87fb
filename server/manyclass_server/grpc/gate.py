"""Decides by its metadata alone whether a call gets in, and answers health checks.

gRPC gives a call a thread and then waits in it for the request, which may never come. So the calls
of strangers are answered as streams, which looks the same on the wire, and nothing of them is read.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import grpc

from manyclass_core.errors import TokenError
from manyclass_proto.conventions import ERROR_CODES
from manyclass_server.access import Access

_SERVING = b"\x08\x01"  # grpc.health.v1.HealthCheckResponse(status=SERVING)
_REFUSAL = "the server refused the token; `manyclass token` shows the right one"


class Gate(grpc.ServerInterceptor):
    """`porter` answers strangers, so that however many they are, they take no worker's thread."""

    def __init__(self, access: Access, porter: ThreadPoolExecutor) -> None:
        self._access = access
        self._refusal: Any = grpc.stream_unary_rpc_method_handler(_on(porter, _refuse))
        watch = _on(None, lambda requests, context, send: send(_SERVING))
        watch.experimental_non_blocking = True  # The stream stays open with no thread.
        self._health: dict[str, Any] = {
            "/grpc.health.v1.Health/Check": grpc.stream_unary_rpc_method_handler(
                _on(porter, lambda requests, context: _SERVING)
            ),
            "/grpc.health.v1.Health/Watch": grpc.stream_stream_rpc_method_handler(watch),
        }

    def intercept_service(
        self, continuation: Callable[[Any], Any], handler_call_details: Any
    ) -> Any:
        if handler_call_details.method in self._health:
            return self._health[handler_call_details.method]
        header = dict(handler_call_details.invocation_metadata).get("authorization", "")
        return continuation(handler_call_details) if self._access.admits(header) else self._refusal


def _on(pool: ThreadPoolExecutor | None, function: Callable[..., Any]) -> Any:
    behaviour: Any = partial(function)
    behaviour.experimental_thread_pool = pool
    return behaviour


def _refuse(requests: object, context: grpc.ServicerContext) -> None:
    context.abort(ERROR_CODES[TokenError], _REFUSAL)
