"""Between Arrow arrays and the arrays of Rows.

All of it goes through buffers: pyarrow's own conversions import pandas where it is installed,
which takes longer than predicting a row.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manyclass_core.arrays import Array
from manyclass_core.data.labels import Labels
from manyclass_core.data.ragged import Ragged, Strings

ArrowArray = Any


def from_numbers(numbers: Array) -> ArrowArray:
    buffer = pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), numbers.size, [None, buffer])


def from_strings(strings: Strings) -> ArrowArray:
    buffers = map(pa.py_buffer, map(np.ascontiguousarray, (strings.starts, strings.values)))
    return pa.Array.from_buffers(pa.large_string(), len(strings), [None, *buffers])


def to_numbers(array: ArrowArray) -> Array:
    """Numbers or booleans, with NaN for null."""
    if pa.types.is_boolean(array.type):
        array = array.cast(pa.uint8())
    if not len(array):
        return np.empty(0, array.type.to_pandas_dtype())
    whole = pa.Array.from_buffers(
        array.type, len(array), [None, array.buffers()[1]], 0, array.offset
    )
    numbers: Array = np.from_dlpack(whole)
    return np.where(to_numbers(array.is_null()), np.nan, numbers) if array.null_count else numbers


def to_strings(array: ArrowArray) -> Strings:
    """Any values as they are written, with the empty string for null."""
    array = array.cast(pa.large_string())
    if array.null_count:
        array = array.fill_null(from_strings(Strings.of([""]))[0])
    _, offsets, content = array.buffers()
    starts = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    return Strings(np.frombuffer(content, np.uint8)[starts[0] : starts[-1]], starts - starts[0])


def is_list(type: pa.DataType) -> bool:
    return isinstance(type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def list_lengths(array: ArrowArray) -> Array:
    """0 for a null list."""
    return np.nan_to_num(to_numbers(pc.list_value_length(array))).astype(np.int64)


def labels_of_column(column: ArrowArray, separator: str | None = None) -> Labels:
    """From a label or a list of labels a row. Spaces around a label are not part of it."""
    if separator and not is_list(column.type):
        column = pc.split_pattern(column.cast(pa.large_string()), separator)
    lengths = np.ones(len(column), np.int64)
    if is_list(column.type):
        column, lengths = column.flatten(), list_lengths(column)
    written = to_strings(pc.utf8_trim_whitespace(column.cast(pa.large_string())))
    return labels_of_strings(written.values, written.starts, np.append(0, np.cumsum(lengths)))


def labels_of_lines(text: bytes, separator: str | None) -> Labels:
    content = np.frombuffer(text.rstrip() + b"\n", np.uint8)
    starts = np.append(0, np.flatnonzero(content == ord("\n")) + 1)
    return labels_of_column(from_strings(Strings(content, starts)), separator)


def labels_of_strings(content: Array, name_starts: Array, row_starts: Array) -> Labels:
    """Row i has the labels row_starts[i]:row_starts[i + 1], less empty and repeated ones."""
    written = Strings(content, name_starts[: row_starts[-1] + 1])
    strings, kept = from_strings(written), written.lengths > 0
    if not kept.all():
        strings = strings.take(from_numbers(np.flatnonzero(kept)))
        row_starts = np.append(0, np.cumsum(kept))[row_starts]
    if (integers := _plain_integers(strings)) is not None:
        flat = Labels.one_each(integers)
        names, codes = flat.names, flat.codes.values
    else:
        encoded = strings.dictionary_encode()
        names = np.array(encoded.dictionary.to_pylist(), object)
        codes = to_numbers(encoded.indices)
    return Labels(names, _without_repeats(Ragged(codes, row_starts)))


def _plain_integers(strings: ArrowArray) -> Array | None:
    """The integers, if each is written as it prints. Millions of them cost far less than str."""
    try:
        strings[:64].cast(pa.int64())  # A failing cast is slow, so try a few first.
        integers = strings.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return to_numbers(integers) if integers.cast(strings.type).equals(strings) else None


def _without_repeats(codes: Ragged) -> Ragged:
    if codes.lengths.max(initial=0) <= 1:
        return codes
    owners = codes.owners
    kept = np.sort(np.unique(owners << 32 | codes.values, return_index=True)[1])
    return Ragged.from_lengths(codes.values[kept], np.bincount(owners[kept], minlength=len(codes)))
