"""Parquet and JSON Lines, whose columns have types."""

import re
from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator
from itertools import accumulate
from json import JSONDecodeError, loads

import pyarrow as pa

from manyclass_core.data.arrow import is_list
from manyclass_core.data.checks import check_columns, quoted
from manyclass_core.data.rows import Rows
from manyclass_core.data.source import Source, first_line
from manyclass_core.data.tables import Layout, arrow_errors
from manyclass_core.errors import InputError
from manyclass_core.process import ahead

_BATCH_VALUES = 1 << 22
_BATCH_ROWS = 1 << 16
_SAMPLE_ROWS = 1024
_SAMPLE_LINES = 256
_KEY = re.compile(rb'"[^"]*+"\s*+:')


def read_parquet(source: Source) -> Iterator[Rows]:
    from pyarrow.parquet import ParquetFile

    with arrow_errors("not a readable Parquet file"), source.open() as stream:
        file = ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        if (sample := next(file.iter_batches(_SAMPLE_ROWS), None)) is None:
            return
        layout = Layout(pa.Table.from_batches([sample]), source.options)
        values_a_row = 1 + sample.nbytes // (4 * len(sample))
        size = min(_BATCH_ROWS, 1 + _BATCH_VALUES // values_a_row)
        for batch in ahead(file.iter_batches(size, columns=layout.needed, use_threads=False)):
            batch.validate(full=True)
            yield layout.rows(pa.Table.from_batches([batch]))


def read_jsonl(source: Source) -> Iterator[Rows]:
    """Types come from the first lines, and only the needed keys are parsed after that.

    Arrow would make a column of every key, which for keys like ids costs rows squared.
    """
    layout = schema = None
    for line, block in source.line_blocks():
        if not (content := block.lstrip()):
            continue
        if layout is None:
            if content.startswith(b"["):
                raise InputError("holds a JSON array; JSON Lines has one object a line")
            count = _SAMPLE_LINES + block.count(b"\n", 0, len(block) - len(content))
            head = b"\n".join(block.split(b"\n", count)[:count])
            check_columns(len(set(_KEY.findall(head))))
            guessed = _json_table(head, line, None).schema
            sample = _json_table(head, line, _loosened(guessed, ()))
            layout = Layout(sample, source.options)
            schema = _loosened([guessed.field(name) for name in layout.needed], set(layout.numeric))
        if len(table := _json_table(block, line, schema)):
            yield layout.rows(table)


def _loosened(fields: Iterable[pa.Field], numeric: Container[str]) -> pa.Schema:
    """Undo Arrow's guesses: a date-like string stays text, and a number may have a fraction."""

    def loosen(type: pa.DataType, name: str) -> pa.DataType:
        if is_list(type):
            return pa.list_(loosen(type.value_type, name))
        if name in numeric and (pa.types.is_integer(type) or pa.types.is_null(type)):
            return pa.float64()
        return pa.string() if pa.types.is_timestamp(type) or pa.types.is_null(type) else type

    return pa.schema([(field.name, loosen(field.type, field.name)) for field in fields])


def _json_table(block: bytes, line: int, schema: pa.Schema | None) -> pa.Table:
    from pyarrow import json

    whole = json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    others = "infer" if schema is None else "ignore"
    parsing = json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=others)

    def parse(text: bytes) -> pa.Table | pa.ArrowException:
        try:
            return json.read_json(pa.BufferReader(text), whole, parsing)
        except pa.ArrowException as error:
            return error

    if isinstance(result := parse(block), pa.Table):
        return result
    # Arrow's messages do not say where a syntax error is.
    ends = list(accumulate(map(len, lines := block.splitlines(keepends=True))))
    at = bisect_left(ends, True, key=lambda end: isinstance(parse(block[:end]), Exception))
    cause = first_line(result).removeprefix("JSON parse error: ").partition(" in row ")[0]
    cause = _syntax_error(lines[min(at, len(lines) - 1)]) or cause
    raise InputError(f"line {line + at}: unusable JSON ({cause})") from result


def _syntax_error(line: bytes) -> str | None:
    """In Python's words, which are plainer than Arrow's."""
    constants: list[str] = []
    try:
        loads(line.rstrip(), parse_constant=constants.append)
    except JSONDecodeError as error:
        return f"{error.msg} at character {error.pos + 1} of {quoted(error.doc)}"
    except ValueError, RecursionError:
        return None
    return f"{constants[0]} is not a finite number" if constants else None
