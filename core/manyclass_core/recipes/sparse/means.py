"""Class weights as the mean direction of each class's embedded rows.

Sums over shards are exact, so the classes lose nothing to being spread over shards, and a class
of two rows has no free weights to memorise them with.
"""

import numpy as np
from ml_dtypes import bfloat16

from manyclass_core.engine.merge import add_rows, row_sums
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Part, Shapes, Update
from manyclass_core.engine.work import Work
from manyclass_core.numerics.arrays import Array, blocks, lengths_of, normalised
from manyclass_core.numerics.embedding import embed
from manyclass_core.recipes.sparse.rows import SparseRows
from manyclass_core.recipes.sparse.state import Inherited, Means

_BLOCK = 1024


def find_means(rows: SparseRows, table: Array, old: Inherited | Means) -> Rounds[Means]:
    """Of these rows together with those that `old` stands for."""
    shape = rows.classes, table.shape[1]
    updates = yield SumClasses(rows, table)
    sums, mass = row_sums(updates, "sums", shape), row_sums(updates, "mass", shape[:1])
    if isinstance(old, Means):
        sums += old.directions * old.lengths[:, None]
        mass += old.mass
    else:
        sums[old.classes, : old.directions.shape[1]] += old.directions * old.mass[:, None]
        mass[old.classes] += old.mass
    lengths = lengths_of(sums)
    return Means(normalised(sums).astype(bfloat16), lengths, mass)


class SumClasses(Task, kind="sparse.sum_classes"):
    rows: SparseRows
    table: Array

    def may_return(self) -> Shapes:
        return {"sums": (self.rows.classes, self.table.shape[1]), "mass": (self.rows.classes,)}

    def perform(self, work: Work) -> Update:
        if not len(examples := self.rows.examples(work)):
            return {}
        matrix, mass = self.rows.matrix(work), self.rows.mass(work)
        classes, places = np.flatnonzero(mass).astype(np.int32), np.cumsum(mass > 0) - 1
        sums = np.zeros((len(classes), self.table.shape[1]), np.float32)
        for block in blocks(len(examples), _BLOCK):
            chosen = examples[block]
            rows, owners = np.unique(chosen.rows, return_inverse=True)
            vectors = normalised(embed(matrix[rows], self.table))
            add_rows(sums, places[chosen.codes], vectors[owners], chosen.weights)
            work.tick(0)
        return {"sums": Part(sums.astype(bfloat16), classes), "mass": Part(mass[classes], classes)}
