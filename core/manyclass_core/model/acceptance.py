"""Which predictions may pass without review: those whose score reaches a threshold.

The score mixes the best class's log-odds with its logit. A row that is like no class can still be
less unlike one than the rest, and only its low logit gives it away.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from manyclass_core.model.familiarity import LEAST_ROWS
from manyclass_core.numerics.arrays import Array, Arrays
from manyclass_core.numerics.logistic import fit_logit

# Standard errors by which a measured precision must clear the one asked for.
_MARGIN = 1.0
_MOST_POINTS = 1000
_LEAST_DOUBT = 1e-6  # Probabilities are float32.


def cues_for(probabilities: Array, logits: Array) -> Array:
    """rows × 2, from those of each row's best class. Saved models weigh these by position."""
    chances = probabilities.astype(np.float64).clip(1e-30, 1 - _LEAST_DOUBT)
    return np.column_stack([np.arcsinh(np.log(chances / (1 - chances))), logits])


@dataclass(frozen=True, eq=False)
class Acceptance:
    """Precision against coverage, on rows that the model did not train on."""

    mix: Array  # the weight of each cue in the score
    thresholds: Array  # scores, falling
    coverage: Array  # the share of rows at or above each
    precision: Array  # a lower bound on the share of those that are right

    @classmethod
    def fit(cls, cues: Array, right: Array, weights: Array) -> Self | None:
        """From `cues_for` the rows, and whether each one's best class is right. None if too few."""
        if np.count_nonzero(weights) < LEAST_ROWS:
            return None
        cues, right, weights = (own[weights > 0].astype(float) for own in (cues, right, weights))
        scores = cues @ (mix := _mix(cues, right, weights))
        order = np.argsort(-scores, kind="stable")
        ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))  # A threshold splits no tie.
        ends = ends[:: -math.ceil(len(ends) / _MOST_POINTS)][::-1]
        mass, good, squares = (
            own[order].cumsum()[ends] for own in (weights, weights * right, weights**2)
        )
        # Wilson's bound, with Kish's effective number of rows.
        share, slack = np.minimum(good / mass, 1), _MARGIN**2 * squares / mass**2
        spread = np.sqrt(slack * share * (1 - share) + slack**2 / 4)
        bound = (share + slack / 2 - spread) / (1 + slack)
        # Halfway to the next score, or rounding would decide the row that set the threshold.
        falling = np.append(scores[order], scores.min() - 1e-3)
        return cls(mix, (falling[ends] + falling[ends + 1]) / 2, mass / mass[-1], bound)

    def at(self, precision: float) -> tuple[float, float]:
        """The lowest threshold that gives it, and its coverage."""
        for last in np.flatnonzero(self.precision >= precision)[-1:]:
            return float(self.thresholds[last]), float(self.coverage[last])
        return math.inf, 0.0

    def to_arrays(self) -> Arrays:
        return dict(vars(self))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        mix, *curve = (arrays[member.name] for member in fields(cls))
        if mix.shape != (2,) or {own.shape for own in curve} != {(curve[0].size or 1,)}:
            raise ValueError("the arrays of its acceptance have the wrong lengths")
        return cls(mix, *curve)


def _mix(cues: Array, right: Array, weights: Array) -> Array:
    """By logistic regression, with a prior that the log-odds alone will do."""
    spread = np.maximum(cues.std(axis=0), 1e-3)
    design = np.column_stack([(cues - cues.mean(axis=0)) / spread, np.ones(len(cues))])
    targets, prior = np.column_stack([right, 1 - right]), (np.eye(3)[0], np.array([1, 0.5, 10]))
    weights = weights * weights.sum() / (weights @ weights)
    fitted = fit_logit(0 * targets, design.T[:, :, None] * [1, 0], targets, weights, *prior)
    mix: Array = fitted[:2] / spread
    return mix


def outlook(acceptance: Acceptance | None, precision: float) -> str:
    """What asking for the precision leads to, in a sentence."""
    if acceptance is None:
        return (
            "No row is accepted until the precision is measured on the model as it is now: "
            f"`manyclass accept MODEL {precision} --known DATA`."
        )
    if not (coverage := acceptance.at(precision)[1]):
        most = math.floor(1000 * acceptance.precision.max()) / 1000
        return (
            f"A precision of {precision} is out of reach, so no row is accepted. The most that "
            f"held-out rows can vouch for is {most}."
        )
    return f"At a precision of {precision}, about {coverage:.0%} of new rows are accepted."
