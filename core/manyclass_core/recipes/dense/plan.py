"""The default recipe for dense rows, move by move.

survey → closed form → projected stages → dual recovery → full-width stages → held-out rows.
Each model is validated, the best is kept, and a phase that would not pay is skipped.
"""

from dataclasses import asdict, replace
from functools import partial

import numpy as np

from manyclass_core.engine.merge import Rule, coarse_shapes
from manyclass_core.engine.plan import Move, Next, Rounds, State, move
from manyclass_core.engine.progress import Phase
from manyclass_core.engine.registry import name_of
from manyclass_core.engine.task import Task
from manyclass_core.errors import InputError
from manyclass_core.recipes.dense.basis import BASIS_MATRICES, fit_basis
from manyclass_core.recipes.dense.closed_form import (
    calibrate_closed_form,
    put_closed_form,
    put_first_iterate,
    with_held_out_rows,
)
from manyclass_core.recipes.dense.continuing import (
    continuable,
    covers_old_classes,
    enrol,
    put_continued,
    put_old_coordinates,
    put_prototypes,
)
from manyclass_core.recipes.dense.origin import find_origin
from manyclass_core.recipes.dense.overlap import ceilings
from manyclass_core.recipes.dense.recovery import recover_weights
from manyclass_core.recipes.dense.schedule import DRAWS, Course, Schedule, projected_width
from manyclass_core.recipes.dense.steps import TRAINED, row_reads, take_steps
from manyclass_core.recipes.dense.survey import take_survey
from manyclass_core.recipes.dense.transfer import weight_reads
from manyclass_core.recipes.dense.validation import (
    calibrated,
    even_out,
    explained_share,
    has_few_rows,
    model_of,
    scout,
    sketch_of,
    trained_knobs,
    tune,
    validate,
    was_far_off,
)
from manyclass_core.training.memory import check_memory
from manyclass_core.training.milestones import CLOSED_FORM, reach
from manyclass_core.training.split import SCARCE
from manyclass_core.training.stages import open_stage, take_round
from manyclass_core.training.validation import Outcome

CONTINUED = "continued model"
# A model is near the closed form while this share of that one's loss is left.
_NEAR = 0.85
_MILESTONES = {"projected": "projected stages", "finish": "full-width stages"}


@move
def begin(state: State) -> Next:
    board, progress = state.board, state.progress
    chosen = projected_width(progress.rows, progress.width, progress.classes)
    kept = min(state.settings.projected_width or chosen, progress.width)
    state.settings.check_projection(kept, progress.width)
    progress.model_bytes = 4 * progress.classes * (progress.width + 1)
    check_memory(state, BASIS_MATRICES * 8 * progress.width**2)
    yield from find_origin(state)
    if state.init is not None:
        put_old_coordinates(state, state.init)
    classes, scatter = yield from take_survey(state)
    board.put_all({"train.counts": classes.counts.copy(), "train.mass": classes.mass.copy()})
    progress.fraction = 0.2
    if state.init is not None:
        put_continued(state, state.init, classes)
        return resume if covers_old_classes(state) else enrol
    gaussian_seed = state.settings.seed if state.settings.projection == "gaussian" else None
    basis = fit_basis(classes, scatter, board["scale"], kept, gaussian_seed)
    board.put_all({"basis": board["scale"][:, None] * basis.matrix, "variances": basis.variances})
    state.notes["projected_width"] = min(kept, len(basis.variances))
    put_closed_form(state, classes, basis)
    state.notes["enrolment"] |= {
        "balanced": state.settings.class_weight == "balanced",
        "spread": (basis.precisions**-0.5).tolist(),
    }
    return start


@move
def start(state: State) -> Next:
    kept = state.notes["projected_width"]
    outcomes = yield from calibrate_closed_form(state, kept)
    state.progress.fraction = 0.3
    if not outcomes and state.notes["grouped"] and state.progress.rows > state.progress.classes:
        raise InputError(
            "no group can be held out for validation, as when each class is a single group; "
            "leave out the groups, or give validation rows"
        )
    if not outcomes:
        reach(state, CLOSED_FORM, model_of(state), None)
        return conclude
    whole, projected = outcomes
    put_prototypes(state, state.board["train.counts"])
    if state.settings.closed_form:
        reach(state, CLOSED_FORM, model_of(state), whole)
        state.board.put_all({"losses.whole": whole.losses, "losses.projected": projected.losses})
    explained = explained_share(state, whole) if state.settings.closed_form else 0
    schedule = _schedule(state, kept)
    if state.notes.get("by_heart") and schedule.unpromising(explained):
        return conclude
    loss = put_first_iterate(state, projected, kept)
    course = schedule.first_course(loss, explained, state.settings.step_size)
    return _open_stage(state, "projected", course)


@move
def resume(state: State) -> Next:
    """Start the stages from the model that this run continues."""
    outcome = yield from validate(state, [0, state.board["weights"].shape[1]])
    reach(state, CONTINUED, continuable(state, model_of(state)), outcome)
    if outcome is None:
        return conclude
    state.board.put_all({"losses.whole": outcome.losses, "losses.projected": outcome.losses})
    explained = explained_share(state, outcome)
    course = _schedule(state).first_course(outcome.loss, explained, state.settings.step_size)
    return _open_stage(state, "finish", course)


def _open_stage(state: State, phase: Phase, course: Course) -> Move:
    if state.best is not None and not state.has_time_for():
        return conclude
    schedule = _schedule(state)
    state.notes |= {"course": asdict(course), "thrifty": schedule.thrifty}
    state.board.put_all({f"before.{name}": state.board[name] for name in TRAINED})
    open_stage(state, phase, schedule.stage(state.progress.stage, course.step_size))
    return train


