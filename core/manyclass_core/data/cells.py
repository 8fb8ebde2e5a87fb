"""What a table's cells hold, and the numbers in them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manyclass_core.data.arrow import (
    ArrowArray,
    is_list,
    is_string,
    list_lengths,
    to_numbers,
)
from manyclass_core.data.checks import quoted
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array

Content = Literal["nothing", "numbers", "vectors", "text", "other"]
# What is known of the decimal mark. One that is "likely ." is so wherever plain numbers result.
Mark = Literal[".", ",", "likely .", "either"]

_SAMPLE = 200
_SPACERS = "'’ \xa0\u202f"  # Marks of thousands that are never decimal marks.
# Generous, so that a number written oddly is refused as a number and not learnt as text.
_ODD_NUMBER = rf"[-+−(]?[.,]?\d([\d.,]|[{_SPACERS}]\d{{3}})*(e[-+]?\d+)?[-%)]?"
_LIKE_A_NUMBER = rf"(?i)^\s*({_ODD_NUMBER}|nan|-?inf|true|false)\s*$"
_LIKE_A_VECTOR = r"^\s*\[[-+\d.,eE\s]*\]\s*$"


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


def matrix_of_columns(columns: Sequence[ArrowArray], mark: Mark) -> Array:
    """A CellError's position counts down each column in turn."""
    if len({column.type for column in columns}) == 1:
        return _numbers(pa.concat_arrays(columns), mark).reshape(len(columns), -1).T
    parts: list[Array] = []
    for column in columns:
        try:
            parts.append(_numbers(column, mark))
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


def _numbers(cells: ArrowArray, mark: Mark) -> Array:
    if is_string(cells.type):
        return _written_numbers(cells, mark)
    if pa.types.is_decimal(cells.type) or pa.types.is_null(cells.type):
        cells = cells.cast(pa.float64())
    if not _is_number(cells.type):
        raise CellError(0, f"expected numbers, not {cells.type}")
    return to_numbers(cells)


def _written_numbers(cells: ArrowArray, mark: Mark) -> Array:
    """The one reading that fits every cell: 1,234 alone has two, but beside 0,5 it has one."""
    if mark in (".", "likely .") and (numbers := _parse(cells)) is not None:
        return numbers
    cells, possible = pc.utf8_trim_whitespace(cells), mark if mark in (".", ",") else ".,"
    if mark == "likely ." and (numbers := _parse(cells)) is not None:
        return numbers
    readings = [numbers for one in possible if (numbers := _read(cells, one)) is not None]
    if not readings:
        at = max(_first_unreadable(cells, one) for one in possible)
        if not (cell := cells[at].as_py()):
            raise CellError(at, "the cell is empty")
        fits = any(_read(cells[at : at + 1], one) is not None for one in ".,")
        cause = "has another decimal mark than the rest" if fits else "is not a number"
        raise CellError(at, f"{quoted(cell)} {cause}")
    for at in np.flatnonzero((readings[0] < readings[-1]) | (readings[0] > readings[-1]))[:1]:
        remedy = "name the decimal mark with --decimal . or --decimal ,"
        cause = f"may be {readings[0][at]:g} or {readings[-1][at]:g}; {remedy}"
        raise CellError(at, f"{quoted(cells[at].as_py())} {cause}")
    return readings[0]


def _read(cells: ArrowArray, mark: str) -> Array | None:
    """The numbers, if this is their decimal mark. The other mark may set thousands apart."""
    if len(cells) > _SAMPLE and _read(cells[:_SAMPLE], mark) is None:
        return None
    other = ".,".replace(mark, "")
    if mark == "." or not pc.match_substring(cells, ".").true_count:
        plain = cells if mark == "." else pc.replace_substring(cells, ",", ".")
        if (numbers := _parse(plain)) is not None:
            return numbers
    spacer = f"[{other}{_SPACERS}]"
    grouped = rf"^[-+−]?[1-9]\d{{0,2}}({spacer}\d{{3}})+([{mark}]\d*)?$"
    joined = pc.replace_substring_regex(cells, spacer, "")
    cells = pc.utf8_lower(pc.if_else(pc.match_substring_regex(cells, grouped), joined, cells))
    for written, meant in ((other, "?"), (mark, "."), ("true", "1"), ("false", "0"), ("−", "-")):
        cells = pc.replace_substring(cells, written, meant)
    return _parse(cells)


def _first_unreadable(cells: ArrowArray, mark: str) -> int:
    while len(cells) > 1:
        half = len(cells) // 2
        if _read(cells[:half], mark) is not None:
            return half + _first_unreadable(cells[half:], mark)
        cells = cells[:half]
    return 0


def _parse(cells: ArrowArray) -> Array | None:
    with suppress(pa.ArrowInvalid):
        cells[:16].cast(pa.float64())  # A failing cast is slow, so try a few first.
        return to_numbers(cells.cast(pa.float64()))
    return None
