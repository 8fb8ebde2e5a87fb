"""CSV and TSV, parsed by Arrow. Only numbers are converted, so that labels stay as typed."""

import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from manyclass_core.data import arrow
from manyclass_core.data.checks import quoted, refusing
from manyclass_core.data.ragged import Strings
from manyclass_core.data.readers.csv_header import Header, find_header
from manyclass_core.data.readers.formats import holds_bare_vectors
from manyclass_core.data.readers.source import LONGEST_LINE, Source
from manyclass_core.data.rows import Rows
from manyclass_core.data.tables.contents import split_vectors
from manyclass_core.data.tables.layout import Layout
from manyclass_core.data.tables.names import numbered
from manyclass_core.data.threads import in_parallel
from manyclass_core.errors import InputError

_QUOTED = rb'"(?:[^"]++|"")*+"'
_TOTAL = re.compile(r"(?i)\s*(grand )?(totals?|sum)\W*")
_SAMPLE_BYTES = 1 << 18
_BLANKS = " \t\xa0\ufeff"

Block = tuple[int, bytes, bool]  # Its first line, whole records, and whether quotes enclose cells.


def read_csv(source: Source) -> Iterator[Rows]:
    lines = source.line_blocks()
    if bare := source.options.kind != "text" and holds_bare_vectors(source):
        lines = ((line, _tabbed(block)) for line, block in lines)
    if (first := next((pair for pair in lines if not pair[1].isspace()), None)) is None:
        return
    if bare:
        header = Header("\t", numbered(first[1].lstrip().partition(b"\n")[0].count(b"\t") + 1), 0)
    else:
        header = find_header(source.head, source.options)
    blocks = _whole_records(_below(header, chain([first], lines)), header)
    for block in blocks:
        if len(last := _table(block, header)):
            break
    else:
        return
    layout = Layout(last, source.options, source.keys, header.delimiter)
    parsed = in_parallel(lambda block: _table(block, header, layout.plain), chain([block], blocks))
    sums, numbers = np.zeros(1), np.zeros((0, 1))
    for rows in layout.read((last := table for table in parsed if len(table)), source.batch_bytes):
        yield rows
        if isinstance(rows.features, np.ndarray):
            sums, numbers = sums + numbers.sum(axis=0), rows.features
    cells = (column[-1] for column in last.itercolumns() if arrow.is_string(column.type))
    named = numbers[-1:].any() and any(_TOTAL.fullmatch(str(cell)) for cell in cells)
    if named and np.allclose(2 * numbers[-1], sums + numbers.sum(axis=0), rtol=1e-3):
        raise InputError("the last row holds the totals of the others; remove it")


