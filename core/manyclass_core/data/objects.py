"""Rows from Python objects: arrays, sparse matrices, data frames and lists."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import Any

import numpy as np

from manyclass_core.data.checks import check_values, located, quoted
from manyclass_core.data.labels import Labels, as_strings
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.ragged import Ragged, Strings
from manyclass_core.data.rows import Features, Rows, Sparse
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array

_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)


def as_rows(
    X: Any, y: Any = None, weights: Any = None, groups: Any = None, *, columns: Sequence[str] = ()
) -> Rows:
    """Checked rows that share X's memory where they can.

    `columns` picks a data frame's features by name, as a model trained on a table needs.
    """
    if isinstance(X, Rows):
        return X
    with located("X"):
        if _has_named_columns(X):
            from manyclass_core.data.tables import frame_rows

            rows = frame_rows(X, ReadOptions(columns=columns, labelled=False))
        else:
            rows = Rows(as_features(X))
    rows = annotated(rows, y, weights, groups)
    with located("X"):
        check_values(rows, range(1, len(rows) + 1))
    return rows


def annotated(rows: Rows, y: Any, weights: Any, groups: Any, ids: Any = None) -> Rows:
    """The rows with whichever of these are not None, each holding one entry a row."""
    given = (
        ("labels", y, as_labels),
        ("weights", weights, _as_weights),
        ("groups", groups, lambda values: group_keys(as_labels(values))),
        ("ids", ids, lambda values: Strings.of(map(str, np.ravel(values).tolist()))),
    )
    fields: dict[str, Any] = {}
    for name, values, convert in given:
        if values is not None:
            with located(name):
                fields[name] = convert(values)
            if len(fields[name]) != len(rows):
                raise InputError(f"there are {len(rows)} rows but {len(fields[name])} {name}")
    return replace(rows, **fields)


def as_features(X: Any) -> Features:
    """A real matrix, a sparse matrix or a list of strings. The values are not yet checked."""
    if isinstance(X, Sparse | Strings):
        return X
    if isinstance(X, str):
        raise InputError("expected a list of strings, one a row, not a single string")
    if hasattr(X, "tocsr"):
        return _as_sparse(X)
    if isinstance(X, list | tuple) and X and isinstance(X[0], str):
        return _as_texts(X)
    try:
        array = np.asarray(X)
        if array.dtype.kind in "OUT" and array.ndim == 1 and len(array):
            if not isinstance(array[0], _COLLECTIONS):
                return _as_texts(array.tolist())
            array = np.array(array.tolist())
        if array.dtype == object:
            array = array.astype(np.float64)
    except InputError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"not a matrix of numbers: {error}") from error
    _check_matrix(array)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def as_labels(y: Any) -> Labels:
    """From a label, a list of labels or a missing value a row. Whole floats count as integers."""
    if isinstance(y, Labels):
        return y
    # NumPy would turn a list of strings into one as wide as the longest, and mix up 7 and "7".
    array = np.fromiter(y, object, len(y)) if isinstance(y, list | tuple) else np.asarray(y)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"expected one entry a row, not an array of shape {array.shape}")
    if array.dtype.kind in "iu":
        return Labels.one_each(array)
    entries = array.tolist()
    if array.dtype.kind == "f" and np.ndim(y) == 1:
        # A column of integers with gaps becomes floats in NumPy, which would round large ones.
        own = (getattr(y, name, None) for name in ("to_pylist", "to_list", "tolist"))
        entries = next(filter(None, own), array.tolist)()
    types = set(map(type, entries))
    if types == {str} and "" not in entries:
        return Labels.one_each(array)
    if types == {int} and max(map(abs, entries)) < 2**63:
        return Labels.one_each(np.array(entries))
    names: list[int | str] = []
    lengths = np.zeros(len(entries), np.int64)
    for row, entry in enumerate(entries):
        several = entry if isinstance(entry, _COLLECTIONS) else (entry,)
        found = dict.fromkeys(name for label in several if (name := _name(label, row)) != "")
        names.extend(found)
        lengths[row] = len(found)
    integers = all(isinstance(name, int) and abs(name) < 2**63 for name in names)
    flat = Labels.one_each(np.array(names, np.int64 if integers else object))
    return Labels(flat.names, Ragged.from_lengths(flat.codes.values, lengths))


def group_keys(groups: Labels, first_row: int = 1) -> Array:
    """A hash of how each row's group is written, so that every file and process agrees on it."""
    for row in np.flatnonzero(groups.codes.lengths != 1)[:1]:
        raise InputError(f"row {first_row + row}: a row needs exactly one group")
    digests = (blake2b(name.encode(), digest_size=8).digest() for name in as_strings(groups.names))
    keys: Array = np.frombuffer(b"".join(digests), "<u8")[groups.codes.values]
    return keys


def _name(label: Any, row: int) -> int | str:
    """The class that a value names; empty for a missing value."""
    if isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, str | bool):
        return str(label)
    if isinstance(label, int) or (isinstance(label, float) and label.is_integer()):
        return int(label)
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    if label is None or str(label) in ("nan", "<NA>"):
        return ""
    raise InputError(f"row {row + 1}: {quoted(str(label))} is neither an integer nor a string")


def _has_named_columns(X: Any) -> bool:
    names = getattr(X, "column_names", getattr(X, "columns", ()))
    return any(isinstance(name, str) for name in names)


def _check_matrix(X: Any) -> None:
    if X.dtype.kind not in "biuf" and X.dtype.name != "bfloat16":
        raise InputError(f"expected real numbers, not {X.dtype.name}")
    if X.ndim != 2 or not X.shape[1]:
        raise InputError(f"expected a matrix of rows × features, not the shape {X.shape}")


def _as_texts(texts: Sequence[Any]) -> Strings:
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"row {row + 1}: {quoted(str(text))} is not a string")
    try:
        return Strings.of(texts)
    except UnicodeEncodeError as error:
        raise InputError(f"row {texts.index(error.object) + 1}: {error}") from error


def _as_sparse(X: Any) -> Sparse:
    _check_matrix(X)
    matrix = X.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    indices = Ragged(np.asarray(matrix.indices, np.int64), np.asarray(matrix.indptr, np.int64))
    return Sparse(indices, as_float32(matrix.data))


def _as_weights(weights: Any) -> Array:
    array = np.asarray(weights)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"expected one number a row, not {array.dtype} of shape {array.shape}")
    return as_float32(array)


def as_float32(values: Array) -> Array:
    with np.errstate(over="ignore"):  # What overflows is refused later, with its row.
        return values.astype(np.float32, copy=False)
