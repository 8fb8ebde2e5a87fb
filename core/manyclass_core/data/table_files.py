"""Parquet and JSON Lines, whose columns have types."""

import re
from bisect import bisect_left
from collections.abc import Iterator

import pyarrow as pa

from manyclass_core.data.rows import Rows
from manyclass_core.data.source import Source, first_line
from manyclass_core.data.tables import Layout, arrow_errors
from manyclass_core.errors import InputError

_BATCH_VALUES = 1 << 22
_BATCH_ROWS = 1 << 16
_SAMPLE_ROWS = 1024


def read_parquet(source: Source) -> Iterator[Rows]:
    from pyarrow.parquet import ParquetFile

    with arrow_errors("not a readable Parquet file"), source.open() as stream:
        file = ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        if (sample := next(file.iter_batches(_SAMPLE_ROWS), None)) is None:
            return
        layout = Layout(pa.Table.from_batches([sample]), source.options)
        values_a_row = 1 + sample.nbytes // (4 * len(sample))
        size = min(_BATCH_ROWS, 1 + _BATCH_VALUES // values_a_row)
        for batch in file.iter_batches(size, columns=layout.needed, use_threads=False):
            batch.validate(full=True)
            yield layout.rows(pa.Table.from_batches([batch]))


def read_jsonl(source: Source) -> Iterator[Rows]:
    layout = None
    for line, block in source.line_blocks():
        if line == 1 and block.lstrip().startswith(b"["):
            raise InputError("holds a JSON array; JSON Lines has one object a line")
        try:
            table = _json_table(block)
        except pa.ArrowException as error:
            cause = first_line(error).removeprefix("JSON parse error: ").partition(" in row ")[0]
            raise InputError(
                f"line {line + _first_bad_line(block)}: unusable JSON ({cause})"
            ) from error
        if len(table):
            layout = layout or Layout(table, source.options)
            yield layout.rows(table)


def _first_bad_line(block: bytes) -> int:
    """How many lines parse together. Arrow's messages do not say where a syntax error is."""
    lines = block.splitlines(keepends=True)

    def fails(last: int) -> bool:
        try:
            _json_table(b"".join(lines[: last + 1]))
        except pa.ArrowException:
            return True
        return False

    return bisect_left(range(len(lines)), True, key=fails)


def _json_table(block: bytes) -> pa.Table:
    from pyarrow import json

    def parse(fields: list[pa.Field]) -> pa.Table:
        whole = json.ReadOptions(use_threads=False, block_size=len(block) + 1)
        types = json.ParseOptions(explicit_schema=pa.schema(fields))
        return json.read_json(pa.BufferReader(block), whole, types)

    table = parse([])
    # A string that looks like a date would come back spelt differently.
    dates = [
        field for field in table.schema if re.search("^(list<item: )?timestamp", str(field.type))
    ]
    if not dates:
        return table
    as_text = [
        field.with_type(pa.list_(pa.string()) if field.type.num_fields else pa.string())
        for field in dates
    ]
    return parse(as_text).select(table.column_names)
