"""Class weights as the mean direction of each class's embedded rows.

Sums over shards are exact, so the classes lose nothing to being spread over shards, and a class
of two rows has no free weights to memorise them with. Of many classes, the server gathers between
steps only those that a shard cannot find by itself, and a pool of negatives.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from ml_dtypes import bfloat16

from manyclass_core import limits
from manyclass_core.data.labels import UNKNOWN, positions
from manyclass_core.engine.merge import (
    add_rows,
    compacted_rows,
    quantised_rows,
    quantised_shapes,
    row_sums,
    sums_by_blocks,
)
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Part, Shapes, Update, renumbered
from manyclass_core.engine.work import Work
from manyclass_core.model.quantised import QuantisedWeights, with_rows
from manyclass_core.numerics.arrays import (
    Array,
    blocks,
    lengths_of,
    normalised,
)
from manyclass_core.numerics.embedding import embed
from manyclass_core.numerics.quantisation import quantised
from manyclass_core.recipes.sparse.rows import SparseRows
from manyclass_core.recipes.sparse.state import Inherited, Means
from manyclass_core.training.sent_weights import SentWeights

_BLOCK = 1024


def find_means(rows: SparseRows, table: SentWeights, old: Inherited) -> Rounds[Means]:
    """Of these rows together with those that `old` stands for."""
    updates = yield SumClasses(rows, table)
    mass, classes = row_sums(updates, "mass", (rows.classes,)), np.arange(rows.classes)
    mass[old.classes] += old.mass
    return _means(updates, classes, table.width, old, mass)


def find_shared_means(
    rows: SparseRows, table: SentWeights, old: Inherited, mass: Array, pool: Array
) -> Rounds[Means]:
    """Those of the pool, and of the classes whose `mass` does not all lie in one shard."""
    classes, updates = compacted_rows((yield SumClasses(rows, table, mass, pool)), ["sums"], pool)
    return replace(_means(updates, classes, table.width, old, mass), classes=classes)


def add_to_means(rows: SparseRows, table: SentWeights, old: Means) -> Rounds[Means]:
    updates = yield SumClasses(rows, table)
    mass, lengths = old.mass + row_sums(updates, "mass", old.mass.shape), old.lengths.copy()
    classes, updates = compacted_rows(updates, ["sums"])
    sums = row_sums(updates, "sums", (len(classes), table.width))
    sums += old.directions[classes] * old.lengths[classes, None]
    lengths[classes] = lengths_of(sums)
    return Means(with_rows(old.directions, classes, normalised(sums)), lengths, mass)


def means_for_steps(
    work: Work, rows: SparseRows, table: SentWeights, known: Means, classes: Array
) -> Means:
    """Of these classes alone: a shard's own from its rows, and the others from the server."""
    own = rows.mass(work)[classes] == known.mass[classes]
    sums = _sums(work, rows, table, classes[own])
    places = classes[~own] if known.classes is None else known.classes.searchsorted(classes[~own])
    directions, lengths = np.empty((len(own), table.width), bfloat16), np.empty(len(own), "f4")
    lengths[own], lengths[~own] = lengths_of(sums), known.lengths[places]
    directions[own], directions[~own] = normalised(sums), known.directions[places]
    return Means(directions, lengths, known.mass[classes])


def _means(
    updates: Sequence[Update], classes: Array, width: int, old: Inherited, mass: Array
) -> Means:
    """Of these classes, by which the updates number their rows."""
    many, shape = len(mass) >= limits.MANY_CLASSES, (len(classes), width)
    values, places = np.empty(shape, np.int8 if many else bfloat16), positions(classes, old.classes)
    lengths, scales = np.empty((2, len(classes)), np.float32)
    for block, sums in sums_by_blocks(updates, "sums", shape):
        known = places[block][inherits := places[block] != UNKNOWN]
        sums[inherits, : old.directions.shape[1]] += old.directions[known] * old.mass[known, None]
        lengths[block] = lengths_of(sums)
        if many:
            values[block], scales[block] = quantised(sums, 8)
            scales[block] /= np.maximum(lengths[block], 1e-20)
        else:
            values[block] = normalised(sums)
    directions = QuantisedWeights(values, scales, np.ones(width, np.float32)) if many else values
    return Means(directions, lengths, mass)


class SumClasses(Task, kind="sparse.sum_classes"):
    """All of the shard's classes or, given their total `mass`, the shared and the pooled ones."""

    rows: SparseRows
    table: SentWeights
    mass: Array | None = None
    pool: Array | None = None

    def by_rows(self) -> list[Array]:
        return [*self.rows.by_rows, *self.table.arrays]

    def may_return(self) -> Shapes:
        shapes = quantised_shapes("sums", (self.rows.classes, self.table.width))
        return shapes | {"mass": (self.rows.classes,)}

    def perform(self, work: Work) -> Update:
        if not len(self.rows.examples(work)):
            return {}
        wanted = (mass := self.rows.mass(work)) > 0
        if self.mass is not None and self.pool is not None:
            shared = mass != self.mass
            shared[self.pool] = True
            wanted &= shared
        classes = np.flatnonzero(wanted).astype(np.int32)
        sums, update = _sums(work, self.rows, self.table, classes), {"mass": Part(mass[classes])}
        update |= quantised_rows(
            "sums", sums, None, 8 if len(mass) >= limits.MANY_CLASSES else None
        )
        return renumbered(update, classes)


def _sums(work: Work, rows: SparseRows, table: SentWeights, classes: Array) -> Array:
    """Of the shard's rows of these classes."""
    places = np.full(rows.classes, UNKNOWN, np.int32)
    places[classes] = np.arange(len(classes))
    examples, matrix, own = rows.examples(work), rows.own(work).matrix, rows.table(work, table)
    examples, sums = (
        examples[places[examples.codes] >= 0],
        np.zeros((len(classes), table.width), "f4"),
    )
    for block in blocks(len(examples), _BLOCK):
        chosen = examples[block]
        each, owners = np.unique(chosen.rows, return_inverse=True)
        vectors = normalised(embed(matrix[each], own))
        add_rows(sums, places[chosen.codes], vectors[owners], chosen.weights)
        work.tick(0)
    return sums
