"""CSV and TSV, parsed by Arrow. Every cell is read as a string, so that labels stay as typed."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from manyclass_core.data.arrow import ArrowArray, scalar
from manyclass_core.data.checks import check_columns, quoted
from manyclass_core.data.csv_header import Header, find_header
from manyclass_core.data.rows import Rows
from manyclass_core.data.source import LONGEST_LINE, Source, bare_cells
from manyclass_core.data.tables import Layout, arrow_errors
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array
from manyclass_core.process import ahead

_QUOTED = rb'"(?:[^"]++|"")*+"'
_TOTAL = re.compile(r"(?i)\s*(grand )?(totals?|sum)\W*")


def read_csv(source: Source) -> Iterator[Rows]:
    blocks, options = source.line_blocks(), source.options
    if bare := source.holds_bare_numbers():
        blocks = ((line, _tabbed(block)) for line, block in blocks)
    _, first = next(blocks, (1, b""))
    if not first.strip():
        return
    if bare:
        header = Header.unnamed("\t", first.lstrip().partition(b"\n")[0].count(b"\t") + 1)
    else:
        header = find_header(first, options)
    check_columns(len(header.names))
    if not (header.named or options.labelled or set(options.columns) & set(header.names)):
        options = replace(options, columns=())  # Like an array, it is taken in the model's order.
    body = header.lines + 1, first.split(b"\n", header.lines)[-1]
    layout, sums, ends_in_totals = None, np.zeros(1), False
    for table in ahead(_tables(chain([body], blocks), header)):
        layout = layout or Layout(table, options, header.delimiter)
        rows = layout.rows(table)
        yield rows if header.named else replace(rows, columns=())
        if isinstance(rows.features, np.ndarray):
            sums = sums + rows.features.sum(axis=0)
            ends_in_totals = _totals(rows.features[-1], sums, table)
    if ends_in_totals:
        raise InputError("the last row holds the totals of the others; remove it")


def _tables(blocks: Iterable[tuple[int, bytes]], header: Header) -> Iterator[pa.Table]:
    for line, block, quoting in _whole_records(blocks, header):
        with arrow_errors(f"from line {line} on"):
            table = _data_rows(_parse(block, line, header, quoting))
        if len(table):
            yield table


def _tabbed(block: bytes) -> bytes:
    return "\n".join("\t".join(bare_cells(line)) for line in block.decode().split("\n")).encode()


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
        if _neatly_quoted(block, header) or (end := next(sound.finditer(block)).end()) == len(
            block
        ):
            yield first, block, True
        elif more and len(block) < LONGEST_LINE and not re.compile(_QUOTED).match(block, end):
            held = block
        elif header.delimiter == "\t":  # Many programs write a TSV with no quoting.
            yield first, block, False
        else:
            first += block.count(b"\n", 0, end)
            raise InputError(f"line {first}: a quote opens a cell but does not close it")


def _neatly_quoted(block: bytes, header: Header) -> bool:
    """Whether quotes come in pairs that hug their cells, as CSV writers leave them. It is quick."""
    content = np.frombuffer(block, np.uint8)
    quotes = np.flatnonzero(content == ord('"'))
    outside = np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])  # Place −1 holds a newline.
    edges = list(f'"\n{header.delimiter}'.encode())
    return len(quotes) % 2 == 0 and bool(np.isin(content[outside], edges).all())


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


def _data_rows(table: pa.Table) -> pa.Table:
    """Less the rows of bare delimiters that spreadsheets leave, and the headers that `cat` does.

    In a table of one column, either could be a row's text.
    """
    if table.num_columns == 1:
        return table
    return _unless_every_cell(_unless_every_cell(table, lambda name: ""), lambda name: name)


def _unless_every_cell(table: pa.Table, unwanted: Callable[[str], str]) -> pa.Table:
    kept: ArrowArray = None
    for name, column in zip(table.column_names, table.itercolumns(), strict=True):
        here = pc.not_equal(pc.utf8_trim(column, " \t\xa0\ufeff"), scalar(unwanted(name)))
        kept = here if kept is None else pc.or_(kept, here)
        if pc.all(kept).as_py():
            return table
    return table.filter(kept)
