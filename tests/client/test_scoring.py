import csv
import io
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from manyclass.cli import scoring
from manyclass_core.data.read import read_rows
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State
from manyclass_core.errors import InputError
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.model.tags import Tagger
from manyclass_core.settings import Settings
from tests.core.known_answers import model_of


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    replace(model_of("ab"), columns=("p", "q")).save("model")


def run(*arguments, input=None):
    result = CliRunner().invoke(scoring.commands, arguments, input, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def predictions(*arguments, input=None):
    return list(map(json.loads, run("predict", "model", *arguments, input=input).splitlines()))


def best(input):
    return [row["labels"][0] for row in predictions(input=input)]


@pytest.fixture
def train(tmp_path):
    def train(content, shards=1):
        (path := tmp_path / "train.txt").write_text(content)
        state = run_in_process(State(Settings(), shards), deal(read_rows(path), shards))
        state.best.save("model")
        return state

    return train


@pytest.mark.parametrize("shards", [1, 3])
def test_libsvm_indices_are_used_as_written(train, shards):
    train("0 0:1\n1 1:1\n2 2:1\n", shards)
    assert best("1 1:1\n") == ["1"]


def test_features_never_seen_in_training_are_ignored(train):
    train("0 1:1\n1 9:1\n")
    plain, more = predictions(input="0 1:1\n0 1:1 12:1\n")
    assert plain == more and plain["labels"][0] == "0"


def test_an_unlabelled_row_is_reported_in_training_and_predicted(train):
    content = "3 4 2\n0 0:1\n 1:1 2:1\n1 3:1\n"
    progress = train(content).progress
    assert (progress.rows, progress.unlabelled_rows) == (2, 1)
    first, _, last = best(content)
    assert (first, last) == ("0", "1")


def test_fasttext_lines_however_saved_give_one_model_and_empty_text_a_prediction(train):
    asked = "red apple\n\n__label__sea\nblue wave\n"
    train("__label__fruit red apple\n__label__sea blue wave\n")
    clean = predictions(input=asked)
    train("\ufeffred apple __label__fruit\r\nblue wave __label__sea\r\n")
    assert predictions(input=asked) == clean
    assert [row["labels"][0] for row in clean[::3]] == ["fruit", "sea"] and len(clean) == 4


def test_csv_labels_are_trained_and_returned_as_typed(train):
    typed = ["nan", "NA", "null", "007", "7"]
    content = "x,label\n" + "".join(f"{x},{name}\n" for x, name in enumerate(typed))
    train(content)
    assert best(content) == typed


def test_a_text_model_takes_its_column_from_a_table_or_plain_lines(train):
    train("question,label\nred apple,fruit\nblue wave,sea\n")
    assert best("note,Question\nred apple,blue wave\n") == best("blue wave\n") == ["sea"]


def test_large_integer_labels_are_exact_strings():
    model_of([16777216, 16777217, 9007199254740993]).save("model")
    assert predictions(input="1,2,3\n")[0]["labels"] == ["9007199254740993", "16777217", "16777216"]


def test_columns_are_matched_by_name_and_ids_and_order_are_kept(monkeypatch):
    monkeypatch.setattr(scoring, "_RANKED_AT_ONCE", 1)
    rows = predictions("--top", "1", input="extra,Q,id,p\n9,2,007,0\n9,0,x,2\n9,3,y,0\n")
    assert [(row["id"], *row["labels"]) for row in rows] == [("007", "b"), ("x", "a"), ("y", "b")]
    assert rows[0]["probabilities"] == pytest.approx([1 / (1 + np.exp(-2))])
    with pytest.raises(InputError, match="standard input: no column named 'q'"):
        predictions(input="p,r\n1,2\n")


@pytest.mark.parametrize("typed", ["0,1", "0, 1.5", "0 1", "[0.5, 1]", "0\t1", "0,5;1,5"])
def test_a_row_typed_with_no_header_is_taken_in_the_models_order(typed):
    assert best(typed) == ["b"]


@pytest.mark.parametrize(("classes", "written"), [([1, 2], "2.0"), (["1.0", "2.0"], "2")])
def test_labels_that_one_export_wrote_as_floats_still_match(classes, written):
    model_of(classes).save("model")
    scores = run("evaluate", "model", "-", "--json", input=f"p,q,label\n0,1,{written}\n")
    assert json.loads(scores)["top1"] == 1


def test_the_top_five_of_200000_classes_are_the_head_of_all_of_them():
    weights = np.random.default_rng(0).standard_normal((200_000, 2), np.float32)
    weights[7] = 9
    model = replace(
        model_of("ab"),
        classes=np.arange(200_000),
        encoder=DenseEncoder(np.zeros(2), np.eye(2, dtype=np.float32)),
        weights=weights,
        bias=np.zeros(200_000, np.float32),
        counts=np.ones(200_000, np.float32),
    )
    model.save("model")
    (five,), (every,) = (predictions("--top", k, input="3,3\n") for k in ("5", "all"))
    assert five["labels"] == every["labels"][:5] and five["labels"][0] == "7"
    assert five["probabilities"] == pytest.approx(every["probabilities"][:5], rel=1e-6, abs=0)
    assert len(every["labels"]) == 200_000 and sum(every["probabilities"]) == pytest.approx(1)
    assert 0 <= min(every["probabilities"]) <= max(every["probabilities"]) <= 1


def test_labels_and_ids_stay_text_in_every_output():
    names = ["=1+1", "<script>x</script>", '-1,"2"\n\x1b[0m\u2028', "-1", " @a", "字\\"]
    model_of(names).save("model")
    asked = "id,a,b,c,d,e,f\n+cmd,6,5,4,3,2,1\n"
    assert predictions("--top", "all", input=asked)[0]["labels"] == names
    written = run("predict", "model", "--top", "all", "--out-format", "csv", input=asked)
    (row,) = csv.DictReader(io.StringIO(written))
    safe = ["'=1+1", names[1], f"'{names[2]}", "-1", "' @a", "字\\"]
    assert [row[f"label_{rank}"] for rank in range(1, 7)] == safe and row["id"] == "'+cmd"


def test_json_csv_and_parquet_hold_the_same_predictions(tmp_path):
    asked = "id,p,q\nsure,5,0\ntorn,0,0.1\n"
    for suffix in ("jsonl", "csv", "parquet"):
        run("predict", "model", "--reject", "0.3", "--out", f"out.{suffix}", input=asked)
    lines = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert [line["rejected"] for line in lines] == [False, True]
    cells = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    for line, row, stored in zip(
        lines, cells, pq.read_table("out.parquet").to_pylist(), strict=True
    ):
        assert stored == {name: pytest.approx(value) for name, value in line.items()}
        assert (row["id"], row["label_2"]) == (line["id"], line["labels"][1])
        assert float(row["probability_2"]) == line["probabilities"][1]
        assert json.loads(row["rejected"]) == line["rejected"]


def test_bad_input_leaves_an_existing_output_and_the_input_untouched(tmp_path):
    for name, content in {
        "out.csv": "before",
        "1.csv": "p,q\n1,2\n",
        "2.csv": "p,q\n1,nan\n",
    }.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=r"2\.csv: row 1, column 'q'"):
        run("predict", "model", "1.csv", "2.csv", "--out", "out.csv")
    with pytest.raises(InputError, match="overwrite an input"):
        run("predict", "model", "1.csv", "--out", "1.csv")
    assert (tmp_path / "out.csv").read_text() == "before" and len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--top", "0"], "--top must be"),
        (["--out", "answers.xlsx"], "not .xlsx"),
        (["--reject", "1"], "reject rate"),
        (["--format", "libsvm"], "standard input: the model takes dense rows"),
    ],
)
def test_unusable_requests_are_refused(flags, message):
    with pytest.raises(InputError, match=message):
        run("predict", "model", *flags, input="1 1:1\n")


