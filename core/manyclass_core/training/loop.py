"""The stage loop, which dense and sparse rows share.

closed form → stages → recovery → more stages → the other folds → all rows

Every step is validated and calibrated, a stage that loses is undone, and the step size halves on a
plateau. What led to the best model is noted. On small data it is done again on the other folds, to
learn how the model will do on new rows, and then on all rows.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from manyclass_core.engine.plan import Next, Rounds, Then, Transition, transition
from manyclass_core.engine.progress import Phase
from manyclass_core.model.familiarity import LEAST_ROWS
from manyclass_core.model.model import Model
from manyclass_core.training.accepting import measured, note_acceptance
from manyclass_core.training.calibration import fit_values, modest_temperature
from manyclass_core.training.folds import PartRun
from manyclass_core.training.indexing import choose_compaction, compacted
from manyclass_core.training.learner import (
    CLOSED_FORM,
    RECOVERY,
    STAGES,
    Calibrations,
    Course,
    Learner,
    Pace,
    Step,
)
from manyclass_core.training.milestones import Run, record
from manyclass_core.training.remarks import remarks
from manyclass_core.training.sampled_logits import NEGATIVES
from manyclass_core.training.tagging import tagger_for
from manyclass_core.training.validation import Validation, scores_of

# With this many weights, a first calibration takes only a few of the validation rows.
_WORTH_A_PILOT, _PILOT = 1 << 21, 8
# Negatives are drawn for one softmax, and misjudge one whose logits differ by this factor.
_MOST_GAIN, _MOST_DRAWS = 1.5, 3
# A stage that gains this many times the bar is far from a plateau, and keeps its step size.
_FAR_FROM_PLATEAU = 8


class StageLoop[L: Learner]:
    """The transitions for one type of learner. `start` takes one at its first fold."""

    def __init__(self, name: str, kind: type[L]) -> None:
        def named(function: Callable[[Run, L], Then]) -> Transition[L]:
            return transition(f"{name}.{function.__name__[1:]}", kind)(function)

        self.start, self.train = named(self._start), named(self._train)
        self.end_stage, self.recover = named(self._end_stage), named(self._recover)
        self.conclude, self.replay = named(self._conclude), named(self._replay)

    def _start(self, run: Run, state: L) -> Then:
        found = yield from _assess(run, state, Step(CLOSED_FORM))
        run.progress.fraction = 0.3
        if run.settings.closed_form and found:
            state.course.baseline = found.losses
        if run.best and not state.has_time_for_stage(run):
            return self.conclude.on(state)
        if (loss := state.warm_start(run, found)) is None:
            return self.conclude.on(state)
        return self._open_phase(run, state, "projected", loss, 0)

    def _open_phase(self, run: Run, state: L, phase: Phase, loss: float, halvings: int) -> Next:
        course, state.before = state.course, state.iterate
        course.loss, course.settled, course.stages = loss, len(course.steps), 0
        course.halvings = halvings
        course.step_share = 1 / 2**halvings if halvings else course.step_share
        state.open_stage(run, phase, course.step_share)
        return self.train.on(state)

    def _train(self, run: Run, state: L) -> Then:
        ended = yield from state.take_round(run)
        run.progress.fraction += (0.9 - run.progress.fraction) / 12
        return (self.end_stage if ended else self.train).on(state)

    def _end_stage(self, run: Run, state: L) -> Then:
        course, phase, pace = state.course, run.progress.phase, state.pace(run)
        found = yield from _assess(run, state, Step(STAGES[phase], course.step_share))
        gain = math.inf if pace.blind else _gain(course, found)
        course.stages += 1
        if gain > 0 or state.best is state.iterate:
            state.before, course.settled = state.iterate, len(course.steps)
            course.loss = found.loss if found else course.loss
        over = course.stages >= pace.least_stages and _slow_down(course, gain, pace)
        over = over or course.stages >= pace.most_stages or not state.has_time_for_stage(run)
        if over or course.stages >= pace.least_stages:
            state.iterate, course.steps = state.before, course.steps[: course.settled]
        if over:
            return (self.recover if phase == "projected" else self.conclude).on(state)
        state.open_stage(run, phase, course.step_share)
        return self.train.on(state)

    def _recover(self, run: Run, state: L) -> Then:
        state.before, pace = None, state.pace(run)
        if not run.has_time_for() or not (yield from state.recover(run)):
            return self.conclude.on(state)
        run.progress.fraction = max(run.progress.fraction, 0.8)
        found = yield from _assess(run, state, Step(RECOVERY), 0 if pace.finishes else pace.bar)
        # What one step in the new coordinates gained tells what more of them would.
        promising = pace.finishes and _gain(state.course, found) > 2 * state.pace(run).bar
        if found and promising and state.has_time_for_stage(run):
            return self._open_phase(run, state, "finish", found.loss, 1)
        return self.conclude.on(state)

    def _conclude(self, run: Run, state: L) -> Then:
        course, state.iterate = state.course, state.best
        state.before = state.best = None
        if state.data.many and _has_last_word(run, state):
            judged = state.folds[0], course.validation, state.norms(), state.data.slices
            course.compaction = yield from choose_compaction(run, state.model(), *judged)
        refit = state.folds.refit and run.has_time_for(run.seconds * len(state.folds))
        if refit and state.folds.finer and len(course.kept) == 1 and course.validation:
            # The less a fold holds out, the more its model is like the final one.
            state.folds, course.fold = replace(state.folds, edges=state.folds.finer), -1
        elif state.folds.whole.given:
            course.norms = state.norms()
        elif course.validation:
            course.validation, course.norms = yield from state.forecast(course.validation)
        if refit:
            return self.replay.on(state)
        yield from state.absorb(run)
        return (yield from _finish(run, state))

    def _replay(self, run: Run, state: L) -> Then:
        """Repeat the best model's steps on the next fold, or at last on all rows."""
        course = state.course
        course.fold += 1
        last = course.fold == len(state.folds)
        run.progress.phase = "finish"
        state = yield from state.refitted(
            run, state.folds.whole if last else state.folds[course.fold]
        )
        state.course, course.steps = course, []
        for step in course.kept:
            if len(course.steps) == 1:
                state.warm_start(run, None)
            if step.milestone == RECOVERY:
                yield from state.recover(run)
            elif step.milestone != CLOSED_FORM:
                state.open_stage(run, "finish", step.step_share)
                while not (yield from state.take_round(run)):
                    pass
            for values in step.calibrations:
                state.calibrate(values)
            course.steps.append(step)
        if last:
            return (yield from _finish(run, state))
        if (found := (yield from state.validate())) and course.validation:
            found, norms = yield from state.forecast(found)
            if course.norms is not None:
                found, norms = (
                    course.validation.joined(found),
                    np.concatenate([course.norms, norms]),
                )
            course.validation, course.norms = found, norms
        return self.replay.on(state)


