import bz2
import gzip
import io
import json
import lzma
import subprocess
import sys
from dataclasses import asdict

import pytest
from scipy import sparse

from manyclass_core.data.read import ReadOptions, expand, read_blocks, read_rows
from manyclass_core.data.readers import source
from manyclass_core.errors import InputError
from tests.core.data.plain import features, labels
from tests.core.data.saving import parquet


def test_options_are_plain_json_and_checked():
    options = ReadOptions(columns=["a", "b"], ignore=["c"], format="csv")
    assert ReadOptions(**json.loads(json.dumps(asdict(options)))) == options
    for bad in ({"format": "xls"}, {"encoding": "rot13"}, {"label_separator": ""}):
        with pytest.raises(InputError):
            ReadOptions(**bad)


def test_folders_and_globs_give_their_files_in_order_without_markers(tmp_path):
    for name in ("b.csv", "a [1].csv", "_SUCCESS", ".b.crc", "more/c.csv", ".cache/d.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [path.name for path in expand(tmp_path)] == ["a [1].csv", "b.csv", "c.csv"]
    assert [path.name for path in expand(f"{tmp_path}/**/[bc].csv")] == ["b.csv", "c.csv"]
    assert expand([tmp_path / "a [1].csv"]) == [tmp_path / "a [1].csv"]
    with pytest.raises(InputError, match=r"\*\.npz: no such file"):
        expand(tmp_path / "*.npz")


def test_parts_are_dealt_across_blocks_and_files(tmp_path, tiny_blocks):
    for file, numbers in enumerate([range(7), range(0), range(7, 11)]):
        (tmp_path / f"{file}.txt").write_text("".join(f"__label__{n} w{n}\n" for n in numbers))
    for index in range(3):
        rows = read_rows(tmp_path, part=(index, 3))
        assert features(rows) == [f"w{n}" for n in range(index, 11, 3)]
        assert labels(rows) == [[str(n)] for n in range(index, 11, 3)]
    assert len(list(read_blocks(tmp_path))) == 11
    assert len(read_rows(tmp_path, part=(11, 12))) == 0


def test_later_files_are_matched_to_the_first_by_column_name(tmp_path):
    (tmp_path / "1.csv").write_text("a,b,label\n1,2,7\n")
    (tmp_path / "2.jsonl").write_text('{"label": "x", "B": 4, "more": 9, "a": 3}\n')
    rows = read_rows(tmp_path)
    assert (features(rows), labels(rows)) == ([[1, 2], [3, 4]], [["7"], ["x"]])
    (tmp_path / "3.svm").write_text("1 1:1\n")
    with pytest.raises(InputError, match=r"3\.svm: holds sparse rows, but .* dense rows of 2"):
        read_rows(tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at 10:30 __label__a\n", "at 10:30"),
        ("# a note\na 3:1\n", [(3, 1)]),
        ('{"text": "__label__b", "label": "a"}\n', "__label__b"),
        ("text,label\nat 10:30 ,a\n", "at 10:30 "),
    ],
)
def test_a_format_is_told_from_content_even_if_compressed(read, text, expected):
    for content in (text, *(library.compress(text.encode()) for library in (gzip, bz2, lzma))):
        rows = read(content, "")
        assert (features(rows), labels(rows)) == ([expected], [["a"]])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(read, encoding):
    content = "text,label\ncafé,a\n".encode(encoding)
    with pytest.raises(InputError, match=r"line \d: .* not UTF-8 text, use --encoding"):
        read(content, ".csv")
    assert features(read(content, ".csv", encoding=encoding)) == ["café"]


def test_a_cut_gzip_stream_and_an_endless_line_are_refused(read, tiny_blocks, monkeypatch):
    with pytest.raises(InputError, match="cannot be read"):
        read(gzip.compress(b"1 1:1\n" * 100)[:-9], ".svm.gz")
    monkeypatch.setattr(source, "LONGEST_LINE", 50)
    with pytest.raises(InputError, match="line 2: longer than 50"):
        read("1 1:1\n2" + " 1:1" * 50, ".svm")


def test_a_small_file_that_would_take_much_memory_is_refused(read):
    keys = [f"k{number}" for number in range(40_000)]
    with pytest.raises(InputError, match="has 40,001 columns; the limit"):
        read(",".join([*keys, "label"]), ".csv")
    with pytest.raises(InputError, match="has 40,000 columns; the limit"):
        read(json.dumps(dict.fromkeys(keys)), ".jsonl")
    sparse.save_npz(file := io.BytesIO(), sparse.coo_array((10**12, 3)))
    with pytest.raises(InputError, match="declares 1,000,000,000,000 rows"):
        read(file.getvalue(), ".npz")


def test_a_flag_that_names_nothing_is_refused_rather_than_ignored(read):
    with pytest.raises(InputError, match="libsvm files have no column for --group"):
        read("1 1:1\n", ".svm", group="qid")
    with pytest.raises(InputError, match="no column named 'leek'"):
        read("a,leak,label\n1,2,x\n", ".csv", ignore=["leek"])


def test_small_tables_are_read_without_importing_pandas(tmp_path):
    """Arrow imports it at the least excuse, which takes longer than predicting a row."""
    files = {
        "numbers.csv": b"a,label\n1,x\n",
        "text.csv": b'text,label\n"a, b",x\n,\n',
        "vectors.csv": b'v,note,label\n"[1, 2]",a,"[\'x\']"\n',
        "vectors.jsonl": b'{"v": [1, 2], "note": "a", "label": 1}\n',
        "text.parquet": parquet(text=["a"] * 99, label=["x"] * 99),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    code = "import sys, manyclass_core.data.read as r; [*map(r.read_rows, sys.argv[1:])]"
    command = [sys.executable, "-c", f"{code}; sys.exit('pandas' in sys.modules)", *files]
    subprocess.run(command, cwd=tmp_path, check=True)
