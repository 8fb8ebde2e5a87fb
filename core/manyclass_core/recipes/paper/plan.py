"""The published method, move by move: project → stages of local SGD → dual recovery."""

from dataclasses import asdict

import numpy as np

from manyclass_core.engine.merge import Rule, row_sums
from manyclass_core.engine.plan import Move, Next, Rounds, State, move
from manyclass_core.engine.registry import name_of
from manyclass_core.engine.task import Task
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import blocks
from manyclass_core.recipes.dense import schedule as default
from manyclass_core.recipes.dense.recovery import dual_task
from manyclass_core.recipes.dense.steps import TRAINED, row_reads, take_steps
from manyclass_core.recipes.dense.validation import model_of, validate
from manyclass_core.recipes.paper.coordinates import choose_coordinates
from manyclass_core.recipes.paper.schedule import Schedule
from manyclass_core.recipes.paper.steps import take_sgd_steps
from manyclass_core.training import stages
from manyclass_core.training.memory import check_memory
from manyclass_core.training.milestones import reach

PROJECTED, RECOVERED = "projected classifier", "recovered classifier"

_MODEL = ("weights", "bias")
# The first step size is this over an estimate of the loss's curvature on one round of batches.
_BOLDNESS = 8


@move
def begin(state: State) -> Next:
    board, progress, settings = state.board, state.progress, state.settings
    progress.model_bytes = 4 * progress.classes * (progress.width + 1)
    check_memory(state)
    largest, total = yield from choose_coordinates(state)
    mass, width = board["train.mass"].astype(float), board["basis"].shape[1]
    prior = mass / mass.sum()
    weights = np.zeros((len(prior), width), np.float32)
    bias = (np.log(prior) * (not settings.raw_rows)).astype(np.float32)
    board.put_all({"weights": weights, "bias": bias, "accumulators": np.ones_like(bias)})
    board.put("shares", mass.sum() * np.array(progress.shard_rows) / progress.rows)

    penalty = settings.penalty or float(1 / mass.sum())
    usual = default.Schedule(progress.rows, progress.classes, width, state.shards)
    batch = settings.batch or usual.batch
    curvature = float(prior.max()) * (largest + 1) + (total + 1) / (batch * state.shards)
    suited = usual.step_size if _adagrad(state) else 1 / (curvature / _BOLDNESS + 4 * penalty)
    schedule = Schedule.of(settings, state.shards, progress.rows, batch, suited)
    if not _adagrad(state) and schedule.step_size * (penalty + schedule.pull) > 1:
        raise InputError(
            f"a first step of {schedule.step_size:g} overshoots under the penalty {penalty:g}; "
            "make the step size or the penalty smaller"
        )
    state.notes |= {"schedule": asdict(schedule), "penalty": penalty, "enrolment": {}}
    return _open_stage(state)


def _open_stage(state: State) -> Move:
    board, progress = state.board, state.progress
    board.put_all(
        {f"{role}.{name}": board[name] for role in ("anchor", "average") for name in _MODEL}
    )
    stage = _schedule(state).stage(progress.stage + 1)
    state.notes["stage_began"] = progress.steps
    passes = stage.steps * stage.batch / max(progress.shard_rows)
    by_passes = stages.Stage(stage.step_size, passes, stage.rounds, stage.batch)
    stages.open_stage(state, "projected", by_passes if _adagrad(state) else stage)
    return train


@move
def train(state: State) -> Next:
    ended = yield from (_adagrad_round(state) if _adagrad(state) else _sgd_round(state))
    return judge if ended else train


