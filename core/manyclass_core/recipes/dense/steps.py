"""A shard's local steps on encoded dense rows."""

from collections.abc import Callable, Iterator

import numpy as np

from manyclass_core.engine.merge import change, total
from manyclass_core.engine.plan import Rounds, State
from manyclass_core.engine.registry import name_of
from manyclass_core.engine.task import Task, Update
from manyclass_core.engine.work import Work, worker_half
from manyclass_core.model.shortlist import Weights
from manyclass_core.numerics.arrays import Array, blocks
from manyclass_core.recipes.dense.origin import ORIGIN, matrix_of, tamed
from manyclass_core.recipes.dense.schedule import DRAWS
from manyclass_core.recipes.dense.transfer import (
    PulledWeights,
    pulled_weights,
    weight_reads,
    weights_change,
)
from manyclass_core.training.softmax import Candidates, ClassSampler, adagrad, softmax_gradient
from manyclass_core.training.split import Examples, split, split_reads
from manyclass_core.training.stages import batches, loss_part

# The arrays that steps change.
TRAINED = ("weights", "bias", "accumulators")

# A bias moves as if it were the weight of a constant feature whose square is this.
_BIAS_REACH = 8
# A class whose squared gradients sum to less than this has hardly moved, and is not pushed.
_NEGLIGIBLE = 0.01
_SAMPLE_ROWS = 4096
# Past this many values in all shards together, rows stream from their files. The run's size
# decides it and not the machine's, so that every machine reaches the same model.
CACHED_VALUES = 1 << 27


def row_reads(state: State) -> tuple[str, ...]:
    """What a task must read for its worker half to call `sampled_batches` and `encoded_rows`."""
    return (*split_reads(state.board), *ORIGIN, "basis", "train.counts")


@worker_half
def take_steps(
    work: Work, step_size: float, batch: int, span: list[float], draws: int, everything: bool
) -> Update:
    examples = split(work).everything if everything else split(work).train
    weights = pulled_weights(work, copy=True)
    bias, accumulators = work.arrays["bias"].copy(), work.arrays["accumulators"].copy()
    loss = mass = 0.0
    for chosen, candidates in sampled_batches(work, examples, span, batch, draws):
        vectors = encoded_rows(work, weights.shape[1], chosen.rows)
        loss += step(vectors, chosen.weights, candidates, weights, bias, accumulators, step_size)
        mass += float(chosen.weights.sum())
    rows = np.flatnonzero(accumulators - work.arrays["accumulators"] > _NEGLIGIBLE)
    return weights_change(work, weights, rows) | {
        "bias": change(bias, work.arrays["bias"], rows),
        "accumulators": change(accumulators, work.arrays["accumulators"], rows),
        "loss": loss_part(loss, mass),
    }


def training_loss(state: State) -> Rounds[float]:
    """Of the full-width model on the board, as steps would see it on a sample of their rows."""
    reads = (*row_reads(state), *weight_reads(state), "bias")
    share = min(1, _SAMPLE_ROWS / state.progress.rows)
    updates = yield Task(name_of(sample_loss), reads, {"loss": (2,)}, arguments={"share": share})
    loss, mass = total(updates, "loss")
    return float(loss / mass) if mass else np.inf


@worker_half
def sample_loss(work: Work, share: float) -> Update:
    weights, arrays, loss, mass = PulledWeights(work), work.arrays, 0.0, 0.0
    for chosen, candidates in sampled_batches(work, split(work).train, [0, share], 256, DRAWS):
        vectors = tamed(matrix_of(work)[chosen.rows], arrays) @ arrays["basis"]
        loss += logit_gradient(vectors, chosen.weights, candidates, weights, arrays["bias"])[0]
        mass += float(chosen.weights.sum())
    return {"loss": loss_part(loss, mass)}


def step(
    vectors: Array,
    row_weights: Array,
    candidates: Candidates,
    weights: Array,
    bias: Array,
    accumulators: Array,
    step_size: float,
) -> float:
    """One Adagrad step, in place: two BLAS products around one fused pass. Returns the loss."""
    loss, gradient = logit_gradient(vectors, row_weights, candidates, weights, bias)
    classes = candidates.classes
    adagrad(weights, accumulators, classes, gradient.T @ vectors, step_size)
    slopes = np.ones(len(gradient), np.float32) @ gradient
    bias[classes] -= _BIAS_REACH * step_size * slopes / np.sqrt(accumulators[classes])
    return loss


def logit_gradient(
    vectors: Array, row_weights: Array, candidates: Candidates, weights: Weights, bias: Array
) -> tuple[float, Array]:
    classes = candidates.classes
    logits = vectors @ weights[classes].T
    arguments = bias[classes], candidates.log_chances, candidates.targets, row_weights
    return softmax_gradient(logits, *arguments), logits


def sampled_batches(
    work: Work, examples: Examples, span: list[float], batch: int, draws: int
) -> Iterator[tuple[Examples, Candidates]]:
    counts, random = work.arrays["train.counts"], work.random()
    own_counts = examples.counts(len(counts))
    sampler = None
    streamed = _too_many(work, len(work.arrays["centre"]))
    for chosen in batches(work, examples, span, batch, streamed):
        sampler = sampler or ClassSampler(counts, own_counts, draws, len(chosen))
        yield chosen, sampler.candidates(chosen.codes, random)


def encoded_rows(work: Work, width: int, rows: Array) -> Array:
    """These of the shard's rows in the leading `width` coordinates."""

    def encoding() -> Callable[[Array], Array]:
        features = matrix_of(work)
        arrays = {name: work.arrays[name] for name in ORIGIN}
        basis = np.ascontiguousarray(work.arrays["basis"][:, :width])
        if _too_many(work, width):
            return lambda rows: tamed(features[rows], arrays) @ basis
        vectors = np.empty((len(features), width), np.float32)
        for block in blocks(len(features), 1024):
            vectors[block] = tamed(features[block], arrays) @ basis
            work.tick(0)
        return vectors.__getitem__

    return work.derive("encoding", (*ORIGIN, "basis"), encoding, width)(rows)


def _too_many(work: Work, width: int) -> bool:
    return bool(work.arrays["train.counts"].sum() * width > CACHED_VALUES)
