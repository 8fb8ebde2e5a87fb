"""A shard's local steps of plain SGD on a stage's objective:

    mean cross-entropy + (λ/2)‖W‖² + ‖z − anchor‖²/(2γ)

The last two terms move every class at every step. Their gradient is linear, so a class that a
step does not score catches up later in closed form, and class sampling keeps its saving.
"""

import numpy as np

from manyclass_core.engine.task import Part, Update
from manyclass_core.engine.work import Work, worker_half
from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.jit import kernel
from manyclass_core.recipes.dense.steps import encoded_rows, logit_gradient, sampled_batches
from manyclass_core.training.split import split
from manyclass_core.training.stages import loss_part

_NO_MOVES = np.empty((0, 0), np.float32)


class _Iterate:
    """The weights or the bias during one round, and the sum of their distances from the anchor."""

    def __init__(
        self, work: Work, name: str, steps: int, step_size: float, pull: float, penalty: float
    ) -> None:
        self._name, self._start = name, work.arrays[name]
        self.values, self._sums = self._start.copy(), np.zeros_like(self._start)
        anchor, rows = work.arrays[f"anchor.{name}"], (len(self.values), -1)
        self._matrices = self.values.reshape(rows), self._sums.reshape(rows), anchor.reshape(rows)
        self._taken = np.zeros(len(self.values), np.int64)
        # Left alone, a class nears `rest` × anchor, and k steps leave `kept[k]` of the way.
        kept = (1 - step_size * (pull + penalty)) ** np.arange(steps + 1)
        rest = pull / (pull + penalty) if penalty else 1.0
        self._drift = np.float32(rest), 1 - kept, np.cumsum(kept) - 1

    def advance(self, classes: Array, step: int, moves: Array = _NO_MOVES) -> None:
        """Bring these classes up to the end of a step, whose rows gave them these moves."""
        _advance(*self._matrices, self._taken, *self._drift, classes, step, moves)

    def changes(self, steps: int, stage_steps: int | None) -> dict[str, Part]:
        self.advance(np.arange(len(self.values)), steps)
        changes = {self._name: Part(self.values - self._start)}
        if stage_steps:
            changes[f"average.{self._name}"] = Part(self._sums / stage_steps)
        return changes


@worker_half
def take_sgd_steps(
    work: Work,
    step_size: float,
    batch: int,
    span: list[float],
    draws: int,
    penalty: float,
    pull: float,
    stage_steps: int | None,
    independent: bool,
    biased: bool,
) -> Update:
    """Returns float32 changes. Given `stage_steps`, also its steps' part of the stage's mean model.

    Rows come in shuffled passes, or else in the `independent` draws that the theorems assume.
    """
    examples, steps = split(work).train, round(span[1] - span[0])
    if not (share := work.arrays["shares"][work.shard.index]):
        return {"loss": loss_part(0, 0)}
    weights = _Iterate(work, "weights", steps, step_size, pull, penalty)
    bias = _Iterate(work, "bias", steps, step_size, pull, 0)
    iterates = [weights, bias] if biased else [weights]
    # So scaled, the shards' gradients average to that of the loss over all their rows.
    rate = np.float32(step_size * len(examples) / (share * batch))
    passes = [step * batch / max(len(examples), 1) for step in span]
    if independent and len(examples):
        drawn = work.random().spawn(1)[0].integers(len(examples), size=steps * batch)
        examples, passes = examples[drawn], [0, 1]

    loss = mass = 0.0
    for step, (rows, candidates) in enumerate(
        sampled_batches(work, examples, passes, batch, draws)
    ):
        classes = candidates.classes
        for iterate in iterates:
            iterate.advance(classes, step)
        vectors = encoded_rows(work, weights.values.shape[1], rows.rows)
        own, slopes = logit_gradient(vectors, rows.weights, candidates, weights.values, bias.values)
        weights.advance(classes, step + 1, slopes.T @ (-rate * vectors))
        if biased:
            bias.advance(classes, step + 1, slopes.T @ np.full((len(rows), 1), -rate))
        loss, mass = loss + own, mass + float(rows.weights.sum())

    update = {"loss": loss_part(loss, mass)}
    for iterate in iterates:
        update |= iterate.changes(steps, stage_steps)
    return update


@kernel
def _advance(
    values: Array,
    sums: Array,
    anchor: Array,
    taken: Array,
    rest: np.float32,
    covered: Array,
    kept_sums: Array,
    classes: Array,
    step: int,
    moves: Array,
) -> None:
    for i, row in enumerate(classes):
        behind, taken[row] = step - taken[row], step
        if behind == 0:
            continue
        value, total, origin = values[row], sums[row], anchor[row]
        share, kept_sum = np.float32(covered[behind]), np.float32(kept_sums[behind])
        settled = np.float32(behind * (rest - 1))
        for j in range(len(value)):
            away = value[j] - rest * origin[j]
            move = moves[i, j] if len(moves) else np.float32(0)
            value[j] += move - share * away
            total[j] += move + kept_sum * away + settled * origin[j]
