"""How wide, how sharp and how long, from the size of the data alone."""

import math
from dataclasses import dataclass

from manyclass_core.learning.stages import Stage

STEP_SIZE = 0.7
DRAWS = 128
FIRST = 8
LATER = 2

# Up to this many classes, a step scores them all.
_FEW_CLASSES = 512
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

        A sharper softmax stops pulling sooner, and generalises worse. Validation sharpens it later.
        """
        return math.log(self.classes) + 2

    @property
    def draws(self) -> int:
        return self.classes if self.classes <= _FEW_CLASSES else DRAWS

    @property
    def most_passes(self) -> int:
        return min(max(round(_WORK / self.examples), 2), 12)

    def stage(self, passes: float) -> Stage:
        """One round, after this many passes. The means move most at first, so I_s starts short."""
        length = min(max(passes, 1 / FIRST), 1 / LATER)
        batch = min(max(round(self.examples / 100), 4), 256)
        return Stage(STEP_SIZE, length, rounds=1, batch=batch)
