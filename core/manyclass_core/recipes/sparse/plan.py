"""The default recipe for text and sparse rows, move by move.

survey → closed form → stages on the encoder → sparse term → held-out rows.
A stage is a round of local steps, then a round that finds the class means anew.
"""

import math
from dataclasses import replace

import numpy as np

from manyclass_core.engine.plan import Next, Rounds, State, move
from manyclass_core.engine.progress import Phase
from manyclass_core.engine.registry import name_of
from manyclass_core.engine.task import Task
from manyclass_core.model.encoders.sparse import term_in
from manyclass_core.numerics.arrays import prefixed, under
from manyclass_core.recipes.sparse.inheritance import first_accumulators, inherit
from manyclass_core.recipes.sparse.means import MEANS, Side, find_means, spread_of
from manyclass_core.recipes.sparse.recovery import fill_term, new_term
from manyclass_core.recipes.sparse.schedule import Schedule
from manyclass_core.recipes.sparse.steps import TRAINED, take_steps
from manyclass_core.recipes.sparse.survey import find_features, row_reads, start_table
from manyclass_core.recipes.sparse.validation import model_of, put_term, validate
from manyclass_core.training.label_counts import may_calibrate
from manyclass_core.training.memory import check_memory
from manyclass_core.training.milestones import CLOSED_FORM, reach
from manyclass_core.training.split import SCARCE
from manyclass_core.training.stages import open_stage, take_round
from manyclass_core.training.validation import WORTH_SCOUTING

# All that a validation's verdict is about.
_JUDGED = (*TRAINED, *MEANS, "scale", "prior")
# A pass, or the sparse term, pays if it cuts the validation loss by this share.
_WORTHWHILE = 0.005
# With fewer validation rows than this a verdict is mostly chance, and the whole recipe is followed.
_TELLING = 200
_BLIND_PASSES = 4
# The encoder's scale usually falls to about this share once the sparse term speaks too.
_BESIDE_TERM = 0.75
# Before training, classes lie closer together and want at least this much more of it.
_UNTRAINED = 2.0


@move
def begin(state: State) -> Next:
    board, progress = state.board, state.progress
    inherited = inherit(state, _schedule(state))
    encoder = yield from find_features(state, inherited)
    board.put_all(replace(encoder, term=None).to_arrays())
    board.put_all(prefixed("old.term", encoder.term.to_arrays() if encoder.term else {}))
    board.put("accumulators", first_accumulators(state, inherited, len(encoder.table)))
    progress.width, progress.fraction = len(encoder.vocabulary), 0.15
    progress.model_bytes = 4 * encoder.table.shape[1] * (len(encoder.table) + progress.classes)
    check_memory(state)
    yield from start_table(state, len(inherited.table))
    return start


@move
def start(state: State) -> Next:
    started, guesses = state.seconds, {name: state.board[name] for name in ("scale", "prior")}
    yield from find_means(state, "train")
    if state.init is None:
        state.board.put("scale", guesses["scale"] * _UNTRAINED)
        if state.board["directions"].size >= WORTH_SCOUTING:
            yield from validate(state, every=8)
    yield from _judge(state, CLOSED_FORM)
    # The closed form's calibration says nothing about a trained encoder's.
    state.board.put_all(guesses)
    # A short stage takes about as long as this did, and so does ending the run.
    seconds = state.seconds - started
    state.notes |= {"passes": 0, "ending_seconds": seconds}
    state.progress.fraction = 0.25
    return train if state.has_time_for(2 * seconds) else recover


