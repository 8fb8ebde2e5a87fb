"""No stranger gets in, and nothing past a limit is taken in."""

import datetime
import ipaddress
import re
import ssl
import threading

import grpc
import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from manyclass import Client, InputError, ServerError, TokenError, UnreachableError
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.conventions import CLIENT_OPTIONS
from manyclass_server.access import Access, token_in
from manyclass_server.config import Config
from manyclass_server.grpc.gate import PORTERS
from manyclass_server.web.app import create_app
from tests.rig import toy
from tests.rig.rig import TOKEN, until

METHODS = [one for service in pb.DESCRIPTOR.services_by_name.values() for one in service.methods]


def get(url, token=None, **options):
    headers = options.pop("headers", {}) | ({"Authorization": f"Bearer {token}"} if token else {})
    return httpx.get(url, headers=headers, trust_env=False, timeout=30, **options)


@pytest.mark.parametrize("metadata", [(), (("authorization", f"Bearer {TOKEN}x"),)])
def test_every_call_demands_the_token(rig, metadata):
    rig.server()
    connection = rig.connection()
    connection._metadata = metadata
    for method in METHODS:
        with pytest.raises(TokenError):
            if method.client_streaming:
                connection.send(method.name, iter([b""]))
            else:
                list(connection.receive(method.name, pb.Empty()))


def test_calls_with_no_token_that_never_send_their_message_take_no_thread(rig):
    def silence():
        over.wait()
        yield from ()

    rig.server()
    channel = rig.enter_context(grpc.insecure_channel(rig.address, CLIENT_OPTIONS))
    rig.callback((over := threading.Event()).set)
    paths = [f"/{one.containing_service.full_name}/{one.name}" for one in METHODS]
    check = channel.stream_unary("/grpc.health.v1.Health/Check")
    checks = [check.future(silence(), timeout=60) for _ in range(3 * PORTERS)]
    calls = [channel.stream_unary(path).future(silence(), timeout=10) for path in paths]
    assert [call.code().name for call in calls] == ["UNAUTHENTICATED"] * len(METHODS)
    until(lambda: sum(not call.done() for call in checks) < PORTERS)
    assert HealthStub(channel).Check(HealthCheckRequest(), 10).status == HealthCheckResponse.SERVING
    assert not any(thread.name.startswith("call") for thread in threading.enumerate())


def test_health_is_checked_and_watched_with_no_token(rig):
    rig.server()
    channel = rig.enter_context(grpc.insecure_channel(rig.address, CLIENT_OPTIONS))
    health, serving = HealthStub(channel), HealthCheckResponse(status="SERVING")
    watch = health.Watch(HealthCheckRequest())
    assert next(watch) == serving == health.Check(HealthCheckRequest())
    assert watch.is_active()
    assert health.Check(HealthCheckRequest(service="manyclass.v1.Workers")) == serving
    other = HealthCheckRequest(service="another.Service")
    assert health.Check.future(other).code() == grpc.StatusCode.NOT_FOUND
    assert next(watch := health.Watch(other)).status == HealthCheckResponse.SERVICE_UNKNOWN
    assert watch.is_active()


def test_every_route_of_the_api_demands_the_token(rig):
    server = rig.server()
    run = toy.train(rig.client())
    paths = create_app(server.monitor, Config(rig.state, Access(TOKEN))).openapi()["paths"]
    routes = [re.sub("{.*?}", run.id, path) for path in paths if path.startswith("/api/")]
    assert len(routes) >= 5
    with httpx.Client(base_url=rig.url, trust_env=False, timeout=30) as http:
        for route in (*routes, "/metrics", "/openapi.json"):
            for header in ("", "Bearer wrong", TOKEN, "Bearer é".encode()):
                assert http.get(route, headers={"Authorization": header}).status_code == 401, route
        assert http.get("/healthz").status_code == 200
    assert get(f"{rig.url}/api/v1/runs/{run.id}", TOKEN).json()["id"] == run.id
    assert get(f"{rig.url}/api/v1/runs/nothing", TOKEN).status_code == 404


