"""Writes predictions as JSON lines, CSV or Parquet, a block at a time.

Arrow builds each block's text whole, so the cost in Python is per distinct label, not per row.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import BinaryIO, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manyclass_core.data import arrow
from manyclass_core.data.arrow import ArrowArray
from manyclass_core.data.labels import Labels
from manyclass_core.data.ragged import Ragged, Strings
from manyclass_core.data.rows import Rows
from manyclass_core.errors import InputError
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array
from manyclass_core.scoring.cells import (
    csv_cells,
    joined,
    json_strings,
    json_text,
    shown_csv_cells,
    write_lines,
    written,
)

_TAG_FIELDS = "tags", "tag_probabilities"

type Spelling = Callable[[ArrowArray], ArrowArray]


@dataclass(frozen=True, eq=False)
class Listed:
    """Some classes for each row, and a probability for each."""

    classes: Array
    positions: Ragged
    probabilities: Array

    def labels(self, spell: Spelling = lambda names: names) -> ArrowArray:
        """All rows' labels, one after another."""
        used = Labels.one_each(self.positions.values)
        names = self.classes[used.names]
        spelt = arrow.from_strings(Strings.of(names)) if names.dtype == object else written(names)
        return spell(spelt).take(arrow.from_numbers(used.codes.values))

    def by_row(self, flat: ArrowArray) -> ArrowArray:
        return pa.LargeListArray.from_arrays(arrow.from_numbers(self.positions.starts), flat)

    def as_json(self) -> Iterator[ArrowArray]:
        """What stands within the brackets of each row's two lists."""
        for flat in (self.labels(json_strings), written(self.probabilities)):
            yield pc.binary_join(self.by_row(flat), arrow.scalar(", "))


@dataclass(frozen=True, eq=False)
class Predictions:
    k: int
    ranked: Listed
    tags: Listed | None
    ids: Strings | None
    extras: dict[str, Array]  # one value a row
    explanations: ArrowArray | None = None  # a JSON object a row

    @classmethod
    def of(cls, model: Model, rows: Rows, k: int, explain: bool = False) -> Self:
        if explain:
            found = arrow.from_strings(Strings.of(map(json_text, model.explain(rows))))
            return replace(cls.of(model, rows, k), explanations=found)
        ranking, tags = model.rank(rows.features, k), None
        extras = {"familiarity": ranking.familiarity.astype(np.float32)}
        if model.reject is not None:
            extras["rejected"] = ranking.rejected
        if model.precision is not None:
            extras["accepted"] = ranking.accepted
        if ranking.tag_positions is not None and ranking.tag_chances is not None:
            tags = Listed(model.classes, ranking.tag_positions, ranking.tag_chances)
        k = ranking.positions.shape[1]
        positions = Ragged(ranking.positions.ravel(), k * np.arange(len(rows) + 1))
        ranked = Listed(model.classes, positions, ranking.probabilities.ravel())
        return cls(k, ranked, tags, rows.ids, extras)

    @property
    def lists(self) -> dict[tuple[str, str], Listed]:
        """By the names of their two fields."""
        tags = {_TAG_FIELDS: self.tags} if self.tags else {}
        return {("labels", "probabilities"): self.ranked, **tags}

    @property
    def written_ids(self) -> ArrowArray:
        return arrow.from_strings(self.ids or Strings.of([""] * len(self.ranked.positions)))


def write_jsonl(blocks: Iterable[Predictions], file: BinaryIO) -> None:
    for block in blocks:
        fields = [['"id": ', json_strings(block.written_ids)]] if block.ids else []
        for names, listed in block.lists.items():
            pairs = zip(names, listed.as_json(), strict=True)
            fields += [[f'"{name}": [', items, "]"] for name, items in pairs]
        fields += [[f'"{name}": ', written(values)] for name, values in block.extras.items()]
        fields += [['"explanation": ', block.explanations]] if block.explanations else []
        write_lines(
            joined("{", *fields[0], *chain(*([", ", *own] for own in fields[1:])), "}\n"), file
        )


def write_csv(blocks: Iterable[Predictions], file: BinaryIO) -> None:
    """A row's tags are one cell, as a JSON list, and so are their probabilities."""
    first, blocks = _peek(blocks)
    cells = shown_csv_cells if file.isatty() else csv_cells
    names = ["id"] * bool(first.ids)
    names += [f"label_{rank},probability_{rank}" for rank in range(1, first.k + 1)]
    names += [*(_TAG_FIELDS if first.tags else ()), *first.extras]
    names += ["explanation"] * bool(first.explanations)
    file.write(",".join(names).encode() + b"\n")
    for block in blocks:
        id = [cells(block.written_ids), ","] if first.ids else []
        pairs = joined(block.ranked.labels(cells), ",", written(block.ranked.probabilities))
        ranked = pc.binary_join(block.ranked.by_row(pairs), arrow.scalar(","))
        lists = block.tags.as_json() if block.tags else ()
        tags = ([',"[', pc.replace_substring(items, '"', '""'), ']"'] for items in lists)
        extras = ([",", written(values)] for values in block.extras.values())
        why = [",", cells(block.explanations)] if block.explanations else []
        write_lines(joined(*id, ranked, *chain(*tags, *extras), *why, "\n"), file)


def write_parquet(blocks: Iterable[Predictions], file: BinaryIO) -> None:
    from pyarrow.parquet import ParquetWriter

    def table(block: Predictions) -> pa.Table:
        columns = {"id": block.written_ids} if first.ids else {}
        for (labels, probabilities), listed in block.lists.items():
            columns[labels] = listed.by_row(listed.labels())
            columns[probabilities] = listed.by_row(arrow.from_numbers(listed.probabilities))
        columns |= {name: arrow.from_numbers(values) for name, values in block.extras.items()}
        columns |= {"explanation": block.explanations} if block.explanations else {}
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    if file.isatty():
        raise InputError("Parquet is not for a terminal: give --out FILE")
    first, blocks = _peek(blocks)
    repetitive = [f"{labels}.list.element" for labels, _ in first.lists]
    with ParquetWriter(file, table(first).schema, use_dictionary=repetitive) as writer:
        for block in blocks:
            writer.write_table(table(block))


WRITERS = {"jsonl": write_jsonl, "csv": write_csv, "parquet": write_parquet}


def _peek(blocks: Iterable[Predictions]) -> tuple[Predictions, Iterator[Predictions]]:
    """The first block, which fixes a table's columns, and all the blocks."""
    first = next(rest := iter(blocks))
    return first, chain([first], rest)