def _has_last_word(run: Run, state: Learner) -> bool:
    """Whether its validation speaks for the model that is saved: all classes, and all parts."""
    return state.data.representative and not isinstance(run, PartRun)


def _gain(course: Course, found: Validation | None) -> float:
    """As a share of the loss, or of a tenth of a nat where so little is left to gain."""
    if found is None or not math.isfinite(found.loss):
        return -math.inf
    return (course.loss - found.loss) / max(found.loss, 0.1)


def _slow_down(course: Course, gain: float, pace: Pace) -> bool:
    """A small gain halves the step, and a loss quarters it. Says whether the phase is over."""
    if gain <= 0 and course.step_share > 4:  # The user's own step size was far too large.
        course.step_share = 1
        return False
    if not pace.halvings:
        return gain < pace.bar
    plateau = abs(gain) < pace.bar and course.halvings > 0
    halvings = 0 if gain > _FAR_FROM_PLATEAU * pace.bar else 1 if gain > 0 else 2
    course.halvings, course.step_share = course.halvings + halvings, course.step_share / 2**halvings
    return plateau or course.halvings >= pace.halvings


def _assess(run: Run, state: Learner, step: Step, bar: float = 0) -> Rounds[Validation | None]:
    """Validate and calibrate what the step made, and keep it if it beats the best by this share."""
    course = state.course
    found, calibrations = yield from _calibrated(state, step.milestone)
    course.steps = [*course.steps, replace(step, calibrations=calibrations)]
    if step.milestone == CLOSED_FORM and found and not run.settings.closed_form:
        return found
    pace = state.pace(run)
    keep = found is None or course.validation is None or pace.blind
    if found and course.validation and not keep:
        # A smaller step leaves less noise, which few rows cannot see; so they must show a loss.
        annealed = state.folds.refit and course.kept == course.steps[:-1] and course.halvings > 0
        keep = found.loss * (1 + bar) < course.validation.loss
        keep = keep or (annealed and not course.validation.beats(found.losses))
        # In a tie the closed form is kept: it holds up far better when new rows differ from these.
        keep = keep and (course.baseline is None or found.beats(course.baseline, pace.caution))
    if keep:
        state.best, course.kept, course.validation = state.iterate, course.steps, found
    model = _inheriting(run, state, found) if keep else None
    record(run, step.milestone, *scores_of(found, run.shards), model)
    return found


