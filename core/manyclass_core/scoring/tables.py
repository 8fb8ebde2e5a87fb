"""Writes a table of named columns as CSV, JSON lines or Parquet."""

from collections.abc import Mapping
from itertools import chain
from os import PathLike
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from manyclass_core.data import arrow
from manyclass_core.data.arrow import ArrowArray
from manyclass_core.data.ragged import Strings
from manyclass_core.errors import InputError
from manyclass_core.io.replacing import replacing
from manyclass_core.numerics.arrays import Array
from manyclass_core.scoring.cells import csv_cells, joined, json_strings, write_lines

# Text is an array of objects. NaN is an empty cell.
type Table = Mapping[str, Array]


def table_format(path: str | PathLike[str]) -> str:
    if (suffix := Path(path).suffix.lower()) not in (".csv", ".jsonl", ".parquet"):
        raise InputError(f"cannot write {path}: a table is a .csv, .jsonl or .parquet file")
    return suffix[1:]


def write_table(table: Table, path: str | PathLike[str]) -> None:
    format, columns = table_format(path), [_column(values) for values in table.values()]
    with replacing(Path(path)) as draft, draft.open("wb") as file:
        if format == "parquet":
            from pyarrow import parquet

            parquet.write_table(pa.Table.from_arrays(columns, list(table)), file)
        elif format == "csv":
            file.write(",".join(table).encode() + b"\n")
            cells = ([",", _spelt(own, format)] for own in columns)
            write_lines(joined(*[*chain(*cells)][1:], "\n"), file)
        else:
            pairs = zip(table, columns, strict=True)
            fields = ([", ", f'"{name}": ', _spelt(own, format)] for name, own in pairs)
            write_lines(joined("{", *[*chain(*fields)][1:], "}\n"), file)


def records(table: Table) -> list[dict[str, object]]:
    rows = zip(*(values.tolist() for values in table.values()), strict=True)
    return [dict(zip(table, row, strict=True)) for row in rows]


def _column(values: Array) -> ArrowArray:
    if values.dtype == object:
        return arrow.from_strings(Strings.of(values))
    numbers = arrow.from_numbers(values)
    return pc.if_else(pc.is_nan(numbers), pa.nulls(1, numbers.type)[0], numbers)


def _spelt(column: ArrowArray, format: str) -> ArrowArray:
    if arrow.is_string(column.type):
        return csv_cells(column) if format == "csv" else json_strings(column)
    missing = arrow.scalar("" if format == "csv" else "null")
    return pc.coalesce(column.cast(pa.large_string()), missing)
