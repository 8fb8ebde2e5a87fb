"""Files to checked rows. Every command reads its data through here."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import cast

import numpy as np

from manyclass_core.data.array_files import maps_in_place, npy_array
from manyclass_core.data.checks import check_values
from manyclass_core.data.gathering import gather
from manyclass_core.data.labels import Labels
from manyclass_core.data.objects import as_labels
from manyclass_core.data.options import Format, ReadOptions
from manyclass_core.data.ragged import Strings
from manyclass_core.data.rows import Rows, kind_of
from manyclass_core.data.source import STANDARD_INPUT, Paths, Source, expand, names_of, opened
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import blocks

__all__ = ["ReadOptions", "expand", "is_mapped", "read_blocks", "read_labels", "read_rows"]

_BLOCK_ROWS = 1 << 16
_BLOCK_VALUES = 1 << 23
_DEFAULTS = ReadOptions()

# The module that has each format's `read_FORMAT`. It loads on first use, with its libraries.
_READERS: dict[Format, str] = {
    "npz": "array_files",
    "npy": "array_files",
    "tensors": "array_files",
    "parquet": "table_files",
    "jsonl": "table_files",
    "csv": "csv_files",
    "libsvm": "libsvm",
    "fasttext": "fasttext",
}


def read_blocks(
    paths: Paths, options: ReadOptions = _DEFAULTS, part: tuple[int, int] = (0, 1)
) -> Iterator[Rows]:
    """Rows k, k + K, k + 2K, … of the files, for `part` (k, K), in blocks of bounded size.

    A part may be empty, but files without a single row are refused.
    """
    return (rows for rows in _read(paths, options, part, whole=False) if len(rows))


def read_rows(
    paths: Paths, options: ReadOptions = _DEFAULTS, part: tuple[int, int] = (0, 1)
) -> Rows:
    """The same rows as one block: a view of the file, if it is one file that `is_mapped`."""
    return gather(_read(paths, options, part, whole=True))


def is_mapped(path: Path, options: ReadOptions = _DEFAULTS) -> bool:
    """Whether several processes can each read a part of the file in place, with no parsing."""
    if path == STANDARD_INPUT or not path.is_file():
        return False
    with opened(path, options) as source:
        return maps_in_place(source)


def read_labels(path: Path, options: ReadOptions) -> Labels:
    """From a .npy, a table's label column, or text with a row's labels on each line."""
    name, separator = options.label or "label", options.label_separator
    column = ReadOptions(encoding=options.encoding, kind="text", columns=[name], labelled=False)
    with opened(path, column) as source:
        if (format := source.format()) == "npy":
            return as_labels(npy_array(source))
        from manyclass_core.data import arrow

        if format in ("parquet", "jsonl") or (format == "csv" and source.starts_with_header()):
            cells = Rows.join(list(_file_blocks(source, whole=True)) or [Rows(Strings.of([]))])
            strings = arrow.from_strings(cast(Strings, cells.features))
            return arrow.labels_of_column(
                strings, separator, arrow.as_typed if format == "csv" else None
            )
        text = b"".join(block for _, block in source.line_blocks())
        return arrow.labels_of_lines(text, separator)


def _read(paths: Paths, options: ReadOptions, part: tuple[int, int], whole: bool) -> Iterator[Rows]:
    index, count = part
    files, labels = expand(paths), None
    if options.labels_file and options.labelled:
        labels = read_labels(Path(options.labels_file), options)
        options = replace(options, labelled=False)
    total, first_shape = 0, None
    for path in files:
        with opened(path, options) as source:
            before = total
            for rows in _file_blocks(source, whole):
                first_shape = first_shape or _shape(rows)
                if _shape(rows) != first_shape:
                    raise InputError(f"holds {_shape(rows)}, but earlier files hold {first_shape}")
                options = options.expecting(kind_of(rows.features), rows.columns)
                start, total = total, total + len(rows)
                if labels is not None:
                    if total > len(labels):
                        continue  # Count the rest, for the message below.
                    rows = replace(rows, labels=labels[start:total])
                mine = slice((index - start) % count, None, count)
                rows = rows[mine]
                check_values(rows, range(start - before + 1, total - before + 1)[mine])
                yield rows
    if not total:
        raise InputError(f"{names_of(files)}: there are no rows")
    if labels is not None and total != len(labels):
        raise InputError(f"{options.labels_file}: {len(labels)} labels for {total} rows of data")


def _file_blocks(source: Source, whole: bool) -> Iterator[Rows]:
    """The file's rows in blocks that are never empty."""
    format = source.format()
    reader = getattr(import_module(f"manyclass_core.data.{_READERS[format]}"), f"read_{format}")
    for rows in reader(source):
        if rows.labels is None and source.options.labelled:
            raise InputError("holds no labels; give them with --labels FILE")
        for flag in ("weight", "group", "id"):
            if getattr(source.options, flag) and getattr(rows, f"{flag}s") is None:
                raise InputError(f"{format} files have no column for --{flag} to name")
        width = rows.features.shape[1] if isinstance(rows.features, np.ndarray) else 1
        size = len(rows) + 1 if whole else min(_BLOCK_ROWS, 1 + _BLOCK_VALUES // width)
        yield from (rows[block] for block in blocks(len(rows), size))


def _shape(rows: Rows) -> str:
    """What all blocks must share in order to be joined, in words."""
    features = rows.features
    width = f" of {features.shape[1]} features" if isinstance(features, np.ndarray) else ""
    extras = "".join(
        f" with {name}" for name in ("weights", "groups") if getattr(rows, name) is not None
    )
    return f"{kind_of(features)} rows{width}{extras}"
