"""Text with one row's labels on each line."""

import re

import numpy as np

from manyclass_core.data import arrow
from manyclass_core.data.checks import quoted
from manyclass_core.data.readers.source import Source, unquoted
from manyclass_core.data.rows import Rows
from manyclass_core.data.tables.label_cells import LabelColumn
from manyclass_core.data.tables.spelling import AS_WRITTEN
from manyclass_core.errors import InputError

# A number, an id or a path; pandas' index has no name.
_KEY = re.compile(r"[^\s\[({<]*[\d/.][^\s]*|")


def read_label_lines(source: Source) -> Rows:
    options = source.options
    text = b"".join(block for _, block in source.line_blocks()).rstrip()
    text = text if options.choice("labels_as") == "written" else unquoted(text)
    lines = arrow.lines(text + b"\n" * bool(text))
    if not options.choice("labels_as"):
        _check_one_column(lines[:1000].to_pylist(), options.choice("label_separator") or "")
    labels = LabelColumn(options, untyped=True).read(arrow.to_labels(lines))
    return Rows(np.empty((len(labels), 0)), labels, reading=options.reading())


def _check_one_column(lines: list[str], separator: str) -> None:
    """A line such as `img/0.jpg 7` would make a class of every row."""
    for mark in (mark for mark in "\t,;| " if mark not in separator and lines[1:]):
        if not all(mark in line and line[0] not in "[({<" for line in lines if line):
            continue
        for part, label in ((str.partition, 2), (str.rpartition, 1)):
            columns = list(zip(*(part(line, mark)[::2] for line in lines), strict=True))
            keys, others = columns[2 - label], columns[label - 1]
            # Words may all differ and still begin a name, as in "Ada Lovelace" or "Paris, Texas".
            tight = mark == "\t" or (mark in ",;" and not any(f"{mark} " in line for line in lines))
            keyed = tight or all(_KEY.fullmatch(key.strip()) for key in keys[1:])
            if keyed and len(set(keys)) == len(keys) and len(set(others)) > 1:
                first, _, second = part(lines[-1], mark)
                raise InputError(
                    f"its lines have two columns, such as {quoted(first)} and {quoted(second)}: "
                    f"choose one with --label NAME or --no-header --label {label}, "
                    f"or keep whole lines with {AS_WRITTEN}"
                )