@move
def train(state: State) -> Next:
    ended = yield from _take_round(state)
    state.progress.fraction += (0.9 - state.progress.fraction) / 12
    return judge if ended else train


@move
def judge(state: State) -> Next:
    board, phase = state.board, state.progress.phase
    even_out(state)
    outcome = yield from calibrated(state)
    _reach_trained(state, _MILESTONES[phase], outcome)
    before = Course(**state.notes["course"])
    if not outcome.loss < before.loss:
        board.put_all({name: board[f"before.{name}"] for name in TRAINED})
    if "trust" in board and not _near_closed_form(state):
        board.put("accumulators", board["accumulators"] - board["trust"])
        board.drop("trust")
    course = before.after(outcome.loss, _pays(state, outcome), _schedule(state))
    if not course.over or not state.has_time_for():
        return _open_stage(state, phase, course)
    state.notes["course"] = asdict(course)
    projected = board["weights"].shape[1] < board["basis"].shape[1]
    return recover if course.paid and projected else conclude


@move
def recover(state: State) -> Next:
    board, course, schedule = state.board, Course(**state.notes["course"]), _schedule(state)
    # The accumulators are rescaled below, so the trust in them could not be taken out again.
    board.drop("trust", *(f"before.{name}" for name in TRAINED))
    state.progress.phase, state.progress.fraction = "recovery", max(state.progress.fraction, 0.8)
    knobs = yield from recover_weights(state, _draws(state))
    edges = [0, schedule.width, board["weights"].shape[1]]
    glimpse = yield from scout(state, edges)
    sketch = sketch_of(glimpse, edges, [board["bias"]]) if glimpse else None
    first = yield from validate(state, edges, sketch=sketch)
    assert first is not None
    outcome = tune(state, first, edges, [*trained_knobs(state, 2), *knobs])
    if even_out(state) or was_far_off(first, outcome):
        outcome = yield from calibrated(state)
    _reach_trained(state, "recovery", outcome)
    wide = _schedule(state)
    # What one step in the new coordinates gained tells what more of them would.
    if course.loss - outcome.loss < 2 * wide.bar * outcome.loss:
        return conclude
    board.put("accumulators", board["accumulators"] * board["variances"].mean())
    return _open_stage(state, "finish", Course(wide.step_size / 2, outcome.loss, halvings=1))


@move
def conclude(state: State) -> Next:
    """Let the best model learn from the rows that were held out."""
    board, best = state.board, state.best
    assert best is not None
    board.drop(*TRAINED[:2], *(f"before.{name}" for name in TRAINED))
    held_out = board["held.tallies"][:, 1].sum()
    trained, scarce = best.enrolment["trained"], held_out >= SCARCE * state.progress.rows
    if by_means := not trained or _near_closed_form(state):
        state.best = best = with_held_out_rows(state, best)
    # Steps would undo more of that than they add, where a class has few rows.
    if trained and scarce and not (by_means and has_few_rows(state)) and state.has_time_for():
        board.put_all({"weights": best.weights, "bias": best.bias})
        schedule = _schedule(state)
        stage = schedule.stage(state.progress.stage, schedule.step_size / 3)
        open_stage(state, "finish", replace(stage, rounds=1, passes=round(max(stage.passes, 1))))
        state.notes["passes"] = float(np.ceil(state.notes["passes"]))
        yield from _take_round(state, everything=True)
        state.best = replace(best, weights=board["weights"], bias=board["bias"])
    state.progress.fraction = 1.0
    return None


def _reach_trained(state: State, name: str, outcome: Outcome) -> None:
    # In a tie the closed form is kept: it holds up far better when new rows differ from these.
    model = continuable(state, model_of(state, trained=True))
    losses = state.board.get("losses.whole")
    reach(state, name, model, outcome, losses is None or outcome.beats(losses))


def _near_closed_form(state: State) -> bool:
    """Whether training has left the class means most of their say."""
    scores = {milestone.name: milestone.score for milestone in state.progress.milestones}
    closed, kept = scores.get(CLOSED_FORM), scores.get(state.progress.kept or "")
    return bool(closed and kept and kept.log_loss > _NEAR * closed.log_loss)


def _pays(state: State, outcome: Outcome) -> bool:
    """Whether stages gained enough to matter beside what the projection cost the closed form."""
    if (whole := state.board.get("losses.whole")) is None:
        return True
    projected = state.board["losses.projected"]
    return outcome.beats(projected - max(0, np.mean(projected - whole)) / 8)


def _take_round(state: State, everything: bool = False) -> Rounds[bool]:
    rule: Rule = state.settings.merge or "agreement"
    task = Task(
        name_of(take_steps),
        reads=(*row_reads(state), *weight_reads(state), "bias", "accumulators"),
        may_return=coarse_shapes("weights", state.board["weights"].shape),
        arguments={"draws": _draws(state), "everything": everything},
    )
    rules: dict[str, Rule] = {"weights": rule, "bias": rule, "accumulators": "sum"}
    bounds = partial(ceilings, state.board["accumulators"]) if rule == "agreement" else None
    return take_round(state, task, rules, bounds)


def _draws(state: State) -> int:
    return state.progress.classes if state.settings.class_sampling is False else DRAWS


def _schedule(state: State, width: int | None = None) -> Schedule:
    settings = state.settings
    return Schedule(
        state.progress.rows,
        state.progress.classes,
        width or state.board["weights"].shape[1],
        state.shards,
        not settings.closed_form,
        settings.link_speed,
        state.notes["alike"],
    )
