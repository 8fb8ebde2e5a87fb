"""What a column holds, and the vectors in it: lists, their spelling as text, or sparse structs."""

from collections import Counter
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manyclass_core.data.arrow import (
    ArrowArray,
    is_list,
    is_string,
    list_lengths,
    plain,
    to_numbers,
)
from manyclass_core.data.tables.numbers import (
    SAMPLE,
    SPACERS,
    CellError,
    Numbers,
    is_number,
    parsed,
)
from manyclass_core.data.tables.spelling import NUMBER
from manyclass_core.numerics.arrays import Array

Content = Literal["nothing", "numbers", "vectors", "text", "other"]

_GROUPED = rf"[-+−]?\d{{1,3}}([.,{SPACERS}]\d{{3}})*([.,]\d+)?|[-+−]?\d*[.,]\d+(e[-+]?\d+)?"
# Generous, so that a number written oddly is refused as a number and not learnt as text.
_ODD_NUMBER = (
    rf"[-+−($€£]?[.,]?\d([\d.,]|[{SPACERS}]\d{{3}})*(e[-+]?\d+)?[-%)]?|nan|-?inf|true|false"
)
# What NumPy, PyTorch, Spark and R print around the numbers.
_WRAPPING = (
    r"""(dtype|device|grad_fn|requires_grad)=[^,)]*|shape=\([^)]*\)|[A-Za-z_][\w.]*\(|[()'"]"""
)
_ITEM, _GAP = rf"({NUMBER}|nan|-?inf|true|false|none|null|\.\.\.)", r"[\s,;|:\[\]{}/]"
_ITEMS = rf"{_GAP}*{_ITEM}({_GAP}+{_ITEM})*{_GAP}*|\[\]"
_PACKED = r"""b['"].*\\x.*|[a-z+/]*\d[a-z\d+/]{255,}=*"""  # Printed bytes, and Base64.
_BRACKETED = r"(?s)[\w.]*[\[({].*[\])}](/\d+)?"


def content_of(column: ArrowArray) -> Content:
    """By the column's type or, for strings, by what most of its first cells look like."""
    if column.null_count == len(column):
        return "nothing"
    if is_list(column.type):
        inner = content_of(plain(column.flatten()))
        return "vectors" if inner in ("numbers", "vectors") else "other"
    if pa.types.is_struct(column.type):
        names = set(column.type.names)
        return "vectors" if "values" in names and names & {"type", "indices"} else "other"
    if not is_string(column.type):
        return "numbers" if is_number(column.type) else "other"
    if not column.null_count and parsed(column[:SAMPLE]) is not None:  # Spares a wide table's time.
        return "numbers"
    if not len(cells := _filled(column)):
        return "nothing"
    if parsed(cells) is not None or _share(cells, _GROUPED) > 0.5:
        return "numbers"
    if _most(_unwrapped(cells), _ITEMS) and _most(cells, rf"{_BRACKETED}|(?s).*\w.*[\s,;|].*\w.*"):
        # Whole numbers in rows of any length are the words of a text that was anonymised.
        lengths = np.bincount(list_lengths(split_vectors(cells)))
        return "text" if 2 * lengths.max() < len(cells) and _most(cells, r"[\d\s]+") else "vectors"
    if _most(cells, _ODD_NUMBER):
        return "numbers"
    # Vectors in a spelling that is not read: mostly fractions, or packed.
    words = pc.replace_substring_regex(cells, r"-?\d+\.\d{3,}[\s,]*", "")
    fractions = 2 * to_numbers(pc.binary_length(words)) < to_numbers(pc.binary_length(cells))
    return "other" if fractions.mean() > 0.5 or _most(cells, _PACKED) else "text"


def holds_codes(column: ArrowArray) -> bool:
    """Whether it has groups of digits, as a telephone number or a date does."""
    return is_string(column.type) and _most(_filled(column), r"\(?\d+\)?([ ,:]+\d+){1,5}")


def is_doubtful(vectors: ArrowArray, labels: ArrowArray | None) -> bool:
    """Whether they may be something else, such as token ids or a score for each label."""
    if is_string(vectors.type):
        if not _most(cells := _filled(vectors), _BRACKETED):
            return True
        vectors, labels = split_vectors(cells), None
    if not is_list(vectors.type):
        return False
    lengths, values = list_lengths(vectors), plain(vectors[:SAMPLE].flatten())
    if labels is not None and is_list(labels.type) and (list_lengths(labels) == lengths).all():
        return True
    if is_list(values.type):
        return False
    numbers = Numbers().of(values) if is_number(values.type) else np.empty(0)
    ids = numbers.max(initial=0) > 255 and (numbers == np.rint(numbers)).all()
    return bool(ids or np.median(lengths) < 2 or len(values.unique()) < 2)


