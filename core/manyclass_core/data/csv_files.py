"""CSV and TSV, parsed by Arrow. Every cell is read as a string, so that labels stay as typed."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from manyclass_core.arrays import Array
from manyclass_core.data.checks import quoted
from manyclass_core.data.csv_header import Header, find_header
from manyclass_core.data.rows import Rows
from manyclass_core.data.source import LONGEST_LINE, Source
from manyclass_core.data.tables import Layout, arrow_errors
from manyclass_core.errors import InputError

_QUOTED = rb'"(?:[^"]++|"")*+"'
_TOTAL = re.compile(r"(?i)\s*(grand )?(totals?|sum)\W*")


def read_csv(source: Source) -> Iterator[Rows]:
    blocks = source.line_blocks()
    _, first = next(blocks, (1, b""))
    if not first.strip():
        return
    header = find_header(first, source.options)
    body = header.lines + 1, first.split(b"\n", header.lines)[-1]
    layout, sums, ends_in_totals = None, np.zeros(1), False
    for line, block, quoting in _whole_records(chain([body], blocks), header):
        with arrow_errors(f"from line {line} on"):
            table = _without_empty_rows(_parse(block, line, header, quoting))
        if not len(table):
            continue
        layout = layout or Layout(table, source.options, untyped=True)
        rows = layout.rows(table)
        yield rows if header.named else replace(rows, columns=())
        if isinstance(rows.features, np.ndarray):
            sums = sums + rows.features.sum(axis=0)
            ends_in_totals = _totals(rows.features[-1], sums, table)
    if ends_in_totals:
        raise InputError("the last row holds the totals of the others; remove it")


def _totals(last: Array, sums: Array, table: pa.Table) -> bool:
    if not (last.any() and np.allclose(2 * last, sums, rtol=1e-3)):
        return False
    return any(_TOTAL.fullmatch(column[-1].as_py()) for column in table.itercolumns())


def _whole_records(
    blocks: Iterable[tuple[int, bytes]], header: Header
) -> Iterator[tuple[int, bytes, bool]]:
    """Blocks that end outside quotes, with their first line and whether quotes enclose cells.

    Left to itself, Arrow lets a stray quote swallow the rows after it.
    """
    edge = re.escape(header.delimiter.encode()) + rb"\n"
    # A quote either opens a cell, and must then also close it, or stands inside a plain cell.
    enclosing, inner = rb"(?<![^%b])%b *(?=[%b])" % (edge, _QUOTED, edge), rb'(?<=[^%b])"' % edge
    sound = re.compile(rb'(?:[^"]*+(?:%b|%b))*+[^"]*+' % (enclosing, inner))
    padding = re.compile(rb"((?<![^%b ])%b)|(?<=[%b]) +" % (edge, _QUOTED, edge))
    held, first = b"", 0
    for line, more in chain(blocks, [(0, b"")]):
        first, block, held = first if held else line, held + more, b""
        if b'"' not in block:
            yield first, block, False
            continue
        block = padding.sub(rb"\1", block) if header.spaced else block
        if (end := next(sound.finditer(block)).end()) == len(block):
            yield first, block, True
        elif more and len(block) < LONGEST_LINE and not re.compile(_QUOTED).match(block, end):
            held = block
        elif header.delimiter == "\t":  # Many programs write a TSV with no quoting.
            yield first, block, False
        else:
            first += block.count(b"\n", 0, end)
            raise InputError(f"line {first}: a quote opens a cell but does not close it")


def _parse(block: bytes, line: int, header: Header, quoting: bool) -> pa.Table:
    ragged = []

    def on_ragged(row: arrow_csv.InvalidRow) -> str:
        if row.text.replace(header.delimiter, "").strip():
            ragged.append(row)
        return "error" if ragged else "skip"

    block = b"\n" + block  # Arrow refuses an empty file.
    places = [str(place) for place in range(len(header.names))]
    reading = arrow_csv.ReadOptions(use_threads=False, block_size=len(block), column_names=places)
    parsing = arrow_csv.ParseOptions(
        delimiter=header.delimiter,
        quote_char=quoting and '"',
        newlines_in_values=quoting,
        invalid_row_handler=on_ragged,
    )
    strings = arrow_csv.ConvertOptions(
        check_utf8=False, column_types=dict.fromkeys(places, pa.string())
    )
    try:
        table = arrow_csv.read_csv(pa.BufferReader(block), reading, parsing, strings)
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        text, found = ragged[0].text, ragged[0].actual_columns
        line += block.partition(f"\n{text}\n".encode())[0].count(b"\n")
        cause = f"{found} cells where the header has {len(places)}"
        raise InputError(f"line {line}: {cause}, in {quoted(text)}") from error
    return table.rename_columns(header.names)


def _without_empty_rows(table: pa.Table) -> pa.Table:
    """Rows of bare delimiters, as spreadsheets leave. A lone empty cell is a row's empty text."""
    if table.num_columns == 1 or not len(table):
        return table
    filled = None
    for column in table.itercolumns():
        here = pc.binary_length(pc.utf8_trim_whitespace(column)).cast(pa.bool_())
        filled = here if filled is None else pc.or_(filled, here)
        if pc.all(filled).as_py():
            return table
    return table.filter(filled)