def _calibrated(state: Learner, milestone: str) -> Rounds[tuple[Validation | None, Calibrations]]:
    """Negatives are drawn anew until the calibration settles."""
    if not state.data.representative:
        return (yield from state.validate()), ()
    calibrations: Calibrations = ()
    pilot = found = None
    piloted = (CLOSED_FORM, RECOVERY) if state.sketches else (CLOSED_FORM,)
    if milestone in piloted and state.size >= _WORTH_A_PILOT:
        pilot = yield from state.validate(every=_PILOT)
    if pilot and milestone == CLOSED_FORM:  # Only its first guess at a temperature can be far off.
        calibrations = (fit_values(pilot, state.parameters()),)
        pilot = pilot.under(*state.calibrate(calibrations[0]))
    for _ in range(_MOST_DRAWS):
        first, pilot = (yield from state.validate(pilot=pilot)), None
        if first is None or first.rows < LEAST_ROWS / 4:
            return first, calibrations
        calibrations = (*calibrations, fit_values(first, state.parameters()))
        found = first.under(*state.calibrate(calibrations[-1]))
        if len(first.bias) <= NEGATIVES or 1 / _MOST_GAIN <= found.lead / first.lead <= _MOST_GAIN:
            break
    return found, calibrations


def _finish(run: Run, state: Learner) -> Then:
    """Set the temperature and the familiarity by all that is known of new rows."""
    assert run.best is not None and run.progress.kept is not None
    course, found, familiarity = state.course, state.course.validation, run.best.familiarity
    if found and course.norms is not None and _has_last_word(run, state):
        found, factor = state.settle(found) if found.rows >= LEAST_ROWS else (found, 1)
        # Refitted to a few more texts, a model spreads its logits anew. Only their odds hold.
        drifts = len(state.folds) > 1 and state.data.kind == "text"
        familiarity = found.familiarity(course.norms * factor, drifts) or familiarity
        record(run, run.progress.kept, *scores_of(found, run.shards), run.best)
        # A crowd of copies is turned away whole or not at all, so only the final model can tell.
        if familiarity and state.folds.crowded:
            probed = yield from _probe(state)
            familiarity = familiarity.sparing(probed.evidence(state.norms())[0])
    if (
        run.init is None
        and (found is None or found.rows < LEAST_ROWS)
        and not state.folds.whole.given
    ):
        for _ in range(_MOST_DRAWS):
            probed = yield from _probe(state)
            state.heat(factor := modest_temperature(probed))
            if factor > 1 / _MOST_GAIN:
                break
    tagger = tagger_for(run, state.data, found)
    # The model before it goes first, or a large one would be there three times.
    run.best = replace(_inheriting(run, state, None), familiarity=familiarity, tagger=tagger)
    model = compacted(run, run.best, course.compaction)
    model = measured(model, state.data, found if _has_last_word(run, state) else None)
    run.best = replace(model, reject=state.data.reject if familiarity else None)
    run.progress.notes += list(remarks(run, state.data, state.folds, found))
    note_acceptance(run, state.data)
    run.progress.fraction = 1.0
    return None


def _probe(state: Learner) -> Rounds[Validation]:
    """On a sample of the training rows."""
    every = _PILOT // 2 if state.data.many else 1
    probed = yield from state.validate(replace(state.folds.whole, probe=True), every)
    assert probed is not None
    return probed


def _inheriting(run: Run, state: Learner, found: Validation | None) -> Model:
    """Rows of a few classes must not set the familiarity of all."""
    model = measured(replace(state.model(), learned=state.data.learned), state.data, None)
    familiarity = run.init.familiarity if run.init else None
    if found and state.data.representative:
        familiarity = found.familiarity(state.norms()) or familiarity
    reject, tagger = state.data.reject if familiarity else None, tagger_for(run, state.data, None)
    return replace(model, familiarity=familiarity, reject=reject, tagger=tagger)
