"""fastText lines: words, of which those that start with __label__ are labels.

Plain text is the same format with no labels. There every line is a row, so predictions line up.
"""

from collections.abc import Iterator

import numpy as np

from manyclass_core.data.ragged import Strings
from manyclass_core.data.rows import Rows
from manyclass_core.data.scanner import scan
from manyclass_core.data.source import Source, count
from manyclass_core.numerics.arrays import Array

_PREFIX = np.frombuffer(b"__label__", np.uint8)
_WIDE_SPACES = "\N{NO-BREAK SPACE}".encode(), "\N{IDEOGRAPHIC SPACE}".encode()
_NEWLINE, _SPACE = b"\n "


def read_fasttext(source: Source) -> Iterator[Rows]:
    for _, block in source.line_blocks():
        for space in _WIDE_SPACES:
            if space[0] in block:  # Far quicker to rule out than the whole character.
                block = block.replace(space, b" ")
        text, names = np.empty((2, len(block)), np.uint8)
        text_starts, label_starts = np.zeros((2, count(block, b"\n") + 1), np.int64)
        name_starts = np.zeros(len(block) // len(_PREFIX) + 1, np.int64)
        content = np.frombuffer(block, np.uint8)
        scan(_split, content, text, text_starts, names, name_starts, label_starts)
        rows = Rows(Strings(text[: text_starts[-1]].copy(), text_starts))
        if source.options.labelled:  # Predicting is spared this import.
            from manyclass_core.data.arrow import as_typed, labels_of_strings

            labels = labels_of_strings(Strings(names, name_starts), label_starts, as_typed)
            filled = np.diff(text_starts + labels.codes.starts) > 0
            rows = Rows(rows.features, labels)
            rows = rows if filled.all() else rows[np.flatnonzero(filled)]
        yield rows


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
