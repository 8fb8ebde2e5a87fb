"""The default recipe for text and sparse rows, transition by transition.

features → closed form → stages on the encoder → sparse term → held-out rows.
A stage is a round of local steps, then a round that finds the class means anew.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from ml_dtypes import bfloat16

from manyclass_core.engine.merge import merge
from manyclass_core.engine.plan import Rounds, Then, transition
from manyclass_core.engine.progress import Phase
from manyclass_core.model.encoders.featuriser import Featuriser
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.encoders.vocabulary import Vocabulary
from manyclass_core.model.enrolment import SparseEnrolment
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array
from manyclass_core.recipes.sparse.closed_form import bias_of
from manyclass_core.recipes.sparse.features import find_features, start_table
from manyclass_core.recipes.sparse.means import find_means, spread_of
from manyclass_core.recipes.sparse.recovery import fill_term, new_term
from manyclass_core.recipes.sparse.rows import Side, SparseRows
from manyclass_core.recipes.sparse.schedule import PRIOR, Schedule
from manyclass_core.recipes.sparse.state import Inherited, Iterate, SparseState
from manyclass_core.recipes.sparse.steps import Steps
from manyclass_core.recipes.sparse.validation import validate
from manyclass_core.training.label_counts import Dataset, may_calibrate
from manyclass_core.training.memory import check_memory
from manyclass_core.training.milestones import CLOSED_FORM, Run, reach
from manyclass_core.training.split import SCARCE
from manyclass_core.training.stages import Stages
from manyclass_core.training.validation import WORTH_A_PILOT

# Large enough that a rare feature moves by its gradient, and not by a whole step at first sight.
_FIRST_ACCUMULATOR = 0.3
# A pass, or the sparse term, is worth it if it cuts the validation loss by this share.
_WORTHWHILE = 0.005
# With fewer validation rows than this a verdict is mostly chance, and the whole recipe is followed.
_TELLING = 200
_BLIND_PASSES = 4
# The encoder's scale usually falls to about this share once the sparse term speaks too.
_BESIDE_TERM = 0.75
# Before training, classes lie closer together and want at least this much more of it.
_UNTRAINED = 2.0


@transition("sparse.begin")
def begin(run: Run, state: Dataset) -> Then:
    schedule, text = _schedule(run, state), state.kind == "text"
    table = np.empty((0, schedule.width), bfloat16)
    featuriser, vocabulary = Featuriser() if text else None, Vocabulary.empty(text)
    encoder = SparseEncoder(featuriser, vocabulary, table, schedule.calibrated_scale)
    nothing = Inherited(np.empty(0, np.int32), table, np.empty(0, np.float32))
    return (yield from build_on(run, state, encoder, nothing, PRIOR, np.empty(0, np.float32)))


def build_on(
    run: Run, data: Dataset, encoder: SparseEncoder, old: Inherited, prior: float, stiffness: Array
) -> Then:
    """Give the encoder this run's features. `stiffness` adds to its own ones' accumulators."""
    progress, known = run.progress, len(encoder.table)
    encoder = yield from find_features(run, encoder)
    progress.width, progress.fraction = len(encoder.vocabulary), 0.15
    progress.model_bytes = 4 * encoder.table.shape[1] * (len(encoder.table) + progress.classes)
    check_memory(data.machines, progress.model_bytes)
    rows = SparseRows(data.split, encoder.featuriser, encoder.vocabulary)
    table = yield from start_table(run, rows, old, encoder.table, known)
    accumulators = np.full(len(table), _FIRST_ACCUMULATOR, np.float32)
    accumulators[:known] += stiffness
    started = run.seconds
    means = yield from find_means(rows, table, "train", old)
    iterate = Iterate(table, accumulators, means, encoder.scale, prior)
    state = SparseState(data, rows, replace(old, term=encoder.term), iterate, Stages())
    state.ending_seconds = run.seconds - started
    return start.on(state)


@transition("sparse.start")
def start(run: Run, state: SparseState) -> Then:
    started, guessed = run.seconds, state.iterate
    if run.init is None:
        state.iterate = replace(guessed, scale=guessed.scale * _UNTRAINED)
        if guessed.means.directions.size >= WORTH_A_PILOT:
            yield from validate(run, state, every=8)
    yield from _assess(run, state, CLOSED_FORM)
    # The closed form's calibration says nothing about a trained encoder's.
    state.iterate = guessed
    # A short stage takes about as long as the means and this did, and so does ending the run.
    state.ending_seconds += run.seconds - started
    run.progress.fraction = 0.25
    return (train if run.has_time_for(2 * state.ending_seconds) else recover).on(state)


@transition("sparse.train")
def train(run: Run, state: SparseState) -> Then:
    schedule, started, before = _schedule(run, state.data), run.seconds, state.stages.done
    yield from _take_stage(run, state, "projected", "train")
    passes = state.stages.done
    run.progress.fraction = 0.25 + 0.6 * passes / schedule.most_passes
    next_seconds = (run.seconds - started) * schedule.stage(passes).passes / (passes - before)
    in_time = run.has_time_for(next_seconds + state.ending_seconds)
    telling = state.valid_rows >= _TELLING
    more = in_time and passes < min(schedule.most_passes, math.inf if telling else _BLIND_PASSES)
    if more and (passes % 1 or not telling):
        return train.on(state)
    worthwhile = yield from _assess(run, state, "projected stages")
    # Large steps may spend the first pass on finding their size.
    return (train if more and (worthwhile or passes == 1) else recover).on(state)


@transition("sparse.recover")
def recover(run: Run, state: SparseState) -> Then:
    assert state.best is not None
    progress = run.progress
    state.iterate = plain = state.best
    state.trained = progress.kept != CLOSED_FORM
    # A continued model has a term if it had one: new rows cannot speak for the old classes.
    term, scale = state.inherited.term, plain.scale
    if run.init is None and run.has_time_for(state.ending_seconds):
        term, scale = new_term(run, state), scale * _BESIDE_TERM
    if term is None:
        return conclude.on(state)
    progress.phase, progress.fraction = "recovery", 0.85
    before = run.best, progress.kept, progress.shard_scores
    term = yield from fill_term(state.rows, term, "train")
    state.iterate = replace(plain, scale=scale, term=term)
    if not (yield from _assess(run, state, "recovery")) and run.init is None:
        run.best, progress.kept, progress.shard_scores = before
        state.iterate = plain
    return conclude.on(state)


@transition("sparse.conclude")
def conclude(run: Run, state: SparseState) -> Then:
    """Let the model learn from the rows that were held out."""
    assert run.best is not None
    rows, own = state.rows, state.iterate
    if held_out := 0 if rows.split.all_train else state.valid_rows:
        means = yield from find_means(rows, own.table, "held_out", own.means)
        term = own.term and (yield from fill_term(rows, own.term, "held_out"))
        state.iterate = own = replace(own, means=means, term=term)
    if state.trained and held_out >= SCARCE * run.progress.rows:
        goal = math.floor(state.stages.done) + 1
        while state.stages.done < goal and run.has_time_for(state.ending_seconds):
            yield from _take_stage(run, state, "finish", "everything")
        # No rows are left to calibrate on, and logits grow as the classes draw apart.
        scale = own.scale * spread_of(own.means) / spread_of(state.iterate.means)
        state.iterate = replace(state.iterate, scale=scale)
    familiarity = run.best.familiarity
    if run.init is not None and not may_calibrate(run):
        familiarity = run.init.familiarity or familiarity
    run.best = replace(_model_of(run, state), familiarity=familiarity)
    run.progress.fraction = 1.0
    return None


def _take_stage(run: Run, state: SparseState, phase: Phase, side: Side) -> Rounds[None]:
    schedule, old, rows = _schedule(run, state.data), state.iterate, state.rows
    state.stages.open(run, phase, schedule.stage(state.stages.done))
    sent = rows, old.table, old.accumulators, old.means, schedule.scale, schedule.draws, side
    updates = yield from state.stages.take_round(run, partial(Steps, *sent))
    table = merge(old.table, updates, "table", "agreement")
    accumulators = merge(old.accumulators, updates, "accumulators", "sum")
    state.iterate = replace(old, table=table, accumulators=accumulators)
    del old, sent, updates
    means = yield from find_means(rows, table, side, state.inherited)
    state.iterate = replace(state.iterate, means=means)


def _assess(run: Run, state: SparseState, name: str) -> Rounds[bool]:
    """Validate the iterate, keep it if it is the best, and say if its work was worth it."""
    found = yield from validate(run, state)
    score = found.score() if found else None
    state.valid_rows = score.rows if score else 0
    worthwhile = True
    if score and score.rows >= _TELLING:
        least = math.inf if state.least_loss is None else state.least_loss
        worthwhile = score.log_loss < (1 - _WORTHWHILE) * least
        state.least_loss = min(least, score.log_loss)
    else:
        run.progress.kept = None
    before = run.best
    reach(run, name, _model_of(run, state), found)
    if run.best is not before:
        state.best = state.iterate
    return worthwhile


def _model_of(run: Run, state: SparseState) -> Model:
    rows, own, counts = state.rows, state.iterate, state.data.counts.copy()
    counts[state.inherited.classes] += state.inherited.counts
    return Model(
        state.data.classes,
        SparseEncoder(rows.featuriser, rows.vocabulary, own.table, own.scale, own.term).compact(),
        own.means.directions.astype(np.float32),
        bias_of(own.means.mass, own.prior),
        counts,
        enrolment=SparseEnrolment(own.prior),
        familiarity=None if run.init is None else run.init.familiarity,
        reject=None if run.init is None else run.init.reject,
        columns=state.data.columns,
        reading=state.data.reading,
    )


def _schedule(run: Run, data: Dataset) -> Schedule:
    rows = run.progress.rows
    return Schedule(rows, float(data.counts.sum()) / rows, run.progress.classes)
