"""Spells columns of text and numbers for JSON and CSV, so that users' text stays text."""

import json
import re
from collections.abc import Callable
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from manyclass_core.data import arrow
from manyclass_core.data.arrow import ArrowArray
from manyclass_core.data.ragged import Strings
from manyclass_core.errors import printable
from manyclass_core.numerics.arrays import Array

_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_UNSHOWN = r"[\pC\p{Zl}\p{Zp}]"
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def json_strings(texts: ArrowArray) -> ArrowArray:
    """Readable in any script, but with nothing that a terminal or a line splitter acts on."""
    special = rf'["\\]|{_UNSHOWN}'
    return joined('"', _respelt(texts, special, lambda text: json.dumps(text)[1:-1]), '"')


def json_text(value: object) -> str:
    """With the same care, for any plain value."""
    readable = json.dumps(value, ensure_ascii=False)
    return readable if readable.isprintable() else json.dumps(value)


def csv_cells(texts: ArrowArray) -> ArrowArray:
    return _respelt(texts, r'^[-+=@\pC\pZ]|[",;\t\r\n]', _csv_cell)


def shown_csv_cells(texts: ArrowArray) -> ArrowArray:
    """For a terminal, which would obey control codes: they are spelt out."""
    return csv_cells(_respelt(texts, _UNSHOWN, printable))


def _csv_cell(text: str) -> str:
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"  # Spreadsheets would run it.
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _respelt(texts: ArrowArray, pattern: str, spell: Callable[[str], str]) -> ArrowArray:
    """Only the few texts that match the pattern pass through Python."""
    odd = pc.match_substring_regex(texts, pattern)
    spelt = Strings.of(map(spell, texts.filter(odd).to_pylist()))
    return pc.replace_with_mask(texts, odd, arrow.from_strings(spelt))


def written(numbers: Array) -> ArrowArray:
    """In the fewest digits that give the same number back."""
    return arrow.from_numbers(numbers).cast(pa.large_string())


def joined(*parts: str | ArrowArray) -> ArrowArray:
    columns = [arrow.scalar(part) if isinstance(part, str) else part for part in (*parts, "")]
    return pc.binary_join_element_wise(*columns)


def write_lines(lines: ArrowArray, file: BinaryIO) -> None:
    file.write(arrow.to_strings(lines).values.data)
    file.flush()
