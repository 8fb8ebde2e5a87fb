"""Reports how a model did on validation, and keeps the best one."""

from collections.abc import Callable
from dataclasses import replace

from manyclass_core.engine.plan import State
from manyclass_core.engine.progress import Milestone, Score
from manyclass_core.model.model import Model
from manyclass_core.training.validation import Validation

type Run = State[Model]

CLOSED_FORM = "closed form"


def reach(
    run: Run, name: str, model: Model, validation: Validation | None, eligible: bool = True
) -> None:
    """Record a validated model. One that is not `eligible` is reported but never kept."""
    if validation is None:
        record(run, name, None, [], lambda: model)
        return

    def finished() -> Model:
        return replace(model, familiarity=validation.familiarity(model) or model.familiarity)

    shard_scores = [validation.score(shard) for shard in range(run.shards)]
    record(run, name, validation.score(), shard_scores, finished if eligible else None)


def record(
    run: Run,
    name: str,
    score: Score | None,
    shard_scores: list[Score | None],
    model: Callable[[], Model] | None,
) -> None:
    """A milestone stands for the best model of its name. `model` is called if it is the run's."""
    progress = run.progress
    if score is not None:
        progress.valid_loss, progress.valid_top1 = score.log_loss, score.top1
    milestones = {milestone.name: milestone for milestone in progress.milestones}

    def beats(other: str | None) -> bool:
        earlier = milestones[other].score if other in milestones else None
        return score is None or earlier is None or score.log_loss < earlier.log_loss

    if model is not None and beats(progress.kept):
        run.best, progress.kept, progress.shard_scores = model(), name, shard_scores
    if beats(name):
        milestones[name] = Milestone(name, score, run.seconds)
    progress.milestones = list(milestones.values())
