import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import httpx
import numpy as np
import pytest
from scipy import sparse

from manyclass_server.access import Access
from manyclass_server.serving import app
from manyclass_server.serving.live_model import LiveModel
from manyclass_server.web.listener import WebListener
from tests.core.fitting import fit
from tests.core.known_answers import model_of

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


def client(url):
    return httpx.Client(base_url=url, headers=HEADERS, trust_env=False, timeout=60)


@pytest.fixture(scope="module")
def listening(tmp_path_factory):
    model_of("ab").save(path := tmp_path_factory.mktemp("serving") / "model")
    live, access = LiveModel(path), Access("secret")
    listener = WebListener("127.0.0.1:0", access, lambda: app.create_app(live, "", access))
    with closing(listener), client(listener.url) as http:
        yield Service(path, http, live)


@pytest.fixture
def service(listening):
    listening.switch(replace(model_of("ab"), columns=("p", "q")))
    return listening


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
    monkeypatch.setattr(app, "MAX_ANSWERS", 4)
    assert [service.post([[1, 2]] * rows).status_code for rows in (2, 3)] == [200, 413]
    monkeypatch.setattr(app, "MAX_BODY_BYTES", 10)
    assert service.post([[1, 2]]).status_code == 413


def test_only_health_needs_no_token(service):
    http, wrong = service.http, {"Authorization": "Bearer wrong"}
    assert "/api/v1/top_k" in http.get("/api/v1/openapi.json").json()["paths"]
    for method, route in (("POST", "top_k"), ("GET", "model"), ("GET", "openapi.json")):
        assert http.request(method, f"/api/v1/{route}", headers=wrong).status_code == 401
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