def test_a_foreign_host_header_is_refused(rig):
    rig.server(access=Access(TOKEN, allowed_hosts=("own.example",)))
    for host, code in (("foreign.example", 400), ("own.example", 200), ("localhost:1", 200)):
        assert get(f"{rig.url}/api/v1/status", TOKEN, headers={"Host": host}).status_code == code


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
def test_listening_beyond_loopback_takes_tls_or_a_flag(rig, address):
    with pytest.raises(InputError, match="beyond loopback"):
        rig.server(http=address)
    rig.address = address
    with pytest.raises(InputError, match="beyond loopback"):
        rig.server()


def test_the_token_is_made_once_and_kept_private(tmp_path):
    path = tmp_path / "state" / "token"
    assert token_in(path) == token_in(path) != token_in(tmp_path / "other")
    assert len(token_in(path)) >= 32
    assert path.stat().st_mode & 0o077 == path.parent.stat().st_mode & 0o077 == 0


def certificate_in(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    day, pem = datetime.timedelta(days=1), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(loopback, critical=False).sign(key, hashes.SHA256())
    (folder / "cert.pem").write_bytes(signed.public_bytes(pem))
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (folder / "key.pem").write_bytes(key.private_bytes(pem, *plain))
    return folder / "cert.pem", folder / "key.pem"


def test_with_tls_a_run_trains_and_only_those_who_trust_the_certificate_connect(rig, tmp_path):
    rig.tls, key = certificate_in(tmp_path)
    with pytest.raises(InputError, match="not a PEM certificate"):
        Access(TOKEN, key, key)
    with pytest.raises(InputError, match="not a PEM certificate"):
        Client("127.0.0.1:1", TOKEN, tls=key)
    rig.server(access=Access(TOKEN, rig.tls, key))
    rig.worker("only")
    assert toy.reaches_the_undisturbed_model(toy.train(rig.client()))
    trust = ssl.create_default_context(cafile=rig.tls)
    assert get(f"{rig.url}/api/v1/status", TOKEN, verify=trust).json()["workers"] == 1
    for tls in (False, True):
        with Client(rig.address, TOKEN, tls=tls) as client, pytest.raises(UnreachableError):
            client.runs()


def test_a_worker_of_another_release_is_turned_away(rig):
    rig.server()
    with pytest.raises(ServerError, match=r"and not 0\.0\.1"):
        next(rig.connection().receive("Join", pb.Hello(version="0.0.1")))


def submit(rig, request, *headers):
    frames = [pb.Frame(request=request), pb.Frame(manifest=pb.Manifest(arrays=headers))]
    rig.connection().send("Submit", (frame.SerializeToString() for frame in frames))


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("train.dense", (2**40, 64), "passes the server's limit of 64 GiB"),
        ("train.dense", (1, 20_000), "20,000 features; the limit"),
        ("train.labels.names.integers", (60_000_000,), "60,000,000 classes; the limit"),
    ],
)
def test_an_upload_past_a_limit_is_refused_on_its_manifest_alone(rig, name, shape, message):
    rig.server()
    with pytest.raises(InputError, match=message):
        submit(rig, pb.RunRequest(uploads=1), pb.ArrayHeader(name=name, dtype="U8", shape=shape))
    assert not any((rig.state / "scratch").iterdir())


def test_the_upload_limit_counts_all_of_a_runs_shards(rig):
    rig.server(max_upload=toy.ROWS.features.nbytes)
    with pytest.raises(InputError, match="passes the server's limit"):
        toy.train(rig.client(), shards=8)


def test_a_standing_server_takes_no_paths(rig):
    rig.server()
    shard = pb.Shard(train=pb.Source(paths=[__file__]))
    with pytest.raises(InputError, match="only their own data folders"):
        submit(rig, pb.RunRequest(shards=[shard]))
