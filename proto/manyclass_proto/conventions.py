"""What both ends agree on beyond the .proto: channel options, error codes and a few words."""

from grpc import StatusCode

from manyclass_core import errors

# What a worker may say that it reads, beside the keys of its own data.
UPLOADS = "uploads"
PATHS = "paths"

# In an embedded server's folder. Rows that a client leaves here are removed when their run ends.
INBOX = "inbox"

# On a standing server, so that workers that join late find work.
DEFAULT_SHARDS = 8

# A subclass stands before its base.
ERROR_CODES: dict[type[errors.ManyClassError], StatusCode] = {
    errors.TokenError: StatusCode.UNAUTHENTICATED,
    errors.UnknownRunError: StatusCode.NOT_FOUND,
    errors.InputError: StatusCode.INVALID_ARGUMENT,
    errors.TrainingError: StatusCode.FAILED_PRECONDITION,
    errors.StaleLeaseError: StatusCode.ABORTED,
    errors.TransferError: StatusCode.DATA_LOSS,
    errors.UnreachableError: StatusCode.UNAVAILABLE,
    errors.ServerError: StatusCode.INTERNAL,
}

# All four are needed to notice a frozen peer, which then takes at most half a minute.
_KEEPALIVE = [
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
]

# Arrays travel in small frames. This is for lists of files, which take about 100 bytes for each.
_LONGEST_MESSAGE = ("grpc.max_receive_message_length", 64 << 20)
# An error travels as metadata, of which a peer takes 8 KiB, and escaping may triple its bytes.
_LONGEST_ERROR = 2000

CLIENT_OPTIONS = [
    *_KEEPALIVE,
    _LONGEST_MESSAGE,
    ("grpc.enable_http_proxy", 0),  # http_proxy would capture even 127.0.0.1
    ("grpc.enable_retries", 0),  # which would keep a copy of what is sent
    ("grpc.use_local_subchannel_pool", 1),  # a new channel inherits no other's back-off
    # A restarted server is found within a second, at a new address too.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
]

SERVER_OPTIONS = [
    *_KEEPALIVE,
    _LONGEST_MESSAGE,
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.so_reuseport", 0),  # or two servers would silently share a port
]


def shortened(error: str) -> str:
    """What can be sent. The middle goes, as the start has the place and the end the cause."""
    whole, half = error.encode(errors="backslashreplace"), _LONGEST_ERROR // 2
    pieces = [whole] if len(whole) <= _LONGEST_ERROR else [whole[: half - 5], whole[-half:]]
    return " … ".join(piece.decode(errors="ignore") for piece in pieces)
