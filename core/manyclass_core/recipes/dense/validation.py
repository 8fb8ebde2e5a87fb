"""Validates and calibrates the dense model that is on the board."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from manyclass_core.engine.plan import Rounds, State
from manyclass_core.engine.registry import name_of
from manyclass_core.engine.task import Task, Update
from manyclass_core.engine.work import Work, worker_half
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array
from manyclass_core.recipes.dense.basis import TRUSTED_ROWS
from manyclass_core.recipes.dense.transfer import PulledWeights, weight_reads
from manyclass_core.training.calibration import Knob, calibrate
from manyclass_core.training.label_counts import classes_of, may_calibrate
from manyclass_core.training.split import split, split_reads
from manyclass_core.training.validation import (
    RIVALS,
    WORTH_SCOUTING,
    Contests,
    Outcome,
    contest_shapes,
    hold_contests,
)

# What a task must read for its worker half to call `encoder_of`.
ENCODER = ("centre", "basis")

# The width and bias of a narrower model, by which rivals are drawn more cheaply.
Sketch = tuple[int, Array]


def encoder_of(centre: Array, basis: Array, width: int) -> DenseEncoder:
    """To the leading `width` coordinates."""
    return DenseEncoder(centre, np.ascontiguousarray(basis[:, :width]))


def model_of(state: State, **enrolment: Any) -> Model:
    board = state.board
    encoder = encoder_of(board["centre"], board["basis"], board["weights"].shape[1])
    return Model(
        classes_of(state),
        encoder,
        board["weights"],
        board["bias"],
        board["counts"],
        enrolment=state.notes["enrolment"] | enrolment,
        columns=tuple(state.notes["columns"]),
    )


def scout(state: State, edges: Sequence[int]) -> Rounds[Outcome | None]:
    """Validate on a few rows, if validating on all would take a while. Otherwise None."""
    if state.board["weights"].size < WORTH_SCOUTING:
        return None
    return (yield from validate(state, edges, every=8))


def sketch_of(outcome: Outcome, edges: Sequence[int], biases: Sequence[Array]) -> Sketch | None:
    """The fewest leading bands that do nearly as well as all. `biases[b]` suits those up to b."""
    for band, bias in enumerate(biases):
        if outcome.of_bands(band + 1, bias).loss < outcome.loss + min(0.1, outcome.loss / 4):
            return edges[band + 1], bias
    return None


def validate(
    state: State, edges: Sequence[int], every: int = 1, sketch: Sketch | None = None
) -> Rounds[Outcome | None]:
    leading, bias = sketch or (edges[-1], state.board["bias"])
    state.board.put("sketch.bias", bias)
    updates = yield Task(
        name_of(contest),
        reads=(*split_reads(state.board), *ENCODER, *weight_reads(state), "sketch.bias"),
        may_return=contest_shapes(len(edges) - 1),
        arguments={"edges": list(edges), "every": every, "leading": leading},
    )
    contests = Contests.gather(updates)
    return None if contests is None else Outcome(contests, state.board["bias"])


@worker_half
def contest(work: Work, edges: list[int], every: int, leading: int) -> Update:
    arrays = work.arrays
    weights, bias = PulledWeights(work), arrays["sketch.bias"]

    def build() -> Array:
        encoder = DenseEncoder(arrays["centre"], arrays["basis"])
        return encoder.encode(split(work).valid_features).vectors

    def encode(rows: Array) -> Encoded:
        vectors = work.derive("valid", (*ENCODER, *split_reads(arrays)), build)
        return Encoded(vectors[rows, : edges[-1]])

    return hold_contests(work, encode, weights, bias, edges, every, leading)


def trained_knobs(state: State, bands: int) -> list[Knob]:
    """A temperature, and corrections for rare classes, which overfit their few rows."""
    every, prior = range(bands), np.log(state.board["train.mass"])
    if not uneven(state):
        return [Knob(1, every, offset=state.board["bias"])]
    temperature = Knob(1, every, offset=state.board["bias"] - prior)
    rarity = state.board["train.counts"] ** -0.5
    return [temperature, Knob(0.3, every, rarity), Knob(1, offset=rarity), Knob(0.2, offset=prior)]


def explained_share(state: State, outcome: Outcome) -> float:
    """How much of the loss of guessing by class size the model removes."""
    mass, contests = state.board["train.mass"], outcome.contests
    chances = np.maximum(mass[contests.classes[:, 0]], 1e-9) / mass.sum()
    blind = float(np.average(-np.log(chances), weights=contests.weights))
    return 1 - outcome.loss / blind if outcome.loss < blind else 0


def uneven(state: State) -> bool:
    """Whether class sizes mean anything. Where they are all alike, a smaller class is only one
    that lost a row to validation, and a fit would learn to favour it."""
    return bool(np.log(state.board["counts"]).std() > 0.25)


def usual_rows(state: State) -> float:
    """The size of the class that the average training row is in."""
    return float(np.average(counts := state.board["train.counts"], weights=counts))


def has_few_rows(state: State) -> bool:
    return usual_rows(state) <= 2 * TRUSTED_ROWS


def tune(state: State, outcome: Outcome, edges: Sequence[int], knobs: Sequence[Knob]) -> Outcome:
    """Calibrate the model on the board."""
    calibration = calibrate(outcome, knobs)
    weights = np.empty_like(state.board["weights"])
    for gains, (start, stop) in zip(calibration.gains.T, pairwise(edges), strict=True):
        band = np.s_[:, start:stop]
        np.multiply(state.board["weights"][band], gains[:, None], out=weights[band])
    state.board.put_all({"weights": weights, "bias": calibration.outcome.bias})
    return calibration.outcome


def calibrated(state: State) -> Rounds[Outcome]:
    """Validate and calibrate the trained model on the board."""
    edges = [0, state.board["weights"].shape[1]]
    for _ in range(3):
        first = yield from validate(state, edges)
        assert first is not None
        if not may_calibrate(state):
            return first
        if not was_far_off(first, outcome := tune(state, first, edges, trained_knobs(state, 1))):
            break
    return outcome


def was_far_off(before: Outcome, after: Outcome) -> bool:
    """Whether rivals drawn before a calibration say too little about the model after it."""
    return len(before.bias) > RIVALS and before.loss - after.loss >= 0.5


def even_out(state: State) -> bool:
    """Give every class's weights one length and no bias where that is due, and say if it was.

    Grown from zero on a few rows, classes of one size differ in length mostly by chance.
    """
    if state.settings.closed_form or uneven(state) or not has_few_rows(state):
        return False
    weights = state.board["weights"]
    lengths = np.sqrt(np.einsum("ij,ij->i", weights, weights))[:, None]
    gains = np.divide(lengths.mean(), lengths, out=np.ones_like(lengths), where=lengths > 0)
    state.board.put_all({"weights": weights * gains, "bias": np.zeros(len(weights), np.float32)})
    return True
