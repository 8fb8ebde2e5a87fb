"""The model that is on the board, and validating and calibrating it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from manyclass_core.engine.plan import Rounds, State
from manyclass_core.engine.registry import name_of
from manyclass_core.engine.task import Task, Update
from manyclass_core.engine.work import Work, worker_half
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.encoders.sparse_term import SparseTerm
from manyclass_core.model.encoders.vocabulary import Matrix, tallies
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array, prefixed
from manyclass_core.numerics.embedding import embed
from manyclass_core.recipes.sparse.survey import row_reads
from manyclass_core.training.calibration import Knob, calibrate
from manyclass_core.training.label_counts import classes_of, may_calibrate
from manyclass_core.training.split import split, split_reads
from manyclass_core.training.validation import (
    RIVALS,
    Contests,
    Outcome,
    contest_shapes,
    hold_contests,
)
from manyclass_core.updating.sparse import bias_of

# By what factor calibration may change the true classes' logits before the contests are held again.
_MOST_GAIN = 1.5
_OF_BANDS = ("scale", "term.weight", "term.evidence_weight")


def term_names(arrays: Mapping[str, Array]) -> list[str]:
    return [name for name in arrays if name.startswith("term.")]


def put_term(state: State, term: SparseTerm | None) -> None:
    if term is None:
        state.board.drop(*term_names(state.board))
    else:
        state.board.put_all(prefixed("term", term.to_arrays()))


def model_of(state: State) -> Model:
    board, prior = state.board, float(state.board["prior"][0])
    counts = board["counts"].copy()
    counts[board["old.classes"]] += board["old.counts"]
    return Model(
        classes_of(state),
        SparseEncoder.from_arrays(board).compact(),
        board["directions"].astype(np.float32),
        bias_of(board["mass"], prior),
        counts,
        enrolment={"prior": prior},
        familiarity=None if state.init is None else state.init.familiarity,
        reject=None if state.init is None else state.init.reject,
        columns=tuple(state.notes["columns"]),
    )


def validate(state: State, every: int = 1) -> Rounds[Outcome | None]:
    """Score the model, after fitting its scale, its prior and the weight of its sparse term."""
    board = state.board
    terms = term_names(board)
    task = Task(
        name_of(contest),
        reads=(*row_reads(state), *terms, "table", "scale", "directions", "mass", "prior"),
        may_return=contest_shapes(len(_OF_BANDS)),
        arguments={"every": every},
    )
    for _ in range(3):
        if (contests := Contests.gather((yield task))) is None:
            return None
        outcome = Outcome(contests, bias_of(board["mass"], board["prior"][0]))
        if not may_calibrate(state):
            return outcome
        fitted = calibrate(outcome, _knobs(board))
        board.put("prior", board["prior"] + fitted.turns[0])
        for name, gain in zip(_OF_BANDS, fitted.gains[0], strict=False):
            board.put(name, board[name] * gain)
        # Rivals are drawn for one softmax, and misjudge one that is much softer or sharper.
        bands = np.abs(contests.dots[:, 0].mean(axis=0))
        before, after = bands.sum(), bands @ fitted.gains[0]
        if state.progress.classes <= RIVALS or before / _MOST_GAIN <= after <= before * _MOST_GAIN:
            break
    # The gain went into the encoder's scale, so encoded rows are that much longer now.
    turned, bias = fitted.outcome.contests, fitted.outcome.bias
    return Outcome(replace(turned, lengths=turned.lengths * fitted.gains[0, 0]), bias)


def _knobs(board: Mapping[str, Array]) -> list[Knob]:
    knobs = [Knob(0.3, offset=bias_of(board["mass"], 1)), Knob(0.7, [0])]
    if (weight := board.get("term.evidence_weight")) is None:
        return knobs
    # Among many classes, the match tends to overrate what the evidence counts too.
    return [*knobs, Knob(0.4, [1]), Knob(3 / max(abs(weight[0]), 1e-3), [2], signed=True)]


@worker_half
def contest(work: Work, every: int) -> Update:
    arrays = work.arrays
    encoder, weights = SparseEncoder.from_arrays(arrays), arrays["directions"].astype(np.float32)
    bias = bias_of(arrays["mass"], arrays["prior"][0])

    def build() -> Matrix:
        return encoder.vocabulary.rows_of(tallies(split(work).valid_features, encoder.featuriser))

    def encode(rows: Array) -> Encoded:
        matrix = work.derive("valid", ("vocabulary.keys", *split_reads(arrays)), build)[rows]
        return encoder.encoded(matrix, embed(matrix, encoder.table))

    return hold_contests(work, encode, weights, bias, [0, weights.shape[1]], every)
