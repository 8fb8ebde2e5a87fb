"""What a table's cells hold, and the numbers in them."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manyclass_core.arrays import Array
from manyclass_core.data.arrow import (
    ArrowArray,
    first_true,
    is_list,
    is_string,
    list_lengths,
    to_numbers,
)
from manyclass_core.data.checks import quoted
from manyclass_core.errors import InputError

Content = Literal["nothing", "numbers", "vectors", "text", "other"]

_SAMPLE = 200
# Generous, so that a number written oddly is refused as a number and not learnt as text.
_LIKE_A_NUMBER = r"(?i)^\s*([-+−(]?[.,]?\d[\d.,\x{a0}]*(e[-+]?\d+)?[-%)]?|nan|-?inf|true|false)\s*$"
_LIKE_A_VECTOR = r"^\s*\[[-+\d.,eE\s]*\]\s*$"
_MAYBE_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"


class CellError(InputError):
    """A complaint about the cell at `position` among those given."""

    def __init__(self, position: int, cause: str) -> None:
        super().__init__(cause)
        self.position = position


def content_of(column: ArrowArray, untyped: bool) -> Content:
    """By the column's type or, in an `untyped` file, by what most of its first cells look like."""
    if column.null_count == len(column):
        return "nothing"
    if is_list(column.type):
        return "vectors" if _is_number(column.type.value_type) else "other"
    if not is_string(column.type):
        return "numbers" if _is_number(column.type) else "other"
    cells = column.filter(pc.utf8_length(pc.utf8_trim_whitespace(column)).cast(pa.bool_()))
    if not len(cells := cells[:_SAMPLE]):
        return "nothing"
    if untyped and (_parse(cells) is not None or _mostly(cells, _LIKE_A_NUMBER)):
        return "numbers"
    return "vectors" if _mostly(cells, _LIKE_A_VECTOR) else "text"


def holds_vectors(column: ArrowArray) -> bool:
    if is_string(column.type):
        return (column[0].as_py() or "").lstrip().startswith("[")
    return is_list(column.type)


def matrix_of_columns(columns: Sequence[ArrowArray], decimal: str | None) -> Array:
    """A CellError's position counts down each column in turn."""
    if len({column.type for column in columns}) == 1:
        return _numbers(pa.concat_arrays(columns), decimal).reshape(len(columns), -1).T
    parts: list[Array] = []
    for column in columns:
        try:
            parts.append(_numbers(column, decimal))
        except CellError as error:
            raise CellError(len(parts) * len(column) + error.position, str(error)) from error
    return np.stack(parts).T


def matrix_of_vectors(column: ArrowArray, width: int | None) -> Array:
    """From lists, or their text such as [0.5, 1]. With no `width`, the commonest length rules."""
    if is_string(column.type):
        inside = pc.utf8_trim_whitespace(pc.utf8_trim(pc.utf8_trim_whitespace(column), "[]"))
        column = pc.ascii_split_whitespace(pc.replace_substring(inside, ",", " "))
    lengths = list_lengths(column)
    if width is None:
        width = int(np.bincount(lengths).argmax())
        width = int(lengths[0]) if 2 * np.mean(lengths == lengths[0]) >= 1 else width
    for row in np.flatnonzero((lengths != width) | (lengths == 0))[:1]:
        others = f" where other rows have {width}" if width else ""
        raise CellError(row, f"a vector of {lengths[row]} numbers{others}")
    try:
        return _numbers(column.flatten(), ".").reshape(-1, width)
    except CellError as error:
        raise CellError(error.position // width, str(error)) from error


def _is_number(type: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(test(type) for test in tests)


def _mostly(cells: ArrowArray, pattern: str) -> bool:
    return bool(2 * pc.match_substring_regex(cells, pattern).true_count >= len(cells))


def _numbers(cells: ArrowArray, decimal: str | None) -> Array:
    if is_string(cells.type):
        return _written_numbers(cells, decimal)
    if pa.types.is_decimal(cells.type) or pa.types.is_null(cells.type):
        cells = cells.cast(pa.float64())
    if not _is_number(cells.type):
        raise CellError(0, f"expected numbers, not {cells.type}")
    return to_numbers(cells)


def _written_numbers(cells: ArrowArray, decimal: str | None) -> Array:
    if decimal != "," and (numbers := _parse(cells)) is not None:
        return numbers
    written = cells = pc.utf8_trim_whitespace(cells)
    commas, points = (pc.match_substring(cells, mark) for mark in ",.")
    if (at := first_true(pc.and_(commas, points))) is not None:
        raise _not_a_number(written, at)
    if decimal is None and commas.true_count and not points.true_count:
        if pc.match_substring_regex(cells, _MAYBE_THOUSANDS).true_count == commas.true_count:
            at = first_true(commas) or 0
            cause = (
                "may have a decimal comma or a thousands separator; if the first, use --decimal ,"
            )
            raise CellError(at, f"{quoted(written[at].as_py())} {cause}")
        decimal = ","
    if decimal == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    if (numbers := _parse(cells)) is not None:
        return numbers
    cells = pc.utf8_lower(cells)
    for word, number in (("true", "1"), ("false", "0"), ("−", "-")):
        cells = pc.replace_substring(cells, word, number)
    if (numbers := _parse(cells)) is not None:
        return numbers
    at = bisect_left(range(len(cells)), True, key=lambda last: _parse(cells[: last + 1]) is None)
    raise _not_a_number(written, at)


def _not_a_number(cells: ArrowArray, at: int) -> CellError:
    if not (cell := cells[at].as_py()):
        return CellError(at, "the cell is empty")
    grouped = re.fullmatch(r"[-+]?\d[\d.,'\s]*", cell)
    hint = "; use one decimal mark and no thousands separator" if grouped else ""
    return CellError(at, f"{quoted(cell)} is not a number{hint}")


def _parse(cells: ArrowArray) -> Array | None:
    with suppress(pa.ArrowInvalid):
        cells[:16].cast(pa.float64())  # A failing cast is slow, so try a few first.
        return to_numbers(cells.cast(pa.float64()))
    return None
