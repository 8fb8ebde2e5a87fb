"""The published method, transition by transition: project → stages of local SGD → recovery."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from manyclass_core.engine.merge import Rule, merge, row_sums
from manyclass_core.engine.plan import Next, Rounds, Then, transition
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array, blocks, lengths_of
from manyclass_core.recipes.dense import schedule as default
from manyclass_core.recipes.dense.recovery import SumDuals
from manyclass_core.recipes.dense.state import Iterate, Linear
from manyclass_core.recipes.dense.steps import take_round
from manyclass_core.recipes.dense.transfer import Transfer
from manyclass_core.recipes.dense.validation import validate
from manyclass_core.recipes.paper.coordinates import choose_coordinates
from manyclass_core.recipes.paper.schedule import Schedule
from manyclass_core.recipes.paper.steps import SgdSteps
from manyclass_core.training.accepting import measured, note_acceptance
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.memory import Needs, check_memory
from manyclass_core.training.milestones import Run, is_better, record
from manyclass_core.training.stages import Stage
from manyclass_core.training.validation import Validation, scores_of

PROJECTED, RECOVERED = "projected classifier", "recovered classifier"

# The first step size is this over an estimate of the loss's curvature on one round of batches.
_BOLDNESS = 8


@dataclass(eq=False, kw_only=True)
class PaperState(Linear):
    full_basis: Array
    schedule: Schedule
    penalty: float  # λ
    anchor: Iterate | None = None  # z_{s−1}
    average: Iterate | None = None  # the anchor, plus the stage's mean distance from it so far
    stage_began: int = 0  # at this step


@transition("paper.begin")
def begin(run: Run, state: Dataset) -> Then:
    data, progress, settings = state, run.progress, run.settings
    progress.model_bytes = 4 * progress.classes * (progress.width + 1)
    check_memory(data.machines, Needs.of_stages(progress.model_bytes))
    found = yield from choose_coordinates(run, data)
    mass, width = found.mass.astype(float), len(found.spectrum)
    prior = mass / mass.sum()
    bias = (np.log(prior) * (not settings.raw_rows)).astype(np.float32)
    iterate = Iterate(np.zeros((len(prior), width), np.float32), bias, np.ones_like(bias))

    penalty = settings.penalty or float(1 / mass.sum())
    usual = default.Schedule(progress.rows, progress.classes, width, run.shards)
    batch = settings.batch or usual.batch
    largest, total = float(found.spectrum[-1]), float(found.spectrum.sum())
    curvature = float(prior.max()) * (largest + 1) + (total + 1) / (batch * run.shards)
    suited = usual.step_size if _adagrad(run) else 1 / (curvature / _BOLDNESS + 4 * penalty)
    schedule = Schedule.of(settings, run.shards, progress.rows, batch, suited)
    if not _adagrad(run) and schedule.step_size * (penalty + schedule.pull) > 1:
        raise InputError(
            f"a first step of {schedule.step_size:g} overshoots under the penalty {penalty:g}; "
            "make the step size or the penalty smaller"
        )
    paper = PaperState(
        data=data,
        rows=found.rows,
        mass=found.mass,
        iterate=iterate,
        transfer=Transfer(width, exact=True),
        full_basis=found.full_basis,
        schedule=schedule,
        penalty=penalty,
    )
    return _open_stage(run, paper)


def _open_stage(run: Run, state: PaperState) -> Next:
    progress = run.progress
    state.anchor, state.stage_began = state.iterate, progress.steps
    averaging = run.settings.averaged_iterate is not False and not _adagrad(run)
    state.average = state.iterate if averaging else None
    stage = state.schedule.stage(progress.stage + 1)
    passes = stage.steps * stage.batch / max(progress.shard_rows)
    by_passes = Stage(stage.step_size, passes, stage.rounds, stage.batch)
    state.stages.open(run, "projected", by_passes if _adagrad(run) else stage)
    return train.on(state)


@transition("paper.train")
def train(run: Run, state: PaperState) -> Then:
    rule: Rule = run.settings.merge or "mean"
    if _adagrad(run):  # The default recipe's steps, on this one's schedule.
        yield from take_round(run, state, _draws(run), rule, bounded=False)
    else:
        yield from _sgd_round(run, state, rule)
    return (end_stage if state.stages.ended else train).on(state)


@transition("paper.end_stage")
def end_stage(run: Run, state: PaperState) -> Then:
    progress, schedule, keep = run.progress, state.schedule, run.settings.keep
    if (average := state.average) and (anchor := state.anchor):
        # A time limit may have cut the stage short of the steps that the mean was taken over.
        share = (progress.steps - state.stage_began) / schedule.stage(progress.stage).steps
        weights = anchor.matrix + (average.weights - anchor.matrix) / share
        bias = anchor.bias + (average.bias - anchor.bias) / share
        state.iterate = average if share == 1 else replace(average, weights=weights, bias=bias)
    found = yield from validate(state)
    # The method's result is its last stage's. A run that is cut short gives its best.
    if complete := progress.stage == schedule.stages and not state.stages.rounds_left:
        progress.milestones, progress.kept = [], None
    _reach(run, state, PROJECTED, found)
    progress.fraction = 0.7 * min(1, progress.steps / schedule.total_steps)
    if not (complete or state.stages.rounds_left) and run.has_time_for():
        return _open_stage(run, state)
    if keep:
        return recover.on(state) if keep == "recovered" else None
    # With no validation rows, nothing could show that the recovered classifier is the better.
    return recover.on(state) if found and run.has_time_for(_recovery_time(run, state)) else None


@transition("paper.recover")
def recover(run: Run, state: PaperState) -> Then:
    """W̃ = −(1/nλ) Σ x θᵀ, where θ is the loss's gradient at the projected classifier's logits."""
    progress, iterate = run.progress, state.iterate
    progress.phase, state.anchor, state.average = "recovery", None, None
    updates = yield SumDuals(
        state.rows, state.sent_weights(), iterate.bias, _draws(run), exact=True
    )
    sums = row_sums(updates, "duals", (progress.classes, progress.width))
    del updates
    divisor = float(state.mass.sum(dtype=float)) * state.penalty
    # The sums are over the standardised columns.
    to_weights = state.full_basis / state.rows.origin.scale[:, None] / np.float32(divisor)
    # In place, unless a fitted basis has fewer coordinates than the rows have columns.
    weights = np.ascontiguousarray(sums[:, : to_weights.shape[1]])
    for block in blocks(len(weights), 2048):
        weights[block] = sums[block] @ to_weights
    state.iterate = replace(iterate, weights=weights)
    state.rows = replace(state.rows, basis=state.full_basis)
    found = yield from validate(state)
    if run.settings.keep:
        progress.kept = None
    _reach(run, state, RECOVERED, found)
    return None


def _reach(run: Run, state: PaperState, name: str, found: Validation | None) -> None:
    score, shard_scores = scores_of(found, run.shards)
    model = state.model() if is_better(run, score, run.progress.kept) else None
    if model and found:
        model = replace(model, familiarity=found.familiarity(lengths_of(model.weights[:])))
    record(run, name, score, shard_scores, model and measured(model, state.data, found))
    run.progress.notes = []  # Any model may be the last.
    note_acceptance(run, state.data)


def _sgd_round(run: Run, state: PaperState, rule: Rule) -> Rounds[None]:
    assert state.anchor
    progress, old, average = run.progress, state.iterate, state.average
    task = partial(
        SgdSteps,
        state.rows,
        [old.matrix, old.bias],
        [state.anchor.matrix, state.anchor.bias],
        state.mass.astype(float).sum() * np.array(progress.shard_rows) / progress.rows,
        _draws(run),
        state.penalty,
        state.schedule.pull,
        state.schedule.stage(progress.stage).steps if average else None,
        run.settings.smoothness is not None,
        not run.settings.raw_rows,
    )
    updates = yield from state.stages.take_round(run, task)

    def merged(base: Iterate, prefix: str, rule: Rule) -> Iterate:
        weights = merge(base.matrix, updates, f"{prefix}weights", rule, progress.shard_rows)
        bias = merge(base.bias, updates, f"{prefix}bias", rule, progress.shard_rows)
        return replace(base, weights=weights, bias=bias)

    state.iterate = merged(old, "", rule)
    state.average = average and merged(average, "average.", "mean")


def _recovery_time(run: Run, state: PaperState) -> float:
    """It is one more pass, in which one of a step's two products has the full width."""
    passes = run.progress.steps * state.schedule.batch / max(run.progress.shard_rows)
    return run.seconds / passes * (1 + run.progress.width / state.iterate.width) / 2


def _draws(run: Run) -> int:
    return default.DRAWS if run.settings.class_sampling else run.progress.classes


def _adagrad(run: Run) -> bool:
    return run.settings.step_rule == "adagrad"
