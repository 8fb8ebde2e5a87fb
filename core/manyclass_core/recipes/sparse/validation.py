"""Scores the sparse iterate on the validation rows."""

import numpy as np

from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update
from manyclass_core.engine.work import Work, per_shard
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.encoders.sparse_term import SparseTerm
from manyclass_core.model.encoders.vocabulary import tallies
from manyclass_core.numerics.arrays import Array, Matrix
from manyclass_core.numerics.embedding import embed
from manyclass_core.recipes.sparse.rows import SparseRows
from manyclass_core.recipes.sparse.state import Means
from manyclass_core.training.sampled_logits import sample_logits, sample_shapes
from manyclass_core.training.split import split

_BANDS = 3  # the encoder's logits, and the sparse term's match and evidence


class Validate(Task, kind="sparse.validate"):
    rows: SparseRows
    table: Array
    means: Means
    scale: float
    bias: Array
    term: SparseTerm | None
    every: int

    def may_return(self) -> Shapes:
        return sample_shapes(_BANDS)

    def perform(self, work: Work) -> Update:
        rows, weights = self.rows, self.means.directions.astype(np.float32)
        encoder = SparseEncoder(rows.featuriser, rows.vocabulary, self.table, self.scale, self.term)

        def encode(chosen: Array) -> Encoded:
            matrix = _valid_matrix(work, rows)[chosen]
            return encoder.encoded(matrix, embed(matrix, self.table))

        sides, edges = split(work, rows.split), [0, weights.shape[1]]
        return sample_logits(work, sides, encode, weights, self.bias, edges, self.every)


@per_shard
def _valid_matrix(work: Work, rows: SparseRows) -> Matrix:
    return rows.vocabulary.rows_of(tallies(split(work, rows.split).valid_features, rows.featuriser))
