"""One table in every container, as the usual programs save it; and files that are no table."""

import bz2
import csv
import gzip
import io
import json
import lzma
import pickle
import sqlite3
import tarfile
import tracemalloc
import zipfile
from compression import zstd

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from manyclass_core.data.read import read_blocks, read_rows
from manyclass_core.data.readers import source
from manyclass_core.errors import InputError
from tests.core.data.plain import features, labels
from tests.core.data.saving import class_label, hugging_face, jsonl, parquet, saved, table


def zipped(**members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved(book.save)


def stream(table, **options):
    file, options = io.BytesIO(), pa.ipc.IpcWriteOptions(**options)
    with pa.ipc.new_stream(file, table.schema, options=options) as writer:
        writer.write_table(table)
    return file.getvalue()


def with_class_labels(columns):
    several = isinstance(columns["label"][0], list)
    names = sorted({name for cell in columns["label"] for name in (cell if several else [cell])})
    codes = [[*map(names.index, c)] if several else names.index(c) for c in columns["label"]]
    feature = {"feature": class_label(*names), "_type": "List"} if several else class_label(*names)
    return hugging_face(label=feature), columns | {"label": codes}


def spark_parquet(columns):
    vectors = [
        {"type": 1, "size": None, "indices": None, "values": v} for v in columns.get("v", ())
    ]
    return parquet(**columns | ({"v": vectors} if vectors else {}))


def spark_csv(columns):
    def cell(value):
        text = json.dumps(value) if isinstance(value, list) else str(value)
        quoted = '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
        return quoted if set(text) & set(',"\n') else text

    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(",".join(map(cell, row)) + "\n" for row in rows)


def sheet_rows(columns):
    rows = zip(*columns.values(), strict=True)
    cells = ([str(c) if isinstance(c, list | int) else c for c in row] for row in rows)
    return [["Stock"], [], list(columns), *cells, []]


def european_csv(columns):
    rows = (
        [str(c).replace(".", ",") if type(c) is float else c for c in r]
        for r in sheet_rows(columns)
    )
    csv.writer(file := io.StringIO(), delimiter=";").writerows(rows)
    return "\ufeff" + file.getvalue()


def arrow_with(about, columns):
    return stream(pa.table(columns, metadata={key: json.dumps(v) for key, v in about.items()}))


WRITERS = {
    "pandas.csv": lambda c: pd.DataFrame(c).to_csv(),
    "pandas.tsv": lambda c: pd.DataFrame(c).to_csv(sep="\t", index=False),
    "pandas-after-parquet.csv": lambda c: pa.table(c).to_pandas().to_csv(quoting=csv.QUOTE_ALL),
    "pandas.parquet": lambda c: (
        pd.DataFrame(c).set_axis(np.arange(len(c["label"])) ** 2).to_parquet()
    ),
    "pandas.feather": lambda c: saved(pd.DataFrame(c).to_feather),
    "pandas.jsonl": lambda c: pd.DataFrame(c).to_json(orient="records", lines=True),
    **{
        f"pandas-{orient}.json": lambda c, orient=orient: pd.DataFrame(c).to_json(
            orient=orient, indent=1
        )
        for orient in ("records", "columns", "index", "split", "table")
    },
    "polars.parquet": lambda c: saved(pl.DataFrame(c).write_parquet),
    "polars.arrow": lambda c: saved(pl.DataFrame(c).write_ipc, compression="zstd"),
    "polars.json": lambda c: pl.DataFrame(c).write_json(),
    "polars.ndjson": lambda c: pl.DataFrame(c).write_ndjson(),
    "spark.parquet": spark_parquet,
    "spark.csv": spark_csv,
    "hugging-face.parquet": lambda c: parquet((pair := with_class_labels(c))[0], **pair[1]),
    "hugging-face.arrow": lambda c: arrow_with(*with_class_labels(c)),
    "excel.xlsx": lambda c: workbook(Stock=sheet_rows(c), Empty=[]),
    "excel.csv": european_csv,
}
COMPRESSORS = {
    "": bytes,
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lambda content: lzma.compress(content, preset=0),
    ".zst": zstd.compress,
    ".lz4": lambda content: pa.compress(content, "lz4", asbytes=True),
    ".zip": lambda content: zipped(data=content),
}

words = st.text("ab ,;\"'é字\n", max_size=6).map("w{}x".format)
names = st.sampled_from(["fruit", "a, b", "it's", "é", "NA", "007", "big tool"])
numbers = st.integers(-4000, 4000).map(lambda sixteenths: (2 * sixteenths + 1) / 16)


@st.composite
def tables(draw):
    def column(cells):
        return draw(st.lists(cells, min_size=count, max_size=count))

    count, kind = draw(st.integers(2, 5)), draw(st.sampled_from(["text", "v", "numbers"]))
    if kind == "numbers":
        columns = {"p": column(numbers), "q": column(numbers)}
        expected = list(map(list, zip(*columns.values(), strict=True)))
    else:
        expected = column(words if kind == "text" else st.lists(numbers, min_size=3, max_size=3))
        columns = {kind: expected}
    ids = st.sampled_from([3, -1, 1234567890123456789, 1234567890123456790])
    several = st.lists(names, min_size=1, max_size=3, unique=True)
    y = column(draw(st.sampled_from([names, ids, several])))
    return columns | {"label": y}, expected, [c if isinstance(c, list) else [str(c)] for c in y]


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(tables(), st.sampled_from(list(COMPRESSORS)), st.booleans())
def test_a_table_reads_the_same_however_it_was_saved(read, drawn, packing, named):
    columns, *expected = drawn
    for name, write in WRITERS.items():
        content = write(columns)
        content = COMPRESSORS[packing](content.encode() if isinstance(content, str) else content)
        rows = read(content, f"-{name}{packing}" if named else "")
        assert [features(rows), labels(rows)] == expected, name


def test_an_escaped_quote_before_a_delimiter_does_not_end_its_cell(read):
    assert features(read(b'text,label\n"w\\",x",fruit\n', ".csv")) == ['w",x']


def test_a_safetensors_file_is_read_like_an_archive(read):
    X, y = np.arange(6, dtype="f2").reshape(3, 2), np.array([5, 6, 5])
    rows = read(safetensors.numpy.save({"X": X, "y": y}), ".safetensors")
    assert (features(rows), labels(rows)) == (X.tolist(), [["5"], ["6"], ["5"]])
    content = zstd.compress(safetensors.numpy.save({"emb": X, "labels": y}))
    assert features(read(content, "", columns=["emb"], label="labels")) == X.tolist()


def test_a_workbook_with_several_sheets_needs_one_named(read):
    book = workbook(Train=[["text", "label", "note"], ["a", 7]], Test=[["text", "label"], ["b", 8]])
    with pytest.raises(InputError, match="sheets 'Train', 'Test'; choose one with --sheet"):
        read(book, ".xlsx")
    assert labels(read(book, ".xlsx", sheet="train")) == [["7"]]
    with pytest.raises(InputError, match="ids may have merged"):
        read(workbook(Ids=[["text", "label"], ["a", 1.234567890123457e18]]), ".xlsx")


def test_joined_streams_and_documents_lose_no_rows(read):
    records = [{"text": "a", "label": 1}]
    for content in (
        stream(pa.Table.from_pylist(records)),
        json.dumps(records).encode(),
        json.dumps(records[0], indent=2).encode(),
        json.dumps({"version": 2, "data": records}).encode(),
        gzip.compress(jsonl(*records).encode()),
        zstd.compress(table(text="a", label="1").encode()),
    ):
        assert features(read(content * 2, "")) == ["a", "a"]


def test_joined_files_that_would_lose_rows_are_refused(read):
    frame = pl.DataFrame({"text": ["a"], "label": [1]})
    for content in (
        saved(frame.write_parquet),
        saved(frame.write_ipc),
        saved(np.save, np.eye(2)),
        saved(np.savez, X=np.eye(2)),
        zipped(data="text\na\n"),
    ):
        with pytest.raises(InputError, match="several files joined end to end"):
            read(content * 2, "", labelled=False)


def test_a_json_array_streams(read, folder, tiny_blocks):
    read(json.dumps([{"text": f"é{n}", "label": n} for n in range(30)]), ".json")
    blocks = list(read_blocks(folder / "data.json"))
    assert [text for rows in blocks for text in features(rows)] == [f"é{n}" for n in range(30)]
    assert len(blocks) > 10


def tarred(file):
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.csv"))


def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE t (a)")
    content = connection.serialize()
    connection.close()
    return content


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (pickle.dumps([1]), "a pickle"),
        (zipped(**{"x/data.pkl": "", "x/version": ""}), "a pickle"),
        (zipped(**{"a.csv": "", "b.csv": ""}), "a zip of several files"),
        (zipped(**{"mimetype": "", "content.xml": ""}), "an OpenDocument"),
        (saved(tarred), "an archive"),
        (database(), "a database"),
        (saved(lambda file: pyarrow.orc.write_table(pa.table({"a": [1]}), file)), "an ORC file"),
        (b"\x89HDF\r\n\x1a\n\0", "an HDF5"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", r"a binary .* \.xls"),
        (np.linspace(0, 1, 99, dtype="f4").tobytes(), "a binary file of no known format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("suffix", ["", ".csv"])
def test_any_other_binary_file_is_called_what_it_is(read, content, name, suffix):
    with pytest.raises(InputError, match=f"data{suffix}: is {name}"):
        read(content, suffix)


MANY = 4 << 20
ROWS = b"text,label\n" + b"a,b\n" * (MANY // 4)
REPEATED = pa.table({"text": ["a b " * 8192] * 128, "label": [1] * 128})
VIEWS = pa.ListViewArray.from_arrays([0] * 256, [4096] * 256, np.ones(4096))
BOMBS = {
    **{
        name: lambda pack=pack: pack(ROWS)
        for name, pack in COMPRESSORS.items()
        if name not in ("", ".lz4")
    },
    "twice": lambda: gzip.compress(gzip.compress(ROWS)),
    "json": lambda: zstd.compress(b'[{"text": "' + b"a" * MANY),
    "npy": lambda: gzip.compress(saved(np.save, np.zeros((MANY // 8, 1)))),
    "npz": lambda: saved(np.savez_compressed, X=np.zeros((MANY // 8, 1)), y=[1]),
    "arrow": lambda: stream(pa.table({"a": np.zeros(MANY // 8)}), compression="zstd"),
    "parquet": lambda: saved(pd.DataFrame({"a": np.zeros(MANY // 8), "label": 1}).to_parquet),
    "parquet list": lambda: parquet(v=[np.zeros(MANY // 4, "f4")], label=[1]),
    "parquet dictionary": lambda: saved(lambda file: pyarrow.parquet.write_table(REPEATED, file)),
    "arrow dictionary": lambda: stream(
        REPEATED.set_column(0, "text", REPEATED["text"].dictionary_encode()), compression="zstd"
    ),
    "arrow views": lambda: stream(pa.table({"v": VIEWS, "label": [1] * 256}), compression="zstd"),
    "xlsx": lambda: workbook(Sheet=[["a" * 30_000] * 200]),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_small_file_that_expands_too_far_is_refused_before_it_has(read, monkeypatch, name):
    monkeypatch.setattr(source, "FREE_BYTES", 1 << 16)
    monkeypatch.setattr(source, "BLOCK_BYTES", 1 << 16)
    content = BOMBS[name]()
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="expands to more than"):
            read(content, "")
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2 * MANY


@pytest.mark.parametrize("depth", [100, 1_000_000])
@pytest.mark.parametrize("form", ["{0}\n{0}\n", "[{0}]", "{0}"])
def test_json_nested_too_deep_is_refused(read, form, depth):
    for opening, closing in ("[]", ('{"a":', "}")):
        deep = f'{{"text": "a", "label": 1, "more": {opening * depth}1{closing * depth}}}'
        with pytest.raises(InputError, match="nested more than 64 deep"):
            read(form.format(deep), ".json")


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def test_partition_keys_are_columns(tmp_path):
    parts = {
        "label=bird/shop=a/x.parquet": parquet(text=["wren"]),
        "label=a%2Fb/shop=a/x.csv": "text\nslash\n",
        "label=__HIVE_DEFAULT_PARTITION__/shop=b/x.jsonl": jsonl({"text": "none"}),
    }
    write(tmp_path, parts)
    rows = read_rows(tmp_path)
    assert (features(rows), labels(rows)) == (["none", "slash", "wren"], [[], ["a/b"], ["bird"]])
    write(tmp_path, {"year=2020/x.parquet": parquet(a=[1], label=[2])})
    with pytest.raises(InputError, match=r"cannot tell .*numbers: 'a', 'year'"):
        read_rows(tmp_path / "year=2020")


def test_a_delta_table_gives_its_live_rows_or_a_refusal(tmp_path):
    def commit(number, *actions):
        write(tmp_path, {f"_delta_log/{number:020}.json": jsonl(*actions)})

    write(
        tmp_path, {f"{name}.parquet": parquet(text=[name], label=[1]) for name in ("a", "b c", "x")}
    )
    commit(0, {"metaData": {"configuration": {}}}, {"add": {"path": "a.parquet"}})
    commit(1, {"remove": {"path": "a.parquet"}}, {"add": {"path": "b%20c.parquet"}})
    for given_as in (tmp_path, tmp_path / "*.parquet", list(tmp_path.glob("*.parquet"))):
        assert features(read_rows(given_as)) == ["b c"]
    commit(2, {"add": {"path": "x.parquet", "deletionVector": {"cardinality": 1}}})
    with pytest.raises(InputError, match="a Delta table with deletion vectors"):
        read_rows(tmp_path)


def test_other_folders_are_read_as_their_metadata_says_or_refused(tmp_path):
    arrow, rows = stream(pa.table({"text": ["a"], "label": [1]})), parquet(text=["a"], label=[1])
    saved_to_disk = {"data-00000-of-00001.arrow": arrow, "cache-5f.arrow": arrow}
    write(tmp_path / "set/train", saved_to_disk | {"state.json": "{}", "dataset_info.json": "{}"})
    assert features(read_rows(tmp_path / "set/train")) == ["a"]
    write(tmp_path, {"set/dataset_dict.json": "{}", "ice/metadata/v1.metadata.json": "{}"})
    write(tmp_path, {f"hub/{split}-00000-of-00001.parquet": rows for split in ("train", "dev")})
    write(tmp_path, {"ice/data/a.parquet": rows})
    for name, what in (
        ("set", "several splits"),
        ("hub", "several splits"),
        ("ice/data", "Iceberg"),
    ):
        with pytest.raises(InputError, match=what):
            read_rows(tmp_path / name)
