import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manyclass_core.data.labels import Labels
from manyclass_core.data.objects import as_labels, as_rows
from manyclass_core.data.ragged import Strings
from manyclass_core.data.rows import Rows
from manyclass_core.errors import InputError
from tests.core.data.plain import features, labels

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
names = st.integers(-3, 3) | st.integers(-(2**63), 2**64) | st.sampled_from(["7", "007", "a", "1"])


@quick
@given(st.lists(st.text(max_size=3), max_size=8), st.slices(8))
def test_strings_slice_as_a_list_does(texts, rows):
    assert Strings.of(texts)[rows].tolist() == texts[rows]


@quick
@given(st.lists(st.lists(st.lists(names, max_size=2, unique_by=str), max_size=4), min_size=1))
def test_joined_labels_keep_every_name_as_written(parts):
    joined = Labels.join([as_labels(part) for part in parts])
    written = [[str(name) for name in row] for part in parts for row in part]
    assert labels(Rows(None, joined)) == written
    assert len(set(map(str, joined.names))) == len(joined.names)


def test_rows_survive_the_trip_through_arrays():
    rows = as_rows(["é", ""], [["a", "b"], []], [1, 2], ["g", "h"])
    back = Rows.from_arrays(Rows(**vars(rows) | {"columns": ("title",)}).to_arrays())
    assert (features(back), labels(back), back.columns) == (["é", ""], labels(rows), ("title",))
    assert np.array_equal(back.groups, rows.groups) and back.weights.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("name", "damaged"),
    [("text.starts", [0, 9, 2]), ("labels.codes.values", [0, 2]), ("weights", [1])],
)
def test_arrays_that_would_send_a_kernel_out_of_bounds_are_refused(name, damaged):
    arrays = as_rows(["a", "b"], [1, 2]).to_arrays() | {name: np.array(damaged)}
    with pytest.raises(InputError, match="damaged"):
        Rows.from_arrays(arrays)