def test_a_row_too_wild_to_score_is_named_whichever_block_it_is_in(monkeypatch):
    monkeypatch.setattr("manyclass.cli.scoring._RANKED_AT_ONCE", 1)
    with pytest.raises(InputError, match="row 3: its features are too far"):
        run("predict", "model", input="p,q\n1,2\n3,4\n3e38,3e38\n")


def test_evaluate_reports_in_json_and_in_words():
    asked = "p,q,label\n5,0,a\n0,0.1,c\n"
    found = json.loads(run("evaluate", "model", "-", "--json", "--at", "2", input=asked))
    assert (found["rows"], found["top1"], found["unseen_labels"]) == (2, 0.5, 1)
    assert found["recall_at"] == {"2": 0.5}
    words = run("evaluate", "model", "-", "--reject", "0.3", input=asked + "5,0,b\n")
    assert "1 of 1 unseen rows are caught" in words and "'b' taken for 'a'" in words


def test_one_piped_row_is_predicted_without_the_slow_imports():
    command = [sys.executable, "-X", "importtime", "-m", "manyclass", "predict", "model"]
    done = subprocess.run(command, input="p,q\n0,1\n", capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["labels"] == ["b", "a"]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"numba", "pandas", "duckdb", "scipy", "grpc"}


def test_the_parquet_example_runs(tmp_path, pytestconfig):
    example = pytestconfig.rootpath / "examples" / "parquet_embeddings.py"
    subprocess.run([sys.executable, example, tmp_path], check=True)
    truth, found = pq.read_table("test.parquet"), pq.read_table("predictions.parquet")
    assert found["id"].to_pylist() == truth["photo"].to_pylist()
    pairs = zip(found["labels"].to_pylist(), truth["sku"].to_pylist(), strict=True)
    assert np.mean([labels[0] == sku for labels, sku in pairs]) > 0.95


def test_every_format_gives_the_tags_that_python_does(tmp_path):
    names, rows = ['say "hi"', "=1+1", "a,b"], [[3.0, 2.0, -9.0], [-9.0, -9.0, -9.0], [0.5, -9, 4]]
    tagger = Tagger(np.empty((2, 0)), np.array([0, 0, 1]), 0.5, 3, 2)
    (model := replace(model_of(names), tagger=tagger)).save("model")
    expected, lines = model.predict(np.array(rows)), "\n".join(map(str, rows))
    assert [own.tolist() for own in expected.tags] == [names[:2], [], names[::-2]]
    run("predict", "model", "--out", "out.parquet", input=lines)
    cells = csv.DictReader(io.StringIO(run("predict", "model", "--out-format", "csv", input=lines)))
    for found in (
        predictions("--top", "1", input=lines),
        pq.read_table(tmp_path / "out.parquet").to_pylist(),
        [{name: json.loads(row[name]) for name in ("tags", "tag_probabilities")} for row in cells],
    ):
        assert [row["tags"] for row in found] == [own.tolist() for own in expected.tags]
        for row, chances in zip(found, expected.tag_probabilities, strict=True):
            assert row["tag_probabilities"] == pytest.approx(chances)
