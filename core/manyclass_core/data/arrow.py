"""Between Arrow arrays and the arrays of Rows.

All of it goes through buffers: pyarrow's own conversions import pandas where it is installed,
which takes longer than predicting a row.
"""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manyclass_core.data.labels import Labels
from manyclass_core.data.ragged import Ragged, Strings
from manyclass_core.numerics.arrays import Array

ArrowArray = Any
Tidy = Callable[[str], str]

_SAVETXT = re.compile(r"-?\d\.\d{18}e\+\d\d")  # How NumPy writes even an integer.


def from_numbers(numbers: Array) -> ArrowArray:
    if numbers.dtype == np.bool_:
        return from_numbers(numbers.view(np.uint8)).cast(pa.bool_())
    buffer = pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), numbers.size, [None, buffer])


def from_strings(strings: Strings) -> ArrowArray:
    buffers = map(pa.py_buffer, map(np.ascontiguousarray, (strings.starts, strings.values)))
    return pa.Array.from_buffers(pa.large_string(), len(strings), [None, *buffers])


def scalar(text: str) -> pa.Scalar:
    return from_strings(Strings.of([text]))[0]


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
        array = array.fill_null(scalar(""))
    _, offsets, content = array.buffers()
    starts = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    return Strings(np.frombuffer(content, np.uint8)[starts[0] : starts[-1]], starts - starts[0])


def is_list(type: pa.DataType) -> bool:
    return isinstance(type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def list_lengths(array: ArrowArray) -> Array:
    """0 for a null list."""
    return np.nan_to_num(to_numbers(pc.list_value_length(array))).astype(np.int64)


def is_string(type: pa.DataType) -> bool:
    return type in (pa.string(), pa.large_string(), pa.string_view())


def as_typed(label: str) -> str:
    """Differences that nobody sees in a text file make no new class."""
    label = label.strip()
    if len(label) > 23 and _SAVETXT.fullmatch(label) and float(label).is_integer():
        return str(int(float(label)))
    return unicodedata.normalize("NFC", label)


def labels_of_column(column: ArrowArray, separator: str | None, tidy: Tidy | None) -> Labels:
    """From a label or a list of labels a row."""
    if separator and is_string(column.type):
        column, tidy = pc.split_pattern(column.cast(pa.large_string()), separator), as_typed
    lengths = np.ones(len(column), np.int64)
    if is_list(column.type):
        column, lengths = column.flatten(), list_lengths(column)
    if pa.types.is_boolean(column.type):
        tidy = str.capitalize  # As Python writes them.
    if pa.types.is_floating(column.type):  # What pandas makes of integers with gaps.
        numbers = to_numbers(column)
        column = from_numbers(numbers[present := ~np.isnan(numbers)]).cast(pa.int64())
        lengths = np.diff(np.append(0, np.cumsum(present))[np.append(0, np.cumsum(lengths))])
    return labels_of_strings(to_strings(column), np.append(0, np.cumsum(lengths)), tidy)


def labels_of_lines(text: bytes, separator: str | None) -> Labels:
    content = np.frombuffer(text.rstrip() + b"\n" * bool(text.strip()), np.uint8)
    starts = np.append(0, np.flatnonzero(content == ord("\n")) + 1)
    lines = pc.utf8_trim_whitespace(from_strings(Strings(content, starts)))
    return labels_of_column(lines, separator, as_typed)


def labels_of_strings(written: Strings, starts: Array, tidy: Tidy | None) -> Labels:
    """Row i has the labels written[starts[i]:starts[i + 1]], less empty and repeated ones."""
    strings = from_strings(written[: starts[-1]])
    if (integers := _plain_integers(strings)) is not None:
        flat = Labels.one_each(integers)
    else:
        encoded = strings.dictionary_encode()
        names = encoded.dictionary.to_pylist()
        tidied = list(map(tidy, names)) if tidy else names
        if tidied == names and all(names):
            flat = Labels(
                np.array(names, object), Ragged.singles(np.arange(len(names), dtype="i4"))
            )
        else:
            flat = _named(tidied)
        flat = flat[to_numbers(encoded.indices)]
    codes = Ragged(flat.codes.values, flat.codes.starts[starts])
    return Labels(flat.names, _without_repeats(codes))


def _named(names: list[str]) -> Labels:
    """One label for each name, and none for the empty name. Names may repeat."""
    present = [name for name in names if name]
    integers = _plain_integers(from_strings(Strings.of(present)))
    flat = Labels.one_each(np.array(present, object) if integers is None else integers)
    lengths = np.fromiter(map(bool, names), np.int64, len(names))
    return Labels(flat.names, Ragged.from_lengths(flat.codes.values, lengths))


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
