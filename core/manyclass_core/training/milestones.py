"""Tells how the run's models did on validation, and how far those figures can be trusted."""

from manyclass_core.engine.plan import State
from manyclass_core.engine.progress import Milestone, Score
from manyclass_core.model.model import Model

type Run = State[Model]


def record(
    run: Run, name: str, score: Score | None, shard_scores: list[Score | None], kept: Model | None
) -> None:
    """A milestone stands for the best model of its name. `kept` becomes the run's model."""
    progress = run.progress
    if score is not None:
        progress.valid_loss, progress.valid_top1 = score.log_loss, score.top1
    milestones = {milestone.name: milestone for milestone in progress.milestones}
    if kept is not None:
        run.best, progress.kept, progress.shard_scores = kept, name, shard_scores
    if kept is not None or (name != progress.kept and is_better(run, score, name)):
        milestones[name] = Milestone(name, score, run.seconds)
    progress.milestones = list(milestones.values())


def is_better(run: Run, score: Score | None, than: str | None) -> bool:
    """Than the milestone of this name, if there is one."""
    earlier = next((own.score for own in run.progress.milestones if own.name == than), None)
    return score is None or earlier is None or score.log_loss < earlier.log_loss
