"""What the commands print and write for the dashboard."""

import subprocess
import sys

import httpx
import numpy as np
import pytest
from typer.testing import CliRunner

from manyclass import InputError
from manyclass.cli.app import app
from tests.rig.rig import TOKEN


def train(rig, *arguments):
    environment = {"MANYCLASS_SERVER": rig.address, "MANYCLASS_TOKEN": TOKEN}
    words = ["train", *map(str, arguments)]
    return CliRunner().invoke(app, words, env=environment, catch_exceptions=False)


@pytest.fixture
def one_class(tmp_path):
    np.savez(tmp_path / "rows.npz", X=np.eye(9), y=np.zeros(9, int))
    return tmp_path / "rows.npz"


def test_the_server_prints_a_link_that_opens_it_and_keeps_its_token_out_of_the_log(rig):
    line = rig.server_process().stdout.readline()
    address, _, token = line.removeprefix("Dashboard: ").strip().partition("/#token=")
    assert address == rig.url and TOKEN not in line
    headers = {"Authorization": f"Bearer {token}"}
    answer = httpx.get(f"{address}/api/v1/runs", headers=headers, trust_env=False, timeout=60)
    assert answer.json() == []


def test_a_detached_run_prints_its_link_apart_from_its_id(rig, one_class):
    rig.server()
    said = train(rig, one_class, "--detach")
    assert f"Dashboard: {rig.url}/#run={said.stdout.strip()}&token=" in said.stderr


def test_a_failed_run_leaves_a_report_too(rig, one_class, tmp_path):
    rig.server()
    rig.worker("only")
    with pytest.raises(InputError, match="two classes"):
        train(rig, one_class, "--out", tmp_path / "model", "--report", tmp_path / "report")
    assert '"state": "failed"' in (tmp_path / "report").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out model --report model", "would overwrite"),
        ("--out model --report rows.npz", "would overwrite"),
        ("--out model --init first --report first", "would overwrite"),
        ("--out model --report nowhere/report", "cannot write"),
        ("--detach --report report", "--detach"),
    ],
)
def test_a_report_with_nowhere_to_go_is_refused_before_the_run(
    rig, one_class, monkeypatch, flags, message
):
    rig.server()
    monkeypatch.chdir(one_class.parent)
    with pytest.raises(InputError, match=message):
        train(rig, one_class, *flags.split())
    assert rig.store.runs() == []


def test_a_server_its_link_and_a_report_load_no_web_library(tmp_path):
    script = """
import sys
from pathlib import Path
from manyclass_core.status import RunStatus
from manyclass_server.server import Config, Server
from manyclass_server.access import Access
from manyclass_server.web import link, page
with Server(Config(Path(sys.argv[1]), Access("token"))):
    page.report(RunStatus(id="run"), [], [])
print(*{"fastapi", "prometheus_client", "pydantic", "uvicorn"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]).split() == []
