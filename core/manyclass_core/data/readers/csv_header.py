"""Where a CSV file's table begins, and what sets its cells apart.

Each delimiter offers a header, and the one that best fits the lines below it wins. Libraries'
sniffers are not used: they take the good rows above a ragged one for a title.
"""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from manyclass_core.data.checks import check_columns, quoted
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.tables.names import numbered
from manyclass_core.errors import InputError

_LINES_ABOVE_HEADER = 50
_DELIMITERS = " ,|;\t"  # Later ones are rarer within cells, so they win a tie.
_NO_DELIMITER = "\x1f"
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Header:
    delimiter: str
    names: list[str]
    lines: int  # above the data
    spaced: bool = False  # a space follows each delimiter


def find_header(head: str, options: ReadOptions) -> Header:
    known = set() if options.no_header else options.known_names
    marks = _DELIMITERS[0 if options.labels_only and options.choice("no_header") else 1 :]
    marks = "".join(mark for mark in marks if mark in head or mark == "\t")
    offers = [offer for mark in marks for offer in _offers(head, mark, known, options)]
    # Joined files may repeat the header with another delimiter. The rows above it are no title.
    alike = [offer for offer in offers if offer[2] == max(offers)[2]]
    (named, *_), delimiter, names, above, through = max(alike, key=lambda o: (-o[3], o[0]))
    check_columns(len(names))
    delimiter = delimiter if len(names) > 1 else _NO_DELIMITER
    line = head.split("\n", through)[through - 1]
    spaced = delimiter != " " and len(names) > 1 and line.count(f"{delimiter} ") == len(names) - 1
    if named or not (options.choice("no_header") or _is_data(names, above, head)):
        words = len(names) == 1 or any(name.count(" ") > 2 for name in names)
        if words and not (named or options.columns) and options.kind == "text":
            remedy = "if a header, name it with --text; if a row, use --no-header"
            raise InputError(f"{quoted(line)} could be a header or a row; {remedy}")
        return Header(delimiter, names, through, spaced)
    return Header(delimiter, numbered(len(names)), above, spaced)


def _offers(
    head: str, delimiter: str, known: set[str], options: ReadOptions
) -> Iterator[tuple[tuple[float, ...], str, list[str], int, int]]:
    """Lines that may be the header: a score, the cells, and the lines above and through it."""
    reader = csv.reader(io.StringIO(head), delimiter=delimiter, skipinitialspace=True)
    rows, ends = list[list[str]](), [0]
    with suppress(csv.Error):  # A cell too long to be a name.
        for cells in islice(reader, 2 * _LINES_ABOVE_HEADER + 2):
            rows.append([cell.strip() for cell in cells] or [""])
            ends.append(reader.line_num)
    rows, ends = rows or [head.partition("\n")[0].split(delimiter)], [*ends, 1]
    filled = [
        0 if row[0].startswith("# ") and not known & set(row[1:]) else sum(map(bool, row))
        for row in rows
    ]
    usual = sorted(filled)[len(filled) // 2]
    least = max(usual - 1, min(usual, 2), 1)  # pandas leaves the name of its index empty.
    full = next((at for at, count in enumerate(filled) if count >= least), 0)
    if options.choice("no_header"):
        full = next((at for at, row in enumerate(rows) if any(row)), 0)
    for at, row in enumerate(rows[:_LINES_ABOVE_HEADER]):
        # A known name makes a header of any line that is not just one of several full ones.
        rises = filled[at] > (filled[at - 1] if at and rows[at - 1][0][:1] != "#" else 0)
        named = len(known.intersection(map(str.casefold, row))) if rises else 0
        if named or at == full:
            below = [len(other) == len(row) for other in rows[at:] if any(other)]
            fit = sum(below) / max(len(below), 1)
            fits = len(row) > 1 and fit >= 0.5
            sure = named > 0 and (fits or at <= full)
            score = sure, fits, named, fit, _DELIMITERS.index(delimiter), -at
            yield score, delimiter, row, ends[at], ends[at + 1]


def _is_data(cells: list[str], above: int, head: str) -> bool:
    """With no name to look for, the first full line is the header unless it is mostly numbers."""
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    if 2 * len(numbers) < len(cells):
        return False
    alone = not "".join(head.split("\n", above + 1)[above + 1 :]).strip()
    if alone or numbers != [str(place) for place in range(len(numbers))]:
        return True
    if len(numbers) < 4:
        remedy = "give the columns names, or use --no-header"
        raise InputError(f"line {above + 1} could be a header or data; {remedy}")
    return False  # pandas names columns 0, 1, 2 and so on.
