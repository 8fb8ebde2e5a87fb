"""The REST API, the metrics, and who may read them."""

import json
import socket

import httpx
import psutil
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from schemathesis import GenerationMode

from manyclass import Client, TokenError
from manyclass_core.status import to_json
from manyclass_server.web.link import read_token, sign_in_link
from tests.rig import toy
from tests.rig.rig import TOKEN, until
from tests.server.web.long_run import record_long_run


def pages(http, route):
    found = [http.get(route).raise_for_status()]
    while "next" in found[-1].links:
        found.append(http.get(found[-1].links["next"]["url"]).raise_for_status())
    return [page.json() for page in found]


def samples(http):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return {
        (sample.name, *(sample.labels[key] for key in sorted(sample.labels))): sample.value
        for family in families
        for sample in family.samples
    }


def test_rest_tells_what_the_sdk_does_and_still_does_after_a_restart(rig, http, tmp_path):
    rig.worker("only")
    run = toy.train(rig.client())
    run.wait()
    run.download(tmp_path / "model")
    told = {"": run.status(), "/rounds": run.rounds(), "/events": run.events()}
    rig.running.close()
    http.base_url = rig.server().url
    for route, record in told.items():
        assert http.get(f"/api/v1/runs/{run.id}{route}").json() == json.loads(to_json(record))
    assert len(told["/rounds"]) == toy.ROUNDS
    route, model = f"/api/v1/runs/{run.id}/model", (tmp_path / "model").read_bytes()
    assert http.get(route).content == model
    assert http.get(route, headers={"Range": "bytes=100-"}).content == model[100:]
    (rig.store.folder(run.id) / "model.safetensors").unlink()
    assert http.get(route).status_code == 409


def test_a_run_with_no_model_says_why(rig, http):
    run = toy.train(rig.client())
    until(lambda: run.status().state == "waiting")
    answer = http.get(f"/api/v1/runs/{run.id}/model")
    assert answer.status_code == 409 and "waiting for a worker" in answer.json()["detail"]


def test_following_the_links_lists_each_item_once(rig, http):
    for id in "abcd":
        record_long_run(rig.store, 7, id=id)
    for text in "xyz":
        rig.store.add_event("a", text)

    def listed(route, key):
        return [[item[key] for item in page] for page in pages(http, f"/api/v1/{route}")]

    assert listed("runs?limit=2", "id") == [["d", "c"], ["b", "a"]]
    assert listed("runs/a/rounds?limit=3", "round") == [[1, 2, 3], [4, 5, 6], [7]]
    assert listed("runs/a/rounds?after=7", "round") == [[]]
    assert listed("runs/a/events?limit=2", "text") == [["x", "y"], ["z"]]


def test_metrics_are_those_of_the_run_and_its_workers(rig, http):
    assert samples(http)["manyclass_workers",] == 0
    name = 'a "quoted" \\ name'
    rig.worker(name)
    run = toy.train(rig.client()).wait()
    found = samples(http)
    assert found["manyclass_run_state", run.id, "succeeded"] == 1
    assert found["manyclass_run_state", run.id, "running"] == 0
    assert found["manyclass_run_pushes_total", run.id] == 3 * toy.ROUNDS
    assert found["manyclass_run_bytes_total", "up", run.id] == run.communication.bytes_up
    assert found["manyclass_run_train_loss", run.id] == run.train_loss
    assert ("manyclass_run_valid_loss", run.id) not in found
    assert found["manyclass_worker_seconds_total", "compute", name] > 0


def test_the_links_token_reads_but_cannot_command(rig, http):
    link = sign_in_link(rig.url, TOKEN)
    token = link.rpartition("token=")[2]
    assert TOKEN not in link and http.get("/api/v1/read-token").json() == {"token": token}
    for route in ("/api/v1/runs", "/metrics", "/openapi.json"):
        for given_token, code in (token, 200), (read_token("another"), 401), (f"{token}0", 401):
            headers = {"Authorization": f"Bearer {given_token}"}
            assert http.get(route, headers=headers).status_code == code
        assert httpx.get(rig.url + route, trust_env=False).status_code == 401
    with Client(rig.address, token) as client, pytest.raises(TokenError):
        client.runs()


def test_the_links_token_downloads_no_model(rig, http):
    rig.worker("only")
    route = f"/api/v1/runs/{toy.train(rig.client()).wait().id}/model"
    refusal = http.get(route, headers={"Authorization": f"Bearer {read_token(TOKEN)}"})
    assert (refusal.status_code, http.get(route).status_code) == (403, 200)


def test_no_other_site_may_read_frame_or_script_a_page(http):
    origin = {"Origin": "http://other.example", "Access-Control-Request-Method": "GET"}
    for route in ("/", "/static/live.js", "/api/v1/runs", "/api/v1/runs/<b>"):
        for answer in http.get(route, headers=origin), http.options(route, headers=origin):
            assert not any(name.startswith("access-control") for name in answer.headers)
            policy = answer.headers["content-security-policy"]
            assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
            assert "unsafe" not in policy and answer.headers["x-content-type-options"] == "nosniff"
    assert http.get("/", headers={"Host": "other.example"}).status_code == 400


def test_answers_are_not_held_back_by_nagles_algorithm(http):
    http.get("/healthz")
    (accepted,) = (
        connection
        for connection in psutil.Process().net_connections("tcp")
        if connection.laddr.port == http.base_url.port and connection.raddr
    )
    with socket.fromfd(accepted.fd, accepted.family, accepted.type) as copy:
        assert copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_schemathesis_finds_no_error_or_mismatch(rig, http, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    rig.worker("only")
    client = rig.client()
    trained = client.train(toy.ROWS.features, toy.ROWS.labels.codes.values % 9, shards=2).wait()
    rig.store.add_event(trained.id, "something happened")
    ids = [trained.id, record_long_run(rig.store, 3)]
    schema = schemathesis.openapi.from_dict(http.get("/openapi.json").json())
    schema.config.generation.update(with_security_parameters=False)  # The token is given below.
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) >= 11
    answered = set()

    def check(case, known=None):
        if known and "id" in case.path_parameters:
            case.path_parameters["id"] = known
        elif known and case.path.endswith("/view"):
            case.query["run"] = known
        answer = case.call_and_validate(
            base_url=rig.url,
            headers={"Authorization": f"Bearer {TOKEN}"},
        )
        answered.add((case.path, answer.status_code))

    for operation in operations:
        valid = st.tuples(operation.as_strategy(), st.sampled_from([*ids, None]))
        invalid = st.tuples(operation.as_strategy(GenerationMode.NEGATIVE))

        @settings(
            max_examples=20,
            derandomize=True,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        )
        @given(valid | invalid if operation.query else valid)
        def explore(drawn):
            check(*drawn)

        explore()
    assert {(operation.path, 200) for operation in operations} <= answered
    assert {404, 409, 422} <= {code for _, code in answered}
