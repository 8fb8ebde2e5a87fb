"""The default recipe for text and sparse rows, move by move.

survey → closed form → stages on the encoder → sparse term → held-out rows.
A stage is a round of local steps, then a round that finds the class means anew.
"""

from dataclasses import replace

import numpy as np
from ml_dtypes import bfloat16

from manyclass_core.arrays import prefixed, under
from manyclass_core.data.labels import positions
from manyclass_core.engine.plan import Next, Rounds, State, move
from manyclass_core.engine.progress import Phase
from manyclass_core.engine.registry import name_of
from manyclass_core.engine.task import Task
from manyclass_core.learning.census import classes_of
from manyclass_core.learning.milestones import reach
from manyclass_core.learning.sparse.judging import model_of, put_term, validate
from manyclass_core.learning.sparse.means import MEANS, Side, find_means
from manyclass_core.learning.sparse.recovery import fill_term, new_term
from manyclass_core.learning.sparse.schedule import Schedule
from manyclass_core.learning.sparse.steps import PRIOR, TRAINED, take_steps
from manyclass_core.learning.sparse.survey import find_features, row_reads, start_table
from manyclass_core.learning.stages import open_stage, take_round
from manyclass_core.model.featuriser import Featuriser
from manyclass_core.model.sparse_encoder import SparseEncoder
from manyclass_core.model.sparse_term import SparseTerm
from manyclass_core.model.vocabulary import Vocabulary

# All that a validation's verdict is about.
_JUDGED = (*TRAINED, *MEANS, "scale", "prior")
_FIRST_ACCUMULATOR = 1e-3
# A pass must cut the validation loss by this share for another to follow.
_WORTHWHILE = 0.005
# With fewer validation rows than this, a verdict is mostly chance.
_TELLING = 200
# From this share of held-out rows on, the encoder takes one more pass to learn from them.
_SCARCE = 0.02


@move
def begin(state: State) -> Next:
    board, progress = state.board, state.progress
    encoder = _inherit(state)
    known = len(encoder.table)
    encoder = yield from find_features(state, encoder)
    board.put_all(replace(encoder, term=None).to_arrays())
    board.put_all(prefixed("old.term", encoder.term.to_arrays() if encoder.term else {}))
    accumulators = np.full(len(encoder.table), _FIRST_ACCUMULATOR, np.float32)
    accumulators[:known] = STIFF
    board.put("accumulators", accumulators)
    progress.width = len(encoder.vocabulary)
    progress.model_bytes = 4 * encoder.table.shape[1] * (len(encoder.table) + progress.classes)
    yield from start_table(state, known)
    yield from find_means(state, "train")
    yield from _judge(state, "closed form")
    progress.fraction = 0.25
    return train if state.has_time_for() else recover


STIFF = 1.0


@move
def train(state: State) -> Next:
    notes, schedule, started = state.notes, _schedule(state), state.seconds
    yield from _take_stage(state, "projected", "train")
    passes = notes["passes"]
    state.progress.fraction = 0.25 + 0.6 * passes / schedule.most_passes
    # The next stage may be twice as long, and the finish takes about as long as one.
    in_time = state.has_time_for(3 * (state.seconds - started))
    if in_time and passes % 1:
        return train
    gaining = yield from _judge(state, "projected stages")
    return train if in_time and gaining and passes < schedule.most_passes else recover


@move
def recover(state: State) -> Next:
    board = state.board
    board.put_all(under("best", board))
    if (term := _first_term(state)) is None:
        return conclude
    state.progress.phase = "recovery"
    put_term(state, (yield from fill_term(state, term, "train")))
    plain = state.best, state.progress.kept, under("best", board)
    # A continued model keeps its term: the new rows cannot speak for the old classes.
    if not (yield from _judge(state, "recovery")) and state.init is None:
        state.best, state.progress.kept = plain[:2]
        board.put_all(plain[2])
        put_term(state, None)
    state.progress.fraction = 0.9
    return conclude


@move
def conclude(state: State) -> Next:
    """Let the model learn from the rows that were held out."""
    board, progress = state.board, state.progress
    assert state.best is not None
    if held := state.notes["held_out"]:
        yield from find_means(state, "held_out")
        if held >= _SCARCE * progress.rows and state.has_time_for():
            goal = np.floor(state.notes.get("passes", 0)) + 1
            while state.notes.get("passes", 0) < goal:
                yield from _take_stage(state, "finish", "everything")
        if stored := under("term", board):
            put_term(
                state, (yield from fill_term(state, SparseTerm.from_arrays(stored), "held_out"))
            )
    state.best = replace(model_of(state), familiarity=state.best.familiarity)
    progress.fraction = 1.0
    return None


def _inherit(state: State) -> SparseEncoder:
    """The encoder to build on. A continued model's classes go on the board as `old`."""
    board, init, classes = state.board, state.init, classes_of(state)
    if init is None:
        text, schedule = state.notes["kind"] == "text", _schedule(state)
        table = np.empty((0, schedule.width), np.float32)
        encoder = SparseEncoder(
            Featuriser() if text else None, Vocabulary.empty(text), table, 1.5 * schedule.scale
        )
        old, directions, counts, prior = np.empty(0, np.int32), table, table[:, 0], PRIOR
    else:
        assert isinstance(init.encoder, SparseEncoder)
        encoder = init.encoder.for_classes(positions(classes, init.classes))
        old, directions, counts = positions(init.classes, classes), init.weights, init.counts
        prior = init.enrolment["prior"]
    board.put_all(
        {
            "old.classes": old,
            "old.directions": directions.astype(bfloat16),
            "old.counts": counts.copy(),
            "prior": np.array([prior]),
        }
    )
    # Rows of some classes alone would calibrate the others out of the running.
    state.notes["partial"] = bool(counts[board["counts"][old] == 0].sum() > 0.05 * counts.sum())
    return encoder


def _first_term(state: State) -> SparseTerm | None:
    if state.init is not None:
        stored = under("old.term", state.board)
        return SparseTerm.from_arrays(stored) if stored else None
    return new_term(state) if state.has_time_for() else None


def _take_stage(state: State, phase: Phase, side: Side) -> Rounds[None]:
    schedule = _schedule(state)
    open_stage(state, phase, schedule.stage(state.notes.get("passes", 0)))
    task = Task(
        name_of(take_steps),
        reads=(*row_reads(state), *TRAINED, *MEANS, "counts"),
        arguments={"scale": schedule.scale, "draws": schedule.draws, "side": side},
    )
    yield from take_round(state, task, {"table": "agreement", "accumulators": "sum"})
    yield from find_means(state, side)


def _judge(state: State, name: str) -> Rounds[bool]:
    """Validate the model on the board, keep it if it is the best, and say if its work paid."""
    board, notes = state.board, state.notes
    outcome = yield from validate(state)
    before = state.best
    reach(state, name, model_of(state), outcome)
    score = outcome and outcome.score()
    rows = score.rows if score else 0
    notes["held_out"] = 0 if board["split.rule"][1] else rows
    if state.best is not before or rows < _TELLING:
        board.put_all(prefixed("best", {name: board[name] for name in _JUDGED}))
    if not score or rows < _TELLING:
        return True
    best = notes.get("best_loss", np.inf)
    notes["best_loss"] = min(best, score.log_loss)
    return bool(score.log_loss < (1 - _WORTHWHILE) * best)


def _schedule(state: State) -> Schedule:
    return Schedule(float(state.board["counts"].sum()), state.progress.classes)
