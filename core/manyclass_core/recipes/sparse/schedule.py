"""How wide, how sharp and how long, from the size of the data alone."""

import math
from dataclasses import dataclass

from manyclass_core.training.stages import Stage

# Steps add this much of the log of a class's rows to its logit.
PRIOR = 0.5

# The first step size, as a multiple of the scale, and the share of it that is left after a pass.
_STEP_SIZE, _DECAY = 1.2, 0.85
# A batch's own labels are most of its candidates; more draws than this gain next to nothing.
_DRAWS = 128
# Up to this many classes, a step scores them all.
_FEW_CLASSES = 512
# Rows to step on, beyond which only two passes are taken.
_WORK = 2_000_000


@dataclass(frozen=True)
class Schedule:
    rows: int
    labels_a_row: float
    classes: int

    @property
    def width(self) -> int:
        return 32 if self.classes <= 16 else 64 if self.classes <= 256 else 128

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
        return min(max(round(_WORK / self.rows), 2), 8)

    def stage(self, passes: float) -> Stage:
        """One round, after this many passes. The means move most at first, so I_s starts short."""
        batch = max(round(min(self.rows / 100, 256, 1024 / self.labels_a_row)), 4)
        step_size = _STEP_SIZE * self.scale * _DECAY**passes
        return Stage(step_size, passes=min(max(passes, 1 / 8), 1 / 2), rounds=1, batch=batch)
