"""Files through real workers, then through `evaluate` and `predict`."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from manyclass import Client, InputError, ReadOptions
from manyclass.cli.scoring import commands
from tests.core.fitting import blobs


@pytest.fixture
def client(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Client(cluster) as client:
        yield client


def run(*arguments):
    output = CliRunner().invoke(commands, arguments, catch_exceptions=False).stdout
    return list(map(json.loads, output.splitlines()))


def test_a_spreadsheet_sorted_by_label_trains_like_the_clean_file(client, tmp_path):
    X, codes = blobs(240, 6, 4, noise=0.05)
    order = np.argsort(codes)
    names = np.array(["nan", "NA", "007", "7", "=1+1", "9007199254740993"])[codes[order]].tolist()
    cells = zip(X[order], names, strict=True)
    clean = "a,b,c,d,label\n" + "".join(f"{','.join(map(str, x))},{y}\n" for x, y in cells)
    saved = clean.replace(",", ";").replace(".", ",").replace("label", "Label")
    (tmp_path / "clean.csv").write_text(clean)
    (tmp_path / "saved.csv").write_text(f"Export\n\n{saved};;;;\n", "utf-8-sig", newline="\r\n")
    for name in ("clean", "saved"):
        client.train(f"{name}.csv", shards=4).result().save(name)
    found = run("predict", "saved", "saved.csv")
    assert found == run("predict", "clean", "clean.csv")
    assert [row["labels"][0] for row in found] == names


def test_a_shard_that_never_uses_index_0_reads_indices_as_the_others_do(client, tmp_path):
    (tmp_path / "rows.txt").write_text("4 3 3\n0 0:1\n1 1:1\n 0:1 1:1\n2 2:1\n")
    client.train("rows.txt", shards=2).result().save("model")
    (scores,) = run("evaluate", "model", "rows.txt", "--json")
    assert (scores["rows"], scores["unlabelled_rows"], scores["top1"]) == (3, 1, 1)


def test_a_bad_value_that_a_worker_finds_is_named_by_its_place_in_the_file(client):
    X, y = blobs(40, 2, 3)
    X[26, 1] = np.nan
    np.save("X.npy", X)
    np.savetxt("y.txt", y)
    with pytest.raises(InputError, match=r"X\.npy: row 27, column 2: .*nan"):
        client.train("X.npy", options=ReadOptions(labels_file="y.txt"), shards=4).result()
