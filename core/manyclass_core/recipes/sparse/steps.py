"""A shard's local steps on the table, against class means that stand still for the round.

A row is embedded and moved once, however many labels it has. Its loss is the sum of theirs.
"""

from dataclasses import replace

import numpy as np

from manyclass_core.data.ragged import Ragged
from manyclass_core.engine.merge import add_rows, change, quantised_rows, quantised_shapes
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update, renumbered
from manyclass_core.engine.work import Work
from manyclass_core.numerics.arrays import Array, lengths_of, normalised
from manyclass_core.numerics.embedding import descend, embed, zero_table
from manyclass_core.numerics.quantisation import Bits
from manyclass_core.recipes.sparse.closed_form import bias_of
from manyclass_core.recipes.sparse.means import means_for_steps
from manyclass_core.recipes.sparse.rows import SparseRows
from manyclass_core.recipes.sparse.schedule import PRIOR
from manyclass_core.recipes.sparse.state import Means
from manyclass_core.training.sent_weights import SentWeights
from manyclass_core.training.softmax import (
    Candidates,
    ClassSampler,
    Pool,
    PoolSampler,
    softmax_gradient,
)
from manyclass_core.training.split import Examples
from manyclass_core.training.stages import LocalSteps, batches, loss_part, order_of

# A row that is alone in its class has no others to be drawn to, and teaches little. Of many
# classes, one such row in so many takes steps.
_ALONE = 4
# Shards that have few rows for each feature mostly disagree by chance, which the merge adds up.
# So this share of their change counts: with 16 of them, that gains 0.2 point and 0.03 nats.
_SCARCE_SHARE = 0.6


class Steps(Task, kind="sparse.steps"):
    rows: SparseRows
    table: SentWeights
    accumulators: Array
    means: Means
    pool: Pool | None  # from which the negatives come, if not from all classes
    scale: float
    draws: int
    bits: Bits | None  # of the push, where rows are scarce
    local: LocalSteps

    def by_rows(self) -> list[Array]:
        means = (
            [*SentWeights.of(self.means.directions).arrays, self.means.lengths] if self.pool else []
        )
        return [*self.rows.by_rows, *self.table.arrays, *means]

    def returns(self) -> Shapes:
        return {"loss": (2,)}

    def may_return(self) -> Shapes:
        shapes = quantised_shapes("table", (len(self.table), self.table.width))
        return shapes | {"accumulators": self.accumulators.shape}

    def perform(self, work: Work) -> Update:
        examples = self.rows.examples(work)
        if self.pool:
            alone = ~_has_others(self.means, examples)
            examples = examples[~alone | (examples.rows % _ALONE == 0)]
        return _take_steps(self, work, examples) if len(examples) else {"loss": loss_part(0, 0)}

    def classes_for(
        self, work: Work, examples: Examples, by_row: Ragged
    ) -> tuple[Means, ClassSampler, Array]:
        """The means that the round needs, a sampler of those, and each class's place there."""
        count = self.rows.classes
        counts, batch = examples.counts(count), self.local.batch * len(examples) // len(by_row)
        if self.pool is None:
            sampler = ClassSampler(self.means.mass, counts, self.draws, batch)
            return self.means, sampler, np.arange(count, dtype=np.int32)
        met = np.zeros(count, bool)
        for order in order_of(work, len(by_row), self.local.span):
            met[examples.codes[by_row[order].values]] = True
        met[self.pool.members] = True
        classes, places = np.flatnonzero(met), np.cumsum(met, dtype=np.int32) - 1
        means = means_for_steps(work, self.rows, self.table, self.means, classes)
        pool, shares = (
            replace(self.pool, members=places[self.pool.members]),
            counts[classes] / len(examples),
        )
        return means, PoolSampler(pool, means.mass, shares, self.draws, batch), places


def _take_steps(task: Steps, work: Work, examples: Examples) -> Update:
    shard, table = task.rows.own(work), task.rows.table(work, task.table)
    columns, scale, local = shard.columns[: len(table)], task.scale, task.local
    by_row = Ragged.from_lengths(np.arange(len(examples)), np.unique_counts(examples.rows).counts)
    means, sampler, places = task.classes_for(work, examples, by_row)
    examples = replace(examples, codes=places[examples.codes])
    numbered = replace(examples[by_row.starts[:-1]], rows=np.arange(len(by_row)))
    # Steps are too fine for the table's 16 bits, so they add up beside it.
    moved, bias = zero_table(table.shape), bias_of(means.mass, PRIOR)
    accumulators = (before := task.accumulators[columns]).copy()
    random, loss, mass = work.random(), 0.0, 0.0
    for rows in (some.rows for some in batches(work, numbered, local.span, local.batch)):
        lists = by_row[rows]
        chosen, owners = examples[lists.values], lists.owners
        candidates = sampler.candidates(chosen.codes, random)
        weights = means.directions[candidates.classes].astype(np.float32, copy=False)
        features = shard.matrix[examples.rows[by_row.starts[rows]]]
        pulled = embed(features, table)
        vectors = pulled + embed(features, moved)
        lengths = lengths_of(vectors)[:, None] + 1e-10
        vectors /= lengths
        as_summed = normalised(pulled)[owners]
        others = _means_of_others(means, chosen, as_summed, weights[candidates.targets])

        logits, own = (scale * vectors) @ weights.T, (owners, candidates.targets)
        logits[own] = scale * np.vecdot(vectors[owners], others)
        loss += _gradient(logits, bias[candidates.classes], candidates, lists, chosen.weights)
        mass += float(chosen.weights.sum())

        pulls, logits[own] = logits[own], 0
        slopes = logits @ weights
        add_rows(slopes, owners, others, pulls)
        # Back through the normalisation: only the part across the vector turns it.
        slopes -= np.vecdot(slopes, vectors)[:, None] * vectors
        slopes /= lengths
        descend(features, slopes, moved, accumulators, local.step_size)
    touched = np.flatnonzero(accumulators != before)
    update = quantised_rows("table", moved, touched, task.bits)
    if task.bits:
        update["table.scales"].values[:] *= _SCARCE_SHARE
    update["accumulators"] = change(accumulators, before, touched)
    return renumbered(update, columns) | {"loss": loss_part(loss, mass)}


def _has_others(means: Means, examples: Examples) -> Array:
    enough: Array = means.mass[examples.codes] - examples.weights > 0.05 * examples.weights
    return enough


def _means_of_others(means: Means, chosen: Examples, vectors: Array, directions: Array) -> Array:
    """Each example's class mean without the example, so that it meets its class as a new row will.

    An example that is all but alone in its class meets the whole mean.
    """
    vectors *= (chosen.weights * _has_others(means, chosen))[:, None]
    directions *= means.lengths[chosen.codes, None]
    return normalised(directions - vectors)


def _gradient(
    logits: Array, bias: Array, candidates: Candidates, lists: Ragged, weights: Array
) -> float:
    """`softmax_gradient` for rows with lists of labels, and a weight for each label.

    It gives a row's whole weight to the first label, and then moves the others' shares to them.
    """
    firsts, owners, targets = lists.starts[:-1], lists.owners, candidates.targets
    leading, totals = targets[firsts], np.add.reduceat(weights, firsts)
    true = logits[owners, targets] + bias[targets]
    # A row's own labels are sure to be candidates, and stand in for no others.
    logits[owners, targets] += candidates.log_chances[targets] * (targets != leading[owners])
    loss = softmax_gradient(logits, bias, candidates.log_chances, leading, totals)
    logits[np.arange(len(logits)), leading] += totals
    logits[owners, targets] -= weights
    return loss + float(weights @ (true[firsts][owners] - true))
