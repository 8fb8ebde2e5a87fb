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
from manyclass_core.engine.merge import add_rows, quantised_rows, quantised_shapes, row_sums
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Part, Shapes, Update, renumbered
from manyclass_core.engine.work import Work
from manyclass_core.numerics.arrays import Array, blocks, lengths_of, normalised, row_blocks
from manyclass_core.numerics.embedding import embed
from manyclass_core.recipes.sparse.rows import SparseRows
from manyclass_core.recipes.sparse.state import Inherited, Means
from manyclass_core.training.sent_weights import SentWeights

_BLOCK = 1024


def find_means(rows: SparseRows, table: SentWeights, old: Inherited) -> Rounds[Means]:
    """Of these rows together with those that `old` stands for."""
    updates = yield SumClasses(rows, table)
    sums = row_sums(updates, "sums", (rows.classes, table.width))
    mass = row_sums(updates, "mass", (rows.classes,))
    sums[old.classes, : old.directions.shape[1]] += old.directions * old.mass[:, None]
    mass[old.classes] += old.mass
    return _means(sums, mass)


def find_shared_means(
    rows: SparseRows, table: SentWeights, old: Inherited, mass: Array, pool: Array
) -> Rounds[Means]:
    """Those of the pool, and of the classes whose `mass` does not all lie in one shard."""
    classes, sums = _of_classes_sent((yield SumClasses(rows, table, mass, pool)), table, pool)
    known = (places := positions(classes, old.classes)) != UNKNOWN
    inherited = old.directions[places[known]] * old.mass[places[known], None]
    sums[known, : old.directions.shape[1]] += inherited
    return replace(_means(sums, mass), classes=classes)


def add_to_means(rows: SparseRows, table: SentWeights, old: Means) -> Rounds[Means]:
    updates = yield SumClasses(rows, table)
    classes, sums = _of_classes_sent(updates, table, np.empty(0, np.int32))
    sums += old.directions[classes] * old.lengths[classes, None]
    new = _means(sums, old.mass + row_sums(updates, "mass", old.mass.shape))
    directions, lengths = old.directions.copy(), old.lengths.copy()
    directions[classes], lengths[classes] = new.directions, new.lengths
    return Means(directions, lengths, new.mass)


def means_for_steps(
    work: Work, rows: SparseRows, table: SentWeights, known: Means, classes: Array
) -> Means:
    """Of these classes alone: a shard's own from its rows, and the others from the server."""
    own = rows.mass(work)[classes] == known.mass[classes]
    found = _means(_sums(work, rows, table, classes[own]), known.mass[classes])
    places = classes[~own] if known.classes is None else known.classes.searchsorted(classes[~own])
    directions, lengths = np.empty((len(own), table.width), bfloat16), np.empty(len(own), "f4")
    directions[own], directions[~own] = found.directions, known.directions[places]
    lengths[own], lengths[~own] = found.lengths, known.lengths[places]
    return Means(directions, lengths, found.mass)


def _means(sums: Array, mass: Array) -> Means:
    directions, lengths = np.empty(sums.shape, bfloat16), np.empty(len(sums), np.float32)
    for block in row_blocks(sums):
        lengths[block] = lengths_of(sums[block])
        directions[block] = sums[block] / np.maximum(lengths[block], 1e-20)[:, None]
    return Means(directions, lengths, mass)


def _of_classes_sent(
    updates: Sequence[Update], table: SentWeights, besides: Array
) -> tuple[Array, Array]:
    """Those classes, with some besides, and their sums."""
    sent = [(update, update["sums"].rows) for update in updates if update]
    classes = np.unique(np.concatenate([besides, *(own for _, own in sent if own is not None)]))
    moved = [
        {**update, "sums": Part(update["sums"].values, classes.searchsorted(own).astype(np.int32))}
        for update, own in sent
        if own is not None
    ]
    return classes, row_sums(moved, "sums", (len(classes), table.width))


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
        distinct, owners = np.unique(chosen.rows, return_inverse=True)
        vectors = normalised(embed(matrix[distinct], own))
        add_rows(sums, places[chosen.codes], vectors[owners], chosen.weights)
        work.tick(0)
    return sums
