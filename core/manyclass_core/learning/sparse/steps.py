"""A shard's local steps on the table, against class means that stand still for the round."""

import numpy as np

from manyclass_core.arrays import Array
from manyclass_core.engine.merge import change
from manyclass_core.engine.task import Update
from manyclass_core.engine.work import Work, worker_half
from manyclass_core.learning.softmax import ClassSampler, softmax_gradient
from manyclass_core.learning.sparse.kernels import Csr, descend, embed
from manyclass_core.learning.sparse.means import Side, csr_of, examples_of, writable
from manyclass_core.learning.sparse.schedule import PRIOR
from manyclass_core.learning.split import Examples
from manyclass_core.learning.stages import batches, loss_part
from manyclass_core.model.sparse_encoder import normalised
from manyclass_core.model.sparse_enrolment import bias_of

# The arrays that steps change.
TRAINED = ("table", "accumulators")


@worker_half
def take_steps(
    work: Work,
    step_size: float,
    batch: int,
    span: list[float],
    scale: float,
    draws: int,
    side: Side,
) -> Update:
    examples, arrays = examples_of(work, side), work.arrays
    if not len(examples):
        return {"loss": loss_part(0, 0)}
    matrix, pulled = csr_of(work), writable(arrays["table"])
    table, accumulators = local = [arrays[name].copy() for name in TRAINED]
    directions, bias = arrays["directions"], bias_of(arrays["mass"], PRIOR)
    own_counts = np.bincount(examples.codes, minlength=len(bias))
    sampler, random = ClassSampler(arrays["mass"], own_counts, draws, batch), work.random()
    loss = mass = 0.0
    for chosen in batches(work, examples, span, batch):
        candidates = sampler.candidates(chosen.codes, random)
        weights = directions.take(candidates.classes, axis=0).astype(np.float32)
        own = np.arange(len(chosen)), candidates.targets
        others = _means_of_others(work, matrix, pulled, chosen, weights[candidates.targets])
        vectors, lengths = _embedded(matrix, table, chosen.rows)

        logits = (scale * vectors) @ weights.T
        logits[own] = scale * np.vecdot(vectors, others)
        corrections = bias[candidates.classes], candidates.log_chances
        loss += softmax_gradient(logits, *corrections, candidates.targets, chosen.weights)
        mass += float(chosen.weights.sum())

        slopes = logits[own][:, None] * others
        logits[own] = 0
        slopes += logits @ weights
        # Back through the normalisation: only the part across the vector turns it.
        slopes -= np.vecdot(slopes, vectors)[:, None] * vectors
        slopes /= lengths[:, None]
        descend(matrix, table, accumulators, chosen.rows, slopes, step_size)
    touched = np.flatnonzero(accumulators != arrays["accumulators"])
    changes = {
        name: change(new, arrays[name], touched) for name, new in zip(TRAINED, local, strict=True)
    }
    return changes | {"loss": loss_part(loss, mass)}


def _embedded(matrix: Csr, table: Array, rows: Array) -> tuple[Array, Array]:
    vectors = np.zeros((len(rows), table.shape[1]), np.float32)
    ones, lengths = np.ones((2, len(rows)), np.float32)
    embed(matrix, table, rows, ones, np.arange(len(rows)), vectors, lengths)
    return vectors, lengths


def _means_of_others(
    work: Work, matrix: Csr, pulled: Array, chosen: Examples, directions: Array
) -> Array:
    """Each example's class mean without the example, so that it meets its class as a new row will.

    An example that is all but alone in its class meets the whole mean.
    """
    sums = directions * work.arrays["lengths"][chosen.codes, None]
    rest = work.arrays["mass"][chosen.codes] - chosen.weights
    removed = np.where(rest > 0.05 * chosen.weights, -chosen.weights, np.float32(0))
    embed(
        matrix, pulled, chosen.rows, removed, np.arange(len(chosen)), sums, np.empty_like(removed)
    )
    return normalised(sums)
