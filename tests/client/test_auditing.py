import json

from typer.testing import CliRunner

import manyclass
from manyclass.cli.app import app
from tests.core.fitting import blobs

X, Y = blobs(200, 4, 6, noise=0.2)
Y[9] = (Y[9] + 1) % 4


def test_the_command_lists_every_row_and_sums_up(tmp_path):
    rows = [(f"r{i}", *x, y) for i, (x, y) in enumerate(zip(X, Y, strict=True))]
    rows += [("lone", *X[0] + 9, "=茶"), ("copy", *X[9], (Y[9] - 1) % 4)]
    lines = ["id,a,b,c,d,e,f,label", *(",".join(map(str, row)) for row in rows)]
    (path := tmp_path / "rows.csv").write_text("\n".join(lines), "utf-8")
    result = CliRunner().invoke(app, ["audit", str(path), "--id", "id"], catch_exceptions=False)
    first, *others, last = map(json.loads, result.stdout.splitlines())
    assert first.pop("score") > 0.9
    assert first == {"row": 10, "id": "r9", "label": str(Y[9]), "suggested": str((Y[9] - 1) % 4)}
    assert last == {"row": 201, "id": "lone", "label": "=茶", "suggested": None, "score": None}
    assert "茶" in result.stdout
    assert len(others) == 200
    assert "the first 1 of 202 rows" in result.stderr
    assert "rows 10, 202: " in result.stderr


def test_python_audits_arrays():
    found = manyclass.audit(X, Y)
    assert (found.row[0], found.probably_wrong) == (10, 1)
