"""Vectors however they are stored or spelled, and which column holds the features."""

from array import array
from base64 import b64encode

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest

from manyclass_core.data.objects import as_rows
from manyclass_core.data.options import ReadOptions
from manyclass_core.errors import InputError
from tests.core.data.plain import features, labels
from tests.core.data.saving import jsonl, parquet, saved, table

VECTORS = [[0.33, -0.2], [1, 4e-05]]
SPELLINGS = [
    "[np.float32({}), np.float32({})]",
    "{{{},{}}}",
    "({}, {})",
    "[ {}\n {} ]",
    "[[{}, {}]]",
    "['{}', '{}']",
    "array([{}, {}], dtype=float32)",
    "tensor([{}, {}], device='cuda:0', grad_fn=<SliceBackward0>)",
    "DenseVector([{}, {}])",
    "c({}, {})",
    "{} {}",
    "{},{}",
    "{};{}",
    "{}|{}",
]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("name", ["embedding", "text"])
def test_vectors_that_were_printed_are_never_text_unasked(read, spelling, name):
    column = {name: (cells := [spelling.format(*vector) for vector in VECTORS])}
    assert features(read(table(**column, label="ab"), ".csv")) == VECTORS
    assert features(read(parquet(**column, label=[1, 2]), ".parquet")) == VECTORS
    assert features(as_rows(cells)) == features(as_rows(pd.DataFrame(column))) == VECTORS
    assert features(read(table(**column, label="ab"), ".csv", kind="text", columns=[name])) == cells
    assert features(as_rows(cells, options=ReadOptions(kind="text"))) == cells


@pytest.mark.parametrize("spelling", SPELLINGS[:3])
def test_lines_of_printed_vectors_are_a_matrix(read, folder, spelling):
    (folder / "y").write_text("a\nb\n")
    content = "\n".join(spelling.format(*vector) for vector in VECTORS)
    assert features(read(content, ".txt", labels_file=folder / "y")) == VECTORS


def test_numbers_in_other_places_are_not_text_either(read):
    assert features(read(jsonl({"a": "0.5", "label": 1}), ".jsonl")) == [[0.5]]
    assert features(read('v;label\n"0,5;1,25";a\n', ".csv")) == [[0.5, 1.25]]
    with pytest.raises(InputError, match=r"all numbers.*--format fasttext"):
        read("__label__a 0.5 0.25\n", ".txt")


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (np.linspace(0, 1, 2000), r"cut short with \.\.\."),
        ("(3,[0,2],[1.0,2.0])", "is not a number"),
        ("{1:0.5,3:2}/5", "is not a number"),
        ("1:0.5 3:2", "is not a number"),
    ],
)
def test_a_spelling_that_lost_numbers_is_refused(read, cell, message):
    with pytest.raises(InputError, match=f"row 1, column 'v': .*{message}"):
        read(table(v=[cell], label="a"), ".csv")


@pytest.mark.parametrize(
    "beside",
    [
        {"target_rel": [[1.0], [1.0]]},
        {"target_rel": [[1.0], [0.5, 0.25]]},
        {"flags": [[1, 1, 1], [1, 1, 1]]},
        {"input_ids": [[101, 7592, 102], [101, 2088, 102]]},
        {"place": ["40.7, -74.0", "51.5, -0.1"]},
    ],
)
def test_a_list_that_may_be_no_embedding_does_not_beat_the_text(read, beside):
    columns = {"title": ["saw", "pear"], "target_ind": [[2], [5, 3]], **beside}
    content = jsonl(*pa.table(columns).to_pylist())
    with pytest.raises(InputError, match=r"cannot tell .*vectors: .*text: 'title'.*--text"):
        read(content, ".jsonl", label="target_ind")
    rows = read(content, ".jsonl", label="target_ind", ignore=list(beside))
    assert (features(rows), labels(rows)) == (["saw", "pear"], [["2"], ["5", "3"]])


