"""Between Arrow arrays and the arrays of Rows.

All of it goes through buffers: pyarrow's own conversions import pandas where it is installed,
which takes longer than predicting a row.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manyclass_core.data.labels import Labels
from manyclass_core.data.ragged import Ragged, Strings
from manyclass_core.numerics.arrays import Array

ArrowArray = Any


def from_numbers(numbers: Array) -> ArrowArray:
    if numbers.dtype == np.bool_:
        return from_numbers(numbers.view(np.uint8)).cast(pa.bool_())
    buffer = pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), numbers.size, [None, buffer])


def from_strings(strings: Strings) -> ArrowArray:
    buffers = map(pa.py_buffer, map(np.ascontiguousarray, (strings.starts, strings.values)))
    return pa.Array.from_buffers(pa.large_string(), len(strings), [None, *buffers])


def lists(values: ArrowArray, starts: Array) -> ArrowArray:
    return pa.LargeListArray.from_arrays(from_numbers(starts), values)


def scalar(text: str) -> pa.Scalar:
    return from_strings(Strings.of([text]))[0]


def to_numbers(array: ArrowArray) -> Array:
    """Numbers or booleans, with NaN for null."""
    if pa.types.is_boolean(array.type):
        array = array.cast(pa.uint8())
    if not len(array):
        return np.empty(0, array.type.to_pandas_dtype())
    if not array.null_count:
        return np.from_dlpack(array)
    whole = pa.Array.from_buffers(
        array.type, len(array), [None, array.buffers()[1]], 0, array.offset
    )
    return np.where(to_numbers(array.is_null()), np.nan, np.from_dlpack(whole))


def to_strings(array: ArrowArray) -> Strings:
    """Any values as they are written, with the empty string for null."""
    array = array.cast(pa.large_string())
    if array.null_count:
        array = array.fill_null(scalar(""))
    _, offsets, content = array.buffers()
    starts = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    return Strings(np.frombuffer(content, np.uint8)[starts[0] : starts[-1]], starts - starts[0])


def is_list(type: pa.DataType) -> bool:
    views = pa.ListViewType | pa.LargeListViewType
    return isinstance(type, pa.ListType | pa.LargeListType | pa.FixedSizeListType | views)


def is_string(type: pa.DataType) -> bool:
    return type in (pa.string(), pa.large_string())


def list_lengths(array: ArrowArray) -> Array:
    """0 for a null list."""
    return np.nan_to_num(to_numbers(pc.list_value_length(array))).astype(np.int64)


def plain(array: ArrowArray) -> ArrowArray:
    """One contiguous array, in the plainest type that holds its values."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if isinstance(array, pa.DictionaryArray):
        return plain(array.dictionary).take(array.indices)
    if isinstance(array, pa.RunEndEncodedArray):
        return plain(pc.run_end_decode(array))
    return array.cast(pa.large_string()) if array.type == pa.string_view() else array


def batched(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Joined to `size` bytes or so, since each batch has its classes to number anew."""
    held, total = list[pa.Table](), 0
    for table in filter(len, tables):
        if held and (total >= size or table.schema != held[0].schema):
            yield pa.concat_tables(held)
            held, total = [], 0
        held.append(table)
        total += table.get_total_buffer_size()
    if held:
        yield pa.concat_tables(held)


def to_labels(array: ArrowArray) -> Labels:
    """Each cell's value, or its list of values, as it stands. Null and NaN give none."""
    if is_list(array.type):
        if is_list((values := plain(array.flatten())).type):
            raise pa.ArrowInvalid("found lists of lists")
        return to_labels(values).grouped(list_lengths(array))
    if array.null_count:
        return to_labels(array.drop_null()).grouped(to_numbers(array.is_valid()))
    if pa.types.is_boolean(array.type):
        return Labels.one_each(to_numbers(array) > 0)
    if pa.types.is_floating(array.type):
        return Labels.of_floats(to_numbers(array))
    if not pa.types.is_integer(array.type):
        array = _as_integers(array.cast(pa.large_string()))
    if pa.types.is_integer(array.type):
        return Labels.one_each(to_numbers(array))
    encoded = array.dictionary_encode()
    names = np.array(encoded.dictionary.to_pylist(), object)
    return Labels(names, Ragged.singles(to_numbers(encoded.indices)))


def _as_integers(strings: ArrowArray) -> ArrowArray:
    """Integers, if each is written as it prints. Millions of them cost far less than str."""
    try:
        strings[:64].cast(pa.int64())  # A failing cast is slow, so try a few first.
        integers = strings.cast(pa.int64())
    except pa.ArrowInvalid:
        return strings
    return integers if integers.cast(strings.type).equals(strings) else strings


def is_utf8(text: bytes) -> bool:
    try:
        whole = Strings(np.frombuffer(text, np.uint8), np.array([0, len(text)]))
        from_strings(whole).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def lines(text: bytes) -> ArrowArray:
    """Each without the spaces around it."""
    content = np.frombuffer(text, np.uint8)
    starts = np.append(0, np.flatnonzero(content == ord("\n")) + 1)
    return pc.utf8_trim_whitespace(from_strings(Strings(content, starts)))
