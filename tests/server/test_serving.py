import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace

import httpx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from scipy import sparse

from manyclass_core.model.tags import Tagger
from manyclass_server.access import Access
from manyclass_server.serving import app, batching, load, questions
from manyclass_server.serving.live_model import LiveModel
from manyclass_server.web.listener import WebListener
from tests.core.fitting import fit
from tests.core.known_answers import model_of
from tests.rig.rig import until

HEADERS = {"Authorization": "Bearer secret"}


class Service:
    def __init__(self, path, http, live=None):
        self.path, self.http, self.live = path, http, live

    def switch(self, model):
        model.save(self.path)
        self.live.refresh()

    def post(self, rows, **more):
        return self.http.post("/api/v1/top_k", content=json.dumps({"rows": rows, **more}))

    def best(self, rows):
        return [
            row["labels"][0] for row in self.post(rows).raise_for_status().json()["predictions"]
        ]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        wanted = f"manyclass_serve_{name}", labels
        return sum(one.value for own in families for one in own.samples if one[:2] == wanted)


def client(url):
    return httpx.Client(base_url=url, headers=HEADERS, trust_env=False, timeout=60)


@pytest.fixture(scope="module")
def listening(tmp_path_factory):
    model_of("ab").save(path := tmp_path_factory.mktemp("serving") / "model")
    live, access = LiveModel(path), Access("secret")
    listener = WebListener("127.0.0.1:0", access, lambda: app.create_app(live, "", access, 1))
    with closing(listener), client(listener.url) as http:
        yield Service(path, http, live)


@pytest.fixture
def service(listening):
    listening.switch(replace(model_of("ab"), columns=("p", "q")))
    return listening


def test_a_model_of_tags_answers_with_them(service):
    tagger = Tagger(np.empty((2, 0)), np.array([0, 0, 1]), 0.5, 3, 2)
    service.switch(replace(model_of("abc"), tagger=tagger))
    [answer] = service.post([[0.1, -1, np.log(9)]], k=1).json()["predictions"]
    assert (answer["labels"], answer["tags"]) == (["c"], ["c", "a"])
    assert answer["tag_probabilities"] == pytest.approx([0.9, 0.525], abs=1e-3)


def test_an_answer_has_labels_probabilities_and_rejection(service):
    service.switch(model_of([9007199254740993, 7]).rejecting(0.2))
    sure, unsure = service.post([[np.log(9), 0], [0, 0.01]], k=1).json()["predictions"]
    assert (sure["labels"], sure["rejected"]) == (["9007199254740993"], False)
    assert sure["probabilities"] == pytest.approx([0.9])
    assert (unsure["labels"], unsure["rejected"]) == (["7"], True)
    assert service.http.get("/api/v1/model").json()["reject"] == 0.2


def test_rows_may_be_columns_text_or_sparse(service):
    assert service.best([{"q": 1, "p": 0.5, "other": "x"}, {"p": 1, "q": 0}]) == ["b", "a"]
    service.switch(fit(["ripe apple", "sharp saw"], ["fruit", "line\u2028break\n"]).best)
    assert service.best(["a saw", "apples"]) == ["line\u2028break\n", "fruit"]
    assert service.post([[1, 2]]).status_code == 422
    service.switch(fit(sparse.eye_array(3), [0, 1, 2]).best)
    assert service.best([{"2": 1}, {"1": 1, "900": 3}]) == ["2", "1"]
    assert len(service.best([{}])) == 1
    assert service.post([{"-1": 1}]).status_code == 422


@pytest.mark.parametrize(
    ("rows", "more", "cause"),
    [
        ([], {}, "rows"),
        ([[1, 2]], {"k": 0}, "k: "),
        ([[1, 2]], {"top": 1}, "top: "),
        ([[1, 2, 3]], {}, "takes 2 features"),
        ([[1, 2], [1]], {}, "not a matrix"),
        ([1, 2], {}, "a matrix of rows"),
        ([[1, 2], [1, float("nan")]], {}, "row 2"),
        ([[1, None]], {}, "row 1"),
        ([[1, 10**400]], {}, ""),
        (["text"], {}, "takes dense rows"),
        ([{"p": 1}], {}, "needs the column 'q'"),
        ([{"p": 1, "q": 10**30}], {}, "rows"),
        ([{"p": 1, "q": 1}, {"p": "x", "q": 1}], {}, "row 2, column 'p'"),
        ([{"p": 1, "q": {"r": 1}}], {}, "q"),
    ],
)
def test_unusable_rows_are_refused_with_the_cause(service, rows, more, cause):
    response = service.post(rows, **more)
    assert response.status_code == 422
    assert cause in response.json()["detail"]


