"""Writes predictions as JSON lines, CSV or Parquet, a block at a time.

Arrow builds each block's text whole, so the cost in Python is per distinct label, not per row.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import BinaryIO, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manyclass_core.data import arrow
from manyclass_core.data.arrow import ArrowArray
from manyclass_core.data.labels import Labels
from manyclass_core.data.ragged import Strings
from manyclass_core.data.rows import Rows
from manyclass_core.errors import InputError, printable
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array

_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_UNSHOWN = r"[\pC\p{Zl}\p{Zp}]"
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


@dataclass(frozen=True, eq=False)
class Predictions:
    classes: Array
    positions: Array  # rows × k
    probabilities: Array
    ids: Strings | None
    extras: dict[str, Array]  # one value a row

    @classmethod
    def of(cls, model: Model, rows: Rows, k: int) -> Self:
        ranking = model.rank(rows.features, k)
        extras = {"familiarity": ranking.familiarity.astype(np.float32)}
        if model.reject is not None:
            extras["rejected"] = ranking.rejected
        return cls(model.classes, ranking.positions, ranking.probabilities, rows.ids, extras)

    def labels(self, spell: Callable[[ArrowArray], ArrowArray] = lambda names: names) -> ArrowArray:
        """All rows' labels, one after another."""
        used = Labels.one_each(self.positions.ravel())
        names = self.classes[used.names]
        if names.dtype == object:
            written = arrow.from_strings(Strings.of(names))
        else:
            written = _written(names)
        return spell(written).take(arrow.from_numbers(used.codes.values))

    @property
    def written_ids(self) -> ArrowArray:
        return arrow.from_strings(self.ids or Strings.of([""] * len(self.positions)))

    def by_row(self, flat: ArrowArray) -> ArrowArray:
        starts = np.arange(len(self.positions) + 1) * self.positions.shape[1]
        return pa.LargeListArray.from_arrays(arrow.from_numbers(starts), flat)


def write_jsonl(blocks: Iterable[Predictions], file: BinaryIO) -> None:
    for block in blocks:
        id = ['"id": ', _json_strings(block.written_ids), ", "] if block.ids else []
        labels, probabilities = (
            pc.binary_join(block.by_row(flat), arrow.scalar(", "))
            for flat in (block.labels(_json_strings), _written(block.probabilities))
        )
        extras = ([f', "{name}": ', _written(values)] for name, values in block.extras.items())
        lists = ['"labels": [', labels, '], "probabilities": [', probabilities, "]"]
        _write(_joined("{", *id, *lists, *chain(*extras), "}\n"), file)


def write_csv(blocks: Iterable[Predictions], file: BinaryIO) -> None:
    first, blocks = _peek(blocks)
    cells = _shown_csv_cells if file.isatty() else _csv_cells
    ranks = range(1, first.positions.shape[1] + 1)
    names = ["id"] * bool(first.ids) + [f"label_{rank},probability_{rank}" for rank in ranks]
    file.write(",".join([*names, *first.extras]).encode() + b"\n")
    for block in blocks:
        id = [cells(block.written_ids), ","] if first.ids else []
        pairs = _joined(block.labels(cells), ",", _written(block.probabilities))
        ranked = pc.binary_join(block.by_row(pairs), arrow.scalar(","))
        extras = ([",", _written(values)] for values in block.extras.values())
        _write(_joined(*id, ranked, *chain(*extras), "\n"), file)


def write_parquet(blocks: Iterable[Predictions], file: BinaryIO) -> None:
    from pyarrow.parquet import ParquetWriter

    def table(block: Predictions) -> pa.Table:
        columns = {"id": block.written_ids} if first.ids else {}
        columns["labels"] = block.by_row(block.labels())
        columns["probabilities"] = block.by_row(arrow.from_numbers(block.probabilities))
        columns |= {name: arrow.from_numbers(values) for name, values in block.extras.items()}
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    if file.isatty():
        raise InputError("Parquet is not for a terminal: give --out FILE")
    first, blocks = _peek(blocks)
    with ParquetWriter(file, table(first).schema, use_dictionary=["labels.list.element"]) as writer:
        for block in blocks:
            writer.write_table(table(block))


WRITERS = {"jsonl": write_jsonl, "csv": write_csv, "parquet": write_parquet}


def _peek(blocks: Iterable[Predictions]) -> tuple[Predictions, Iterator[Predictions]]:
    """The first block, which fixes a table's columns, and all the blocks."""
    first = next(rest := iter(blocks))
    return first, chain([first], rest)


def _json_strings(texts: ArrowArray) -> ArrowArray:
    """Readable in any script, but with nothing that a terminal or a line splitter acts on."""
    special = rf'["\\]|{_UNSHOWN}'
    return _joined('"', _respelt(texts, special, lambda text: json.dumps(text)[1:-1]), '"')


def _csv_cells(texts: ArrowArray) -> ArrowArray:
    return _respelt(texts, r'^[-+=@\pC\pZ]|[",;\t\r\n]', _csv_cell)


def _shown_csv_cells(texts: ArrowArray) -> ArrowArray:
    """For a terminal, which would obey control codes: they are spelt out."""
    return _csv_cells(_respelt(texts, _UNSHOWN, printable))


def _csv_cell(text: str) -> str:
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"  # Spreadsheets would run it.
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _respelt(texts: ArrowArray, pattern: str, spell: Callable[[str], str]) -> ArrowArray:
    """Only the few texts that match the pattern pass through Python."""
    odd = pc.match_substring_regex(texts, pattern)
    spelt = Strings.of(map(spell, texts.filter(odd).to_pylist()))
    return pc.replace_with_mask(texts, odd, arrow.from_strings(spelt))


def _written(numbers: Array) -> ArrowArray:
    """In the fewest digits that give the same number back."""
    return arrow.from_numbers(numbers).cast(pa.large_string())


def _joined(*parts: str | ArrowArray) -> ArrowArray:
    columns = [arrow.scalar(part) if isinstance(part, str) else part for part in (*parts, "")]
    return pc.binary_join_element_wise(*columns)


def _write(lines: ArrowArray, file: BinaryIO) -> None:
    file.write(arrow.to_strings(lines).values.data)
    file.flush()
