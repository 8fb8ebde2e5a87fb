"""A shard's local steps of plain SGD on a stage's objective:

    mean cross-entropy + (λ/2)‖W‖² + ‖z − anchor‖²/(2γ)

The last two terms move every class at every step. Their gradient is linear, so a class that a
step does not score catches up later in closed form, and class sampling keeps its saving.
"""

import numpy as np

from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Part, Shapes, Update
from manyclass_core.engine.work import Work
from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.jit import kernel
from manyclass_core.recipes.dense.rows import DenseRows
from manyclass_core.training.softmax import logit_gradient
from manyclass_core.training.split import split
from manyclass_core.training.stages import LocalSteps, loss_part

_NO_MOVES = np.empty((0, 0), np.float32)


class _Tracked:
    """The weights or the bias during one round, and the sum of their distances from the anchor."""

    def __init__(
        self,
        name: str,
        start: Array,
        anchor: Array,
        steps: int,
        step_size: float,
        pull: float,
        penalty: float,
    ) -> None:
        self._name, self._start = name, start
        self.values, self._sums = self._start.copy(), np.zeros_like(self._start)
        rows = len(self.values), -1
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


class SgdSteps(Task, kind="paper.steps"):
    """Returns float32 changes."""

    rows: DenseRows
    model: list[Array]  # the weights and the bias
    anchor: list[Array]
    shares: Array  # each shard's part of the rows' weight
    draws: int
    penalty: float
    pull: float
    stage_steps: int | None  # if given, it also returns its steps' part of the stage's mean model
    independent: bool  # rows come in the draws that the theorems assume, not in shuffled passes
    biased: bool
    local: LocalSteps

    def returns(self) -> Shapes:
        return {"loss": (2,)}

    def may_return(self) -> Shapes:
        shapes = {"weights": self.model[0].shape, "bias": self.model[1].shape}
        return shapes | {f"average.{name}": shape for name, shape in shapes.items()}

    def perform(self, work: Work) -> Update:
        rows, local, examples = self.rows, self.local, split(work, self.rows.split).train
        steps, batch = round(local.stop - local.start), local.batch
        if not (share := self.shares[work.shard.index]):
            return {"loss": loss_part(0, 0)}
        pace = steps, local.step_size, self.pull
        weights = _Tracked("weights", self.model[0], self.anchor[0], *pace, self.penalty)
        bias = _Tracked("bias", self.model[1], self.anchor[1], *pace, 0)
        tracked = [weights, bias] if self.biased else [weights]
        # So scaled, the shards' gradients average to that of the loss over all their rows.
        rate = np.float32(local.step_size * len(examples) / (share * batch))
        start, stop = (step * batch / max(len(examples), 1) for step in local.span)
        if self.independent and len(examples):
            drawn = work.random().spawn(1)[0].integers(len(examples), size=steps * batch)
            examples, start, stop = examples[drawn], 0, 1

        loss = mass = 0.0
        sampled = rows.batches(work, examples, (start, stop), batch, self.draws)
        for step, (chosen, candidates) in enumerate(sampled):
            classes = candidates.classes
            for part in tracked:
                part.advance(classes, step)
            vectors = rows.encoded(work, weights.values.shape[1], chosen.rows)
            own, slopes = logit_gradient(
                vectors, chosen.weights, candidates, weights.values, bias.values
            )
            weights.advance(classes, step + 1, slopes.T @ (-rate * vectors))
            if self.biased:
                bias.advance(classes, step + 1, slopes.T @ np.full((len(chosen), 1), -rate))
            loss, mass = loss + own, mass + float(chosen.weights.sum())

        update = {"loss": loss_part(loss, mass)}
        for part in tracked:
            update |= part.changes(steps, self.stage_steps)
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
