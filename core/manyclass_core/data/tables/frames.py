"""Arrow tables from Python's data frames and records."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from manyclass_core.data import arrow
from manyclass_core.data.checks import check_columns, is_missing, refusing
from manyclass_core.data.images import content_of_image
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.ragged import Strings
from manyclass_core.data.rows import Rows
from manyclass_core.data.tables.layout import Layout
from manyclass_core.errors import InputError

_UNCONVERTED = pa.ArrowException, ValueError, TypeError, OverflowError


def frame_rows(frame: Any, options: ReadOptions) -> Rows:
    """From a list of dicts, or a table of pandas, Hugging Face or any library that speaks Arrow."""
    with refusing("not a usable data frame", *_UNCONVERTED):
        if isinstance(frame, list):
            keys = dict.fromkeys(key for record in frame for key in record)
            wanted = {part for name in options.columns for part in (name, name.partition(".")[0])}
            table = table_of(frame, [key for key in keys if key in wanted] or keys)
        elif hasattr(frame, "iloc"):
            columns = [_column_of(column) for _, column in frame.items()]
            table = pa.Table.from_arrays(columns, list(map(str, frame.columns)))
        elif hasattr(frame, "with_format"):
            table = frame.with_format("arrow")[:]
        else:
            table = pa.table(frame)
    if not len(table):
        raise InputError("there are no rows")
    return Layout(table, options, {}).rows(table)


def table_of(records: Sequence[Mapping[str, Any]], names: Iterable[str]) -> pa.Table:
    check_columns(len(names := list(names)))
    return pa.Table.from_arrays([_column_of([r.get(n) for r in records]) for n in names], names)


def _column_of(values: Any) -> arrow.ArrowArray:
    """Values of no one type are spelled out, exactly, and read as a CSV file's cells would be."""
    try:
        return pa.array(values, from_pandas=True)
    except _UNCONVERTED:
        if any(hasattr(value, "getexif") for value in values):
            return pa.array([content_of_image(value, None) for value in values], pa.large_binary())
        return arrow.from_strings(Strings.of(map(_spelt, values)))


def _spelt(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | set | frozenset):
        return json.dumps(list(value), default=_spelt)
    return "" if is_missing(value) else str(value)
