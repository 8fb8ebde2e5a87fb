"""Finds sparse rows that are dense in all but their format, as many LIBSVM files are.

The sparse recipe cannot whiten, and on such rows falls ten points behind the dense one.
"""

import numpy as np

from manyclass_core.data.rows import Sparse
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update, values_of, whole
from manyclass_core.engine.work import Work
from manyclass_core.io.spill import BLOCK
from manyclass_core.numerics.arrays import Array, blocks
from manyclass_core.training.milestones import Run

# From this share of the cells on, the rows take no more memory as a matrix.
_FILLED = 1 / 3
_MOST_FEATURES = 4096
# Any few rows fill their few columns.
_LEAST_ROWS = 50


def filled_indices(run: Run) -> Rounds[Array | None]:
    """All the indices that the rows have, in order, if they fill enough of those columns."""
    rows = run.progress.rows + run.progress.unlabelled_rows
    if rows < _LEAST_ROWS:
        return None
    shards = [values_of(update) for update in (yield FindIndices())]
    indices = np.unique(np.concatenate([own["indices"] for own in shards]))
    filled = sum(own["values"][0] for own in shards) >= _FILLED * rows * len(indices)
    return indices if filled and 0 < len(indices) <= _MOST_FEATURES else None


class FindIndices(Task, kind="parts.find_indices"):
    def returns(self) -> Shapes:
        return {"values": (1,)}

    def may_return(self) -> Shapes:
        return {"indices": (_MOST_FEATURES + 1,)}

    def perform(self, work: Work) -> Update:
        rows, indices = work.shard.rows.features, np.empty(0, np.int64)
        listed = rows.indices.values if isinstance(rows, Sparse) else indices
        for block in blocks(len(listed), BLOCK):
            if len(indices := np.union1d(indices, listed[block])) > _MOST_FEATURES:
                break
        return whole({"values": np.array([len(listed)]), "indices": indices[: _MOST_FEATURES + 1]})
