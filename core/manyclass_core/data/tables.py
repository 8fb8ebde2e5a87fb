"""Arrow tables to rows: which column plays which part, whatever file they came from."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manyclass_core.data import arrow
from manyclass_core.data.arrow import ArrowArray
from manyclass_core.data.cells import (
    CellError,
    Mark,
    content_of,
    holds_vectors,
    matrix_of_columns,
    matrix_of_vectors,
)
from manyclass_core.data.checks import listed, located, quoted
from manyclass_core.data.columns import Names
from manyclass_core.data.objects import as_float32, group_keys
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.ragged import Strings
from manyclass_core.data.rows import Rows
from manyclass_core.data.source import first_line
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array

# How pandas names a saved index. As a feature it would give away the order of the rows.
_INDEX = re.compile(r"\s*|Unnamed: \d+|__index_level_\d+__")


@contextmanager
def arrow_errors(what: str) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise InputError(f"{what}: {first_line(error)}") from error


def frame_rows(frame: Any, options: ReadOptions) -> Rows:
    """From a data frame of pandas, Polars, Arrow or any library with Arrow's interface."""
    try:
        from_pandas = hasattr(frame, "iloc")
        table = (
            pa.Table.from_pandas(frame, preserve_index=False) if from_pandas else pa.table(frame)
        )
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise InputError(f"not a usable data frame: {first_line(error)}") from error
    if not len(table):
        raise InputError("there are no rows")
    return Layout(table, options).rows(table)


class Layout:
    """Chosen from a table's first rows, then applied to each of its batches in order.

    Every cell of a table with a `delimiter` is a string that a person may have typed.
    """

    def __init__(self, sample: pa.Table, options: ReadOptions, delimiter: str = "") -> None:
        self._options, self._untyped = options, bool(delimiter)
        # Semicolons come from where 1.200 is twelve hundred. Elsewhere a point is taken on trust.
        self._mark: Mark = options.decimal or ("either" if delimiter == ";" else "likely .")
        self._first_row = 1
        self._widths: dict[str, int] = {}
        names = Names(sample.column_names)
        label = names.find(options.label or "label")
        if options.labelled:
            label = names.require(options.label or "label", "; choose one with --label")
        self._label = label if options.labelled else None
        self._weight, self._group = names.chosen(options.weight), names.chosen(options.group)
        self._id = names.chosen(options.id) or names.find("id")
        if options.columns:
            self._features = [names.require(name) for name in options.columns]
            if self._label in self._features:
                raise InputError(f"column {quoted(str(label))} cannot be both label and feature")
            first = _column(sample, self._features[0])
            self._text = (options.kind or content_of(first, self._untyped)) == "text"
        else:
            taken = {
                label,
                self._weight,
                self._group,
                self._id,
                *map(names.require, options.ignore),
            }
            free = [n for n in sample.column_names if n not in taken and not _INDEX.fullmatch(n)]
            self._features, self._text = self._choose(sample, [names.require(n) for n in free])

    @property
    def needed(self) -> list[str]:
        others = self._label, self._weight, self._group, self._id
        return list(dict.fromkeys([*self._features, *filter(None, others)]))

    @property
    def numeric(self) -> list[str]:
        return [*(() if self._text else self._features), *filter(None, [self._weight])]

    def rows(self, table: pa.Table) -> Rows:
        names = Names(table.column_names)
        columns = {name: _column(table, names.require(name)) for name in self.needed}
        labels = weights = groups = ids = None
        tidy = arrow.as_typed if self._untyped else None
        features = self._texts(columns) if self._text else self._matrix(columns)
        if name := self._label:
            with arrow_errors(f"column {quoted(name)} must hold integers or strings"):
                labels = arrow.labels_of_column(columns[name], self._options.label_separator, tidy)
        if name := self._weight:
            weights = as_float32(self._numbers([name], columns)[:, 0])
        if name := self._group:
            with arrow_errors(f"column {quoted(name)}"), located(f"column {quoted(name)}"):
                named = arrow.labels_of_column(columns[name], None, tidy)
                groups = group_keys(named, self._first_row)
        if name := self._id:
            with arrow_errors(f"column {quoted(name)}"):
                written = pc.utf8_trim_whitespace(columns[name]) if tidy else columns[name]
                ids = arrow.to_strings(written)
        self._first_row += len(table)
        return Rows(features, labels, weights, groups, ids, tuple(self._features))

    def _choose(self, sample: pa.Table, free: list[str]) -> tuple[list[str], bool]:
        """The feature columns where the user named none, and whether they are text."""
        contents = {name: content_of(_column(sample, name), self._untyped) for name in free}
        vectors, numbers, texts, others = (
            [name for name in free if contents[name] == content]
            for content in ("vectors", "numbers", "text", "other")
        )
        kind = self._options.kind
        if kind != "text" and len(vectors) == 1:
            return vectors, False
        if kind != "dense" and not vectors and (name := Names(free).find("text")):
            return [name], True
        if len(texts) == 1 and (kind == "text" or not (numbers or vectors or others)):
            return texts, True
        if numbers and not vectors and (kind == "dense" or not (texts or others)):
            return numbers, False
        groups = {"vectors": vectors, "numbers": numbers, "text": texts, "other types": others}
        found = "; ".join(f"{what}: {listed(names)}" for what, names in groups.items() if names)
        if not found:
            raise InputError(f"no column holds features among {listed(sample.column_names)}")
        remedy = "choose with --text or --vector, or leave some out with --ignore"
        raise InputError(f"cannot tell which columns are the features ({found}); {remedy}")

    def _texts(self, columns: dict[str, ArrowArray]) -> Strings:
        with arrow_errors(f"column {listed(self._features)} must hold text"):
            parts = [columns[name].cast(pa.large_string()) for name in self._features]
        joined = pc.binary_join_element_wise(*parts, arrow.scalar(" "), null_handling="replace")
        return arrow.to_strings(joined)

    def _matrix(self, columns: dict[str, ArrowArray]) -> Array:
        if not any(holds_vectors(columns[name]) for name in self._features):
            return np.ascontiguousarray(self._numbers(self._features, columns))
        parts = [
            self._vectors(name, columns[name])
            if holds_vectors(columns[name])
            else self._numbers([name], columns)
            for name in self._features
        ]
        return np.hstack(parts)

    def _numbers(self, names: Sequence[str], columns: dict[str, ArrowArray]) -> Array:
        with self._naming_cells(names, len(columns[names[0]])):
            return matrix_of_columns([columns[name] for name in names], self._mark)

    def _vectors(self, name: str, column: ArrowArray) -> Array:
        with self._naming_cells([name], len(column)):
            matrix = matrix_of_vectors(column, self._widths.get(name))
        self._widths[name] = matrix.shape[1]
        return matrix

    @contextmanager
    def _naming_cells(self, names: Sequence[str], height: int) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            column, row = divmod(error.position, height)
            place = f"row {self._first_row + row}, column {quoted(names[column])}"
            raise InputError(f"{place}: {error}") from error


def _column(table: pa.Table, name: str) -> ArrowArray:
    """One contiguous array, in the plainest type that holds its values."""
    chunks = table.column(name)
    column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if isinstance(column, pa.DictionaryArray):
        column = column.dictionary_decode()
    return column.cast(pa.large_string()) if column.type == pa.string_view() else column