def _below(header: Header, blocks: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    """The first few rows come apart, since they are read as strings to choose the layout by."""
    for line, block in blocks:
        if (above := header.lines + 1 - line) < 0:
            yield line, block
        elif skipped := re.match(rb"(?:.*\n){%d}" % above, block):
            start = skipped.end()
            cut = block.find(b"\n", start + _SAMPLE_BYTES) + 1 or len(block)
            yield line + above, block[start:cut]
            yield line + block.count(b"\n", 0, cut), block[cut:]


def _tabbed(block: bytes) -> bytes:
    vectors = split_vectors(arrow.lines(re.sub(rb"#.*", b"", block)).cast(pa.string()))
    lines = pc.binary_join(vectors, arrow.scalar("\t").cast(pa.string()))
    return "\n".join([*lines.to_pylist(), ""]).encode()


def _whole_records(blocks: Iterable[tuple[int, bytes]], header: Header) -> Iterator[Block]:
    """Blocks that end outside quotes. Left alone, Arrow lets a stray quote swallow later rows."""
    edge = re.escape(header.delimiter.encode()) + rb"\n"
    # A quote either opens a cell, and must then also close it, or stands inside a plain cell.
    enclosing, inner = rb"(?<![^%b])%b *(?=[%b])" % (edge, _QUOTED, edge), rb'(?<=[^%b])"' % edge
    sound = re.compile(rb'(?:[^"]*+(?:%b|%b))*+[^"]*+' % (enclosing, inner))
    padding = re.compile(rb"((?<![^%b ])%b)|(?<=[%b]) +" % (edge, _QUOTED, edge))
    escaping = re.compile(rb'(?s)(?<![^%b])"(?:[^"\\]++|\\.)*+"(?=[%b])' % (edge, edge))
    held, first = b"", 0
    for line, more in chain((pair for pair in blocks if pair[1]), [(0, b"")]):
        first, block, held = first if held else line, held + more, b""
        if b'"' not in block:
            yield first, block, False
            continue
        block = padding.sub(rb"\1", block) if header.spaced else block
        neat = _neatly_quoted(block, header)
        end = len(block) if neat else next(sound.finditer(block)).end()
        doubled = escaping.sub(_doubled, block) if not neat and b'\\"' in block else None
        if end == len(block) and not (doubled and _neatly_quoted(doubled, header)):
            yield first, block, True
        elif doubled and sound.fullmatch(doubled):
            yield first, doubled, True
        elif more and len(block) < LONGEST_LINE and not re.compile(_QUOTED).match(block, end):
            held = block
        elif header.delimiter == "\t":  # Many programs write a TSV with no quoting.
            yield first, block, False
        else:
            first += block.count(b"\n", 0, end)
            raise InputError(f"line {first}: a quote opens a cell but does not close it")


def _doubled(cell: re.Match[bytes]) -> bytes:
    """Spark and R put a backslash before a quote, where others double it."""
    return re.sub(rb'\\(")|\\(\\)', rb"\1\1\2", cell[0])


def _neatly_quoted(block: bytes, header: Header) -> bool:
    """Whether quotes come in pairs that hug their cells, as CSV writers leave them. It is quick."""
    content = np.frombuffer(block, np.uint8)
    quotes = np.flatnonzero(content == ord('"'))
    edges = f'"\n{header.delimiter}'.encode()
    quotes[::2] -= 1  # Place −1 holds a newline.
    quotes[1::2] += 1
    return len(quotes) % 2 == 0 and not content.take(quotes).tobytes().translate(None, edges)


def _table(block: Block, header: Header, numeric: Container[str] = ()) -> pa.Table:
    if numeric:
        with suppress(InputError):  # The layout reads numbers that Arrow cannot, or says why not.
            return _data_rows(_parse(*block, header, numeric))
    return _data_rows(_parse(*block, header, ()))


def _parse(
    line: int, block: bytes, quoting: bool, header: Header, numeric: Container[str]
) -> pa.Table:
    ragged = []

    def on_ragged(row: arrow_csv.InvalidRow) -> str:
        if row.text.replace(header.delimiter, "").strip():
            ragged.append(row)
        return "error" if ragged else "skip"

    types = {
        str(place): pa.float64() if name in numeric else pa.large_string()
        for place, name in enumerate(header.names)
    }
    # Arrow refuses an empty file, and leaves an empty line out.
    block = block or b"\n"
    # Numbers convert sooner from the cache. A line too long for that is read again as strings.
    size = 1 << 20 if numeric and not quoting else len(block)
    reading = arrow_csv.ReadOptions(use_threads=False, block_size=size)
    reading.column_names = list(types)
    parsing = arrow_csv.ParseOptions(
        delimiter=header.delimiter, quote_char=quoting and '"', invalid_row_handler=on_ragged
    )
    converting = arrow_csv.ConvertOptions(check_utf8=False, column_types=types, null_values=[])
    with refusing(f"from line {line} on", pa.ArrowException):
        try:
            table = arrow_csv.read_csv(pa.BufferReader(block), reading, parsing, converting)
        except pa.ArrowInvalid as error:
            if not ragged:
                raise
            text, found = ragged[0].text, ragged[0].actual_columns
            line += (b"\n" + block).partition(f"\n{text}\n".encode())[0].count(b"\n")
            cause = f"{found} cells where the header has {len(types)}"
            raise InputError(f"line {line}: {cause}, in {quoted(text)}") from error
    return table.rename_columns(header.names)


def _data_rows(table: pa.Table) -> pa.Table:
    """Less the rows of bare delimiters that spreadsheets leave, and the headers that `cat` does.

    In a table of one column, either could be a row's text.
    """
    if table.num_columns == 1 or not len(table):
        return table
    names = [name.lower() for name in table.column_names]
    no_data = arrow.from_strings(Strings.of(["", *names]))
    lower = pc.ascii_lower if "".join(names).isascii() else pc.utf8_lower  # It is far quicker.
    suspects, cells = np.arange(len(table)), table
    # Strings first, since they need no cast and nearly always end the search.
    for place in np.argsort([arrow.is_string(type) for type in table.schema.types])[::-1].tolist():
        column = lower(pc.utf8_trim(cells.column(place).cast(pa.large_string()), _BLANKS))
        if not (among := arrow.plain(pc.is_in(column, no_data))).true_count:
            return table
        suspects, cells = suspects[arrow.to_numbers(among) > 0], cells.filter(among)
    kept = np.ones(len(table), np.bool_)
    for at, *row in zip(suspects, *(c.to_pylist() for c in cells.itercolumns()), strict=True):
        row = [c.strip(_BLANKS).lower() if isinstance(c, str) else f"{c:g}" for c in row]
        if row != names and sorted(row) == sorted(names):
            raise InputError("a second header has the columns in another order; join them by name")
        kept[at] = any(row) and row != names
    return table.filter(arrow.from_numbers(kept))
