"""CSV and TSV, parsed by Arrow. Every cell is read as a string, so that labels stay as typed."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from manyclass_core.data.checks import quoted
from manyclass_core.data.csv_header import Header, find_header
from manyclass_core.data.rows import Rows
from manyclass_core.data.source import LONGEST_LINE, Source
from manyclass_core.data.tables import Layout, arrow_errors
from manyclass_core.errors import InputError

_QUOTED = rb'"(?:[^"]++|"")*+"'


def read_csv(source: Source) -> Iterator[Rows]:
    blocks = source.line_blocks()
    _, first = next(blocks, (1, b""))
    if not first.strip():
        return
    header = find_header(first, source.options)
    body = first.split(b"\n", header.lines)[-1]
    layout = None
    for line, block in _whole_records(chain([(header.lines + 1, body)], blocks), header):
        with arrow_errors(f"from line {line} on"):
            table = _without_empty_rows(_parse(block, line, header))
        if len(table):
            layout = layout or Layout(table, source.options, untyped=True)
            rows = layout.rows(table)
            yield rows if header.named else replace(rows, columns=())


def _whole_records(
    blocks: Iterable[tuple[int, bytes]], header: Header
) -> Iterator[tuple[int, bytes]]:
    """Blocks that end outside quotes. Arrow would let a stray quote swallow the rows after it."""
    edge = re.escape(header.delimiter.encode()) + rb"\n"
    # A quote either opens a cell, and must then also close it, or stands inside a plain cell.
    sound = re.compile(
        rb'(?:[^"]*+(?:(?<![^%b])%b *(?=[%b])|(?<=[^%b])"))*+[^"]*+' % (edge, _QUOTED, edge, edge)
    )
    padding = re.compile(rb"((?<![^%b ])%b)|(?<=[%b]) +" % (edge, _QUOTED, edge))
    held, first = b"", 0
    for line, block in blocks:
        first, block = first if held else line, held + block
        if header.quoting and b'"' in block:
            block = padding.sub(rb"\1", block) if header.spaced else block
            end = sound.match(block).end()  # type: ignore[union-attr]
            if end < len(block):
                held, opened = block, first + block.count(b"\n", 0, end)
                if len(held) > LONGEST_LINE or re.compile(_QUOTED).match(block, end):
                    break
                continue
        held = b""
        yield first, block
    if held:
        raise InputError(f"line {opened}: a quote opens a cell but does not close it")


def _parse(block: bytes, line: int, header: Header) -> pa.Table:
    ragged = []

    def on_ragged(row: arrow_csv.InvalidRow) -> str:
        if row.text.replace(header.delimiter, "").strip():
            ragged.append(row)
        return "error" if ragged else "skip"

    places = [str(place) for place in range(len(header.names))]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(b"\n" + block),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(block) + 2, column_names=places
            ),
            arrow_csv.ParseOptions(
                delimiter=header.delimiter,
                quote_char=header.quoting and '"',
                newlines_in_values=True,
                invalid_row_handler=on_ragged,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(places, pa.string())
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        text, found = ragged[0].text, ragged[0].actual_columns
        line += (b"\n" + block).partition(f"\n{text}\n".encode())[0].count(b"\n")
        cause = f"{found} cells where the header has {len(places)}"
        raise InputError(f"line {line}: {cause}, in {quoted(text)}") from error
    return table.rename_columns(header.names)


def _without_empty_rows(table: pa.Table) -> pa.Table:
    """Rows of bare delimiters, as spreadsheets leave. A lone empty cell is a row's empty text."""
    if table.num_columns == 1:
        return table
    filled = None
    for column in table.itercolumns():
        here = pc.binary_length(pc.utf8_trim_whitespace(column)).cast(pa.bool_())
        filled = here if filled is None else pc.or_(filled, here)
        if pc.all(filled).as_py():
            return table
    return table.filter(filled)
