"""The commands and `serve`, within the test's own process."""

import json
from pathlib import Path

from fastapi.testclient import TestClient
from typer.testing import CliRunner

from manyclass.cli.app import app
from manyclass_server.access import Access
from manyclass_server.serving.app import create_app
from manyclass_server.serving.live_model import LiveModel


def run(line, input=None):
    result = CliRunner().invoke(app, line, input, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def best(lines):
    return [json.loads(line)["labels"][0] for line in lines.splitlines()]


def service(path):
    served = create_app(LiveModel(Path(path)), "", Access("secret"), 1)
    return TestClient(served, "http://127.0.0.1", headers={"Authorization": "Bearer secret"})
