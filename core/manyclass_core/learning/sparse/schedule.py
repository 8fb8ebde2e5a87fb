"""How wide, how sharp and how long, from the size of the data alone."""

import math
from dataclasses import dataclass

from manyclass_core.learning.stages import Stage

# Steps add this much of the log of a class's rows to its logit.
PRIOR = 0.5

_STEP_SIZE = 0.7
# A batch's own labels are most of its candidates; more draws than this gain next to nothing.
_DRAWS = 128
# Up to this many classes, a step scores them all.
_FEW_CLASSES = 512
# Examples to step on, beyond which only two passes are taken.
_WORK = 2_000_000


@dataclass(frozen=True)
class Schedule:
    examples: float
    classes: int

    @property
    def width(self) -> int:
        return min(max(16 * math.ceil(math.log2(self.classes) / 2), 32), 128)

    @property
    def scale(self) -> float:
        """Just enough for a row that matches its class to outweigh all the others.

        A sharper softmax stops pulling sooner, and generalises worse.
        """
        return math.log(self.classes) + 2

    @property
    def calibrated_scale(self) -> float:
        """What validation is likely to choose for the trained model."""
        return 1.25 * self.scale

    @property
    def draws(self) -> int:
        return self.classes if self.classes <= _FEW_CLASSES else _DRAWS

    @property
    def most_passes(self) -> int:
        return min(max(round(_WORK / self.examples), 2), 8)

    def stage(self, passes: float) -> Stage:
        """One round, after this many passes. The means move most at first, so I_s starts short."""
        batch = min(max(round(self.examples / 100), 4), 256)
        return Stage(_STEP_SIZE, passes=min(max(passes, 1 / 8), 1 / 2), rounds=1, batch=batch)
