"""What every row must satisfy, whichever reader made it. Rows and columns count from 1."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from manyclass_core.data.rows import Rows, Sparse
from manyclass_core.errors import InputError, printable
from manyclass_core.limits import MAX_WIDTH
from manyclass_core.numerics.arrays import Array, blocks

FLOAT32_MAX = np.float64(np.finfo(np.float32).max)
MOST_COLUMNS = 2 * MAX_WIDTH
_CACHED_VALUES = 1 << 17
_STRING = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)"""
_KNOWN = "column|named|separator|vectors:|numbers:|text:|types:"
_QUOTE = rf"((?:{_KNOWN}) )?{_STRING}(?:, {_STRING})*"


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put a file's name, or a column's, in front of any complaint about it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def quoted(text: str) -> str:
    """A user's text, fit for a one-line message."""
    return repr(text if len(text) <= 40 else f"{text[:40]}…")


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(map(quoted, names[:6]))
    return f"{shown} and {len(names) - 6} more" if len(names) > 6 else shown or "none"


def without_values(message: str) -> str:
    """For those who may not see the rows: all that is quoted goes, but columns that are known."""
    return re.sub(_QUOTE, lambda found: found[0] if found[1] else "…", message)


@contextmanager
def refusing(what: str, *errors: type[Exception]) -> Iterator[None]:
    """A library's complaint as our own."""
    try:
        yield
    except InputError:
        raise
    except errors as error:
        said = (getattr(error, "strerror", None) or str(error)).strip().partition("\n")[0]
        raise InputError(f"{what}: {printable(said[:200])}") from error


def is_missing(value: object) -> bool:
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>")


def as_float32(values: Array) -> Array:
    with np.errstate(over="ignore"):  # What overflows is refused by `check_values`, with its row.
        return values.astype(np.float32, copy=False)


def check_columns(count: int) -> None:
    """Before Arrow is asked, which takes kilobytes for each column however short."""
    if count > MOST_COLUMNS:
        raise InputError(f"has {count:,} columns; the limit for a table is {MOST_COLUMNS:,}")


def check_values(rows: Rows, numbers: range) -> None:
    """Refuse features that float32 cannot hold. `numbers` are the rows' numbers in their file."""
    features = rows.features
    if isinstance(features, Sparse):
        if found := _first_unusable(features.values[:, None]):
            row, index = features.indices.owners[found[0]], features.indices.values[found[0]]
            raise _unusable(f"row {numbers[row]}, feature {index}", features.values[found[0]])
    elif isinstance(features, np.ndarray) and (found := _first_unusable(features)):
        if len(rows.columns) == features.shape[1]:
            column = quoted(rows.columns[found[1]])
        else:
            column = f"{found[1] + 1}{f' of {listed(rows.columns)}' if rows.columns else ''}"
        raise _unusable(f"row {numbers[found[0]]}, column {column}", features[found])
    if rows.weights is not None:
        for row in np.flatnonzero(~(np.isfinite(rows.weights) & (rows.weights >= 0)))[:1]:
            weight = rows.weights[row]
            raise InputError(f"row {numbers[row]}: the weight {weight} is not a finite number ≥ 0")


def _unusable(place: str, value: float) -> InputError:
    if np.isnan(value):
        return InputError(f"{place}: the value is missing or nan (NaN)")
    return InputError(f"{place}: {value} is not a finite number within float32's range")


def _first_unusable(matrix: Array) -> tuple[int, int] | None:
    if matrix.dtype.kind in "biu":
        return None
    for block in blocks(len(matrix), 1 + _CACHED_VALUES // max(1, matrix.shape[1])):
        values = matrix[block]
        usable = np.isfinite(values) if values.itemsize <= 4 else np.abs(values) <= FLOAT32_MAX
        if not usable.all():
            row, column = np.argwhere(~usable)[0]
            return block.start + int(row), int(column)
    return None