@move
def judge(state: State) -> Next:
    board, progress, schedule = state.board, state.progress, _schedule(state)
    if _averaging(state):
        # A time limit may have cut the stage short of the steps that the mean was taken over.
        share = (progress.steps - state.notes["stage_began"]) / schedule.stage(progress.stage).steps
        for name in _MODEL:
            anchor, average = board[f"anchor.{name}"], board[f"average.{name}"]
            board.put(name, average if share == 1 else anchor + (average - anchor) / share)
    outcome = yield from validate(state, [0, board["weights"].shape[1]])
    # The method's result is its last stage's, whatever the earlier ones scored.
    progress.milestones, progress.kept = [], None
    reach(state, PROJECTED, model_of(state), outcome)
    progress.fraction = 0.7 * min(1, progress.steps / schedule.total_steps)
    in_time = not state.notes["rounds_left"] and state.has_time_for()
    if in_time and progress.stage < schedule.stages:
        return _open_stage(state)
    if state.settings.keep:
        return recover if state.settings.keep == "recovered" else None
    # With no validation rows, nothing could show that the recovered classifier is the better.
    return recover if outcome is not None and state.has_time_for(_recovery_time(state)) else None


@move
def recover(state: State) -> Next:
    """W̃ = −(1/nλ) Σ x θᵀ, where θ is the loss's gradient at the projected classifier's logits."""
    board, progress = state.board, state.progress
    progress.phase = "recovery"
    board.drop(*(f"{role}.{name}" for role in ("anchor", "average") for name in _MODEL))
    updates = yield dual_task(state, _draws(state), exact=True)
    sums = row_sums(updates, "duals", (progress.classes, progress.width))
    del updates
    divisor = float(board["train.mass"].sum(dtype=float)) * state.notes["penalty"]
    # The sums are over the survey's standardised columns.
    to_weights = board["full.basis"] / board["scale"][:, None] / np.float32(divisor)
    # In place, unless a fitted basis has fewer coordinates than the rows have columns.
    weights = np.ascontiguousarray(sums[:, : to_weights.shape[1]])
    for block in blocks(len(weights), 2048):
        weights[block] = sums[block] @ to_weights
    board.put_all({"weights": weights, "basis": board["full.basis"]})
    outcome = yield from validate(state, [0, weights.shape[1]])
    if state.settings.keep:
        progress.kept = None
    reach(state, RECOVERED, model_of(state), outcome)
    return None


def _sgd_round(state: State) -> Rounds[bool]:
    settings, schedule = state.settings, _schedule(state)
    rules: dict[str, Rule] = dict.fromkeys(_MODEL, settings.merge or "mean")
    if averaging := _averaging(state):
        rules |= {f"average.{name}": "mean" for name in _MODEL}
    arguments = {
        "draws": _draws(state),
        "penalty": state.notes["penalty"],
        "pull": schedule.pull,
        "stage_steps": schedule.stage(state.progress.stage).steps if averaging else None,
        "independent": settings.smoothness is not None,
        "biased": not settings.raw_rows,
    }
    reads = (*row_reads(state), *_MODEL, "anchor.weights", "anchor.bias", "shares")
    return stages.take_round(
        state, Task(name_of(take_sgd_steps), reads, arguments=arguments), rules
    )


def _adagrad_round(state: State) -> Rounds[bool]:
    """The default method's steps on this method's schedule."""
    rule: Rule = state.settings.merge or "mean"
    arguments = {"draws": _draws(state), "everything": False}
    task = Task(name_of(take_steps), (*row_reads(state), *TRAINED), arguments=arguments)
    return stages.take_round(state, task, {"weights": rule, "bias": rule, "accumulators": "sum"})


def _recovery_time(state: State) -> float:
    """It is one more pass, in which one of a step's two products has the full width."""
    progress = state.progress
    passes = progress.steps * _schedule(state).batch / max(progress.shard_rows)
    return float(
        state.seconds / passes * (1 + progress.width / state.board["weights"].shape[1]) / 2
    )


def _schedule(state: State) -> Schedule:
    return Schedule(**state.notes["schedule"])


def _draws(state: State) -> int:
    return default.DRAWS if state.settings.class_sampling else state.progress.classes


def _adagrad(state: State) -> bool:
    return state.settings.step_rule == "adagrad"


def _averaging(state: State) -> bool:
    return state.settings.averaged_iterate is not False and not _adagrad(state)
