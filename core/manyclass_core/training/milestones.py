"""Reports how a model did on validation, and keeps the best one."""

from collections.abc import Callable
from dataclasses import replace

from manyclass_core.engine.plan import State
from manyclass_core.engine.progress import Milestone, Score
from manyclass_core.errors import InputError
from manyclass_core.model.model import Model
from manyclass_core.training.validation import Outcome

CLOSED_FORM = "closed form"


def reach(
    state: State, name: str, model: Model, outcome: Outcome | None, eligible: bool = True
) -> None:
    """Record a model by its contests. One that is not `eligible` is reported but never kept."""
    if outcome is None:
        record(state, name, None, [], lambda: model)
        return

    def finished() -> Model:
        return replace(model, familiarity=outcome.familiarity(model) or model.familiarity)

    shard_scores = [outcome.score(shard) for shard in range(state.shards)]
    record(state, name, outcome.score(), shard_scores, finished if eligible else None)


def record(
    state: State,
    name: str,
    score: Score | None,
    shard_scores: list[Score | None],
    model: Callable[[], Model] | None,
) -> None:
    """A milestone stands for the best model of its name. `model` is called if it is the run's."""
    progress = state.progress
    if score is None and state.notes.get("given_validation"):
        raise InputError("no validation row has a label that the training rows have")
    if score is not None:
        progress.valid_loss, progress.valid_top1 = score.log_loss, score.top1
        progress.shard_scores = shard_scores
    milestones = {milestone.name: milestone for milestone in progress.milestones}

    def beats(other: str | None) -> bool:
        earlier = milestones[other].score if other in milestones else None
        return score is None or earlier is None or score.log_loss < earlier.log_loss

    if model is not None and beats(progress.kept):
        state.best, progress.kept = model(), name
    if beats(name):
        milestones[name] = Milestone(name, score, state.seconds)
    progress.milestones = list(milestones.values())
