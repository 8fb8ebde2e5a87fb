"""How wide, how sharp and how long, from the size of the data alone."""

import math
from dataclasses import dataclass

from manyclass_core import limits
from manyclass_core.numerics.quantisation import Bits
from manyclass_core.training.stages import Stage

# Steps add this much of the log of a class's rows to its logit.
PRIOR = 0.5
FEWEST_PASSES, _MOST_PASSES = 2, 8
# Rows to step on, beyond which only the fewest passes are taken.
_WORK = 2_000_000

# The first step size, as a multiple of the scale, and the share of it that is left after a pass.
_STEP_SIZE, _DECAY = 1.2, 0.85
# A batch's own labels are most of its candidates; more draws than this gain next to nothing.
_DRAWS = 128
# Up to this many classes, a step scores them all.
_FEW_CLASSES = 512
# Of many classes, a round draws them from so many. More gain nothing.
POOL = 4096
# Batches and rounds of fewer rows than these gain nothing, and are all overhead.
_LEAST_BATCH, _LEAST_ROUND = 32, 1000

# Shortlisting scores every class. It is done if that takes no longer than a pass, or a second.
_CLASSES_A_PASS, _FEW_SCORES = 4096, 1 << 29
# A shortlist has this many classes for each label, or more if all together have few.
_LISTED, _FEW_LISTED = 8, 50_000
_SWEEPS = 4
# With fewer rows than this, the ends of texts cost as much top-1 as they gain.
_ROWS_FOR_ENDS = 20_000
# Pairs of sparse features can be sixteen times as many as the features.
_MOST_PAIRED_ROWS = 20_000


@dataclass(frozen=True)
class Ascent:
    """How the sparse term is trained."""

    listed: int  # classes on a row's shortlist
    rounds: int
    passes: int  # in each
    ridge: float
    trust: float  # the power of a class's share of a feature; the more noise, the less it says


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
        return min(max(round(_WORK / self.rows), FEWEST_PASSES), _MOST_PASSES)

    def bits(self, shards: int, features: int) -> Bits | None:
        """Of the table as it travels, unless it is exact. With fewer rows in a shard than it has
        features, moving it would take longer than the steps."""
        return 4 if self.classes >= limits.MANY_CLASSES and self.rows < shards * features else None

    def stage(self, passes: float) -> Stage:
        """One round, after this many passes. The means move most at first, so I_s starts short."""
        batch = max(round(min(self.rows / 100, 256, 1024 / self.labels_a_row)), _LEAST_BATCH)
        first = 1 / 8 if self.rows >= 4 * _LEAST_ROUND else 1 / 2
        step_size = _STEP_SIZE * self.scale * _DECAY**passes
        return Stage(step_size, passes=min(max(passes, first), 1 / 2), rounds=1, batch=batch)

    @property
    def term_weights(self) -> tuple[float, ...]:
        """First guesses, which stand if no rows validate. With one row a class, nothing can be
        trained, and naive Bayes' evidence is by far the best reading."""
        return 3.0, 0.5 + 25 * (self.classes / (self.rows * self.labels_a_row)) ** 2, 3.0, 1.0

    @property
    def affords_pairs(self) -> bool:
        return self.rows <= _MOST_PAIRED_ROWS

    @property
    def marks_ends(self) -> bool:
        """How a text starts and ends is worth a few tenths of a point."""
        return self.rows > _ROWS_FOR_ENDS and self.classes < limits.MANY_CLASSES

    def ascent(self, shards: int, copies: float, unexplained: float) -> Ascent | None:
        """The ridge is the ratio of noise to signal. Where rows recur it is weaker, so that one
        seen only once reaches its margin too. Shards take a second round to mend each other's work.
        """
        if self.classes > max(_CLASSES_A_PASS, _FEW_SCORES / self.rows):
            return None
        listed = max(round(_LISTED * self.labels_a_row), _FEW_LISTED // self.rows)
        noise, rounds = min(max(unexplained, 1 / 4), 3 / 4), min(shards, 2)
        # The shards' solutions are averaged, so each one's rows stand in for all.
        ridge = noise / (1 - noise) / copies**2 * rounds / shards
        listed, trust = min(listed, self.classes), 4 * (3 / 4 - noise) ** 2
        return Ascent(listed, rounds, _SWEEPS // rounds, ridge, trust)
