"""Numbers from cells, typed or as people write them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manyclass_core.data.arrow import ArrowArray, from_numbers, is_string, plain, to_numbers
from manyclass_core.data.checks import quoted
from manyclass_core.data.threads import in_parallel
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array, blocks

SAMPLE = 200
SPACERS = "'’ \xa0\u202f"  # Marks of thousands that are never decimal marks.
_TILE = 4000  # rows, which are turned from columns within the cache


class CellError(InputError):
    """A complaint about the cell at `position` among those given."""

    def __init__(self, position: int, cause: str) -> None:
        super().__init__(cause)
        self.position = position


@dataclass
class Numbers:
    """Reads a table's numbers, and keeps what they show of its decimal mark."""

    mark: str | None = None
    trusted: bool = True  # that a point is the mark, wherever plain numbers result
    usual: str | None = None  # settles what no cell does

    def matrix(self, columns: Sequence[ArrowArray]) -> Array:
        """A CellError's position counts down each column in turn."""
        height = len(columns[0])
        if all(is_string(column.type) for column in columns):  # One reading must fit them all.
            cells = pa.concat_arrays([column.cast(pa.large_string()) for column in columns])
            return np.ascontiguousarray(self.of(cells).reshape(len(columns), height).T)
        parts = list(columns)
        for at, column in enumerate(columns):
            if column.null_count or not is_primitive(column.type):
                try:
                    parts[at] = from_numbers(self.of(plain(column)))
                except CellError as error:
                    raise CellError(at * height + error.position, str(error)) from error
        dtype = np.result_type(*(type.to_pandas_dtype() for type in {part.type for part in parts}))
        type, matrix = pa.from_numpy_dtype(dtype), np.empty((height, len(parts)), dtype)
        parts = [part if part.type == type else part.cast(type, safe=False) for part in parts]
        tiles = pa.table(parts, [""] * len(parts)).to_batches(_TILE)

        def turn(pair: tuple[pa.RecordBatch, int]) -> None:
            tile, end = pair  # Arrow's own turning takes three times as long.
            matrix[end - len(tile) : end] = tile.to_tensor(row_major=False).to_numpy()

        list(in_parallel(turn, zip(tiles, accumulate(map(len, tiles)), strict=True)))
        return matrix

    def of(self, cells: ArrowArray) -> Array:
        if is_string(cells.type):
            return self._written(cells)
        if pa.types.is_decimal(cells.type) or pa.types.is_null(cells.type):
            cells = cells.cast(pa.float64())
        if not is_number(cells.type):
            raise CellError(0, f"expected numbers, not {cells.type}")
        return to_numbers(cells)

    @property
    def plain(self) -> bool:
        """Whether a cell that parses as it stands is right."""
        return self.mark == "." or (self.trusted and not self.mark)

    def _written(self, cells: ArrowArray) -> Array:
        """The one reading that fits every cell: 1,234 alone has two, but beside 0,5 it has one."""
        if self.plain and (numbers := parsed(cells)) is not None:
            return numbers
        cells, marks = pc.utf8_trim_whitespace(cells), self.mark or ".,"
        if self.plain and (numbers := parsed(cells)) is not None:
            return numbers
        readings = {mark: found for mark in marks if (found := _read(cells, mark)) is not None}
        if not readings:
            at = max(_first_unreadable(cells, mark) for mark in marks)
            if not (cell := cells[at].as_py()):
                raise CellError(at, "the cell is empty")
            fits = any(_read(cells[at : at + 1], mark) is not None for mark in ".,")
            cause = "has another decimal mark than the rest" if fits else "is not a number"
            raise CellError(at, f"{quoted(cell)} {cause}")
        if len(readings) == 1:
            (self.mark,) = readings
        if mark := self.mark or self.usual:
            return readings[mark]
        point, comma = readings.values()
        for at in np.flatnonzero((point < comma) | (point > comma))[:1]:
            remedy = "name the decimal mark with --decimal . or --decimal ,"
            cause = f"may be {point[at]:g} or {comma[at]:g}; {remedy}"
            raise CellError(at, f"{quoted(cells[at].as_py())} {cause}")
        return point


def is_primitive(type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type) or pa.types.is_floating(type))


def is_number(type: pa.DataType) -> bool:
    return bool(is_primitive(type) or pa.types.is_boolean(type) or pa.types.is_decimal(type))


def _read(cells: ArrowArray, mark: str) -> Array | None:
    """The numbers, if this is their decimal mark. The other mark may set thousands apart."""
    if len(cells) > SAMPLE and _read(cells[:SAMPLE], mark) is None:
        return None
    other = ".,".replace(mark, "")
    if mark == "." or not pc.match_substring(cells, ".").true_count:
        plain = cells if mark == "." else pc.replace_substring(cells, ",", ".")
        if (numbers := parsed(plain)) is not None:
            return numbers
    spacer = f"[{other}{SPACERS}]"
    grouped = rf"^[-+−]?[1-9]\d{{0,2}}({spacer}\d{{3}})+([{mark}]\d*)?$"
    joined = pc.replace_substring_regex(cells, spacer, "")
    cells = pc.utf8_lower(pc.if_else(pc.match_substring_regex(cells, grouped), joined, cells))
    for written, meant in ((other, "?"), (mark, "."), ("true", "1"), ("false", "0"), ("−", "-")):
        cells = pc.replace_substring(cells, written, meant)
    return parsed(cells)


def _first_unreadable(cells: ArrowArray, mark: str) -> int:
    while len(cells) > 1:
        half = len(cells) // 2
        if _read(cells[:half], mark) is not None:
            return half + _first_unreadable(cells[half:], mark)
        cells = cells[:half]
    return 0


def parsed(cells: ArrowArray) -> Array | None:
    with suppress(pa.ArrowInvalid):
        if len(cells) <= SAMPLE:
            return to_numbers(cells.cast(pa.float64()))
        cells[:16].cast(pa.float64())  # A failing cast is slow, so try a few first.
        parts = in_parallel(lambda at: cells[at].cast(pa.float64()), blocks(len(cells), 1 << 17))
        return np.concatenate(list(map(to_numbers, parts)))
    return None
