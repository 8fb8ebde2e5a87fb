"""Arrow tables to rows: which column plays which part, wherever the table came from."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manyclass_core.data import arrow
from manyclass_core.data.arrow import ArrowArray
from manyclass_core.data.checks import as_float32, listed, located, quoted, refusing
from manyclass_core.data.options import Kind, ReadOptions, Use
from manyclass_core.data.rows import Features, Rows, Sparse
from manyclass_core.data.tables import metadata, mixed_columns
from manyclass_core.data.tables.contents import (
    content_of,
    holds_codes,
    is_doubtful,
    matrix_of,
    sparse_of,
)
from manyclass_core.data.tables.label_cells import LabelColumn, group_keys, tidied
from manyclass_core.data.tables.names import Names, numbered
from manyclass_core.data.tables.numbers import CellError, Numbers, is_primitive
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array

Keys = Mapping[str, str]  # Columns that a file's path gives, as in label=bird/x.parquet.


class Layout:
    """Chosen from a table's first rows, then applied to each of its batches in order.

    Every cell of a table with a `delimiter` is a string that a person may have typed.
    """

    def __init__(
        self, sample: pa.Table, options: ReadOptions, keys: Keys, delimiter: str = ""
    ) -> None:
        self._options, self._untyped, self._first_row = options, bool(delimiter), 1
        self._widths: dict[str, int] = {}
        # Semicolons come from where 1.200 is twelve hundred. Elsewhere a point is taken on trust.
        usual = options.remembered.get("decimal")
        trusted = delimiter in ("", ",") or (delimiter != ";" and usual != ",")
        self.numbers = Numbers(options.decimal, trusted, usual)
        stored = sample.column_names
        self._keys = {key: value for key, value in keys.items() if not Names(stored).find(key)}
        self._paths = dict(pair for f in sample.schema for pair in _paths(f.type, [f.name]))
        self._paths |= {name: [name] for name in stored}
        top = [*stored, *self._keys]
        names = Names([*top, *(path for path, steps in self._paths.items() if steps[1:])])
        unnamed = stored == numbered(len(stored))
        remedy = ", or use --no-header" if self._untyped and not unnamed else ""
        self._roles = names.roles(options, "label", f"; choose one with --label{remedy}")
        # Validation rows, which match by name, need not have the columns that were left out.
        ignored = () if options.columns else map(names.require, options.ignore)
        aside = {*self._roles.values(), *ignored}
        if not options.labelled:
            self._roles.pop("label", None)

        wanted = [] if options.labels_only else list(options.columns)
        if not all(map(names.find, wanted)):
            if unnamed and not options.labelled and len(wanted) == len(stored):
                wanted = stored  # Like an array, it is taken in the model's order.
            elif not unnamed and all(re.fullmatch(r"column\d+", name) for name in wanted):
                wanted = []  # The model's columns had no names to match.
        self.features = [names.require(name) for name in wanted]
        if (label := self._roles.get("label")) in self.features:
            raise InputError(f"column {quoted(str(label))} cannot be both label and feature")
        aside |= metadata.indexes(sample.schema)
        free = self.features or [names.require(name) for name in top if name not in aside]
        self._contents = {name: content_of(self._column(sample, name)) for name in free}
        self._kind = options.kind if wanted else None
        if not (wanted or options.labels_only):
            self.features, self._kind = self._choose(sample)
        self._kind = self._kind or self._kind_of(sample)
        self._uses = self._settle_uses(sample, names) if self._kind in ("mixed", "image") else {}

        classes = metadata.class_names(sample.schema, label or "")
        self._labels = LabelColumn(options, self._untyped, classes)
        used = [*self.features, *self._roles.values()]
        self.needed = list(dict.fromkeys(self._paths[n][0] for n in used if n in self._paths))
        left_out = [name for name in top if name not in {*used, *self.needed}]
        self._reading = options.reading(**self._roles, uses=self._uses, left_out=left_out[:100])
        # A bare matrix gives its columns no names for later tables to match.
        self._columns = tuple(self.features) if left_out or self._roles or not unnamed else ()

    @property
    def numeric(self) -> set[str]:
        """The columns that will be read as numbers or vectors, and as nothing else."""
        others = {name for name, use in self._uses.items() if use in ("text", "category", "image")}
        others |= set(self.features if self._kind == "text" else self._roles.values())
        return set(self.features) - others

    @property
    def plain(self) -> set[str]:
        """Those of them that a parser may convert to floats itself."""
        plain = self.numbers.plain and all(self._contents[n] == "numbers" for n in self.features)
        return self.numeric if plain and not self._uses else set()

    def read(self, tables: Iterable[pa.Table], size: int) -> Iterator[Rows]:
        return map(self.rows, arrow.batched(tables, size))

    def rows(self, table: pa.Table) -> Rows:
        found: dict[str, Any] = {}
        with refusing(f"column {listed(self.features)}", pa.ArrowException):
            features = self._read_features(table)
        for role, name in self._roles.items():
            column = self._column(table, name)
            if role == "weight":
                found["weights"] = as_float32(self._numbers(table, [name])[:, 0])
                continue
            with located(f"column {quoted(name)}"), _naming_fields(name, column):
                found[f"{role}s"] = self._read_names(role, column)
        self._first_row += len(table)
        return Rows(features, **found, columns=self._columns, reading=self._reading)

    def _choose(self, sample: pa.Table) -> tuple[list[str], Kind | None]:
        """The feature columns, where the user named none."""
        vectors, numbers, texts, others = (
            [name for name, own in self._contents.items() if own == content]
            for content in ("vectors", "numbers", "text", "other")
        )
        if self._options.kind == "image":
            found = [
                n for n in self._contents if mixed_columns.holds_images(self._column(sample, n))
            ]
            if len(found) != 1:
                among = listed(found or sample.column_names)
                raise InputError(f"cannot tell which of {among} holds the images; use --image")
            return found, "image"
        texts = [name for name in texts if name not in self._keys]
        named = [*numbers, *texts] or [name for name in self._contents if name not in vectors]
        kind, text = self._options.kind, Names(named).find("text")
        if kind != "text" and len(vectors) == 1:
            labels = self._column(sample, name) if (name := self._roles.get("label")) else None
            rivals = not kind and (numbers or texts)
            if not (rivals and is_doubtful(self._column(sample, vectors[0]), labels)):
                return vectors, kind
        codes = all(holds_codes(self._column(sample, name)) for name in vectors)
        if text and (kind == "text" or (codes and not kind)):
            return [text], "text"
        stored = [name for name in numbers if name not in self._keys]
        if kind == "text" and not texts:  # Whatever it looks like, since the model takes text.
            texts = [name for name in others if arrow.is_string(self._column(sample, name).type)]
        if len(texts) == 1 and (kind == "text" or not (stored or vectors or others)):
            return texts, "text"
        # A number in a folder's name may be a partition's key, or just a name such as lr=0.1.
        alone = numbers == stored and not (texts or others)
        if stored and not vectors and (alone or kind == "dense"):
            return stored, "dense"
        groups = {"vectors": vectors, "numbers": numbers, "text": texts, "other types": others}
        said = "; ".join(f"{what}: {listed(names)}" for what, names in groups.items() if names)
        if not said:
            raise InputError(f"no column holds features among {listed(sample.column_names)}")
        remedy = "choose with --text, --vector and --category, or leave some out with --ignore"
        raise InputError(f"cannot tell which columns are the features ({said}); {remedy}")

    def _kind_of(self, sample: pa.Table) -> Kind:
        """Of the chosen columns, where neither the user nor a model has said."""
        contents = {self._contents[name] for name in self.features}
        columns = (self._column(sample, name) for name in self.features)
        if "text" in contents:
            plain = all(arrow.is_string(c.type) or c.null_count == len(c) for c in columns)
            coded = {_is_coded(sample, name) for name in self.features}
            return "text" if plain and len(coded) == 1 else "mixed"
        if len(self.features) == 1 and pa.types.is_struct((column := next(columns)).type):
            with self._naming_cells(self.features, len(column)):
                matrix = sparse_of(column, 0 if "type" in column.type.names else None)
            # Spark stores each vector in whichever form is smaller, even where most are full.
            return "dense" if matrix.shape[1] <= 64 + 16 * matrix.nnz / len(column) else "sparse"
        return "dense"

    def _settle_uses(self, sample: pa.Table, names: Names) -> dict[str, Use]:
        """The user's word, else the model's, else by each column's type."""
        said = self._options.uses or self._options.remembered.get("uses", {})
        uses, seeing = {names.find(name): use for name, use in said.items()}, self._kind == "image"
        for name in self.features:
            column, coded = self._column(sample, name), _is_coded(sample, name)
            if seeing and len(self.features) == 1:
                uses[name] = "image"
            with self._naming_cells([name], len(sample)):
                uses[name] = mixed_columns.use_of(column, uses.get(name), coded, seeing)
        return {name: uses[name] for name in self.features}

    def _read_mixed(self, table: pa.Table) -> Features:
        columns, root = {}, self._options.image_root
        for name, use in self._uses.items():
            with self._naming_cells([name], len(table)):
                column = self._column(table, name)
                columns[name] = mixed_columns.read_column(column, use, self.numbers, root)
                if use == "image" and len(self._uses) == 1:
                    for row in np.flatnonzero(columns[name].lengths == 0)[:1]:
                        raise CellError(row, "there is no image")
        return mixed_columns.mixed(columns, self._uses)

    def _read_features(self, table: pa.Table) -> Features:
        if not self.features:
            return np.empty((len(table), 0))
        if self._uses:
            return self._read_mixed(table)
        if self._kind == "text":
            texts = [self._column(table, name).cast(pa.large_string()) for name in self.features]
            return mixed_columns.joined(texts)
        if "vectors" not in map(self._contents.get, self.features):
            return self._numbers(table, self.features)
        parts = []
        for name in self.features:
            column = self._column(table, name)
            with self._naming_cells([name], len(table)):
                lone = pa.types.is_struct(column.type) and len(self.features) == 1
                if lone and (self._kind == "sparse" or "type" not in column.type.names):
                    return Sparse.of(sparse_of(column))
                if self._contents[name] == "vectors":
                    parts.append(matrix_of(column, self._widths.get(name)))
                else:
                    parts.append(self.numbers.of(column)[:, None])
            self._widths[name] = parts[-1].shape[1]
        return np.hstack(parts) if parts[1:] else parts[0]

    def _read_names(self, role: str, column: ArrowArray) -> object:
        if role == "id":
            trim = self._untyped and arrow.is_string(column.type)
            return arrow.to_strings(pc.utf8_trim_whitespace(column) if trim else column)
        cells = arrow.to_labels(column)
        if role == "group":
            return group_keys(tidied(cells, self._untyped), self._first_row)
        return self._labels.read(cells, arrow.is_list(column.type), self._first_row)

    def _numbers(self, table: pa.Table, names: Sequence[str]) -> Array:
        # Numbers stay in their chunks, to be copied only once.
        stored = {field.name for field in table.schema if is_primitive(field.type)}
        with self._naming_cells(names, len(table)):
            columns = [table[n] if n in stored else self._column(table, n) for n in names]
            return self.numbers.matrix(columns)

    def _column(self, table: pa.Table, name: str) -> ArrowArray:
        if name in self._keys:
            return pa.repeat(arrow.scalar(self._keys[name]), len(table))
        root, *steps = self._paths[name]
        return _within(arrow.plain(table.column(root)), steps)

    @contextmanager
    def _naming_cells(self, names: Sequence[str], height: int) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            column, row = divmod(error.position, height)
            place = f"row {self._first_row + row}, column {quoted(names[column])}"
            raise InputError(f"{place}: {error}") from error