@move
def train(state: State) -> Next:
    notes, schedule, started = state.notes, _schedule(state), state.seconds
    before = notes["passes"]
    yield from _take_stage(state, "projected", "train")
    passes = notes["passes"]
    state.progress.fraction = 0.25 + 0.6 * passes / schedule.most_passes
    next_seconds = (state.seconds - started) * schedule.stage(passes).passes / (passes - before)
    in_time = state.has_time_for(next_seconds + notes["ending_seconds"])
    telling = notes["valid_rows"] >= _TELLING
    more = in_time and passes < min(schedule.most_passes, math.inf if telling else _BLIND_PASSES)
    if more and (passes % 1 or not telling):
        return train
    paid = yield from _judge(state, "projected stages")
    # Large steps may spend the first pass on finding their size.
    return train if more and (paid or passes == 1) else recover


@move
def recover(state: State) -> Next:
    board, progress, notes = state.board, state.progress, state.notes
    board.put_all(judged := under("best", board))
    notes["trained"] = progress.kept != CLOSED_FORM
    # A continued model has a term if it had one: new rows cannot speak for the old classes.
    term = term_in(under("old", board))
    if state.init is None and state.has_time_for(notes["ending_seconds"]):
        term = new_term(state)
        board.put("scale", board["scale"] * _BESIDE_TERM)
    if term is None:
        return conclude
    progress.phase, progress.fraction = "recovery", 0.85
    best, kept = state.best, progress.kept
    put_term(state, (yield from fill_term(state, term, "train")))
    if not (yield from _judge(state, "recovery")) and state.init is None:
        state.best, progress.kept = best, kept
        board.put_all(judged)
        put_term(state, None)
    return conclude


@move
def conclude(state: State) -> Next:
    """Let the model learn from the rows that were held out."""
    progress, notes = state.progress, state.notes
    assert state.best is not None
    if held_out := 0 if state.board["split.rule"][1] else notes["valid_rows"]:
        yield from find_means(state, "held_out")
        if (term := term_in(state.board)) is not None:
            put_term(state, (yield from fill_term(state, term, "held_out")))
    if notes["trained"] and held_out >= SCARCE * progress.rows:
        spread = spread_of(state.board)
        goal = math.floor(notes["passes"]) + 1
        while notes["passes"] < goal and state.has_time_for(notes["ending_seconds"]):
            yield from _take_stage(state, "finish", "everything")
        # No rows are left to calibrate on, and logits grow as the classes draw apart.
        state.board.put("scale", state.board["scale"] * spread / spread_of(state.board))
    familiarity = state.best.familiarity
    if state.init is not None and not may_calibrate(state):
        familiarity = state.init.familiarity or familiarity
    state.best = replace(model_of(state), familiarity=familiarity)
    progress.fraction = 1.0
    return None


def _take_stage(state: State, phase: Phase, side: Side) -> Rounds[None]:
    schedule = _schedule(state)
    open_stage(state, phase, schedule.stage(state.notes["passes"]))
    task = Task(
        name_of(take_steps),
        reads=(*row_reads(state), *TRAINED, *MEANS),
        arguments={"scale": schedule.scale, "draws": schedule.draws, "side": side},
    )
    yield from take_round(state, task, {"table": "agreement", "accumulators": "sum"})
    yield from find_means(state, side)


def _judge(state: State, name: str) -> Rounds[bool]:
    """Validate the model on the board, keep it if it is the best, and say if its work paid."""
    board, notes = state.board, state.notes
    outcome = yield from validate(state)
    score = outcome and outcome.score()
    notes["valid_rows"] = score.rows if score else 0
    paid = True
    if score and score.rows >= _TELLING:
        least = notes.get("least_loss", np.inf)
        paid = score.log_loss < (1 - _WORTHWHILE) * least
        notes["least_loss"] = min(least, score.log_loss)
    else:
        state.progress.kept = None
    before = state.best
    reach(state, name, model_of(state), outcome)
    if state.best is not before:
        board.put_all(prefixed("best", {array: board[array] for array in _JUDGED}))
    return paid


def _schedule(state: State) -> Schedule:
    rows, classes = state.progress.rows, state.progress.classes
    return Schedule(rows, float(state.board["counts"].sum()) / rows, classes)
