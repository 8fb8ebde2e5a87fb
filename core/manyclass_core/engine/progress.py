"""What a plan tells the world about itself."""

from dataclasses import dataclass, field
from typing import Any, Literal

Phase = Literal["survey", "projected", "recovery", "finish"]


@dataclass(frozen=True)
class Score:
    """How a model did on validation rows."""

    rows: int
    top1: float
    log_loss: float


@dataclass(frozen=True)
class Milestone:
    """A model that the run reached, such as "closed form" or "recovered"."""

    name: str
    score: Score | None  # None where there are no rows to validate on
    seconds: float


@dataclass
class Progress:
    phase: Phase = "survey"
    stage: int = 0
    local_steps: int | None = None  # I_s, on the largest shard
    step_size: float | None = None
    train_loss: float | None = None
    valid_loss: float | None = None
    valid_top1: float | None = None
    shard_scores: list[Score | None] = field(default_factory=list)  # of the kept model
    fraction: float = 0.0  # an estimate of the share of the work that is done
    rows: int = 0
    unlabelled_rows: int = 0
    classes: int = 0
    width: int = 0
    # The `kind` of rows, the first `features`, the other columns' roles and the options used.
    reading: dict[str, Any] = field(default_factory=dict)
    shard_rows: list[int] = field(default_factory=list)
    # Averaging the full model at every step would move 2 × shards × steps × model_bytes.
    steps: int = 0
    model_bytes: int = 0
    milestones: list[Milestone] = field(default_factory=list)
    kept: str | None = None  # the milestone that the best model comes from
    notes: list[str] = field(default_factory=list)  # on how far the scores hold for new rows
