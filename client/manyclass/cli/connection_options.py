"""The flags by which commands listen, and reach a server that does."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from manyclass.cli.flags import with_flags
from manyclass_core.errors import InputError

if TYPE_CHECKING:
    from manyclass.client import Client
    from manyclass_proto.connection import Endpoint


def _option(flag: str, metavar: str | None, help: str) -> Any:
    """Each flag has a variable: MANYCLASS_TOKEN_FILE for --token-file."""
    variable = "MANYCLASS" + flag[1:].replace("-", "_").upper()
    return typer.Option(flag, metavar=metavar, help=help, envvar=variable)


ServerAddress = Annotated[str | None, _option("--server", "HOST:PORT", "The server to use.")]
Token = Annotated[
    str | None, _option("--token", "TOKEN", "Other users can see a flag: prefer the variable.")
]
TokenFile = Annotated[Path | None, _option("--token-file", "FILE", "A file holding the token.")]
Tls = Annotated[bool, _option("--tls", None, "Connect by TLS, trusting the usual authorities.")]
TlsCa = Annotated[Path | None, _option("--tls-ca", "FILE", "Connect by TLS, trusting this.")]

Http = Annotated[str, _option("--http", "HOST:PORT", "Where to serve HTTP.")]
TlsCert = Annotated[Path | None, _option("--tls-cert", "FILE", "Serve TLS with this PEM chain.")]
TlsKey = Annotated[Path | None, _option("--tls-key", "FILE", "The certificate's private key.")]
Insecure = Annotated[bool, _option("--insecure", None, "Listen beyond loopback without TLS.")]
AllowHost = Annotated[
    list[str] | None, _option("--allow-host", "NAME", "A further HTTP host name. Repeatable.")
]


@dataclass(frozen=True)
class Remote:
    """A server and the way in, as the flags give them."""

    server: ServerAddress = None
    token: Token = None
    token_file: TokenFile = None
    tls: Tls = False
    tls_ca: TlsCa = None

    def endpoint(self) -> Endpoint:
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # It would repeat our own errors.
        from manyclass_proto.connection import Endpoint

        if not self.server:
            raise InputError("no server: give --server HOST:PORT, or set MANYCLASS_SERVER")
        return Endpoint(self.server, token_of(self.token, self.token_file), self.tls_ca or self.tls)

    def client(self) -> Client:
        endpoint = self.endpoint()
        from manyclass.client import Client

        return Client(endpoint.address, endpoint.token, tls=endpoint.tls)


with_remote = with_flags(remote=Remote)


def token_of(token: str | None, token_file: Path | None) -> str:
    try:
        return (token or (token_file.read_text() if token_file else "")).strip()
    except OSError as error:
        raise InputError(f"cannot read the token in {token_file}: {error.strerror}") from error
