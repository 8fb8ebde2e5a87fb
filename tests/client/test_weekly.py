import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import manyclass
from manyclass import InputError
from manyclass.cli.app import app
from manyclass_core.scoring.comparison import paired_interval
from tests.client.commands import run
from tests.core.fitting import blobs, fit

NO_GROUPS = np.empty(0)


@pytest.fixture(scope="module")
def model():
    return fit(*blobs(400, 8, 4, noise=0.5)).best


@pytest.fixture
def rows(model, tmp_path, monkeypatch):
    """Beside them are the model, and one that never says class 3."""
    monkeypatch.chdir(tmp_path)
    X, y = blobs(800, 8, 4, noise=0.5, seed=1)
    np.savez("test.npz", X=X, y=y)
    model.save("good")
    model.remove_classes([3]).save("bad")
    return X, y


def test_a_real_loss_fails_the_gate_and_names_its_class(model, rows):
    line = "compare good bad test.npz --json --fail-if-worse --changed changed.csv"
    result = CliRunner().invoke(app, line)
    found = json.loads(result.stdout)
    assert (result.exit_code, found["verdict"], found["lost"][0]["label"]) == (3, "worse", "3")
    assert found["difference"] == pytest.approx(found["new"]["top1"] - found["old"]["top1"])
    assert found == manyclass.compare(model, model.remove_classes([3]), *rows)
    changed = pd.read_csv("changed.csv")
    assert sorted(changed.row - 1) == np.flatnonzero(model.top_k(rows[0], 1)[0] == 3).tolist()
    assert (changed.change == "broken").sum() == (changed.label == 3).sum() == found["broken"]
    assert "Worse: -" in run("compare good bad test.npz")
    assert "Better: +" in run("compare bad good test.npz --fail-if-worse")
    assert "No clear difference: +0.00" in run("compare good good test.npz --fail-if-worse")