def split_vectors(cells: ArrowArray) -> ArrowArray:
    """Lists of numbers that are still strings. Brackets within stay, and are no number."""
    if pc.match_substring_regex(cells[:SAMPLE], "[('\"]").true_count:
        cells = _unwrapped(cells)
    cells = pc.utf8_trim(cells, "[]{}, \t\n\r\xa0")
    # Where something else sets the numbers apart, a comma is their decimal mark.
    marked = pc.match_substring_regex(cells[:SAMPLE], r"[;|]|\d,\d+ +[-+]?\d+,\d").true_count
    for written, meant in ((",", "."), (";", " "), ("|", " ")) if marked else ((",", " "),):
        cells = pc.replace_substring(cells, written, meant)
    return pc.ascii_split_whitespace(cells)


def matrix_of(column: ArrowArray, width: int | None) -> Array:
    """With no `width`, the commonest length rules."""
    if pa.types.is_struct(column.type):
        return np.asarray(sparse_of(column, width or 0).toarray())
    if is_string(column.type):
        for row in np.flatnonzero(Numbers().of(pc.match_substring(column, "...")) == 1)[:1]:
            raise CellError(row, "the vector was cut short with ... when it was printed")
        column = split_vectors(column)
    if not is_list(column.type):
        raise CellError(0, f"expected vectors, not {column.type}")
    lengths, values = list_lengths(column), plain(column.flatten())
    while is_list(values.type):  # A matrix in each cell, or a batch of one.
        ends = np.append(0, np.cumsum(list_lengths(values)))[np.append(0, np.cumsum(lengths))]
        lengths, values = np.diff(ends), plain(values.flatten())
    width = _width(lengths, width)
    try:
        return Numbers(".").of(values).reshape(-1, width)
    except CellError as error:
        raise CellError(error.position // width, str(error)) from error


def sparse_of(column: ArrowArray, width: int | None = None) -> Any:
    """From `indices` and `values`. Spark adds a `size`, or gives a dense row's values alone.

    Given a `width`, even 0 for one not yet known, all rows must be equally wide.
    """
    from scipy.sparse import csr_array

    fields = dict(zip(column.type.names, map(plain, column.flatten()), strict=True))
    lengths, number = list_lengths(fields["values"]), Numbers().of
    starts = np.append(0, np.cumsum(lengths))
    indices, sizes = np.arange(starts[-1]) - np.repeat(starts[:-1], lengths), lengths
    if "indices" in fields and is_list(fields["indices"].type):
        given = list_lengths(fields["indices"])
        for row in np.flatnonzero((given > 0) & (given != lengths))[:1]:
            raise CellError(row, f"{given[row]} indices for {lengths[row]} values")
        written = number(fields["indices"].flatten())
        indices[np.repeat(given > 0, lengths)] = np.nan_to_num(written, nan=-1)
    if "size" in fields:
        sizes = np.fmax(number(fields["size"]), lengths).astype(np.int64)
    width = 2**62 if width is None else _width(sizes, width or None)
    for at in np.flatnonzero((indices < 0) | (indices >= width))[:1]:
        raise CellError(int(starts.searchsorted(at, "right")) - 1, f"no index may be {indices[at]}")
    return csr_array((number(fields["values"].flatten()), indices, starts), (len(column), width))


def _width(lengths: Array, width: int | None) -> int:
    if width is None:
        width = Counter(lengths[:SAMPLE].tolist()).most_common(1)[0][0]
    for row in np.flatnonzero((lengths != width) | (lengths == 0))[:1]:
        others = f" where other rows have {width}" if width else ""
        raise CellError(row, f"a vector of {lengths[row]} numbers{others}")
    return width


def _filled(column: ArrowArray) -> ArrowArray:
    for cells in (column[:SAMPLE], column):
        cells = pc.utf8_trim_whitespace(cells)
        if len(cells := cells.filter(pc.binary_length(cells).cast(pa.bool_()))):
            break
    return cells[:SAMPLE]


def _unwrapped(cells: ArrowArray) -> ArrowArray:
    return pc.replace_substring_regex(cells, _WRAPPING, "")


def _most(cells: ArrowArray, pattern: str) -> bool:
    return _share(cells, pattern) >= 0.5


def _share(cells: ArrowArray, pattern: str) -> float:
    return float(pc.match_substring_regex(cells, f"(?i)^({pattern})$").true_count / len(cells))
