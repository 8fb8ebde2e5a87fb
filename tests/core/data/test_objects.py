import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from manyclass_core.data.objects import as_rows
from manyclass_core.errors import InputError
from tests.core.data.plain import features, labels

X = np.arange(6.0).reshape(3, 2)


def test_a_matrix_is_not_copied():
    assert as_rows(X, [1, 2, 3]).features is X


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        ([16777216, 16777217, 9007199254740993], ["16777216", "16777217", "9007199254740993"]),
        (np.array([1, 2**63, 2**64 - 1], np.uint64), ["1", str(2**63), str(2**64 - 1)]),
        (np.array([[1.0], [2.0], [np.nan]]), ["1", "2", ""]),
        (np.array([b"a", b"b", b"a"]), ["a", "b", "a"]),
        ([" the", "the", "nan"], [" the", "the", "nan"]),
        ([7, "007", None], ["7", "007", ""]),
        (np.array([True, False, True]), ["True", "False", "True"]),
        ([["a", "b", "a"], [], {"c"}], ["a+b", "", "c"]),
        (pd.Series(["x", None, "y"], dtype="category"), ["x", "", "y"]),
        (pd.array([9007199254740993, None, 1], "Int64"), ["9007199254740993", "", "1"]),
    ],
)
def test_labels_are_kept_as_written(y, expected):
    assert ["+".join(row) for row in labels(as_rows(X, y))] == expected


def test_a_sparse_matrix_is_sorted_and_summed_but_left_as_it_was():
    matrix = sparse.csr_array(([1.0, 2.0, 4.0], [5, 2, 5], [0, 3, 3]), shape=(2, 6))
    assert features(as_rows(matrix)) == [[(2, 2.0), (5, 5.0)], []]
    assert matrix.indices.tolist() == [5, 2, 5]


@pytest.mark.parametrize("wrap", [list, tuple, np.array, pd.Series, pa.array])
def test_strings_are_text_rows(wrap):
    assert features(as_rows(wrap(["día", ""]))) == ["día", ""]


@pytest.mark.parametrize("wrap", [pd.DataFrame, pa.table])
def test_a_data_frames_columns_are_picked_by_name(wrap):
    frame = wrap({"b": [1.5, 2.5], "a": [3, 4]})
    assert as_rows(frame).columns == ("b", "a")
    assert features(as_rows(frame, columns=("a", "b"))) == [[3, 1.5], [4, 2.5]]
    with pytest.raises(InputError, match="no column named 'c'"):
        as_rows(frame, columns=("a", "c"))


def test_a_data_frames_index_is_no_feature():
    frame = pd.DataFrame({"v": list(X)}, index=pd.Index([5, 3, 9], name="n"))
    assert features(as_rows(frame)) == features(as_rows(frame["v"])) == X.tolist()


def test_equal_groups_get_equal_keys_however_they_are_typed():
    keys = as_rows(X, groups=[7, 8, 7]).groups
    assert keys[0] == keys[2] == as_rows(X, groups=["7", "a", "b"]).groups[0] != keys[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 2], [3, np.nan]],), "X: row 2, column 2: .*nan"),
        (([[1e39]],), "X: row 1, column 1: 1e\\+39 is not"),
        ((sparse.csr_array([[0, np.inf]]),), "X: row 1, feature 1: inf"),
        (([[1, 2], [3]],), "not a matrix of numbers"),
        ((X.astype(complex),), "real numbers, not complex"),
        ((np.ones(3),), "rows × features"),
        (("one text",), "a list of strings"),
        ((["a", 3],), "row 2: '3' is not a string"),
        ((X, [1, 2]), "3 rows but 2 labels"),
        ((X, [1, 2.5, 3]), "labels: row 2: '2.5' is neither"),
        ((X, np.arange(6).reshape(3, 2)), "one entry a row, or a 0/1 matrix"),
        ((X, None, [1, -1, 1]), "row 2: the weight -1"),
        ((X, None, None, ["a", None, "b"]), "groups: row 2"),
    ],
)
def test_unusable_objects_are_refused_with_the_place(arguments, message):
    with pytest.raises(InputError, match=message):
        as_rows(*arguments)
