"""A server in this process, for one run, where a Dask cluster's workers can reach it."""

import datetime
import ipaddress
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import distributed
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed.comm.addressing import get_address_host
from distributed.utils import get_ip

from manyclass.client import Client
from manyclass_server.access import Access
from manyclass_server.config import Config
from manyclass_server.server import Server


@contextmanager
def temporary_server(cluster: distributed.Client) -> Iterator[Client]:
    """It listens on the interface that reaches the scheduler, with a token and TLS of its own."""
    assert cluster.scheduler is not None, "the Dask client is closed"
    scheduler = str(cluster.scheduler.address)
    in_process = scheduler.startswith("inproc:")
    host = "127.0.0.1" if in_process else get_ip(get_address_host(scheduler))
    with tempfile.TemporaryDirectory(prefix="manyclass-") as name:
        folder = Path(name)
        access = Access(secrets.token_hex(24), *_certify(host, folder))
        place = f"[{host}]:0" if ":" in host else f"{host}:0"
        with (
            Server(Config(folder / "state", access, place, embedded=True)) as server,
            Client(server.address, access.token, tls=access.tls_cert or True) as client,
        ):
            yield client


def _certify(host: str, folder: Path) -> tuple[Path, Path]:
    """Write a self-signed certificate for this IP address, and its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "manyclass")])
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(host))])
    # Far enough each way for a worker whose clock is wrong, and for any run.
    now, year = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=365)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - year)
        .not_valid_after(now + year)
        .add_extension(address, critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, paths = serialization.Encoding.PEM, (folder / "certificate.pem", folder / "key.pem")
    paths[0].write_bytes(certificate.public_bytes(pem))
    paths[1].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return paths
