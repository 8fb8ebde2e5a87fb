import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from manyclass_core.data.read import read_blocks
from manyclass_core.data.readers import arrow_files
from manyclass_core.errors import InputError
from tests.core.data.plain import features, labels
from tests.core.data.saving import jsonl, parquet, saved

X = np.arange(18, dtype=np.float32).reshape(6, 3)
y = list("abcabc")


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(arrow_files, "_BATCH_ROWS", 2)


@pytest.mark.parametrize(
    "vectors",
    [
        pa.array(X.tolist(), pa.list_(pa.float32())),
        pa.array(X.tolist(), pa.large_list(pa.float64())),
        pa.array(X.tolist(), pa.list_(pa.float16(), 3)),
        pa.FixedShapeTensorArray.from_numpy_ndarray(X),
    ],
    ids=lambda vectors: str(vectors.type),
)
def test_parquet_vectors_of_every_list_type_are_read_in_batches(
    read, folder, small_batches, vectors
):
    rows = read(parquet(title=y, embedding=vectors, year=range(6), label=y), ".parquet")
    assert (features(rows), rows.columns) == (X.tolist(), ("embedding",))
    assert [len(block) for block in read_blocks(folder / "data.parquet")] == [2, 2, 2]


@pytest.mark.parametrize(
    ("row", "vector", "message"),
    [
        (4, [1, 2], "row 5, column 'v': a vector of 2 numbers where other rows have 3"),
        (0, None, "row 1, column 'v': a vector of 0 numbers"),
        (3, [1, None, 3], "row 4, column 2 of 'v': the value is missing"),
    ],
)
def test_a_ragged_or_holed_vector_is_named(read, small_batches, row, vector, message):
    vectors = X.tolist()
    vectors[row] = vector
    with pytest.raises(InputError, match=f"data.parquet: {message}"):
        read(parquet(v=vectors, label=y), ".parquet")


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([9007199254740993, None]), [["9007199254740993"], []]),
        (pa.array([3.0, float("nan")]), [["3"], []]),
        (pa.array([" the", "the"]).dictionary_encode(), [[" the"], ["the"]]),
        (pa.array([["a", "b", "a"], None]), [["a", "b"], []]),
        (pa.array([True, False]), [["True"], ["False"]]),
    ],
)
def test_typed_labels_are_kept_exactly(read, column, expected):
    assert labels(read(parquet(a=[1, 2], label=column), ".parquet")) == expected


def test_numeric_columns_of_mixed_types_make_one_matrix(read):
    content = parquet(id=[7], a=[True], b=[2], c=pa.array([0.5], pa.float32()), label=["x"])
    rows = read(content, ".parquet")
    assert (features(rows), rows.ids.tolist()) == ([[1, 2, 0.5]], ["7"])


def test_json_lines_may_change_key_order_and_number_type(read, tiny_blocks):
    rows = read(jsonl({"v": [1, 2], "label": [3, 4]}, {"label": [], "v": [0.5, 1]}), ".jsonl")
    assert (features(rows), labels(rows)) == ([[1, 2], [0.5, 1]], [["3", "4"], []])


def test_keys_that_are_not_needed_are_not_parsed_past_the_first_lines(read):
    plain = [{"a": 1, "label": "x"}] * 256
    rows = read(jsonl(*plain, {"a": 0.5, "note": 1}, {"a": 2, "note": [{}]}), ".jsonl")
    assert (features(rows)[-2:], labels(rows)[-2:]) == ([[0.5], [2]], [[], []])


def test_a_json_string_that_looks_like_a_date_stays_as_written(read):
    rows = read(jsonl({"text": "2020-01-01T10:00", "label": ["2021-02-03"]}), ".jsonl")
    assert (features(rows), labels(rows)) == (["2020-01-01T10:00"], [["2021-02-03"]])


@pytest.mark.parametrize(
    ("content", "suffix", "message"),
    [
        (jsonl({"a": 1, "label": 1}) * 2 + '\n{"a": 1,\n', ".jsonl", "line 4: .*character 9"),
        ('{"a": 1, "label": 1}\n{"a": NaN}\n', ".jsonl", "(line|row) 2.*NaN"),
        (jsonl({"a": 1, "label": 1}, {"a": "x"}), ".jsonl", "row 2, column 'a': 'x' is not a"),
        (jsonl({"a": 1, "label": 1}, {"label": 2}), ".jsonl", "row 2, column 'a': .* missing"),
        (jsonl({"a": 1, "label": 0.5}), ".jsonl", "column 'label': 0.5 is not a whole number"),
        ('[{"a": 1, "label": 1}', ".json", "row 2: unusable JSON"),
        (parquet(a=[1], label=[1])[:-5], ".parquet", "not a readable Parquet file"),
        (parquet(u=[[1]], v=[[2]], label=[1]), ".parquet", "cannot tell .*vectors: 'u', 'v'"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(read, content, suffix, message):
    with pytest.raises(InputError, match=f"data{suffix}: {message}"):
        read(content, suffix)


def test_a_column_of_numbers_is_left_out_only_if_it_is_empty(read):
    def saved_with(b):
        table = pa.table({"a": [0.5] * 300, "b": pa.array(b, pa.int8()), "label": [1] * 300})
        return saved(lambda file: pq.write_table(table, file))

    assert read(saved_with([None] * 300), ".parquet").columns == ("a",)
    assert features(read(saved_with([7] * 300), ".parquet"))[-1] == [0.5, 7]
    with pytest.raises(InputError, match="row 1, column 'b': the value is missing"):
        read(saved_with([None] * 299 + [7]), ".parquet")
