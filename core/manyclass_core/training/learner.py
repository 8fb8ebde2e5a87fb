"""What a recipe gives the stage loop, and what the loop keeps in the recipe's state."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.progress import Phase
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array
from manyclass_core.training.calibration import Parameter, best_temperature
from manyclass_core.training.folds import Folds
from manyclass_core.training.indexing import Compaction
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.milestones import Run
from manyclass_core.training.split import SplitRule
from manyclass_core.training.stages import Stages
from manyclass_core.training.validation import Validation

CLOSED_FORM, RECOVERY = "closed form", "recovery"
STAGES: dict[Phase, str] = {"projected": "projected stages", "finish": "full-width stages"}

Calibrations = tuple[list[float], ...]  # the values of each, in the order that they were applied


@dataclass(frozen=True)
class Pace:
    """When a phase of stages ends."""

    bar: float  # the share of the loss that a stage must gain
    halvings: int  # of the step, after which it ends at the latest
    most_stages: int
    least_stages: int = 0  # neither undone nor the last, however they do
    blind: bool = False  # validation can tell too little, so every step is kept
    caution: float = 1.0  # the share of the usual lead by which a model must beat the closed form
    finishes: bool = False  # whether stages may follow recovery


@dataclass(frozen=True)
class Step:
    """One thing that was done to the iterate, told fully enough to do it again on other rows."""

    milestone: str
    step_share: float = 1.0  # of a stage's usual step size
    calibrations: Calibrations = ()


@dataclass
class Course:
    """How the run has gone so far."""

    steps: list[Step] = field(default_factory=list)  # those that led to the iterate
    settled: int = 0  # how many of them led to the phase's best iterate
    loss: float = math.inf  # of that iterate
    step_share: float = 1.0
    stages: int = 0  # of this phase
    halvings: int = 0
    kept: list[Step] = field(default_factory=list)  # those that led to the run's best model
    validation: Validation | None = None  # of that model; in the end its forecast, over all folds
    norms: Array | None = None  # that go with the forecast
    baseline: Array | None = None  # the closed form's losses, which a later model must beat
    fold: int = 0
    compaction: Compaction | None = None  # of a large model


@dataclass(eq=False, kw_only=True)
class Learner(ABC):
    """A subclass gives the three iterates its own type. It is made at its closed form."""

    sketches: ClassVar[bool] = False  # whether a pilot shows it a cheaper way to draw negatives

    data: Dataset
    folds: Folds
    iterate: Any
    before: Any = None  # the phase's best iterate
    best: Any = None  # the run's
    stages: Stages = field(default_factory=Stages)
    course: Course = field(default_factory=Course)

    @abstractmethod
    def refitted(self, run: Run, rule: SplitRule) -> Rounds[Self]:
        """A new learner, at the closed form of the rows that this rule lets train."""

    @abstractmethod
    def warm_start(self, run: Run, found: Validation | None) -> float | None:
        """Make the closed form the start of the stages. Returns its loss, or None to skip them.

        It is called again on other folds, with no validation, and must then do as it did first.
        """

    @abstractmethod
    def pace(self, run: Run) -> Pace: ...

    @abstractmethod
    def open_stage(self, run: Run, phase: Phase, step_share: float) -> None: ...

    @abstractmethod
    def take_round(self, run: Run) -> Rounds[bool]:
        """Says whether the stage has ended."""

    @abstractmethod
    def recover(self, run: Run) -> Rounds[bool]:
        """Give the iterate its full width. Says whether there was anything to do."""

    @abstractmethod
    def validate(
        self, rule: SplitRule | None = None, every: int = 1, pilot: Validation | None = None
    ) -> Rounds[Validation | None]:
        """On one in `every` of the rule's validation rows. A `pilot` was on fewer, and may help."""

    @abstractmethod
    def parameters(self) -> list[Parameter]:
        """Of the iterate's calibration, over the bands that `validate` gives."""

    @abstractmethod
    def calibrate(self, values: Sequence[float]) -> tuple[Array, Array]:
        """Give the parameters these values, and return their `effect`."""

    @abstractmethod
    def heat(self, factor: float) -> None:
        """Multiply all logits."""

    @abstractmethod
    def absorb(self, run: Run) -> Rounds[None]:
        """Take in the held-out rows, as far as that needs no steps."""

    @abstractmethod
    def model(self) -> Model: ...

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of class weights, on which the cost of validating depends."""

    @abstractmethod
    def norms(self) -> Array:
        """Of each class's weights, for encoded rows of the lengths that `validate` gives."""

    def forecast(self, found: Validation) -> Rounds[tuple[Validation, Array]]:
        """What a validation says of the final model, and the `norms` that go with it."""
        yield from ()
        return found, self.norms()

    def settle(self, found: Validation) -> tuple[Validation, float]:
        """Calibrate by the forecast of all folds. Returns it anew, and how the `norms` grew."""
        self.heat(factor := best_temperature(found))
        gains = np.full((len(found.bias), 1), factor, np.float32)
        return found.under(gains, found.bias * factor), factor

    def has_time_for_stage(self, run: Run) -> bool:
        return run.has_time_for()
