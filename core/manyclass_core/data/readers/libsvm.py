"""LIBSVM lines, `LABEL,LABEL INDEX:VALUE … # comment`, and the Extreme Classification format,
which is the same under a header of three integers: rows, features and labels."""

import re
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from manyclass_core.data.arrow import from_strings, to_labels
from manyclass_core.data.checks import FLOAT32_MAX, quoted
from manyclass_core.data.ragged import Ragged, Strings
from manyclass_core.data.readers.source import Source, count
from manyclass_core.data.rows import Rows, Sparse
from manyclass_core.data.tables.label_cells import renamed, without_repeats
from manyclass_core.data.threads import in_parallel
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array

_HEADER = re.compile(rb"\s*(\d{1,18})[ \t]+\d+[ \t]+\d+[ \t]*\n")
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,18}(?=(\.0*)?$)")
_NEWLINE, _SPACE, _COMMENT, _COMMA, _COLON, _PLUS, _MINUS, _POINT, _ZERO, _E = b"\n #,:+-.0e"
_QID = tuple(b"qid")
SHORT_BYTES = 1 << 17  # Below this, Python is done before Numba has started.
_FULL = 10**17  # One more digit still fits an int64.
_LARGEST_EXPONENT = 300
_POWERS = 10.0 ** np.arange(-_LARGEST_EXPONENT, _LARGEST_EXPONENT + 1)


def read_libsvm(source: Source) -> Iterator[Rows]:
    promised, found = None, 0

    def below_header() -> Iterator[tuple[bytes, int]]:
        nonlocal promised
        for line, block in source.line_blocks():
            if line == 1 and (header := _HEADER.match(block)):
                promised = int(header[1])
                line, block = line + header[0].count(b"\n"), block[header.end() :]
            if len(block) >= SHORT_BYTES:
                _compiled()  # Here, or each thread would compile its own.
            yield block, line

    def parse(block: bytes, line: int) -> Rows:
        return _block_rows(block, line, promised is not None, source.options.labelled)

    for block, rows in in_parallel(lambda pair: (pair[0], parse(*pair)), below_header()):
        if promised is not None and found + len(rows) > promised >= found:
            # Lines of spaces after the last row are no rows.
            trimmed = parse(block.rstrip() + b"\n", 1)
            rows = rows[: max(promised - found, len(trimmed))]
        found += len(rows)
        yield rows
    if promised not in (None, found):
        raise InputError(f"the header promises {promised} rows, but there are {found}")


def _block_rows(block: bytes, line: int, keep_bare: bool, labelled: bool) -> Rows:
    lines, pairs, commas = (count(block, mark) for mark in (b"\n", b":", b","))
    indices, values = np.empty(pairs, np.int64), np.empty(pairs, np.float32)
    starts, label_starts = np.zeros((2, lines + 1), np.int64)
    names = Strings(np.empty(len(block), np.uint8), np.zeros(lines + commas + 1, np.int64))
    outputs = indices, values, starts, names.values, names.starts, label_starts
    short = len(block) < SHORT_BYTES
    parse, content = (_parse, block) if short else (_compiled(), np.frombuffer(block, np.uint8))
    with np.errstate(over="ignore"):
        rows, ordered, bad = parse(content, keep_bare, *outputs)
    if bad >= 0:
        raise _complaint(block, bad, line)
    features = Sparse(Ragged(indices[: starts[rows]], starts[: rows + 1]), values[: starts[rows]])
    labels = None
    if labelled:
        words = to_labels(from_strings(names[: label_starts[rows]]))
        words = renamed(words, _as_number) if words.names.dtype == object else words
        labels = without_repeats(words.grouped(np.diff(label_starts[: rows + 1])))
    return Rows(features if ordered else _sorted_and_summed(features), labels)


def _as_number(label: str) -> str:
    """Labels are numbers here, so +1, 1 and 1.0 are one class."""
    return str(int(whole[0])) if (whole := _WHOLE_NUMBER.match(label)) else label


def _complaint(block: bytes, at: int, line: int) -> InputError:
    line += block.count(b"\n", 0, at)
    word = block[at : at + 200].split()[0].decode(errors="ignore")
    index, colon, value = word.partition(":")
    if colon and re.fullmatch("[0-9]{1,18}", index):
        cause = f"{quoted(value)} is not a finite number within float32's range"
        return InputError(f"line {line}, feature {index}: {cause}")
    return InputError(f"line {line}: expected INDEX:VALUE, not {quoted(word)}")


