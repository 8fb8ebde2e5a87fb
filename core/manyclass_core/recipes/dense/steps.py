"""A round of local steps on encoded dense rows: each shard's steps, and their merge."""

from dataclasses import replace
from functools import partial

import numpy as np

from manyclass_core import limits
from manyclass_core.engine.merge import Rule, change, merge, quantised_rows, quantised_shapes
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update, renumbered
from manyclass_core.engine.work import Work
from manyclass_core.numerics.arrays import Array, row_blocks
from manyclass_core.recipes.dense.overlap import ceilings
from manyclass_core.recipes.dense.rows import DenseRows
from manyclass_core.recipes.dense.state import Iterate, Linear
from manyclass_core.training.adagrad import adagrad
from manyclass_core.training.milestones import Run
from manyclass_core.training.sent_weights import SentWeights
from manyclass_core.training.softmax import Candidates, logit_gradient
from manyclass_core.training.split import split
from manyclass_core.training.stages import LocalSteps, loss_part

# A bias moves as if it were the weight of a constant feature whose square is this.
_BIAS_REACH = 8
# A class whose squared gradients sum to less than this has hardly moved, and is not pushed.
_NEGLIGIBLE = 0.01


def take_round(run: Run, state: Linear, draws: int, rule: Rule, bounded: bool) -> Rounds[None]:
    """`bounded` applies the merge's ceilings."""
    old, shares = state.iterate, run.progress.shard_rows
    sent = state.rows, state.sent_weights(), old.bias, old.accumulators
    updates = yield from state.stages.take_round(run, partial(Steps, *sent, draws))
    bounds = ceilings(old.accumulators, updates) if bounded and rule == "agreement" else None
    state.iterate = Iterate(
        merge(old.matrix, updates, "weights", rule, shares, bounds),
        merge(old.bias, updates, "bias", rule, shares, bounds),
        merge(old.accumulators, updates, "accumulators", "sum"),
    )


class Steps(Task, kind="dense.steps"):
    rows: DenseRows
    weights: SentWeights
    bias: Array
    accumulators: Array
    draws: int
    local: LocalSteps

    @property
    def _many(self) -> bool:
        return len(self.bias) >= limits.MANY_CLASSES

    def by_rows(self) -> list[Array]:
        return [*self.weights.arrays, self.bias, self.accumulators] if self._many else []

    def returns(self) -> Shapes:
        return {"loss": (2,)}

    def may_return(self) -> Shapes:
        shapes = quantised_shapes("weights", (len(self.bias), self.weights.width))
        return shapes | dict.fromkeys(("bias", "accumulators"), self.bias.shape)

    def perform(self, work: Work) -> Update:
        rows, local, examples = self.rows, self.local, split(work, self.rows.split).train
        plan = examples, local.span, local.batch, self.draws
        met = rows.classes_met(work, *plan) if self._many else np.ones(len(self.bias), bool)
        classes, places = np.flatnonzero(met), np.cumsum(met) - 1
        sent, bias, accumulators = (
            self.weights.only(classes),
            self.bias[classes],
            self.accumulators[classes],
        )
        iterate = Iterate(sent[np.arange(len(sent))], bias.copy(), accumulators.copy())
        loss = mass = 0.0
        for chosen, candidates in rows.batches(work, *plan):
            vectors = rows.encoded(work, iterate.width, chosen.rows)
            own = replace(candidates, classes=places[candidates.classes])
            loss += step(vectors, chosen.weights, own, iterate, local.step_size)
            mass += float(chosen.weights.sum())
        moved = np.flatnonzero(iterate.accumulators - accumulators > _NEGLIGIBLE)
        for block in row_blocks(iterate.matrix):
            iterate.matrix[block] -= sent[block]
        update = quantised_rows("weights", iterate.matrix, moved, self.weights.push_bits) | {
            "bias": change(iterate.bias, bias, moved),
            "accumulators": change(iterate.accumulators, accumulators, moved),
        }
        return renumbered(update, classes) | {"loss": loss_part(loss, mass)}


def step(
    vectors: Array, row_weights: Array, candidates: Candidates, iterate: Iterate, step_size: float
) -> float:
    """One Adagrad step, in place: two BLAS products around one fused pass. Returns the loss."""
    weights, bias, accumulators = iterate.matrix, iterate.bias, iterate.accumulators
    loss, gradient = logit_gradient(vectors, row_weights, candidates, weights, bias)
    classes = candidates.classes
    adagrad(weights, accumulators, classes, gradient.T @ vectors, step_size)
    slopes = np.ones(len(gradient), np.float32) @ gradient
    bias[classes] -= _BIAS_REACH * step_size * slopes / np.sqrt(accumulators[classes])
    return loss
