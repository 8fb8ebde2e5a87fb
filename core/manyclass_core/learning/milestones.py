"""Reports how a model did on validation, and keeps the best one."""

from dataclasses import replace

from manyclass_core.engine.plan import State
from manyclass_core.engine.progress import Milestone
from manyclass_core.learning.validation import Outcome
from manyclass_core.model.model import Model


def reach(
    state: State, name: str, model: Model, outcome: Outcome | None, eligible: bool = True
) -> None:
    """Record a model under a milestone's name, which stands for the best model of that name."""
    progress = state.progress
    score = None if outcome is None else outcome.score()
    if outcome is not None and score is not None:
        progress.valid_loss, progress.valid_top1 = score.log_loss, score.top1
        progress.shard_scores = [outcome.score(shard) for shard in range(state.shards)]
    milestones = {milestone.name: milestone for milestone in progress.milestones}

    def beats(other: str | None) -> bool:
        earlier = milestones[other].score if other in milestones else None
        return score is None or earlier is None or score.log_loss < earlier.log_loss

    if eligible and beats(progress.kept):
        familiarity = (outcome and outcome.familiarity(model)) or model.familiarity
        state.best, progress.kept = replace(model, familiarity=familiarity), name
    if beats(name):
        milestones[name] = Milestone(name, score, state.seconds)
    progress.milestones = list(milestones.values())