@pytest.mark.parametrize(
    "spell",
    [
        lambda vector: {"values": vector.tolist()},
        lambda vector: array("f", vector),
        pd.Series,
        np.ndarray.tobytes,
        lambda vector: b64encode(vector.tobytes()).decode(),
    ],
)
def test_vectors_in_a_spelling_that_is_not_read_are_not_text_unasked(read, spell):
    cells = [str(spell(vector)) for vector in np.random.default_rng(0).normal(size=(2, 40))]
    with pytest.raises(InputError, match=r"cannot tell .*--text"):
        read(table(v=cells, label="ab"), ".csv")
    assert features(read(table(v=cells, label="ab"), ".csv", kind="text")) == cells


def test_text_with_numbers_in_it_or_beside_it_is_text(read):
    for texts in (["57 44 66", "4 8", "9 9 9 1 2"], ["[urgent] call", "(no subject)", "3 saws"]):
        assert features(read(table(text=texts, label="abc"), ".csv")) == texts
        assert features(as_rows(texts)) == texts
    assert features(read(table(text=["a"], phone=["555 12 34"], label="x"), ".csv")) == ["a"]


@pytest.mark.parametrize("type", [pa.list_view, pa.large_list_view])
def test_list_views_are_lists(read, type):
    columns = {
        "v": pa.array(VECTORS, type(pa.float64())),
        "label": pa.array([[1], [2]], type(pa.int8())),
    }
    content = saved(lambda file: pa.feather.write_feather(pa.table(columns).take([1, 0]), file))
    rows = read(content, ".arrow")
    assert (features(rows), labels(rows)) == (VECTORS[::-1], [["2"], ["1"]])


def test_sparks_vectors_are_dense_rows_unless_they_are_mostly_zeros(read):
    full = {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0, 3.0]}
    thin = {"type": 0, "size": 3, "indices": [2], "values": [5.0]}
    vectors = [full, thin, thin | {"indices": [], "values": []}]
    expected = [[1, 2, 3], [0, 0, 5], [0, 0, 0]]
    assert features(read(parquet(features=vectors, label=[0.0, 1.0, 0.0]), ".parquet")) == expected
    assert features(read(jsonl(*({"f": v, "label": 1} for v in vectors)), ".json")) == expected
    hashed = parquet(features=[thin | {"size": 1 << 18}], label=[0.0])
    assert features(read(hashed, ".parquet")) == [[(2, 5)]]
    with pytest.raises(InputError, match="row 2, column 'v': no index may be 9"):
        read(parquet(v=[full, thin | {"indices": [9]}], label=[0, 1]), ".parquet")


def test_a_saved_index_is_no_feature(read):
    frame = pd.DataFrame({"a": [0.5, 2], "label": [1, 2]}, index=pd.Index([7, 3], name="sku"))
    assert features(read(frame.to_parquet(), ".parquet")) == [[0.5], [2]]
    assert features(read(frame.reset_index(drop=True).reset_index().to_csv(), ".csv")) == [
        [0.5],
        [2],
    ]


def test_one_vector_is_one_row_to_predict(read):
    assert features(read(saved(np.save, np.arange(3.0)), ".npy", labelled=False)) == [[0, 1, 2]]
    assert features(read("[0.5, 1]\n", "", kind="dense", labelled=False)) == [[0.5, 1]]
    assert features(read('{"v": [0.5, 1]}', ".json", labelled=False)) == [[0.5, 1]]


@pytest.mark.parametrize("half", ["\ud83d", "\ude00"])
def test_half_an_emoji_costs_one_character(read, half):
    texts, expected = ["whole 😀", f"cut {half}", "\\ud83d"], ["whole 😀", "cut ?", "\\ud83d"]
    records = [{"text": text, "label": 1} for text in texts]
    for content in (jsonl(*records), jsonl(records)):
        assert features(read(content, ".json")) == expected
    for X in (texts, records, pd.DataFrame(records, dtype=object)):
        assert features(as_rows(X)) == expected
