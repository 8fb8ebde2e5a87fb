"""The cluster of docker-compose.yml, on a real engine."""

import os
import secrets
import socket
import subprocess
from contextlib import closing

import httpx
import numpy as np
import pytest

from manyclass import Client, TokenError, WorkerFiles
from manyclass_core.data.synthetic import demo_rows
from tests.core.known_answers import model_of
from tests.rig.rig import ROOT, until

docker = pytest.importorskip("docker")
pytestmark = [pytest.mark.compose, pytest.mark.timeout(900)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def address_of(container):
    container.reload()
    (network,) = container.attrs["NetworkSettings"]["Networks"].values()
    return network["IPAddress"]


class Stack:
    def __init__(self, data):
        self.project = f"manyclass-test-{secrets.token_hex(4)}"
        self.data, self.grpc, self.http = data, free_port(), free_port()
        self.serve, self.engine = free_port(), docker.from_env()

    def compose(self, *arguments):
        own = {"GRPC_PORT": self.grpc, "HTTP_PORT": self.http, "DATA": self.data}
        own |= {"SERVE_PORT": self.serve, "MODELS": self.data}
        environment = os.environ | {f"MANYCLASS_{name}": str(own[name]) for name in own}
        command = ["docker", "compose", "--project-name", self.project, *arguments]
        return subprocess.check_output(command, cwd=ROOT, env=environment, text=True)

    def containers(self, service):
        labels = [
            f"com.docker.compose.project={self.project}",
            f"com.docker.compose.service={service}",
        ]
        return self.engine.containers.list(filters={"label": labels})

    def client(self, token=None):
        return Client(f"127.0.0.1:{self.grpc}", token or self.token, patience=60)

    def get(self, path, token=None):
        headers = {"Authorization": f"Bearer {token or self.token}"}
        return httpx.get(f"http://127.0.0.1:{self.http}{path}", headers=headers, trust_env=False)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    data.chmod(0o755)
    stack = Stack(data)
    with closing(stack.engine):
        try:
            stack.compose("up", "--build", "--wait", "--scale", "worker=3")
            stack.token = stack.compose("exec", "-T", "server", "manyclass", "token").strip()
            yield stack
        finally:
            print(stack.compose("logs", "--tail", "30"))
            stack.compose("--profile", "serve", "down", "--volumes")


def test_it_runs_unprivileged_on_loopback_and_lets_no_stranger_in(stack):
    (server,) = stack.containers("server")
    assert {place["HostIp"] for places in server.ports.values() for place in places} == {
        "127.0.0.1"
    }
    for container in (server, *stack.containers("worker")):
        assert container.exec_run("id -u").output.strip() == b"1000"
        assert container.health == "healthy"
    assert stack.get("/api/v1/status").json()["workers"] == 3
    assert stack.get("/api/v1/status", "wrong").status_code == 401
    with stack.client("wrong") as client, pytest.raises(TokenError):
        client.runs()


def test_workers_train_on_the_read_only_data_folder(stack):
    rows, _ = demo_rows(classes=50, rows=2000, width=16, test_rows=1)
    np.savez(stack.data / "train.npz", X=rows.features, y=rows.labels.codes.values)
    assert stack.containers("worker")[0].exec_run("touch /data/new").exit_code != 0
    with stack.client() as client:
        status = client.train(WorkerFiles("train.npz")).wait()
    assert (status.rows, len(status.shards), status.communication.bytes_of_rows) == (2000, 8, 0)


def test_a_killed_worker_and_a_server_back_at_a_new_address_change_nothing(stack):
    rows, test = demo_rows(classes=4000, rows=40_000, width=96, test_rows=1000)
    with stack.client() as client:
        calm = client.train(rows)
        expected = calm.result()

        (server,), victim = stack.containers("server"), stack.containers("worker")[0]
        old_address = address_of(server)
        victim.pause()  # so that it dies holding a lease, however quick the run is
        run = client.train(rows)
        until(lambda: run.status().communication.pushes)
        victim.kill()
        until(lambda: run.status().round >= 3)
        server.kill()
        server.wait()
        victim.start()  # and takes the server's address
        server.start()
        assert address_of(server) != old_address
        model = run.result()
        faults = "\n".join(event.text for event in run.events())

    assert "was lost" in faults and "the server restarted" in faults
    assert np.array_equal(model.weights, expected.weights)
    truth = test.labels.names[test.labels.codes.values]
    assert (model.top_k(test.features, 1)[0][:, 0] == truth).mean() > 0.5
    before, after = (stack.get(f"/api/v1/runs/{id}").json() for id in (calm.id, run.id))
    assert before["communication"]["pushes"] == 8 * before["round"]
    assert before["communication"]["bytes_of_rows"] >= rows.features.nbytes
    assert (after["state"], after["round"]) == ("succeeded", before["round"])
    assert after["communication"]["pushes"] >= 8 * after["round"]
    assert stack.get("/api/v1/status").json()["started"] > after["created"]


def test_a_worker_trains_under_a_cpu_quota_with_nowhere_to_cache_its_kernels(stack):
    (server,) = stack.containers("server")
    limited = stack.engine.containers.run(
        server.image,
        "worker --server server:50051 --name limited",
        environment={"MANYCLASS_TOKEN": stack.token},
        network=f"{stack.project}_default",
        nano_cpus=10**9,
        read_only=True,
        detach=True,
    )
    try:
        with stack.client() as client:
            (found,) = until(lambda: [one for one in client.workers() if one.name == "limited"])
            run = client.train(demo_rows(classes=50, rows=2000, width=16, test_rows=1)[0])
            assert run.wait().state == "succeeded" and run.events() == []
            assert found.threads == 1 and "limited" in run.rounds()[-1].holders
    finally:
        limited.remove(force=True)


def test_the_documented_command_trains_the_demo_and_links_to_the_hosts_port(stack, capfd):
    assert "synthetic test rows" in stack.compose("exec", "-T", "server", "manyclass", "demo")
    assert f"Dashboard: http://127.0.0.1:{stack.http}/#run=" in capfd.readouterr().err


def test_a_profile_serves_a_model_with_a_token_of_its_own_and_follows_its_file(stack):
    def publish(names):
        model_of(names).save(draft := stack.data / "draft")
        draft.chmod(0o644)
        draft.replace(stack.data / "model.safetensors")

    def ask(token):
        url, headers = f"http://127.0.0.1:{stack.serve}", {"Authorization": f"Bearer {token}"}
        question = {"rows": [[1, 0]], "k": 1}
        return httpx.post(f"{url}/api/v1/top_k", json=question, headers=headers, trust_env=False)

    assert not stack.containers("serve")
    publish("ab")
    stack.compose("up", "--wait", "serve")
    token = stack.compose("exec", "-T", "serve", "cat", "/token/token").strip()
    assert ask(token).json()["predictions"][0]["labels"] == ["a"]
    assert ask(stack.token).status_code == 401
    publish("cd")
    until(lambda: ask(token).json()["predictions"][0]["labels"] == ["c"])
