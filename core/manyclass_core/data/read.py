"""Files to checked rows. Every command reads its data through here."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

from manyclass_core.data.checks import check_values, located, refusing
from manyclass_core.data.gathering import gather
from manyclass_core.data.images import is_image_name
from manyclass_core.data.labels import Labels
from manyclass_core.data.options import Format, ReadOptions
from manyclass_core.data.readers.formats import first_cells, format_of
from manyclass_core.data.readers.paths import STANDARD_INPUT, Paths, expand, live, names_of
from manyclass_core.data.readers.source import DAMAGE, Source, opened
from manyclass_core.data.rows import Rows, kind_of
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import blocks

__all__ = [
    "ReadOptions",
    "expand",
    "is_mapped",
    "names_of",
    "read_blocks",
    "read_labels",
    "read_rows",
]

_BLOCK_ROWS = 1 << 16
_BLOCK_VALUES = 1 << 23
_DEFAULTS = ReadOptions()

# The module that has each format's `read_FORMAT`. It loads on first use, with its libraries.
_READERS: dict[Format, str] = {
    "npz": "array_files",
    "npy": "array_files",
    "tensors": "array_files",
    "parquet": "arrow_files",
    "arrow": "arrow_files",
    "jsonl": "json_files",
    "xlsx": "workbooks",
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
    from manyclass_core.data.readers.array_files import is_stored_plainly

    if path == STANDARD_INPUT or not path.is_file():
        return False
    with located(path), refusing("cannot be read", *DAMAGE):
        if (source := Source(path, options, path)).compressed:
            return False
        format = format_of(source)
        return format in ("npy", "tensors") or (format == "npz" and is_stored_plainly(source))


def read_labels(path: Path, options: ReadOptions) -> Rows:
    """Rows with labels alone: from an array, a table's label column, or text with a line a row."""
    options = ReadOptions(
        label=options.label, labels_file=str(path), remembered=options.remembered, **options.habits
    )
    with opened(path, options, whole=True) as source:
        format = format_of(source)
        named = first_cells(source) & (options.known_names - {"text"})
        if format in ("csv", "libsvm", "fasttext"):
            from manyclass_core.data.readers.label_files import read_label_lines

            if not (named or options.label or all(map(options.choice, ("no_header", "label")))):
                return read_label_lines(source)
            options = replace(options, format="csv", no_header=options.no_header and not named)
        parts = list(_file_blocks(replace(source, options=options)))
        return Rows.join(parts or [Rows(np.empty((0, 0)), Labels.one_each(np.empty(0)))])


def _read(paths: Paths, options: ReadOptions, part: tuple[int, int], whole: bool) -> Iterator[Rows]:
    index, count = part
    files, labels = expand(paths), None
    if options.labels_file and options.labelled:
        labels = read_labels(Path(options.labels_file), options)
        options = replace(options, labelled=False)
    total, first_shape = 0, None
    images = [path for path in files if is_image_name(path)] if options.kind == "image" else []
    for path in images[:1] or live(files):
        with _blocks_of(path, images, options, whole) as found:
            before = total
            for rows in found:
                first_shape = first_shape or _shape(rows)
                if _shape(rows) != first_shape:
                    raise InputError(f"holds {_shape(rows)}, but earlier files hold {first_shape}")
                options = options.expecting(kind_of(rows.features), rows.columns)
                options = replace(options, uses=rows.reading.get("uses", {}))
                start, total = total, total + len(rows)
                if labels is not None:
                    if total > len(labels):
                        continue  # Count the rest, for the message below.
                    reading = {**rows.reading, **labels.reading}
                    rows = replace(rows, labels=labels[start:total].labels, reading=reading)
                mine = slice((index - start) % count, None, count)
                rows = rows[mine]
                check_values(rows, range(start - before + 1, total - before + 1)[mine])
                yield rows
    if not total:
        raise InputError(f"{names_of(files)}: there are no rows")
    if labels is not None and total != len(labels):
        raise InputError(f"{options.labels_file}: {len(labels)} labels for {total} rows of data")


@contextmanager
def _blocks_of(
    path: Path, images: list[Path], options: ReadOptions, whole: bool
) -> Iterator[Iterator[Rows]]:
    """Image files are read together, and whatever else lies among them is not."""
    if images:
        from manyclass_core.data.readers.image_files import read_images

        yield read_images(images, options)
        return
    options = replace(options, image_root=options.image_root and str(path.parent))
    with opened(path, options, whole) as source:
        yield _file_blocks(source)


def _file_blocks(source: Source) -> Iterator[Rows]:
    """The file's rows in blocks that are never empty."""
    format = format_of(source)
    module = import_module(f"manyclass_core.data.readers.{_READERS[format]}")
    for rows in getattr(module, f"read_{format}")(source):
        if rows.labels is None and source.options.labelled:
            raise InputError("holds no labels; give them with --labels FILE")
        for flag in ("weight", "group", "id"):
            if getattr(source.options, flag) and getattr(rows, f"{flag}s") is None:
                raise InputError(f"{format} files have no column for --{flag} to name")
        rows = replace(rows, reading=rows.reading or source.options.reading())
        width = 1 + rows.features.shape[1] if isinstance(rows.features, np.ndarray) else 1
        size = len(rows) + 1 if source.whole else min(_BLOCK_ROWS, 1 + _BLOCK_VALUES // width)
        yield from (rows[block] for block in blocks(len(rows), size))


def _shape(rows: Rows) -> str:
    """What all blocks must share in order to be joined, in words."""
    features = rows.features
    width = f" of {features.shape[1]} features" if isinstance(features, np.ndarray) else ""
    extras = [f" with {name}" for name in ("weights", "groups") if getattr(rows, name) is not None]
    return f"{kind_of(features)} rows{width}{''.join(extras)}"
