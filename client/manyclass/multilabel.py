"""Several labels a row as scikit-learn has them: a 0/1 matrix of rows × classes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, issparse

from manyclass_core.data.checks import located
from manyclass_core.data.labels import Labels
from manyclass_core.data.objects import as_labels
from manyclass_core.data.ragged import Ragged
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.logistic import log_sum_exp

# The log-odds of a class that no training row had.
_NEVER = -30.0


@dataclass(frozen=True)
class Indicators:
    """The form of a `y`, which predictions take too. A class's name is its column's number."""

    columns: int
    dtype: Any
    sparse: bool

    @classmethod
    def of(cls, y: Any) -> tuple[Self, Labels] | None:
        """None unless `y` is such a matrix."""
        if isinstance(y, list) and y and isinstance(y[0], list | tuple | np.ndarray):
            y = np.array(y) if len({np.size(row) for row in y}) == 1 else None
        shape: tuple[int, ...] = getattr(y, "shape", (0,))
        if len(shape) != 2 or shape[1] < 2:
            return None
        y = y if issparse(y) else np.asarray(y)
        if y.dtype.kind not in "biuf":
            return None
        with located("y"):
            return cls(shape[1], y.dtype, issparse(y)), as_labels(y)

    def matrix(self, model: Model, tags: Ragged) -> Any:
        entries = np.ones(len(tags.values), self.dtype), model.classes[tags.values], tags.starts
        matrix = csr_array(entries, (len(tags), self.columns))
        return matrix.sorted_indices() if self.sparse else matrix.toarray()

    def log_odds(self, model: Model, logits: Array) -> Array:
        """Rows that had one label at most give a model no tagger, and its softmax then speaks."""
        odds, totals = np.full((len(logits), self.columns), _NEVER), log_sum_exp(logits)
        if model.tagger:
            odds[:, model.classes] = model.tagger.log_odds(logits, totals)
        else:
            logs = np.minimum(logits - totals[:, None], -np.exp(_NEVER))
            odds[:, model.classes] = logs - np.log(-np.expm1(logs))
        return odds
