"""What the estimator makes of an `X` and a `y` that scikit-learn's own checks would refuse."""

from numbers import Real
from typing import Any, cast

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import assert_all_finite, column_or_1d

from manyclass_core.data.checks import located
from manyclass_core.data.objects import as_labels, as_sequence, is_table
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.tables.spelling import AmbiguousLabelsError
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array


def holds_cells(X: Any) -> bool:
    """Whether its first rows have text or whole vectors where a matrix has numbers."""
    if issparse(X) or not (isinstance(X, list) or len(getattr(X, "shape", ()))):
        return False
    if isinstance(X, np.ndarray) and X.dtype != object:
        return X.dtype.kind in "UT"
    if hasattr(X, "column_names"):
        return True
    if hasattr(X, "dtypes") and all(getattr(type, "kind", "O") in "biuf" for type in X.dtypes):
        return False
    if isinstance(X, list) and X and isinstance(X[0], list | tuple | np.ndarray):
        X = X[:1]
    head = np.asarray(X.head(200) if hasattr(X, "head") else X[:200], object)
    cells = (str, list, np.ndarray, dict) if head.ndim == 1 or is_table(X) else str
    return any(isinstance(cell, cells) for cell in head.flat)


def targets(y: Any) -> Array:
    """One label a row, in a type that holds each exactly."""
    y = as_sequence(y)
    if isinstance(y, np.ndarray) and y.dtype == object and y.ndim == 1:
        y = y.tolist()
    if isinstance(y, list) and all(isinstance(v, Real | np.bool_) and v == v for v in y):
        if (exact := np.array(y)).tolist() != y:
            exact = np.array(y, object)  # NumPy would round integers of mixed types.
        y = exact
    flat = isinstance(y, np.ndarray) and y.shape[1:] in ((), (1,))
    if y is None or flat:
        assert_all_finite(y := column_or_1d(y, warn=True), input_name="y")
        if y.dtype.kind != "U":
            return cast(Array, y)
    with located("y"):
        try:
            labels = as_labels(y, ReadOptions())
        except AmbiguousLabelsError:  # Of the two readings, only one label a row is possible here.
            labels = as_labels(y)
    for row in np.flatnonzero((counts := labels.codes.lengths) != 1)[:1]:
        cause = "several labels, which must be given as a 0/1 matrix" if counts[row] else "no label"
        raise InputError(f"y: row {row + 1} has {cause}")
    names: Array = labels.names[labels.codes.values]
    return y if flat and np.array_equal(y, names) else names
