"""`train` and the commands that look after a standing server's runs."""

import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from manyclass import InputError, Model, TokenError, UnreachableError
from manyclass.cli import display
from manyclass.cli.app import app
from manyclass_core.status import RunStatus
from manyclass_server.access import token_in
from tests.rig import toy
from tests.rig.rig import TOKEN, until


def manyclass(*arguments, **environment):
    result = CliRunner().invoke(
        app, list(map(str, arguments)), env=environment, catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def remote(rig):
    rig.server()
    rig.worker("only")
    return lambda *words: manyclass(*words, MANYCLASS_SERVER=rig.address, MANYCLASS_TOKEN=TOKEN)


@pytest.fixture
def data(tmp_path):
    np.savez(tmp_path / "rows.npz", X=toy.ROWS.features, y=toy.ROWS.labels.codes.values % 20)
    return tmp_path / "rows.npz"


def test_train_prints_the_run_object_or_what_each_phase_gained(remote, data, tmp_path):
    out = tmp_path / "model"
    run = json.loads(remote("train", data, "--out", out, "--valid", data, "--seed", 3, "--json"))
    assert (run["state"], run["settings"]["seed"], len(run["shards"])) == ("succeeded", 3, 8)
    assert run["name"] == "rows.npz"
    (kept,) = [reached for reached in run["milestones"] if reached["name"] == run["kept"]]
    assert run["valid_loss"] == kept["score"]["log_loss"]
    assert run["communication"]["pushes"] == 8 * run["round"]
    assert len(Model.load(out).classes) == 20
    summary = remote("status", run["id"])
    assert "600 rows of 20 classes on 8 shards" in summary
    assert (
        all(milestone["name"] in summary for milestone in run["milestones"]) and "kept" in summary
    )


def test_a_detached_run_is_followed_downloaded_and_deleted(remote, data, tmp_path):
    id = remote("train", data, "--detach", "--shards", 1, "--name", "[red]mine").strip()
    assert json.loads(remote("status", id, "--watch", "--json"))["state"] == "succeeded"
    assert all(word in remote("status") for word in (id, "[red]mine", "only"))
    remote("download", "--out", tmp_path / "model")
    assert len(Model.load(tmp_path / "model").classes) == 20
    remote("delete", id)
    assert json.loads(remote("status", "--json")) == []


def test_cancel_ends_the_run_under_way(rig, remote):
    run = toy.train(rig.client(), first_move=toy.begin_endless)
    until(lambda: run.status().round > 2)
    assert "its model can be downloaded" in remote("cancel")
    with pytest.raises(InputError, match="no run is under way"):
        remote("cancel")


def test_bad_input_found_by_a_worker_is_one_line_and_leaves_the_output_alone(tmp_path):
    features = np.ones((9, 3))
    features[4, 2] = np.nan
    np.savez(tmp_path / "bad.npz", X=features, y=np.arange(9))
    (tmp_path / "model").write_text("earlier")
    command = [sys.executable, "-m", "manyclass", "train", "bad.npz", "--out", "model"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (2, "")
    assert "bad.npz: row 5" in ended.stderr.splitlines()[-1] and "Traceback" not in ended.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.npz", "model"]
    assert (tmp_path / "model").read_text() == "earlier"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "give --out"),
        (["--out", "missing/model"], "not a folder that can be written to"),
        (["--out", "."], "not a regular file"),
        (["--out", "rows.npz"], "would overwrite an input"),
        (["--out", "model", "--workers", 0], "workers must be"),
        (["--out", "model", "--reject", 1], "reject rate"),
        (["--detach"], "needs --server"),
        (["--out", "model", "--server", "http://x"], "no token"),
        (["--out", "model", "--server", "http://x", "--token", "t"], "must be HOST:PORT"),
    ],
)
def test_bad_usage_is_refused_before_any_training(data, monkeypatch, flags, message):
    monkeypatch.chdir(data.parent)
    with pytest.raises(InputError, match=message):
        manyclass("train", data, *flags)


@pytest.mark.parametrize(
    "words",
    [
        "{d}/*.npz --out {d}/rows.npz",
        "{d} --out {d}/rows.npz",
        "{d} --out {d}/model",
        "other --valid {d}/*.npz --out {d}/rows.npz",
        "other --labels {d}/rows.npz --out {d}/rows.npz",
        "{d}/*.npz --out {d}/model --report {d}/rows.npz",
    ],
)
def test_no_output_may_land_on_the_data_however_that_is_named(data, words):
    with pytest.raises(InputError, match=r"would overwrite an input|is read as data"):
        manyclass("train", *(word.format(d=data.parent) for word in words.split()))


def test_a_wrong_token_and_an_absent_server_are_the_packages_own_errors(rig):
    rig.server()
    with pytest.raises(TokenError):
        manyclass("status", "--server", rig.address, "--token", "wrong")
    worker = rig.process("worker", "--server", rig.address, "--token", "wrong")
    assert worker.wait() == 2
    with pytest.raises(UnreachableError, match="give the server's gRPC port"):
        manyclass("status", "--server", rig.url.removeprefix("http://"), "--token", TOKEN)
    with pytest.raises(UnreachableError, match="does not speak TLS"):
        manyclass("status", "--server", rig.address, "--token", TOKEN, "--tls")
    rig.running.close()
    with pytest.raises(UnreachableError, match=rf"{rig.address} \(Connection refused"):
        manyclass("status", "--server", rig.address, "--token", TOKEN)


def test_token_shows_the_servers_token_and_makes_none(tmp_path):
    with pytest.raises(InputError, match="there is no token in"):
        manyclass("token", "--state", tmp_path)
    token = token_in(tmp_path / "token")
    assert manyclass("token", "--state", tmp_path) == f"{token}\n"


def test_other_peoples_words_cannot_steer_the_terminal():
    run = RunStatus(id="1", name="\x1b[2J", state="failed", reason="\x1b]0;title\x07")
    assert "\x1b" not in display.runs_table([run]) + display.headline(run)


def test_importing_the_package_and_its_commands_loads_no_heavy_library():
    code = "import sys, manyclass.cli.main, manyclass.cli.app; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"numpy", "numba", "grpc", "fastapi", "pydantic", "rich", "pyarrow"}


def test_the_list_starts_with_the_run_under_way_and_tells_runs_of_one_name_apart(rig):
    rig.server()
    client, access = rig.client(), {"MANYCLASS_SERVER": rig.address, "MANYCLASS_TOKEN": TOKEN}
    first, *_ = [toy.train(client, shards=1, name="same", seed=seed) for seed in range(22)]
    until(lambda: first.status().state == "waiting")
    under_way, newest, *_ = [
        line for line in manyclass("status", **access).splitlines() if "same" in line
    ]
    assert first.id in under_way and "=" not in under_way and " seed=21 " in newest
    assert manyclass("cancel", **access).endswith("No model was kept.\n")
