"""Where a CSV file's table begins, and in which dialect. DuckDB does the sniffing.

DuckDB's own choice of header is not used: it takes good rows above a ragged one for a title.
"""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from manyclass_core.data.checks import quoted
from manyclass_core.data.options import ReadOptions
from manyclass_core.errors import InputError

_LINES_ABOVE_HEADER = 50
_SNIFFED_BYTES = 1 << 16
_MOST_SNIFFED = 1 << 19  # DuckDB's time grows faster than the length of a line.
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Header:
    delimiter: str
    names: list[str]
    lines: int  # above the data
    spaced: bool = False  # a space follows each delimiter
    named: bool = True  # by the file; otherwise the names are column1, column2 and so on

    @classmethod
    def unnamed(cls, delimiter: str, width: int, lines: int = 0) -> Self:
        return cls(delimiter, [f"column{place + 1}" for place in range(width)], lines, named=False)


def find_header(block: bytes, options: ReadOptions) -> Header:
    top = [line.decode() for line in block.split(b"\n", _LINES_ABOVE_HEADER)[:-1]]
    wanted = options.known_names
    if plain := _naming(wanted, top[:1], ","):
        return plain
    sniffed = _between_numbers(top[0]) or _sniff_delimiter(block)
    # A title can mislead the sniffer in a short file. A known column's name cannot.
    for delimiter in (sniffed, *_DELIMITERS):
        if header := _naming(wanted, top, delimiter):
            return header
    header = _first_full_line(top, sniffed)
    if options.kind == "text" and not options.columns and len(header.names) == 1:
        remedy = "if a header, name it with --text; if a row, use --format fasttext"
        raise InputError(f"{quoted(header.names[0])} could be a header or a row; {remedy}")
    return header


def _between_numbers(line: str) -> str | None:
    """The delimiter of a line of nothing but numbers, which may have decimal commas."""
    delimiter = next((mark for mark in reversed(_DELIMITERS) if mark in line), None)
    return delimiter if delimiter and all(map(_NUMBER.fullmatch, _cells(line, delimiter))) else None


def _naming(wanted: set[str], top: list[str], delimiter: str) -> Header | None:
    """The first line that names a wanted column and is not just one of several full rows."""
    above = 0
    for number, line in enumerate(top, 1):
        names = _cells(line, delimiter)
        filled = sum(map(bool, names))
        if filled > above and wanted & {name.casefold() for name in names}:
            if len(names) == 1:
                return Header(_NO_DELIMITER, names, number)
            spaced = line.count(f"{delimiter} ") == len(names) - 1
            return Header(delimiter, names, number, spaced)
        above = 0 if line.startswith("#") else filled
    return None


def _first_full_line(top: list[str], delimiter: str) -> Header:
    """With no name to look for, that line is the header unless it is mostly numbers."""
    rows = [_cells(line, delimiter) for line in top]
    filled = [sum(map(bool, cells)) for cells in rows]
    usual = sorted(filled)[len(filled) // 2]
    # pandas leaves the name of its index empty.
    above = next(at for at, count in enumerate(filled) if count >= max(usual - 1, min(usual, 2)))
    names = rows[above] or [""]
    numbers = [name for name in names if _NUMBER.fullmatch(name)]
    if 2 * len(numbers) < len(names):
        return Header(delimiter, names, above + 1)
    alone = not any(filled[above + 1 :])
    if alone or numbers != [str(place) for place in range(len(numbers))]:
        return Header.unnamed(delimiter, len(names), above)
    if len(numbers) < 4:
        raise InputError(f"line {above + 1} could be a header or data; give the columns names")
    return Header(delimiter, names, above + 1)  # pandas names columns 0, 1, 2 and so on.


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader(io.StringIO(line), delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # A cell too long to be a name.
        return [line]
    return [cell.strip() for cell in cells]


def _sniff_delimiter(block: bytes) -> str:
    import duckdb

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    query = """SELECT Delimiter FROM sniff_csv(
        ?, all_varchar = true, ignore_errors = true, comment = '', max_line_size = ?)"""
    three_lines = sum(map(len, block.split(b"\n", 3)[:3]))
    head = block[: block.find(b"\n", max(_SNIFFED_BYTES, three_lines)) + 1 or None][:_MOST_SNIFFED]
    with TemporaryDirectory() as folder, duckdb.connect(config={**offline, "threads": 1}) as db:
        (path := Path(folder, "head.csv")).write_bytes(head)
        try:
            ((delimiter,),) = db.execute(query, [str(path), len(head) + 1]).fetchall()
        except duckdb.Error as error:
            raise InputError("cannot tell how its cells are separated") from error
    return str(delimiter)
