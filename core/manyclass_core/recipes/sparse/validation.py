"""Scores the sparse iterate on each shard's own validation rows."""

import numpy as np

from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update
from manyclass_core.engine.work import Work, per_shard
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.encoders.sparse_term import READINGS, SparseTerm
from manyclass_core.model.encoders.tally import tallies
from manyclass_core.numerics.arrays import Array, Matrix
from manyclass_core.numerics.embedding import embed
from manyclass_core.recipes.sparse.rows import SparseRows
from manyclass_core.recipes.sparse.state import Means
from manyclass_core.training.sampled_logits import sample_logits, sample_shapes
from manyclass_core.training.split import split


class Validate(Task, kind="sparse.validate"):
    rows: SparseRows
    table: Array
    means: Means
    scale: float
    bias: Array
    term: SparseTerm | None
    every: int

    def by_rows(self) -> list[Array]:
        return [*self.rows.by_rows, self.table]

    def may_return(self) -> Shapes:
        return sample_shapes(1 + len(READINGS))

    def perform(self, work: Work) -> Update:
        rows, weights = self.rows, self.means.directions.astype(np.float32)
        encoder = SparseEncoder(rows.featuriser, rows.vocabulary, self.table, self.scale, self.term)

        def encode(chosen: Array) -> Encoded:
            every, sizes = _valid_matrix(work, rows)
            matrix, sizes = every[chosen], sizes[chosen]
            used = np.flatnonzero(np.bincount(matrix.indices)[: len(self.table)])
            return encoder.encoded(matrix, embed(matrix[:, used], self.table[used]), sizes)

        sides, edges = split(work, rows.split), [0, weights.shape[1]]
        return sample_logits(work, sides, encode, weights, self.bias, edges, self.every)


@per_shard
def _valid_matrix(work: Work, rows: SparseRows) -> tuple[Matrix, Array]:
    found = list(tallies(split(work, rows.split).valid_features, rows.featuriser, rows.paired))
    return rows.vocabulary.rows_of(found), np.concatenate([tally.sizes for tally in found])
