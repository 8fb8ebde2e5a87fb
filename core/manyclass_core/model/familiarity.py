"""How much a row looks like the rows of known classes.

Which cue gives an unknown item away differs between data sets, so their mix is fitted. No unknown
items are needed for that: a validation row is one to a model that lacks its class, and a shortlist
with that class struck out is what such a model would say.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from manyclass_core.model.shortlist import Shortlist, log_sum_exp
from manyclass_core.numerics.arrays import Array, Arrays

CUES = 5
LEAST_ROWS = 20
_QUANTILES = 1000


def cues_of(shortlist: Shortlist, lengths: Array, weights: Array, bias: Array) -> Array:
    """rows × CUES, about each row's best class. `lengths` are those of the encoded rows.

    Saved models weigh these by position, so their meaning and order are part of the format.
    """
    rows = np.arange(len(lengths))
    place = shortlist.logits.argmax(axis=1)
    winner = shortlist.positions[rows, place]
    others = shortlist.logits.astype(np.float64)
    logit = others[rows, place]
    others[rows, place] = -np.inf
    log_odds = np.minimum(logit - np.logaddexp(log_sum_exp(others), shortlist.rest), 1e4)
    reach = lengths * np.linalg.norm(weights[winner], axis=1)
    cosine = (logit - bias[winner]) / np.where(reach > 0, reach, np.inf)
    return np.column_stack([np.arcsinh(log_odds), cosine, logit, lengths, lengths**2])


@dataclass(frozen=True, eq=False)
class Familiarity:
    mix: Array  # the weight of each cue
    quantiles: Array  # of the mixed cues on known rows, at evenly spaced shares

    @classmethod
    def fit(cls, evidence: Array) -> Self | None:
        """From the rows of `Ranking.evidence`. None if there are too few to tell."""
        if len(evidence) < LEAST_ROWS:
            return None
        known, unknown = evidence.astype(np.float64).transpose(1, 0, 2)
        mix = _separating_direction(known, unknown)
        shares = _shares(min(len(known), _QUANTILES))
        return cls(mix, np.quantile(known @ mix, shares, method="weibull"))

    def of(self, cues: Array) -> Array:
        """The share of known rows that look less familiar than each of these."""
        mixed = cues @ self.mix
        shares = _shares(len(self.quantiles))
        # Tails that never quite reach 0 or 1 keep the order of rows beyond all those seen.
        below = 1 + np.maximum(self.quantiles[0] - mixed, 0)
        above = 1 + np.maximum(mixed - self.quantiles[-1], 0)
        within = np.interp(mixed, self.quantiles, shares)
        share: Array = within / below + shares[0] * (1 - 1 / above)
        return share

    def to_arrays(self) -> Arrays:
        return {"mix": self.mix, "quantiles": self.quantiles}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(arrays["mix"], arrays["quantiles"])


def _shares(count: int) -> Array:
    return np.arange(1, count + 1) / (count + 1)


def _separating_direction(known: Array, unknown: Array) -> Array:
    """Logistic regression by Newton's method, with a ridge that keeps it finite."""
    cues = np.concatenate([known, unknown])
    target = np.arange(len(cues)) < len(known)
    # A cue that varies by rounding alone, like the length of a normalised row, gets no say.
    spread = np.where(cues.std(axis=0) > 1e-4 * np.abs(cues).mean(axis=0), cues.std(axis=0), np.inf)
    design = np.column_stack([(cues - cues.mean(axis=0)) / spread, np.ones(len(cues))])
    direction = np.zeros(CUES + 1)
    for _ in range(20):
        chance = (1 + np.tanh(design @ direction / 2)) / 2
        curvature = (design.T * (chance * (1 - chance))) @ design + np.eye(CUES + 1)
        direction -= np.linalg.solve(curvature, design.T @ (chance - target) + direction)
    mix: Array = direction[:CUES] / spread
    return mix
