"""The default recipe for dense rows, transition by transition.

statistics → closed form → projected stages → dual recovery → full-width stages → held-out rows.
Each model is validated, the best is kept, and a phase that would not be worth it is skipped.
"""

import math
from dataclasses import replace

import numpy as np

from manyclass_core.engine.plan import Next, Rounds, Then, transition
from manyclass_core.engine.progress import Phase
from manyclass_core.errors import InputError
from manyclass_core.model.enrolment import DenseEnrolment
from manyclass_core.model.model import Model
from manyclass_core.recipes.dense.basis import BASIS_MATRICES, fit_basis
from manyclass_core.recipes.dense.closed_form import (
    calibrate_closed_form,
    closed_form,
    prototypes_of,
    start_iterate,
    with_held_out_rows,
)
from manyclass_core.recipes.dense.origin import find_origin
from manyclass_core.recipes.dense.recovery import recover_weights
from manyclass_core.recipes.dense.rows import DenseRows
from manyclass_core.recipes.dense.schedule import DRAWS, Course, Schedule, projected_width
from manyclass_core.recipes.dense.state import Baseline, DenseState
from manyclass_core.recipes.dense.statistics import gather_statistics
from manyclass_core.recipes.dense.steps import take_round
from manyclass_core.recipes.dense.transfer import Transfer
from manyclass_core.recipes.dense.validation import (
    calibrated,
    even_out,
    explained_share,
    has_few_rows,
    pilot,
    sketch_of,
    trained_parameters,
    tune,
    validate,
    was_far_off,
)
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.memory import check_memory
from manyclass_core.training.milestones import CLOSED_FORM, Run, reach
from manyclass_core.training.split import SCARCE
from manyclass_core.training.stages import Stages
from manyclass_core.training.validation import Validation

# A model is near the closed form while this share of that one's loss is left.
_NEAR = 0.85
_MILESTONES = {"projected": "projected stages", "finish": "full-width stages"}


def check_size(run: Run, data: Dataset) -> None:
    progress = run.progress
    progress.model_bytes = 4 * progress.classes * (progress.width + 1)
    check_memory(data.machines, progress.model_bytes, BASIS_MATRICES * 8 * progress.width**2)


@transition("dense.begin")
def begin(run: Run, state: Dataset) -> Then:
    data, progress, settings = state, run.progress, run.settings
    chosen = projected_width(progress.rows, progress.width, progress.classes)
    kept = min(settings.projected_width or chosen, progress.width)
    settings.check_projection(kept, progress.width)
    check_size(run, data)
    origin = yield from find_origin(run)
    classes, scatter, held_out = yield from gather_statistics(data.split, origin)
    progress.fraction = 0.2
    gaussian_seed = settings.seed if settings.projection == "gaussian" else None
    basis = fit_basis(classes, scatter, origin.scale, kept, gaussian_seed)
    trained = classes[held_out.classes].through(basis.matrix)
    held_out = replace(held_out, means=(trained.sums / trained.mass[:, None]).astype(np.float32))
    rule, iterate = closed_form(classes, basis)
    rows = DenseRows(data.split, origin, origin.scale[:, None] * basis.matrix, classes.counts)
    enrolment = DenseEnrolment(rule, basis.precisions**-0.5, settings.class_weight == "balanced")
    linear = data, rows, classes.mass, iterate, Transfer(min(kept, iterate.width)), Stages()
    return start.on(DenseState(*linear, enrolment, held_out, basis.variances))


@transition("dense.start")
def start(run: Run, state: DenseState) -> Then:
    found = yield from calibrate_closed_form(run, state)
    run.progress.fraction = 0.3
    if not found and state.data.grouped and run.progress.rows > run.progress.classes:
        raise InputError(
            "no group can be held out for validation, as when each class is a single group; "
            "leave out the groups, or give validation rows"
        )
    if not found:
        reach(run, CLOSED_FORM, model_of(run, state), None)
        return conclude.on(state)
    whole, projected, memorised = found
    state.prototypes = prototypes_of(state, state.rows.counts)
    if run.settings.closed_form:
        reach(run, CLOSED_FORM, model_of(run, state), whole)
        state.baseline = Baseline(whole.losses, projected.losses)
    explained = explained_share(state, whole) if run.settings.closed_form else 0
    schedule = schedule_of(run, state, state.transfer.projected_width)
    if memorised and schedule.unpromising(explained):
        return conclude.on(state)
    loss = start_iterate(run, state, projected)
    course = schedule.first_course(loss, explained, run.settings.step_size)
    return open_stage(run, state, "projected", course)


def open_stage(run: Run, state: DenseState, phase: Phase, course: Course) -> Next:
    if run.best is not None and not run.has_time_for():
        return conclude.on(state)
    schedule = schedule_of(run, state)
    state.course, state.before = course, state.iterate
    state.transfer = replace(state.transfer, low_bandwidth=schedule.low_bandwidth)
    state.stages.open(run, phase, schedule.stage(run.progress.stage, course.step_size))
    return train.on(state)


@transition("dense.train")
def train(run: Run, state: DenseState) -> Then:
    yield from _take_round(run, state)
    run.progress.fraction += (0.9 - run.progress.fraction) / 12
    return (end_stage if state.stages.ended else train).on(state)


