import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from manyclass import InputError, Model
from manyclass.cli.app import app
from tests.client.commands import service
from tests.core.fitting import blobs, fit, top1

X, CODES = blobs(1000, 5, 6, noise=0.2)
Y = np.array(["007", "7", "a b", "字", "new"])[CODES]
OLD = Y != "new"


@pytest.fixture(scope="module")
def model():
    return replace(fit(X[OLD], Y[OLD]).best, columns=tuple("pqrstu"))


@pytest.fixture(autouse=True)
def in_a_folder(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model")


def run(line):
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def write_csv(path, chosen):
    """With the columns in the reverse of the model's order."""
    rows = zip(X[chosen, ::-1], Y[chosen], strict=True)
    lines = (",".join([*map(str, row), label]) for row, label in rows)
    Path(path).write_text("\n".join(["u,t,s,r,q,p,label", *lines]), "utf-8")


def test_inspect_describes_the_model():
    facts = json.loads(run("inspect model --json"))
    assert (facts["classes"], facts["features"], facts["training_rows"]) == (4, 6, 800)
    assert facts["file_bytes"] == Path("model").stat().st_size
    assert "dense rows of 6 features" in run("inspect model")
    assert list(map(json.loads, run("inspect model --classes").splitlines())) == [
        {"label": label, "training_rows": 200} for label in ("007", "7", "a b", "字")
    ]


def test_every_export_gives_the_models_answers(model):
    run("export model --out m.onnx --top 2")
    run("export model --out m.npz")
    run("export model --out small --format int8")
    (labels,) = (
        pytest.importorskip("onnxruntime")
        .InferenceSession("m.onnx")
        .run(["labels"], {"features": X})
    )
    assert labels.tolist() == model.top_k(X, 2)[0].tolist()
    with np.load("m.npz") as plain:
        assert (plain["labels"][(X @ plain["W"].T + plain["bias"]).argmax(1)] == labels[:, 0]).all()
    assert top1(Model.load("small"), X[OLD], Y[OLD]) == 1


def test_classes_are_added_and_removed_in_place():
    write_csv("new.csv", np.flatnonzero(~OLD)[:3])
    assert "5 classes, from 4" in run("add-classes model new.csv --out model")
    assert top1(Model.load("model"), X, Y) == 1
    Path("gone.txt").write_bytes("\ufeffa b\r\n字\r\n".encode())
    run("remove-classes model 007 --labels gone.txt --out model")
    assert Model.load("model").classes.tolist() == ["7", "new"]


@pytest.mark.parametrize(("known", "fewest"), [("", 1), ("--known known.csv", 70)])
def test_a_saved_reject_rate_catches_unseen_labels(known, fewest):
    write_csv("known.csv", OLD)
    write_csv("test.csv", slice(None))
    run(f"reject model 0.1 --out wary {known}")
    rejection = json.loads(run("evaluate wary test.csv --json"))["rejection"]
    assert rejection["unseen_caught"] > 190
    assert fewest <= rejection["known_turned_away"] < 120


def test_a_saved_precision_is_heeded_until_the_classes_change():
    new, codes = blobs(500, 5, 6, noise=0.2, seed=1)
    np.savez("test.npz", X=new, y=np.array(["007", "7", "a b", "字", "new"])[codes])
    assert "of new rows are accepted" in run("accept model 0.9 --out sure --known test.npz")
    acceptance = json.loads(run("evaluate sure test.npz --json"))["acceptance"]
    assert acceptance["precision"] > 0.9
    accepted = [json.loads(line)["accepted"] for line in run("predict sure test.npz").splitlines()]
    assert 0 < np.mean(accepted) == pytest.approx(acceptance["coverage"])
    with service("sure") as served:
        answer = served.post("/api/v1/top_k", json={"rows": new[:200].tolist()}).json()
    assert [own["accepted"] for own in answer["predictions"]] == accepted[:200]
    run("remove-classes sure 7 --out fewer")
    assert "0.9: not measured, so no rows are accepted" in run("inspect fewer")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("export model --out ./model --format int8", "would overwrite the model"),
        ("export model --out model.bin", "give --format"),
        ("add-classes model old.csv --out old.csv", "would overwrite an input"),
        ("remove-classes model --out model", "name the classes"),
        ("remove-classes model 07 --out model", "no class '07'"),
        ("reject model 5 --out model", "below 1"),
        ("accept model 95 --out model", "below 1"),
        ("inspect old.csv", "not a safetensors file"),
    ],
)
def test_a_refusal_changes_no_file(line, cause):
    write_csv("old.csv", OLD)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(InputError, match=cause):
        run(line)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
