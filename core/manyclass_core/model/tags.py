"""Which of a row's likeliest classes apply to it, for a model trained on several labels a row.

A softmax shares one probability among a row's labels, so 0.5 may be one of two tags that both
apply or of two that might. The logit tells those apart. A tag's log-odds are a sum of two
piecewise linear functions: one of its log-probability, one of its logit.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from manyclass_core.data.ragged import Ragged
from manyclass_core.model.shortlist import Shortlist
from manyclass_core.numerics.arrays import Array, Arrays
from manyclass_core.numerics.logistic import log_sum_exp

MOST_TAGS = 256


@dataclass(frozen=True, eq=False)
class Tagger:
    knots: Array  # 2 × knots: of the log-probability, and of the logit
    mix: Array  # the weight of each of `cues_of`
    threshold: float  # the chance from which a tag is given
    most: int  # tags to a row
    labels_a_row: float  # in training

    def log_odds(self, logits: Array, log_totals: Array) -> Array:
        """Of each class, from rows × classes of logits."""
        odds = np.zeros(logits.shape)
        for weight, cue in zip(self.mix, cues_of(logits, log_totals, self.knots), strict=True):
            odds += weight * cue
        return odds

    def tag(self, found: Shortlist) -> tuple[Ragged, Array]:
        """Each row's tags as class positions, likeliest first, and the chance of each."""
        log_totals = np.logaddexp(log_sum_exp(found.logits), found.rest)
        chances = expit(self.log_odds(found.logits[:, : self.most], log_totals))
        given = chances >= self.threshold
        positions = Ragged.from_lengths(found.positions[:, : self.most][given], given.sum(axis=1))
        return positions, chances[given].astype(np.float32)

    def to_arrays(self) -> Arrays:
        numbers = np.array([self.threshold, self.most, self.labels_a_row])
        return {"knots": self.knots, "mix": self.mix, "numbers": numbers}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        knots, mix, (threshold, most, labels) = arrays["knots"], arrays["mix"], arrays["numbers"]
        if len(knots) != 2 or mix.shape != (knots.size + 3,) or not 1 <= most <= MOST_TAGS:
            raise ValueError("the parts of its tagger do not fit together")
        return cls(knots, mix, float(threshold), int(most), float(labels))


def cues_of(logits: Array, log_totals: Array, knots: Array) -> list[Array]:
    """A constant, then how far each of the two numbers gets through each of its pieces.

    So weights that are not negative keep a row's classes in their order.
    """
    cues = [np.ones(logits.shape)]
    for values, own in zip((logits - log_totals[:, None], logits), knots, strict=True):
        pieces = zip([-np.inf, *own], [*own, np.inf], strict=True)
        cues += [values.clip(*piece) for piece in pieces]
    return cues


def expit(log_odds: Array) -> Array:
    chances: Array = np.exp(-np.logaddexp(0, -log_odds))
    return chances
