"""How much a row looks like the rows of known classes.

Which cue gives an unknown item away differs between data sets, so their mix is fitted. No unknown
items are needed for that: a validation row is one to a model that lacks its class, and a shortlist
with that class struck out is what such a model would say.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from manyclass_core.data.labels import UNKNOWN
from manyclass_core.data.ragged import Ragged
from manyclass_core.model.shortlist import Shortlist
from manyclass_core.numerics.arrays import Array, Arrays
from manyclass_core.numerics.logistic import fit_logit, log_sum_exp

CUES = 5
LEAST_ROWS = 20
_QUANTILES = 1000
# A crowd of rows that are all the same must not fall below its own quantile by rounding.
_ROUNDING = 1e-3

type Norms = Callable[[Array], Array]  # of these classes' weights


def cues_of(shortlist: Shortlist, lengths: Array, norms: Norms, bias: Array) -> Array:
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
    reach = lengths * norms(winner)
    cosine = (logit - bias[winner]) / np.where(reach > 0, reach, np.inf)
    return np.column_stack([np.arcsinh(log_odds), cosine, logit, lengths, lengths**2])


def evidence_of(
    shortlist: Shortlist, truth: Ragged, lengths: Array, norms: Norms, bias: Array
) -> Array:
    """rows × 2 × CUES: with a row's true classes and without them.

    It needs k ≥ 2. Rows of unknown classes, and rows with no false class listed, are left out.
    """
    owners, classes = truth.owners, truth.values
    entries, places = np.nonzero(shortlist.positions[owners] == classes[:, None])
    struck = shortlist.logits.copy()
    struck[owners[entries], places] = -np.inf
    known = np.bincount(owners[classes != UNKNOWN], minlength=len(struck)) > 0
    used = known & np.isfinite(struck).any(axis=1)
    positions, rest = shortlist.positions[used], shortlist.rest[used]
    pair = (Shortlist(positions, logits[used], rest) for logits in (shortlist.logits, struck))
    return np.stack([cues_of(own, lengths[used], norms, bias) for own in pair], axis=1)


@dataclass(frozen=True, eq=False)
class Familiarity:
    mix: Array  # the weight of each cue
    quantiles: Array  # of the mixed cues on known rows, at evenly spaced shares

    @classmethod
    def fit(cls, evidence: Array, seen: Array | None = None) -> Self | None:
        """From the rows of `evidence_of`. None if there are too few to tell.

        `seen` is the evidence of rows that training saw, which must not be turned away more often.
        """
        kinds = [own.astype(float) for own in (evidence, seen) if own is not None and len(own)]
        if sum(map(len, kinds)) < LEAST_ROWS:
            return None
        mix = _separating_direction(*np.concatenate(kinds).transpose(1, 0, 2))
        # A few rows have no low quantiles to speak of, and one odd one would spare everything.
        kinds = kinds if min(map(len, kinds)) >= LEAST_ROWS else [np.concatenate(kinds)]
        anything = cls(mix, np.full(min(max(map(len, kinds)), _QUANTILES), np.inf))
        return reduce(cls.sparing, kinds, anything)

    def sparing(self, evidence: Array) -> Self:
        """Lowered until these known rows too are turned away no more often than asked."""
        own = np.quantile(evidence[:, 0] @ self.mix, _shares(len(self.quantiles)), method="weibull")
        return replace(self, quantiles=np.minimum(self.quantiles, own - _ROUNDING))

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
    """By logistic regression, with a ridge that keeps it finite."""
    cues = np.concatenate([known, unknown])
    targets = np.eye(2)[(np.arange(len(cues)) >= len(known)).astype(int)]
    # A cue that varies by rounding alone, like the length of a normalised row, gets no say.
    spread = np.where(cues.std(axis=0) > 1e-4 * np.abs(cues).mean(axis=0), cues.std(axis=0), np.inf)
    design = np.column_stack([(cues - cues.mean(axis=0)) / spread, np.ones(len(cues))])
    terms, prior = design.T[:, :, None] * [1, 0], (np.zeros(CUES + 1), np.ones(CUES + 1))
    direction = fit_logit(np.zeros(targets.shape), terms, targets, np.ones(len(cues)), *prior)
    mix: Array = direction[:CUES] / spread
    return mix