def test_a_request_past_a_limit_is_refused(service, monkeypatch):
    monkeypatch.setattr(questions, "MAX_ANSWERS", 80)
    assert [service.post([[1, 2]] * n).status_code for n in (40, 41, 81)] == [200, 413, 413]
    response = service.post([[1, 2], "x" * questions.MAX_ROW_BYTES])
    assert response.status_code == 413 and "row 2: a row may hold" in response.text
    monkeypatch.setattr(questions, "MAX_BODY_BYTES", 10)
    assert service.post([[1, 2]]).status_code == 413
    undeclared = iter([b'{"rows": ', b"[[1, 2]]}"])
    assert service.http.post("/api/v1/top_k", content=undeclared).status_code == 413


_TEXTS = st.text('\\"[]{},a é')
_ROWS = st.recursive(
    st.integers() | _TEXTS, lambda own: st.lists(own) | st.dictionaries(_TEXTS, own), max_leaves=4
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(_ROWS, min_size=1), st.integers(1, 30), st.sampled_from([None, 1]))
def test_the_pieces_of_a_body_hold_its_rows(rows, size, indent):
    body = json.dumps({"k": 3, "rows": rows}, indent=indent, sort_keys=size % 2).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(questions, "_PIECE_BYTES", size)
        pieces = questions.Pieces.of(bytearray(body))
        found = [pieces.question(span) for span in pieces.spans()]
    assert [row for piece in found for row in piece.rows] == rows
    assert {piece.k for piece in found} == {3}


def test_a_large_request_is_answered_in_order_and_its_faults_are_placed(service):
    rows = [[1, 0], [0, 1], [0, 2]] * 4000
    assert service.best(rows) == ["a", "b", "b"] * 4000
    assert "row 12001, column 2" in service.post([*rows, [1, None]]).json()["detail"]
    assert "from row " in service.post([*rows, [1]]).json()["detail"]
    listed = json.dumps(rows)
    for body in (
        f'{{"rows": {listed}',
        f'{{"rows": {listed[:-1]}, ]}}',
        f'{{"rows": {listed}, "rows": [[1, 0]]}}',
        f'{{"rows": {listed}, "k": 0}}',
        f'{{"row": {listed}}}',
        listed * 20,
    ):
        assert service.http.post("/api/v1/top_k", content=body).status_code == 422


@contextmanager
def held_up(module):
    """Scoring waits, in this module, until the block ends. Yields a pool to ask from."""
    go, score = threading.Event(), batching.predictions
    with ThreadPoolExecutor(8) as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "predictions", lambda *given: go.wait() and score(*given))
        try:
            yield pool
        finally:
            go.set()


def test_waiting_requests_share_a_batch_and_only_those_at_fault_fail(service):
    def batches_for(*requests):
        before = service.metric("batch_rows_count")
        with held_up(batching) as pool:
            asked = []
            for rows in ([[1.0, 0.0]], *requests):
                asked.append(pool.submit(service.post, rows, k=1))
                until(lambda: service.metric("requests_open") == len(asked))
        replies = [one.result() for one in asked[1:]]
        found = [
            [row["labels"][0] for row in one.json()["predictions"]] if one.is_success else one.text
            for one in replies
        ]
        return service.metric("batch_rows_count") - before - 1, found

    a, b = [1.0, 0.0], [0.0, 1.0]
    assert batches_for([a, b], [b], [b, a, a]) == (1, [["a", "b"], ["b"], ["b", "a", "a"]])
    _, (first, wide, far, last) = batches_for([a], [[1.0, 2.0, 3.0]], [[3e38, 3e38]], [b])
    assert (first, last) == (["a"], ["b"])
    assert "takes 2 features" in wide and "row 1: its features are too far" in far


