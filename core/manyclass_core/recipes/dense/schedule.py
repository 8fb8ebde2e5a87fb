"""How wide, how long and how often merged, from the size of the data. It counts work, not time."""

import math
from dataclasses import dataclass

import numpy as np

from manyclass_core.training.link import SERVER_SPEED, affordable_rounds
from manyclass_core.training.stages import Stage

DRAWS = 300

_SLIGHT_TRAFFIC = 1 << 22  # bytes a round


def projected_width(rows: int, width: int, classes: int) -> int:
    """m. A projection is skipped where it would save little."""
    small = rows * width * (width + min(classes, 500)) < 1e10
    if small or classes < width / 8 or (width <= 384 and classes <= 250_000):
        return width
    return min(width, 256 if classes <= 250_000 else 128)


@dataclass(frozen=True)
class Schedule:
    rows: int
    classes: int
    width: int  # of the weights being trained
    shards: int
    from_zero: bool = False
    link_speed: float | None = None
    alike: bool = True  # whether the shards hold the same mix of classes

    @property
    def batch(self) -> int:
        return int(np.clip(self.rows // (32 * self.shards), 16, 256))

    @property
    def passes(self) -> float:
        """A stage's length. Small data needs a number of steps more than a number of passes."""
        least = 1 if self.from_zero else 2 / 3  # From zero, a row that is not met is not known.
        return max(least, min(64 * self.batch * self.shards / self.rows, 4))

    @property
    def flops(self) -> float:
        """Of a stage."""
        return 4 * self.passes * self.rows * self.width * min(self.classes, DRAWS + self.batch)

    @property
    def bar(self) -> float:
        """The share of the loss that a stage must gain: less is asked of cheap ones."""
        return float(np.clip(0.01 * (self.flops / 1e11) ** (1 / 3), 0.001, 0.02))

    @property
    def expensive(self) -> bool:
        return self.bar > 0.005

    @property
    def step_size(self) -> float:
        return 0.64 / math.sqrt(self.width)

    @property
    def cheap_rounds(self) -> float:
        """In a stage. Shards that differ need their rounds, so only a stated link denies them."""
        traffic = 2 * self.shards * self.classes * self.width  # a byte a weight, each way
        worth_saving = self.alike and traffic > _SLIGHT_TRAFFIC
        speed = self.link_speed or (SERVER_SPEED if worth_saving else math.inf)
        return affordable_rounds(speed, self.flops / self.shards, traffic)

    @property
    def low_bandwidth(self) -> bool:
        """Whether even one round is so expensive that a little accuracy is given for fewer bits."""
        return self.cheap_rounds < 2 / 3

    def stage(self, number: int, step_size: float) -> Stage:
        """I_s doubles from stage to stage. More shards drift further apart, so merge more often."""
        wanted = math.ceil(min(2 * self.shards, 6) / 2**number)
        rounds = max(1, int(min(wanted, self.cheap_rounds)))
        # A run that still gains after its first stages is converging slowly, and needs longer ones.
        length = 1 if self.expensive else 2 ** min(number // 3, 3)
        return Stage(step_size, length * self.passes, rounds, self.batch)
