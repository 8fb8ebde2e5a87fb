"""A shard's local steps on the table, against class means that stand still for the round.

A row is embedded and moved once, however many labels it has. Its loss is the sum of theirs.
"""

import numpy as np

from manyclass_core.data.ragged import Ragged
from manyclass_core.engine.merge import add_rows, change, some_rows
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update
from manyclass_core.engine.work import Work
from manyclass_core.numerics.arrays import Array, lengths_of, normalised
from manyclass_core.numerics.embedding import descend, embed, zero_table
from manyclass_core.recipes.sparse.closed_form import bias_of
from manyclass_core.recipes.sparse.rows import SparseRows
from manyclass_core.recipes.sparse.schedule import PRIOR
from manyclass_core.recipes.sparse.state import Means
from manyclass_core.training.softmax import Candidates, ClassSampler, softmax_gradient
from manyclass_core.training.split import Examples
from manyclass_core.training.stages import LocalSteps, batches, loss_part


class Steps(Task, kind="sparse.steps"):
    rows: SparseRows
    table: Array
    accumulators: Array
    means: Means
    scale: float
    draws: int
    local: LocalSteps

    def returns(self) -> Shapes:
        return {"loss": (2,)}

    def may_return(self) -> Shapes:
        return {"table": self.table.shape, "accumulators": self.accumulators.shape}

    def perform(self, work: Work) -> Update:
        examples = self.rows.examples(work)
        return _take_steps(self, work, examples) if len(examples) else {"loss": loss_part(0, 0)}


def _take_steps(task: Steps, work: Work, examples: Examples) -> Update:
    matrix, accumulators = task.rows.matrix(work), task.accumulators.copy()
    means, scale, local = task.means, task.scale, task.local
    # Steps are too fine for the table's 16 bits, so they add up beside it.
    moved, bias = zero_table(task.table.shape), bias_of(means.mass, PRIOR)
    by_row = Ragged.from_lengths(np.arange(len(examples)), np.bincount(examples.rows))
    firsts = examples[by_row.starts[:-1]]
    own_counts, labels = np.bincount(examples.codes, minlength=len(bias)), len(examples)
    sampler = ClassSampler(means.mass, own_counts, task.draws, local.batch * labels // len(firsts))
    random, loss, mass = work.random(), 0.0, 0.0
    for rows in (some.rows for some in batches(work, firsts, local.span, local.batch)):
        lists = by_row[rows]
        chosen, owners = examples[lists.values], lists.owners
        candidates = sampler.candidates(chosen.codes, random)
        weights = means.directions.take(candidates.classes, axis=0).astype(np.float32)
        features = matrix[rows]
        pulled = embed(features, task.table)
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
    touched = np.flatnonzero(accumulators != task.accumulators)
    return {
        "table": some_rows(moved, touched),
        "accumulators": change(accumulators, task.accumulators, touched),
        "loss": loss_part(loss, mass),
    }


def _means_of_others(means: Means, chosen: Examples, vectors: Array, directions: Array) -> Array:
    """Each example's class mean without the example, so that it meets its class as a new row will.

    An example that is all but alone in its class meets the whole mean.
    """
    rest = means.mass[chosen.codes] - chosen.weights
    vectors *= (chosen.weights * (rest > 0.05 * chosen.weights))[:, None]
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