def _sorted_and_summed(features: Sparse) -> Sparse:
    owners = features.indices.owners
    order = np.lexsort((features.indices.values, owners))
    indices = features.indices.values[order]
    firsts = np.flatnonzero(np.diff(indices, prepend=-1) | np.diff(owners, prepend=-1))
    lengths = np.bincount(owners[firsts], minlength=len(features))
    with np.errstate(over="ignore", invalid="ignore"):  # Refused later, with the row.
        values = np.add.reduceat(features.values[order], firsts)
    return Sparse(Ragged.from_lengths(indices[firsts], lengths), values)


@cache
def _compiled() -> Callable[..., tuple[int, bool, int]]:
    from numba.extending import register_jitable

    from manyclass_core.numerics.jit import kernel

    register_jitable(_digits)
    register_jitable(_number)
    return kernel(_parse)


# A block ends in a newline, which stops every loop below inside it.


def _parse(
    content: bytes | Array,
    keep_bare: bool,
    indices: Array,
    values: Array,
    starts: Array,
    names: Array,
    name_starts: Array,
    label_starts: Array,
) -> tuple[int, bool, int]:
    """Returns the rows, whether their indices all rise, and where a bad word starts, or -1.

    A line of spaces is a row with neither labels nor features if `keep_bare`.
    """
    at = rows = pairs = labels = names_end = 0
    ordered = True
    while at < len(content):
        line, wants_label, previous = at, True, -1
        while content[at] != _NEWLINE and content[at] != _COMMENT:
            if content[at] <= _SPACE:
                at += 1
                continue
            if content[at] == _COMMA and previous < 0:
                wants_label = True
                at += 1
                continue
            word = at
            index, at, dropped = _digits(content, at, 0)
            if at > word and content[at] == _COLON:
                value, at = _number(content, at + 1)
                ended = content[at] <= _SPACE or content[at] == _COMMENT
                if dropped or not ended or not abs(value) <= FLOAT32_MAX:
                    return rows, ordered, word
                indices[pairs], values[pairs] = index, value
                pairs += 1
                ordered &= index > previous
                wants_label, previous = False, index
                continue
            while content[at] > _SPACE and content[at] != _COMMA and content[at] != _COLON:
                at += 1
            if content[at] == _COLON:
                if at != word + 3 or (content[word], content[word + 1], content[at - 1]) != _QID:
                    return rows, ordered, word
                while content[at] > _SPACE:
                    at += 1
            elif wants_label:
                for place in range(word, at):
                    names[names_end] = content[place]
                    names_end += 1
                labels += 1
                name_starts[labels] = names_end
                wants_label = False
            else:
                return rows, ordered, word
        bare = keep_bare and at > line and content[at] == _NEWLINE
        if pairs > starts[rows] or labels > label_starts[rows] or bare:
            rows += 1
            starts[rows], label_starts[rows] = pairs, labels
        while content[at] != _NEWLINE:
            at += 1
        at += 1
    return rows, ordered, -1


def _digits(content: bytes | Array, at: int, number: int) -> tuple[int, int, int]:
    """`number` with the digits at `at` appended, where they end, and how many did not fit."""
    dropped = 0
    while content[at] >= _ZERO and content[at] <= _ZERO + 9:
        if number < _FULL:
            number = 10 * number + (content[at] - _ZERO)
        else:
            dropped += 1
        at += 1
    return number, at, dropped


def _number(content: bytes | Array, at: int) -> tuple[float, int]:
    """The decimal number at `at`, or NaN if there is none, and where it ends."""
    sign = -1.0 if content[at] == _MINUS else 1.0
    first = at + (content[at] == _MINUS or content[at] == _PLUS)
    mantissa, at, exponent = _digits(content, first, 0)
    if content[at] == _POINT:
        mantissa, end, dropped = _digits(content, at + 1, mantissa)
        exponent -= end - (at + 1) - dropped
        first, at = first + 1, end
    if at == first:
        return np.nan, at
    if content[at] | 0x20 == _E:
        negative = content[at + 1] == _MINUS
        first = at + 1 + (negative or content[at + 1] == _PLUS)
        power, at, _ = _digits(content, first, 0)
        if at == first:
            return np.nan, at
        exponent += -power if negative else power
    exponent = min(max(exponent, -_LARGEST_EXPONENT), _LARGEST_EXPONENT)
    return sign * (mantissa * _POWERS[exponent + _LARGEST_EXPONENT]), at