def _is_coded(table: pa.Table, name: str) -> bool:
    """Whether it is a data frame's categorical column."""
    return name in table.column_names and pa.types.is_dictionary(table.schema.field(name).type)


def _paths(type: pa.DataType, steps: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Fields within a column, which go by names such as subjects.uri."""
    type = type.value_type if arrow.is_list(type) else type
    for field in type if pa.types.is_struct(type) else ():
        yield ".".join(inner := [*steps, field.name]), inner
        yield from _paths(field.type, inner)


def _within(column: ArrowArray, steps: Sequence[str]) -> ArrowArray:
    if not steps or pa.types.is_null(column.type):
        return column
    if arrow.is_list(column.type):
        starts = np.append(0, np.cumsum(arrow.list_lengths(column)))
        return arrow.lists(_within(column.flatten(), steps), starts)
    if not pa.types.is_struct(column.type) or steps[0] not in column.type.names:
        raise InputError(f"some rows have no field {quoted(steps[0])}")
    return _within(arrow.plain(pc.struct_field(column, [steps[0]])), steps[1:])


def _naming_fields(name: str, column: ArrowArray) -> AbstractContextManager[None]:
    fields = [path for path, _ in _paths(column.type, [name])]
    remedy = f", so choose among {listed(fields)}" if fields else ""
    return refusing(f"must hold integers or strings{remedy}", pa.ArrowException)
