"""Validates and calibrates the dense iterate."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update
from manyclass_core.engine.work import Work, per_shard
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.numerics.arrays import Array
from manyclass_core.recipes.dense.basis import TRUSTED_ROWS
from manyclass_core.recipes.dense.rows import DenseRows
from manyclass_core.recipes.dense.state import Linear
from manyclass_core.recipes.dense.transfer import SentWeights
from manyclass_core.training.calibration import Parameter, calibrate
from manyclass_core.training.label_counts import may_calibrate
from manyclass_core.training.milestones import Run
from manyclass_core.training.split import split
from manyclass_core.training.validation import (
    NEGATIVES,
    WORTH_A_PILOT,
    SampledLogits,
    Validation,
    sample_logits,
    sample_shapes,
)

# The width and bias of a narrower model, by which negatives are drawn more cheaply.
Sketch = tuple[int, Array]


def pilot(state: Linear, edges: Sequence[int]) -> Rounds[Validation | None]:
    """Validate on a few rows, if validating on all would take a while. Otherwise None."""
    if state.iterate.weights.size < WORTH_A_PILOT:
        return None
    return (yield from validate(state, edges, every=8))


def sketch_of(found: Validation, edges: Sequence[int], biases: Sequence[Array]) -> Sketch | None:
    """The fewest leading bands that do nearly as well as all. `biases[b]` suits those up to b."""
    for band, bias in enumerate(biases):
        if found.of_bands(band + 1, bias).loss < found.loss + min(0.1, found.loss / 4):
            return edges[band + 1], bias
    return None


def validate(
    state: Linear, edges: Sequence[int] = (), every: int = 1, sketch: Sketch | None = None
) -> Rounds[Validation | None]:
    """`edges` bound the bands of coordinates. By default there is one band."""
    edges = list(edges or (0, state.iterate.width))
    leading, bias = sketch or (edges[-1], state.iterate.bias)
    updates = yield Validate(state.rows, state.sent_weights(), bias, edges, every, leading)
    sample = SampledLogits.gather(updates, state.rows.split)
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
            return Encoded(_valid_vectors(work, self.rows)[rows, : self.edges[-1]])

        valid, model = split(work, self.rows.split).valid, (self.weights, self.bias, self.edges)
        return sample_logits(work, valid, encode, *model, self.every, self.leading)


@per_shard
def _valid_vectors(work: Work, rows: DenseRows) -> Array:
    encoder = DenseEncoder(rows.origin.centre, rows.basis)
    return encoder.encode(split(work, rows.split).valid_features).vectors


def trained_parameters(state: Linear, bands: int) -> list[Parameter]:
    """A temperature, and corrections for rare classes, which overfit their few rows."""
    every, prior = range(bands), np.log(state.mass)
    if not uneven(state):
        return [Parameter(1, every, offset=state.iterate.bias)]
    rarity = state.rows.counts**-0.5
    return [
        Parameter(1, every, offset=state.iterate.bias - prior),
        Parameter(0.3, every, rarity),
        Parameter(1, offset=rarity),
        Parameter(0.2, offset=prior),
    ]


def explained_share(state: Linear, found: Validation) -> float:
    """How much of the loss of guessing by class size the model removes."""
    chances = np.maximum(state.mass[found.sample.classes[:, 0]], 1e-9) / state.mass.sum()
    blind = float(np.average(-np.log(chances), weights=found.sample.weights))
    return 1 - found.loss / blind if found.loss < blind else 0


def uneven(state: Linear) -> bool:
    """Whether class sizes mean anything. Where they are all alike, a smaller class is only one
    that lost a row to validation, and a fit would learn to favour it."""
    return bool(np.log(state.data.counts).std() > 0.25)


def usual_rows(state: Linear) -> float:
    """The size of the class that the average training row is in."""
    return float(np.average(state.rows.counts, weights=state.rows.counts))


def has_few_rows(state: Linear) -> bool:
    return usual_rows(state) <= 2 * TRUSTED_ROWS


def tune(
    state: Linear, found: Validation, edges: Sequence[int], parameters: Sequence[Parameter]
) -> Validation:
    """Calibrate the iterate."""
    calibration, old = calibrate(found, parameters), state.iterate.weights
    weights = np.empty_like(old)
    for gains, (start, stop) in zip(calibration.gains.T, pairwise(edges), strict=True):
        np.multiply(old[:, start:stop], gains[:, None], out=weights[:, start:stop])
    state.iterate = replace(state.iterate, weights=weights, bias=calibration.validation.bias)
    return calibration.validation


def calibrated(run: Run, state: Linear) -> Rounds[Validation]:
    """Validate and calibrate a trained iterate."""
    for _ in range(3):
        first = yield from validate(state)
        assert first is not None
        if not may_calibrate(run):
            return first
        found = tune(state, first, [0, state.iterate.width], trained_parameters(state, 1))
        if not was_far_off(first, found):
            break
    return found


def was_far_off(before: Validation, after: Validation) -> bool:
    """Whether negatives drawn before a calibration say too little about the model after it."""
    return len(before.bias) > NEGATIVES and before.loss - after.loss >= 0.5


def even_out(run: Run, state: Linear) -> bool:
    """Give every class's weights one length and no bias where that is due, and say if it was.

    Grown from zero on a few rows, classes of one size differ in length mostly by chance.
    """
    if run.settings.closed_form or uneven(state) or not has_few_rows(state):
        return False
    weights = state.iterate.weights
    lengths = np.sqrt(np.einsum("ij,ij->i", weights, weights))[:, None]
    gains = np.divide(lengths.mean(), lengths, out=np.ones_like(lengths), where=lengths > 0)
    bias = np.zeros(len(weights), np.float32)
    state.iterate = replace(state.iterate, weights=weights * gains, bias=bias)
    return True
