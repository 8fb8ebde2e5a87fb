"""Who may come in, and where a server may listen."""

import hmac
import ipaddress
import os
import secrets
import socket
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from manyclass_core.errors import InputError, ServerError
from manyclass_core.io.replacing import sync_folder


@dataclass(frozen=True)
class Access:
    token: str = field(repr=False)
    tls_cert: Path | None = None
    tls_key: Path | None = None
    insecure: bool = False  # allows listening beyond loopback without TLS
    allowed_hosts: tuple[str, ...] = ()  # Host headers to accept, beside loopback's and its own

    def __post_init__(self) -> None:
        if not (self.token and self.token.isascii() and self.token.isprintable()):
            raise InputError("the token must be printable ASCII, and not empty")
        if (self.tls_cert is None) != (self.tls_key is None):
            raise InputError("TLS needs both --tls-cert and --tls-key")
        if self.tls_cert:
            import ssl

            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.tls_cert, self.tls_key)
            except OSError as error:
                files = f"{self.tls_cert} and {self.tls_key}"
                raise InputError(f"{files}: not a PEM certificate and its key ({error})") from error

    def admits(self, authorization: str) -> bool:
        """Whether this Authorization header holds the token."""
        scheme, _, given = authorization.partition(" ")
        right = hmac.compare_digest(given.encode(), self.token.encode())
        return right and scheme.lower() == "bearer"

    def listen(self, address: str) -> socket.socket:
        """A listening socket at HOST:PORT, if that is safe."""
        host, _, port = address.rpartition(":")
        if not host or not port.isdecimal() or int(port) > 65535:
            raise InputError(f"an address must be HOST:PORT, not {address!r}")
        try:
            found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        except socket.gaierror as error:
            raise InputError(f"cannot listen on {address}: {error.strerror}") from error
        loopback = all(ipaddress.ip_address(place[0]).is_loopback for *_, place in found)
        if not (loopback or self.tls_cert or self.insecure):
            raise InputError(
                f"{address} is beyond loopback, where the token and the data would travel "
                "unencrypted: give --tls-cert and --tls-key, or --insecure on a private network"
            )
        family, *_, place = min(found)  # IPv4 first
        try:
            return socket.create_server(place, family=family)
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise ServerError(f"cannot listen on {address}: {cause}") from error


def token_in(path: Path) -> str:
    """The token that this file keeps, made on first use. Only its owner can read it."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Linked into place, so that no reader finds it empty and no second server replaces it.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            print(secrets.token_hex(24), file=draft, flush=True)
            os.fsync(draft.fileno())
            path.hardlink_to(draft.name)
        sync_folder(path.parent)
    return path.read_text().strip()
