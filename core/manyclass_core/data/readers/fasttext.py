"""fastText lines: words, of which those that start with __label__ are labels.

Plain text is the same format with no labels. There every line is a row, so predictions line up.
"""

import re
from collections.abc import Iterator

import numpy as np

from manyclass_core.data.arrow import from_strings, to_labels
from manyclass_core.data.labels import Labels
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.ragged import Strings
from manyclass_core.data.readers.scanner import scan
from manyclass_core.data.readers.source import Source, count, unquoted
from manyclass_core.data.rows import Rows
from manyclass_core.data.tables.label_cells import replaced, tidied, without_repeats
from manyclass_core.data.tables.spelling import AS_WRITTEN, check_unjoined, two_readings
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array

_PREFIX = np.frombuffer(b"__label__", np.uint8)
_WIDE_SPACES = "\N{NO-BREAK SPACE}".encode(), "\N{IDEOGRAPHIC SPACE}".encode()
_JOINED = re.compile(r"""[\w'"]([,;|])($|__label__)""")
_NEWLINE, _SPACE = b"\n "


def read_fasttext(source: Source) -> Iterator[Rows]:
    for _, block in source.line_blocks(source.batch_bytes):
        if b'"' in block and b'"__label__' in block:
            block = unquoted(block, b"__label__")
        for space in _WIDE_SPACES:
            if space[0] in block:  # Far quicker to rule out than the whole character.
                block = block.replace(space, b" ")
        text, names = np.empty((2, len(block)), np.uint8)
        text_starts, label_starts = np.zeros((2, count(block, b"\n") + 1), np.int64)
        name_starts = np.zeros(len(block) // len(_PREFIX) + 1, np.int64)
        content = np.frombuffer(block, np.uint8)
        scan(_split, content, text, text_starts, names, name_starts, label_starts)
        rows = Rows(Strings(text[: text_starts[-1]].copy(), text_starts))
        if source.options.labelled:
            words = Strings(names, name_starts)[: label_starts[-1]]
            cells = to_labels(from_strings(words)).grouped(np.diff(label_starts))
            labels = _labels(cells, source.options)
            filled = np.diff(text_starts + labels.codes.starts) > 0
            rows = Rows(rows.features, labels)
            rows = rows if filled.all() else rows[np.flatnonzero(filled)]
        yield rows


def _labels(words: Labels, options: ReadOptions) -> Labels:
    names = words.names.tolist() if words.names.dtype == object else []
    if names and (separator := options.choice("label_separator")):
        parts = [name.replace("__label__", separator).split(separator) for name in names]
        words = replaced(words, parts)
    elif options.choice("labels_as") != "written" and re.search("[,;|]", "".join(names)):
        for found in filter(None, map(_JOINED.search, names)):
            raise two_readings(f"__label__{found.string}", f"--label-separator '{found[1]}'")
        check_unjoined(names)
        if names[2:] and all(re.search(",[^_]", name) for name in names[:100]):
            remedy = f"put a space after each label, or use {AS_WRITTEN}"
            raise InputError(f"a comma seems to join each label to its text; {remedy}")
    return without_repeats(tidied(words, untyped=True))


def _split(
    content: Array,
    text: Array,
    text_starts: Array,
    names: Array,
    name_starts: Array,
    label_starts: Array,
) -> None:
    """Copy each line's words to `text`, one space apart, and its labels to `names`."""
    at = row = text_end = names_end = labels = 0
    while at < len(content):
        if content[at] <= _SPACE:
            if content[at] == _NEWLINE:
                row += 1
                text_starts[row], label_starts[row] = text_end, labels
            at += 1
            continue
        # The closing newline stops each of these loops inside the block.
        matched = 0
        while matched < len(_PREFIX) and content[at + matched] == _PREFIX[matched]:
            matched += 1
        if matched == len(_PREFIX):
            at += matched
            while content[at] > _SPACE:
                names[names_end] = content[at]
                names_end += 1
                at += 1
            labels += 1
            name_starts[labels] = names_end
        else:
            if text_end > text_starts[row]:
                text[text_end] = _SPACE
                text_end += 1
            while content[at] > _SPACE:
                text[text_end] = content[at]
                text_end += 1
                at += 1
