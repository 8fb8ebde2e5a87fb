"""fastText lines: words, of which those that start with __label__ are labels.

Plain text is the same format with no labels. There every line is a row, so predictions line up.
"""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manyclass_core.data import arrow
from manyclass_core.data.labels import Labels
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.ragged import Strings
from manyclass_core.data.readers.source import Source, unquoted
from manyclass_core.data.rows import Rows
from manyclass_core.data.tables.label_cells import replaced, tidied, without_repeats
from manyclass_core.data.tables.spelling import AS_WRITTEN, check_unjoined, two_readings
from manyclass_core.data.threads import in_parallel
from manyclass_core.errors import InputError

_PREFIX = "__label__"
_WIDE_SPACES = "\N{NO-BREAK SPACE}".encode(), "\N{IDEOGRAPHIC SPACE}".encode()
_JOINED = re.compile(r"""[\w'"]([,;|])($|__label__)""")


def read_fasttext(source: Source) -> Iterator[Rows]:
    tables = in_parallel(_split, (block for _, block in source.line_blocks()))
    for table in arrow.batched(tables, source.batch_bytes):
        rows = Rows(text := arrow.to_strings(arrow.plain(table["text"])))
        if source.options.labelled:
            labels = _labels(arrow.to_labels(arrow.plain(table["labels"])), source.options)
            filled = np.diff(text.starts + labels.codes.starts) > 0
            rows = Rows(text, labels)[slice(None) if filled.all() else np.flatnonzero(filled)]
        yield rows


def _split(block: bytes) -> pa.Table:
    """Each line's labels, and its other words one space apart."""
    if b'"' in block and b'"__label__' in block:
        block = unquoted(block, b"__label__")
    for space in _WIDE_SPACES:
        if space[0] in block:  # Far quicker to rule out than the whole character.
            block = block.replace(space, b" ")
    content = np.frombuffer(block, np.uint8)
    starts = np.append(0, np.flatnonzero(content == ord("\n")) + 1)
    spaced = Strings(np.maximum(content, ord(" ")), starts)  # Control characters part words too.
    lines = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(arrow.from_strings(spaced)))
    words, starts = lines.values, arrow.to_numbers(lines.offsets)
    places = pc.indices_nonzero(marked := pc.starts_with(words, _PREFIX))
    label_starts = arrow.to_numbers(places).astype(np.int64).searchsorted(starts)
    names = pc.utf8_slice_codeunits(words.take(places), len(_PREFIX))
    others = arrow.lists(words.filter(pc.invert(marked)), starts - label_starts)
    text = pc.binary_join(others, arrow.scalar(" "))
    return pa.Table.from_arrays([text, arrow.lists(names, label_starts)], ["text", "labels"])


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
