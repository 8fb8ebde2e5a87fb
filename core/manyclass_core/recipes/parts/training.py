"""One part's run, which its own recipe plays as if there were no other."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from manyclass_core.engine.plan import Rounds, transitions
from manyclass_core.engine.progress import Progress, Score
from manyclass_core.engine.records import flatten, rebuild
from manyclass_core.model.encoders.inputs import Inputs, PartName
from manyclass_core.model.familiarity import LEAST_ROWS
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Arrays
from manyclass_core.recipes.parts.views import OnPart
from manyclass_core.training.folds import Folds
from manyclass_core.training.learner import Learner
from manyclass_core.training.milestones import Run


@dataclass
class Training:
    """As it stands between two transitions."""

    part: PartName
    init: Model | None
    transition: str | None  # None once it has ended
    folds: Folds | None = None
    state: dict[str, Any] | None = None  # flattened, since its type is the transition's
    arrays: Arrays = field(default_factory=dict)
    progress: Progress = field(default_factory=Progress)
    best: Model | None = None
    trials: list[Model] = field(default_factory=list)  # its model of each fold that can judge it

    @property
    def score(self) -> Score | None:
        kept = (own.score for own in self.progress.milestones if own.name == self.progress.kept)
        return next(kept, None)

    def advance(self, run: Run, inputs: Inputs, between_rounds: Callable[[], None]) -> Rounds[None]:
        """Play one transition. `run` is this part's own."""
        assert self.transition is not None
        step = transitions[self.transition]
        rounds = step.function(run, rebuild(step.state_type, self.state, self.arrays))
        try:
            task = next(rounds)
            while True:
                between_rounds()
                updates = yield OnPart.of(inputs, self.part, task)
                between_rounds()
                task = rounds.send(updates)
        except StopIteration as end:
            then = end.value
        self.init, self.best, self.transition = run.init, run.best, then and then.transition
        self.state, self.arrays = flatten(then and then.state)
        if then and isinstance(then.state, Learner):
            self._note(then.state)

    def _note(self, learner: Learner) -> None:
        self.folds, course = learner.folds, learner.course
        rows = course.validation.rows * len(learner.folds) if course.validation else 0
        if self.best and learner.data.representative and rows >= LEAST_ROWS:
            self.trials[course.fold :] = [learner.model() if course.fold else self.best]
