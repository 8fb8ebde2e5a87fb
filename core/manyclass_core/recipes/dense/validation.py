"""Scores the dense iterate on the validation rows."""

from collections.abc import Sequence
from dataclasses import replace

from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update
from manyclass_core.engine.work import Work, per_shard
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.numerics.arrays import Array
from manyclass_core.recipes.dense.rows import DenseRows
from manyclass_core.recipes.dense.state import Linear
from manyclass_core.training.sampled_logits import sample_logits, sample_shapes
from manyclass_core.training.sent_weights import SentWeights
from manyclass_core.training.slices import sample_by_slices
from manyclass_core.training.split import SplitRule, split
from manyclass_core.training.validation import SampledLogits, Validation


def validate(
    state: Linear,
    edges: Sequence[int] = (),
    rule: SplitRule | None = None,
    every: int = 1,
    sketch: tuple[int, Array] | None = None,
) -> Rounds[Validation | None]:
    """`edges` bound the bands of coordinates. A `sketch` is the width and the bias of a narrower
    model, by which negatives are drawn more cheaply."""
    edges, rows = (
        list(edges or (0, state.iterate.width)),
        replace(state.rows, split=rule or state.rows.split),
    )
    leading, bias = sketch or (edges[-1], state.iterate.bias)
    updates: Sequence[Update]
    if state.data.slices:
        model = rows.encoder(edges[-1]), state.iterate.weights, state.sent_weights(), bias, edges
        updates = yield from sample_by_slices(state.data, rows.split, *model, every, leading)
    else:
        updates = yield Validate(rows, state.sent_weights(), bias, edges, every, leading)
    sample = SampledLogits.gather(updates, rows.split)
    return None if sample is None else Validation(sample, state.iterate.bias)


class Validate(Task, kind="dense.validate"):
    rows: DenseRows
    weights: SentWeights
    bias: Array
    edges: list[int]
    every: int
    leading: int

    def may_return(self) -> Shapes:
        return sample_shapes(len(self.edges) - 1)

    def perform(self, work: Work) -> Update:
        def encode(rows: Array) -> Encoded:
            return Encoded(valid_vectors(work, self.rows)[rows, : self.edges[-1]])

        sides, model = split(work, self.rows.split), (self.weights, self.bias, self.edges)
        return sample_logits(work, sides, encode, *model, self.every, self.leading)


@per_shard
def valid_vectors(work: Work, rows: DenseRows) -> Array:
    return rows.encoder(len(rows.basis)).encode(split(work, rows.split).valid_features).vectors