def test_small_requests_pass_a_large_one_and_too_many_are_turned_away(service, monkeypatch):
    large, refused = [[1, 0]] * 10_000, service.metric("requests_total", status="429")
    monkeypatch.setattr(load, "MAX_BYTES", 750_000)
    with held_up(app) as pool:
        asked = pool.submit(service.best, large)
        until(lambda: service.metric("reserved_bytes") > 500_000)
        assert service.best([[0, 1]]) == ["b"] and service.http.get("/healthz").is_success
        response = service.post(large)
        assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        monkeypatch.setattr(load, "MAX_REQUESTS", 1)
        assert service.post([[0, 1]]).status_code == 429
    assert asked.result() == ["a"] * 10_000
    until(lambda: service.metric("requests_open") == service.metric("reserved_bytes") == 0)
    assert service.metric("requests_total", status="429") == refused + 2


def test_a_client_that_stalls_or_leaves_gives_up_its_place(service, monkeypatch):
    def stalling():
        yield b'{"rows": '
        until(lambda: service.metric("requests_total", status="408"))

    monkeypatch.setattr(app, "UPLOAD_SECONDS", 0.05)
    assert service.http.post("/api/v1/top_k", content=stalling()).status_code == 408
    monkeypatch.undo()
    scored = service.metric("batch_rows_sum")
    with held_up(app), pytest.raises(httpx.ReadTimeout):
        service.http.post("/api/v1/top_k", json={"rows": [[1, 0]] * 10_000}, timeout=0.3)
    until(lambda: service.metric("requests_total", status="499"))
    assert service.metric("batch_rows_sum") - scored < 10_000


def test_only_health_needs_no_token(service):
    http, wrong = service.http, {"Authorization": "Bearer wrong"}
    assert "/api/v1/top_k" in http.get("/api/v1/openapi.json").json()["paths"]
    for method, route in (("POST", "top_k"), ("GET", "model"), ("GET", "openapi.json")):
        assert http.request(method, f"/api/v1/{route}", headers=wrong).status_code == 401
    assert http.get("/metrics", headers=wrong).status_code == 401
    assert http.get("/healthz", headers=wrong).status_code == 200
    assert http.get("/api/v1/model", headers={"Host": "elsewhere.example"}).status_code == 400


def test_a_half_copied_or_missing_file_leaves_the_old_model(service, tmp_path):
    model_of("cd").save(tmp_path / "next")
    content = (tmp_path / "next").read_bytes()
    for step, expected in (
        (lambda: service.path.write_bytes(content[:-8]), "a"),
        (service.path.unlink, "a"),
        (lambda: service.path.write_bytes(content), "c"),
    ):
        step()
        service.live.refresh()
        assert service.best([[1, 0]]) == [expected]
        assert service.metric("model_stale") == (expected == "a")


def test_the_command_swaps_models_without_dropping_a_request(tmp_path, monkeypatch):
    model_of("ab").save(path := tmp_path / "model")
    monkeypatch.setenv("MANYCLASS_TOKEN", "secret")
    command = [sys.executable, "-m", "manyclass", "serve", path, "--http", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[1].removesuffix("/api/v1/top_k")
            with client(url) as http, ThreadPoolExecutor(3) as pool:
                service, rows = Service(path, http), [[1, 0], [0, 1]]

                def ask_until_swapped():
                    while (answer := service.best(rows)) != ["c", "d"]:
                        assert answer == ["a", "b"]

                asking = [pool.submit(ask_until_swapped) for _ in range(3)]
                assert service.best(rows) == ["a", "b"]
                model_of("cd").save(path)
                for each in asking:
                    each.result()
        finally:
            process.terminate()
    assert process.returncode == 0


def test_rows_are_read_as_a_files_would_be(service):
    rows = [{"p": "0.5", "q": 0, "note": 1}, {"p": 0, "q": 1, "note": []}]
    assert service.best(rows) == ["a", "b"]
    assert service.best(["[np.float32(0), np.float32(1)]"]) == ["b"]
    service.switch(fit(["ripe pear", "sweet pear", "[1, 2] saw", "sharp saw"], list("aabb")).best)
    assert service.best(["pear \ud83d", "saw"]) == ["a", "b"]
    assert service.best(["[1, 2]"]) == ["b"]