def test_each_model_reads_its_own_columns_but_the_labels_must_be_the_same(rows):
    X, y = rows
    frame = pd.DataFrame(X, columns=[*"abcd"]).assign(label=y, other=y // 2)
    frame.to_csv("rows.csv", index=False)
    fit(frame[["a"]], y).best.save("narrow")
    (wide := fit(frame[[*"abcd"]], y).best).save("wide")
    assert json.loads(run("compare narrow wide rows.csv --json"))["verdict"] == "better"
    with pytest.raises(InputError, match="not a pipe"):
        run("compare narrow wide -", "")
    replace(wide, reading={"label": "other"}).save("coarse")
    with pytest.raises(InputError, match="different labels"):
        run("compare wide coarse rows.csv")


@pytest.mark.parametrize(("gain", "least", "most"), [(0, 0.02, 0.07), (0.02, 0.95, 1)])
def test_the_interval_errs_once_in_twenty_and_finds_two_points(gain, least, most):
    chances = [0.03 - gain / 2, 0.94, 0.03 + gain / 2]
    trials = np.random.default_rng(0).choice([-1, 0, 1], (500, 3000), p=chances)
    ends = np.array([paired_interval(own, np.ones(3000), NO_GROUPS)[1:] for own in trials])
    assert least <= np.mean((ends[:, 0] > 0) | (ends[:, 1] < 0)) <= most


@pytest.mark.parametrize(("gain", "least", "most"), [(0, 0.02, 0.08), (-0.02, 0.85, 1)])
def test_a_few_large_groups_hide_no_real_loss(gain, least, most):
    random, groups, ends = np.random.default_rng(0), np.arange(30).repeat(100), []
    for _ in range(500):
        shifts = random.uniform(-0.01, 0.01, 30)[groups] + gain / 2  # Each group has its own gain.
        draws = random.random(3000)
        gains = (draws < 0.03 + shifts).astype(int) - (draws > 0.97 + shifts)
        ends.append(paired_interval(gains, np.ones(3000), groups)[1:])
    assert least <= np.mean([low > 0 or high < 0 for low, high in ends]) <= most


def test_python_takes_iterators_and_refuses_a_rank_of_0(model, rows):
    X, y = rows
    assert manyclass.compare(model, model, iter(X), iter(y)) == manyclass.compare(
        model, model, X, y
    )
    with pytest.raises(InputError, match="1 or more"):
        manyclass.evaluate(model, X, y, at=[0])


def test_neither_copies_of_a_row_nor_the_unit_of_weights_narrow_the_interval():
    gains = np.repeat([-1, 0, 1], [5, 80, 15])
    plain = paired_interval(gains, np.ones(100), NO_GROUPS)
    copied = paired_interval(gains.repeat(9), np.full(900, 7.0), np.arange(100).repeat(9))
    assert copied == pytest.approx(plain)
    assert paired_interval(np.full(2, -1), np.ones(2), NO_GROUPS)[2] > 0


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_the_tables_agree_with_the_predictions(model, rows, suffix, monkeypatch):
    monkeypatch.setattr("manyclass.cli.scoring._RANKED_AT_ONCE", 1000)
    X, y = rows
    run(f"evaluate bad test.npz --per-class classes.{suffix} --errors errors.{suffix}")
    read = {"csv": pd.read_csv, "parquet": pd.read_parquet}.get(
        suffix, lambda path: pd.read_json(path, lines=True)
    )
    classes, errors = (read(f"{name}.{suffix}") for name in ("classes", "errors"))
    given = model.remove_classes([3]).top_k(X, 1)[0][:, 0]
    assert sorted(errors.row - 1) == np.flatnonzero(given != y).tolist()
    assert errors.predicted.astype(int).tolist() == given[errors.row - 1].tolist()
    assert errors.probability.is_monotonic_decreasing
    unseen, *known = classes.astype({"label": int}).itertuples()
    assert (unseen.label, unseen.training_rows, unseen.missed, len(known)) == (3, 0, 100, 7)
    assert np.isnan(unseen.precision)
    for own in known:
        assert own.recall == pytest.approx(np.mean(given[y == own.label] == own.label))
        assert own.precision == pytest.approx(np.mean(y[given == own.label] == own.label))


def test_text_stays_text_in_a_spreadsheet_and_rows_keep_their_numbers(tmp_path):
    model = fit(["red apple", "green pear"] * 9, ["=1+1", "b"] * 9).best
    texts, labels = ["pear", '=cmd|"red",\napple', "pear"], [[], ["@x", "b"], ["b"]]
    manyclass.evaluate(model, texts, labels, errors=(path := tmp_path / "errors.csv"))
    with path.open(newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["row"], row["predicted"], row["text"]) == ("2", "'=1+1", f"'{texts[1]}")
    assert json.loads(row["label"]) == ["@x", "b"]
    manyclass.evaluate(model, ["pear"], ["b"], errors=path, report=tmp_path / "right.html")
    assert path.read_text() == "row,label,predicted,probability,text\n"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--errors out.xlsx", "a table is a .csv"),
        ("--report out.csv", "a report is a .html"),
        ("--errors out.csv --per-class out.csv", "a file each"),
        ("--labels y.csv --errors y.csv", "overwrite an input"),
    ],
)
def test_a_file_that_cannot_be_written_is_refused_first(rows, flags, cause):
    Path("y.csv").write_text("1\n")
    with pytest.raises(InputError, match=cause):
        run(f"evaluate good test.npz {flags}")


def test_every_format_of_prediction_carries_the_explanation(model, rows):
    expected = model.explain(rows[0])
    lines = run("predict good test.npz --top 1 --explain").splitlines()
    assert [json.loads(line)["explanation"] for line in lines] == expected
    for suffix, read in (("csv", pd.read_csv), ("parquet", pd.read_parquet)):
        run(f"predict good test.npz --explain --out why.{suffix}")
        assert [*map(json.loads, read(f"why.{suffix}").explanation)] == expected
