"""What was read is shown before training, and remembered by the model."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from typer.testing import CliRunner

from manyclass import Client, Model, ReadOptions, WorkerFiles
from manyclass.cli import models, scoring
from manyclass_core.errors import InputError
from manyclass_worker.data_folder import DataFolder
from manyclass_worker.holdings import Holdings
from tests.rig.rig import TOKEN

SHOP = "title;section;price\nsecret café;fruit|new;1\nripe pear;fruit;2\nsharp saw;tool;3\n"
HOW = {"label": "section", "label_separator": "|", "encoding": "cp1252"}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("shop.csv").write_text(SHOP, "cp1252")


def run(commands, *arguments, input=None):
    return CliRunner().invoke(commands, arguments, input, catch_exceptions=False).stdout


def scores(data):
    found = json.loads(run(scoring.commands, "evaluate", "model", data, "--json"))
    return found["rows"], found["unseen_labels"], found["top1"]


def test_a_model_remembers_how_its_rows_were_read(cluster):
    with Client(cluster) as client:
        options = ReadOptions(**HOW, kind="text", columns=["title"])
        client.train("shop.csv", options=options).result().save("model")
        assert scores("shop.csv") == (3, 0, 1)
        Path("plain.csv").write_text("title,label\ncafé,new|fruit\n", "utf-8")
        assert scores("plain.csv") == (1, 0, 1)

        Path("more.csv").write_text("title;section\nrosé;wine|red\n", "cp1252")
        run(models.commands, "add-classes", "model", "more.csv", "--out", "model")
        assert scores("more.csv") == (1, 0, 1)
        for rows in (["shop.csv"], (["a saw", "a pear"], ["tool", "fruit"])):
            assert client.train(*rows, init="model").result().reading == HOW
    assert "--label section" in run(models.commands, "inspect", "model")


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_a_model_remembers_a_missing_header_and_a_decimal_mark(cluster, method):
    Path("rows.csv").write_text("a;1.000;0\nb;0;1.000\n" * 10)
    with Client(cluster) as client:
        options = ReadOptions(no_header=True, label="1", decimal=",")
        client.train("rows.csv", options=options, method=method).result().save("model")
    assert scores("rows.csv") == (20, 0, 1)
    Path("named.csv").write_text("p,q,label\n999.5,0.5,a\n")
    assert scores("named.csv") == (1, 0, 1)
    for asked in ("0;1.000\n", "a;0;1.000\n", "[0, 1000]\n"):
        assert (
            json.loads(run(scoring.commands, "predict", "model", input=asked))["labels"][0] == "b"
        )


def test_files_on_workers_are_described_but_no_row_leaves(rig, tmp_path):
    for kind in ("fruit", "tool"):
        (folder := tmp_path / "site" / f"kind={kind}").mkdir(parents=True)
        (folder / "part.csv").write_text("text,price\nsecret,1\n")
    rig.server()
    rig.worker("site", holdings=Holdings(folder=DataFolder(tmp_path / "site")))
    training = rig.client().train(WorkerFiles("*"), options=ReadOptions(label="kind"))
    status = training.wait()
    assert status.reading == {
        "kind": "text",
        "features": ["text"],
        "label": "kind",
        "left_out": ["price"],
    }
    assert (status.classes, training.first_row()) == (2, None)
    assert training.result().reading == {"label": "kind"}


@pytest.mark.parametrize(
    ("content", "place"),
    [
        ("text,label\na,b\nsecret's,c,d\n", "line 3: 3 cells"),
        ("secret,b\nc,d\n", "no column named 'label'"),
        ("a,label\n1,b\n2,b\nsecret,c\n", "row 3, column 'a'"),
        ('{"text": "a", "label": 1}\n{"text": "secret"\n', "line 2: unusable JSON"),
        ("p,q,label\nsecret,1,2\n", "text: 'p'"),
    ],
)
def test_a_workers_complaint_names_the_place_and_quotes_no_row(tmp_path, content, place):
    (tmp_path / "rows").write_text(content)
    (file,) = (folder := DataFolder(tmp_path)).find(["rows"])
    with pytest.raises(InputError, match=place) as refusal:
        folder.read([file.digest], ReadOptions(), (0, 1))
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("terminal", [True, False])
def test_train_shows_what_it_read_and_a_row_only_to_a_terminal(rig, terminal):
    rig.server()
    rig.worker("only")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in HOW.items()]
    flags += ["--text=title", "--out=model", "--json", "--report=run.html", "--shards=1"]
    command = [sys.executable, "-m", "manyclass", "train", "shop.csv", f"--server={rig.address}"]
    screen, stderr = pty.openpty() if terminal else os.pipe()
    environment = os.environ | {"MANYCLASS_TOKEN": TOKEN}
    with subprocess.Popen(
        [*command, *flags], stdout=subprocess.PIPE, stderr=stderr, env=environment
    ) as train:
        os.close(stderr)
        shown = b""
        with suppress(OSError):  # How a terminal ends.
            while more := os.read(screen, 4096):
                shown += more
        printed = train.stdout.read().decode()
    os.close(screen)
    for fact in ("Read 3 rows of 3 classes", "text, from 'title'", "'section'", "'price'"):
        assert fact in shown.decode()
    assert ("'secret café' → 'fruit', 'new'" in shown.decode()) == (b"secret" in shown) == terminal
    assert json.loads(printed)["reading"]["left_out"] == ["price"]
    assert "secret" not in printed + Path("run.html").read_text()
    assert Model.load("model").reading == HOW
