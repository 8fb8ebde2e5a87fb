"""Binds a service to gRPC, so that no method can leak a bare error."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from manyclass_core.errors import InputError, ManyClassError, ServerError, describe
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.conventions import ERROR_CODES, shortened

log = logging.getLogger(__name__)


def add_service(server: grpc.Server, name: str, service: object) -> None:
    """Serve each method of the .proto's service `name` by its namesake in snake case.

    That takes the request and the call's context. Frames pass in and out as serialised bytes.
    """
    descriptor = pb.DESCRIPTOR.services_by_name[name]
    handlers = {method.name: _handler(method, service) for method in descriptor.methods}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(descriptor.full_name, handlers)]
    )


def _handler(method: Any, service: object) -> Any:
    function = getattr(service, re.sub(r"\B(?=[A-Z])", "_", method.name).lower())
    parse = GetMessageClass(method.input_type).FromString

    def call(request: Any, context: grpc.ServicerContext) -> Any:
        return function(request if method.client_streaming else parse(request), context)

    def reply(request: Any, context: grpc.ServicerContext) -> bytes:
        with _reporting(context):
            return _serialised(call(request, context) or pb.Empty())

    def replies(request: Any, context: grpc.ServicerContext) -> Iterator[bytes]:
        with _reporting(context):
            yield from map(_serialised, call(request, context))

    if method.server_streaming:
        return grpc.unary_stream_rpc_method_handler(replies)
    if method.client_streaming:
        return grpc.stream_unary_rpc_method_handler(reply)
    return grpc.unary_unary_rpc_method_handler(reply)


def _serialised(reply: Message | bytes) -> bytes:
    return reply if isinstance(reply, bytes) else reply.SerializeToString()


@contextmanager
def _reporting(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError:  # The caller has gone.
        raise
    except DecodeError:
        context.abort(ERROR_CODES[InputError], "the request is not valid protobuf")
    except Exception as error:
        if not isinstance(error, ManyClassError):
            log.exception("a call failed")
        codes = (code for kind, code in ERROR_CODES.items() if isinstance(error, kind))
        context.abort(next(codes, ERROR_CODES[ServerError]), shortened(describe(error)))
