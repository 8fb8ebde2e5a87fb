"""`--text`, `--category` and `--vector` together, from a file to `serve`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from manyclass import InputError
from tests.client.commands import best, run, service
from tests.core.recipes.parts.test_mixed_rows import table


@pytest.fixture(scope="module")
def folder(tmp_path_factory, cluster):
    folder, (X, y) = tmp_path_factory.mktemp("mixed"), table(400)
    X.assign(label=y, price=X.price.mask(X.index % 20 == 0)).to_csv(
        folder / "rows.csv", na_rep="NA"
    )
    X.assign(label=y).to_parquet(folder / "valid.parquet")
    flags = f"--text text --category shop --vector price --valid {folder}/valid.parquet"
    remote = f"--server {cluster.address} --token {cluster.token} --shards 2"
    run(f"train {folder}/rows.csv {flags} --out {folder}/model {remote}")
    return folder


@pytest.fixture(autouse=True)
def in_that_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_the_model_remembers_what_each_column_is():
    assert json.loads(run("evaluate model valid.parquet --json"))["top1"] > 0.95
    assert "--vector price --category shop --text text" in run("inspect model")
    Path("new.csv").write_text("price,shop,text\n300,1,steel knife\n,0,red shirt\n")
    first, second = best(run("predict model new.csv"))
    assert first == "11" and second in "012"


def test_a_cell_that_is_no_number_is_named():
    Path("new.csv").write_text("price,shop,text\n,1,knife\ncheap,0,shirt\n")
    with pytest.raises(InputError, match="row 2, column 'price': 'cheap' is not a number"):
        run("predict model new.csv")


def test_serve_takes_an_absent_column_for_missing_but_not_a_misspelt_one():
    post, row = service("model").post, {"text": "steel knife", "shop": 1}
    answers = post("/api/v1/top_k", json={"rows": [row | {"price": 300}, row]}).json()
    first, second = (own["labels"][0] for own in answers["predictions"])
    assert first == "11" and second in ("9", "10", "11")
    refusal = post("/api/v1/top_k", json={"rows": [row | {"prize": 300}]})
    assert refusal.status_code == 422 and "needs the column 'price'" in refusal.text


def test_without_an_encoder_none_of_its_libraries_is_imported():
    code = """import sys, manyclass.client, manyclass.cli.app
manyclass.Model.load("model").top_k([{"text": "knife", "shop": 1, "price": 3}])
assert not {"torch", "huggingface_hub", "transformers", "PIL"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", code], check=True)
