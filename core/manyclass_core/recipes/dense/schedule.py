"""How wide, how long and how often merged, from the size of the data. It counts work, not time."""

import math
from dataclasses import dataclass

import numpy as np

from manyclass_core.training.link import SERVER_SPEED, affordable_rounds
from manyclass_core.training.stages import Stage

# With a batch's own labels these score as the full softmax does, to within noise.
DRAWS = 300
# Products run near the processor's peak from this size on, and larger ones only cost more.
_BATCH = _PROJECTED_WIDTH = 256
# Past this many classes, moving the model costs more than stepping, so the projection is halved.
_MANY_CLASSES = 250_000
# A step size holds for about this many steps, which the batch shrinks to leave in a small pass.
_STEPS = 32
# Of a pass, a stage takes at least this share: less would leave most of its time to validation.
_LEAST_PASSES = 2 / 3
# Flops, about a fifth of a second. Cheaper work is not worth any loss of accuracy to save.
_CHEAP = 1.25e10
# A stage of that cost must gain this share of the loss, growing as the cube root of the cost.
_BAR = 0.005
# The first step moves a logit of an average row by about this much times the root of the width.
_STEP_SIZE = 0.64
# In the first stage. More would not keep shards closer in any way that the loss shows.
_MOST_ROUNDS = 6
_SLIGHT_TRAFFIC = 1 << 22  # bytes a round


def projected_width(rows: int, width: int, classes: int) -> int:
    """m. A projection is skipped where it would save under half, or little."""
    narrow = _PROJECTED_WIDTH // (1 + (classes > _MANY_CLASSES))
    worth_it = (
        width >= 2 * narrow and classes >= narrow and Schedule(rows, classes, width, 1).expensive
    )
    return narrow if worth_it else width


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
        return int(np.clip(self.rows // (_STEPS * self.shards), _STEPS // 2, _BATCH))

    @property
    def passes(self) -> float:
        """A stage's length. Small data needs a number of steps more than a number of passes."""
        least = 1 if self.from_zero else _LEAST_PASSES  # From zero, a row not met is not known.
        return float(np.clip(2 * _STEPS * self.batch * self.shards / self.rows, least, 2))

    @property
    def flops(self) -> float:
        """Of a stage: two products, of two flops a term."""
        return 4 * self.passes * self.rows * self.width * min(self.classes, DRAWS + self.batch)

    @property
    def expensive(self) -> bool:
        return self.flops > _CHEAP

    @property
    def bar(self) -> float:
        """The share of the loss that a stage must gain, within a factor of four of the usual."""
        return _BAR * float(np.clip(np.cbrt(self.flops / _CHEAP), 1 / 4, 4))

    @property
    def step_size(self) -> float:
        return _STEP_SIZE / math.sqrt(self.width)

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
        wanted = math.ceil(min(2 * self.shards, _MOST_ROUNDS) / 2**number)
        rounds = max(1, int(min(wanted, self.cheap_rounds)))
        # A run that still gains after its first stages is converging slowly, and needs longer ones.
        length = 1 if self.expensive else max(1, number // 2)
        return Stage(step_size, length * self.passes, rounds, self.batch)
