"""Rows from Python objects: arrays, sparse matrices, data frames and sequences."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np

from manyclass_core.data.checks import (
    as_float32,
    check_values,
    is_missing,
    located,
    quoted,
    refusing,
)
from manyclass_core.data.images import content_of_image
from manyclass_core.data.labels import Labels
from manyclass_core.data.mixed import Mixed
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.ragged import Strings
from manyclass_core.data.rows import Features, Rows, Sparse
from manyclass_core.data.tables.label_cells import LabelColumn, group_keys, renamed
from manyclass_core.errors import InputError, RowError
from manyclass_core.numerics.arrays import Array

_COLLECTIONS = (list, tuple, Set, np.ndarray)
_OURS = Sparse, Strings, Mixed, Labels
_AS_WRITTEN = ReadOptions(labels_as="written")
_MAY_BE_A_VECTOR = re.compile(r"[\w.]*[\[({]|\s*[-+.\d]")


def as_rows(
    X: Any,
    y: Any = None,
    weights: Any = None,
    groups: Any = None,
    *,
    options: ReadOptions | None = None,
    columns: Sequence[str] = (),
) -> Rows:
    """Checked rows that share X's memory where they can.

    `columns` picks a data frame's features by name, as a model trained on a table needs.
    """
    if isinstance(X, Rows):
        return X
    options = options or ReadOptions(columns=columns)
    with located("X"):
        if options.kind == "image" and not is_table(X):
            rows = Rows(_as_images(X, options.image_root))
        elif is_table(X := as_sequence(X)):
            from manyclass_core.data.tables.frames import frame_rows

            rows = frame_rows(X, replace(options, labelled=False))
        else:
            rows = Rows(as_features(X, options))
    uses = rows.reading.get("uses", {})
    rows = annotated(replace(rows, reading=uses and {"uses": uses}), options, y, weights, groups)
    with located("X"):
        check_values(rows, range(1, len(rows) + 1))
    return rows


def annotated(rows: Rows, options: ReadOptions, *values: Any) -> Rows:
    """The rows with labels, weights, groups and ids, each None or holding one entry a row."""
    converters: dict[str, Callable[[Any], Any]] = {
        "labels": lambda y: as_labels(y, options),
        "weights": _as_weights,
        "groups": lambda groups: group_keys(as_labels(groups)),
        "ids": lambda ids: Strings.of(map(str, np.ravel(ids).tolist())),
    }
    fields: dict[str, Any] = {}
    for (name, convert), given in zip(converters.items(), values, strict=False):
        if given is not None:
            with located(name):
                fields[name] = convert(given)
            if len(fields[name]) != len(rows):
                raise InputError(f"there are {len(rows)} rows but {len(fields[name])} {name}")
    return replace(rows, **fields)


def as_sequence(values: Any) -> Any:
    """A table or a matrix as it is, and any other sequence or column as an array or a list."""
    if isinstance(values, _OURS) or hasattr(values, "tocsr") or is_table(values):
        return values
    if isinstance(values, str | bytes | Mapping | Set):
        wanted = "a list of strings" if isinstance(values, str) else "a sequence"
        raise InputError(f"expected {wanted}, one a row, not a single {type(values).__name__}")
    if isinstance(values, np.ndarray) and hasattr(values, "mask"):  # np.ma is slow to import.
        return values.tolist()
    if not hasattr(values, "__array__"):
        listable = hasattr(values, "__iter__") or hasattr(values, "__len__")
        return list(values) if listable else values
    converted = (array := np.asarray(values)).dtype is not getattr(values, "dtype", None)
    if converted and array.ndim == 1 and array.dtype.kind in "fO":
        # A column of integers with gaps becomes floats in NumPy, which would round large ones.
        own = (getattr(values, name, None) for name in ("to_pylist", "to_list", "tolist"))
        return next(filter(None, own), lambda: array)()
    return array


def is_table(X: Any) -> bool:
    if isinstance(X, list):
        return bool(X) and all(isinstance(row, Mapping) for row in X)
    return any(isinstance(name, str) for name in _column_names(X))


def _column_names(X: Any) -> Any:
    return getattr(X, "column_names", getattr(X, "columns", ()))


def as_features(X: Any, options: ReadOptions) -> Features:
    """A real matrix, a sparse matrix or a sequence of strings. The values are not yet checked."""
    if isinstance(X, Sparse | Strings | Mixed):
        return X
    if hasattr(X, "tocsr"):
        _check_matrix(X)
        return Sparse.of(X)
    if isinstance(X, np.ndarray) and X.dtype.kind in "OUT" and X.ndim:
        texts = X.shape[1:] == (1,) and all(isinstance(cell, str) for cell in X[:1, 0])
        X = (X[:, 0] if texts else X).tolist()
    if isinstance(X, list) and any(isinstance(row, str) for row in X):
        return _as_texts(X, options)
    with refusing("not a matrix of numbers", ValueError, TypeError, OverflowError):
        array = np.asarray(X)
        array = array.astype(np.float64) if array.dtype.kind in "OU" else array
    _check_matrix(array)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def as_labels(y: Any, options: ReadOptions = _AS_WRITTEN) -> Labels:
    """From a label, a list of them or a missing value a row, or a 0/1 matrix of rows × classes."""
    columns = list(_column_names(y))  # Of any type, since dummies of integers are named by those.
    if isinstance(y := as_sequence(y), Labels):
        return y
    shape: tuple[int, ...] = getattr(y, "shape", (0,))
    if len(shape) == 2 and shape[1] != 1:
        return _of_matrix(y, columns)
    if len(shape) == 2:
        y = as_sequence(y[y.column_names[0]] if hasattr(y, "column_names") else _only_column(y))
    if not isinstance(y, list | np.ndarray) or len(shape) not in (1, 2):
        raise InputError(f"expected one entry a row, not {type(y).__name__} of shape {shape}")
    if isinstance(y, np.ndarray) and y.dtype.kind in "biufUT":
        read = Labels.of_floats if y.dtype.kind == "f" else Labels.one_each
        return LabelColumn(options).read(read(y))
    # NumPy would turn a list of strings into one as wide as the longest, and mix up 7 and "7".
    names, lengths, types = list(y), np.ones(len(y), np.int64), set(map(type, y))
    if types not in ({str}, {int}):
        cells = [_names(entry, row) for row, entry in enumerate(y)]
        names = [name for cell in cells for name in cell]
        lengths = np.array([*map(len, cells)], np.int64)
    integers = all(isinstance(name, int) and abs(name) < 2**63 for name in names)
    flat = Labels.one_each(np.array(names, np.int64 if integers else object))
    return LabelColumn(options).read(flat.grouped(lengths), any(map(_is_collection, types)))


def _only_column(y: Any) -> Any:
    if is_table(y):
        return y[y.columns[0]]
    return (y.toarray() if hasattr(y, "tocsr") else y)[:, 0]


def _of_matrix(Y: Any, names: Sequence[object]) -> Labels:
    """A class for each column: by its name if it has one, as after `pd.get_dummies`."""
    from scipy.sparse import csr_array

    with refusing("not a matrix of zeros and ones", ValueError, TypeError):
        if not hasattr(Y, "tocsr"):  # A sparse one's values may say how relevant each label is.
            Y = np.asarray(Y)
            if not (np.isin(Y, (0, 1)).all() or np.isin(Y, (-1, 1)).all()):
                wanted = "one entry a row, or a 0/1 matrix"
                raise InputError(f"expected {wanted}, not {Y.shape[1]} columns")
        matrix = csr_array(Y > 0)
    labels = Labels.one_each(matrix.indices).grouped(np.diff(matrix.indptr))
    return renamed(labels, lambda place: str(names[int(place)])) if names else labels


def _is_collection(kind: type) -> bool:
    return not issubclass(kind, str | bytes) and issubclass(kind, (*_COLLECTIONS, Sequence))


def _names(entry: Any, row: int) -> list[int | str]:
    """The classes that an entry names. Whole floats count as integers."""
    entry = entry.tolist() if hasattr(entry, "tolist") else entry
    if isinstance(entry, str | bool):
        return [str(entry)]
    whole = isinstance(entry, float) and entry.is_integer() and abs(entry) < 2**53
    if whole or isinstance(entry, int):
        return [int(entry)]
    if isinstance(entry, bytes):
        return [entry.decode(errors="backslashreplace")]
    if _is_collection(type(entry)):
        return [name for inner in entry for name in _names(inner, row)]
    if is_missing(entry):
        return []
    raise RowError(row, f"{quoted(str(entry))} is neither an exact integer nor a string")


def _check_matrix(X: Any) -> None:
    if X.dtype.kind not in "biuf" and X.dtype.name != "bfloat16":
        raise InputError(f"expected real numbers, not {X.dtype.name}")
    if X.ndim != 2 or not X.shape[1]:
        raise InputError(f"expected a matrix of rows × features, not the shape {X.shape}")


def _as_texts(texts: Sequence[Any], options: ReadOptions) -> Features:
    """As a table's column named text would be read: a missing one is empty."""
    for row, text in enumerate(texts):
        if not isinstance(text, str) and not is_missing(text):
            raise InputError(f"row {row + 1}: {quoted(str(text))} is not a string")
    texts = [text if isinstance(text, str) else "" for text in texts]
    likely = [bool(_MAY_BE_A_VECTOR.match(text)) for text in texts[:200]]
    if options.kind == "text" or 2 * sum(likely) < len(likely):  # Spared the import of Arrow.
        return Strings.of(texts)
    from manyclass_core.data.tables.frames import frame_rows

    records = [{"text": text} for text in texts]
    return frame_rows(records, ReadOptions(kind=options.kind, labelled=False)).features


def _as_images(cells: Any, root: str | None) -> Mixed:
    if isinstance(cells, str | bytes) or not isinstance(cells, Iterable):
        raise InputError(f"expected a list of images, not a single {type(cells).__name__}")
    contents = []
    for row, cell in enumerate(cells, 1):
        with located(f"row {row}"):
            contents.append(content_of_image(cell, root))
            if not contents[-1]:
                raise InputError("there is no image")
    return Mixed(images=Strings.of_bytes(contents))


def _as_weights(weights: Any) -> Array:
    array = np.asarray(as_sequence(weights))
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"expected one number a row, not {array.dtype} of shape {array.shape}")
    return as_float32(array)