@transition("dense.end_stage")
def end_stage(run: Run, state: DenseState) -> Then:
    assert state.course and state.before
    phase = run.progress.phase
    even_out(run, state)
    found = yield from calibrated(run, state)
    _reach_trained(run, state, _MILESTONES[phase], found)
    if not found.loss < state.course.loss:
        state.iterate = state.before
    if state.trust is not None and not _near_closed_form(run):
        accumulators, state.trust = state.iterate.accumulators - state.trust, None
        state.iterate = replace(state.iterate, accumulators=accumulators)
    course = state.course.after(found.loss, _was_worth_it(state, found), schedule_of(run, state))
    if not course.over or not run.has_time_for():
        return open_stage(run, state, phase, course)
    state.course = course
    projected = state.iterate.width < state.rows.basis.shape[1]
    return (recover if course.worthwhile and projected else conclude).on(state)


@transition("dense.recover")
def recover(run: Run, state: DenseState) -> Then:
    assert state.course and state.variances is not None
    # The accumulators are rescaled below, so the trust in them could not be taken out again.
    state.trust = state.before = None
    run.progress.phase, run.progress.fraction = "recovery", max(run.progress.fraction, 0.8)
    edges = [0, state.iterate.width, len(state.variances)]
    parameters = yield from recover_weights(state, state.variances, _draws(run))
    glimpse = yield from pilot(state, edges)
    sketch = sketch_of(glimpse, edges, [state.iterate.bias]) if glimpse else None
    first = yield from validate(state, edges, sketch=sketch)
    assert first is not None
    found = tune(state, first, edges, [*trained_parameters(state, 2), *parameters])
    if even_out(run, state) or was_far_off(first, found):
        found = yield from calibrated(run, state)
    _reach_trained(run, state, "recovery", found)
    wide = schedule_of(run, state)
    # What one step in the new coordinates gained tells what more of them would.
    if state.course.loss - found.loss < 2 * wide.bar * found.loss:
        return conclude.on(state)
    accumulators = state.iterate.accumulators * state.variances.mean()
    state.iterate = replace(state.iterate, accumulators=accumulators)
    return open_stage(run, state, "finish", Course(wide.step_size / 2, found.loss, halvings=1))


@transition("dense.conclude")
def conclude(run: Run, state: DenseState) -> Then:
    """Let the best model learn from the rows that were held out."""
    best = run.best
    assert best is not None
    state.iterate, state.before = replace(state.iterate, weights=best.weights), None
    trained = DenseEnrolment.of(best.enrolment).trained
    scarce = state.held_out.sums.counts.sum() >= SCARCE * run.progress.rows
    if by_means := not trained or _near_closed_form(run):
        run.best = best = with_held_out_rows(state, best)
    # Steps would undo more of that than they add, where a class has few rows.
    if trained and scarce and not (by_means and has_few_rows(state)) and run.has_time_for():
        state.iterate = replace(state.iterate, weights=best.weights, bias=best.bias)
        schedule = schedule_of(run, state)
        stage = schedule.stage(run.progress.stage, schedule.step_size / 3)
        stage = replace(stage, rounds=1, passes=round(max(stage.passes, 1)))
        state.stages.open(run, "finish", stage)
        state.stages.done = math.ceil(state.stages.done)
        yield from _take_round(run, state, everything=True)
        run.best = replace(best, weights=state.iterate.weights, bias=state.iterate.bias)
    run.progress.fraction = 1.0
    return None


def model_of(run: Run, state: DenseState, trained: bool = False) -> Model:
    """The iterate, with what it inherits and with what adding classes to it needs."""
    model, enrolment, width = state.model(), state.enrolment, state.iterate.width
    if (old := run.init) is not None:
        model = replace(model, familiarity=old.familiarity, reject=old.reject, network=old.network)
    if not (trained or enrolment.trained):
        return replace(model, enrolment=enrolment)
    assert state.prototypes is not None
    means = np.ascontiguousarray(state.prototypes.means[:, :width])
    enrolment = replace(enrolment, rule=enrolment.rule.leading(width), trained=True)
    return replace(model, enrolment=enrolment, prototypes=replace(state.prototypes, means=means))


def schedule_of(run: Run, state: DenseState, width: int | None = None) -> Schedule:
    return Schedule(
        run.progress.rows,
        run.progress.classes,
        width or state.iterate.width,
        run.shards,
        not run.settings.closed_form,
        run.settings.link_speed,
        state.data.alike,
    )


def _reach_trained(run: Run, state: DenseState, name: str, found: Validation) -> None:
    # In a tie the closed form is kept: it holds up far better when new rows differ from these.
    eligible = state.baseline is None or found.beats(state.baseline.whole)
    reach(run, name, model_of(run, state, trained=True), found, eligible)


def _near_closed_form(run: Run) -> bool:
    """Whether training has left the class means most of their say."""
    scores = {milestone.name: milestone.score for milestone in run.progress.milestones}
    closed, kept = scores.get(CLOSED_FORM), scores.get(run.progress.kept or "")
    return bool(closed and kept and kept.log_loss > _NEAR * closed.log_loss)


def _was_worth_it(state: DenseState, found: Validation) -> bool:
    """Whether stages gained enough to matter beside what the projection cost the closed form."""
    if (baseline := state.baseline) is None:
        return True
    cost = max(0, np.mean(baseline.projected - baseline.whole))
    return found.beats(baseline.projected - cost / 8)


def _take_round(run: Run, state: DenseState, everything: bool = False) -> Rounds[None]:
    return take_round(run, state, _draws(run), run.settings.merge or "agreement", True, everything)


def _draws(run: Run) -> int:
    return run.progress.classes if run.settings.class_sampling is False else DRAWS
