"""The weights of new classes in a dense model, from their means alone.

They follow the closed form. If stages have since moved the other classes, the closed form is out
of step with those, and is corrected by what training did at the model's landmarks.
"""

from typing import TYPE_CHECKING

import numpy as np

from manyclass_core.arrays import Array, blocks
from manyclass_core.learning.dense.discriminant import Discriminant
from manyclass_core.model.landmarks import Landmarks
from manyclass_core.model.shortlist import log_sum_exp

if TYPE_CHECKING:
    from manyclass_core.model.model import Model

_NUDGES = 8
# In nats. Rows lie around their landmark, so a class draws more from them than it does from it.
_MARGIN = 0.5


def new_classes(model: "Model", means: Array, counts: Array, mass: Array) -> tuple[Array, Array]:
    """Weights and bias for means of `counts` encoded rows, of classes as likely as `mass` rows."""
    rule = Discriminant.from_json(model.enrolment)
    weights = rule.weights(means.astype(np.float32), counts)
    bias = rule.bias(weights, mass)
    if (marks := model.landmarks) is None:
        return weights, bias

    trained = model.weights[marks.classes] @ marks.means.T + model.bias[marks.classes, None]
    # A class whose logits at the landmarks are l wins about Σ exp(l + stakes) of the old rows.
    stakes = (np.log(marks.rows) - log_sum_exp(trained.T)).astype(np.float32)
    their_counts = np.maximum(model.counts[marks.classes], 1)
    closed = rule.weights(marks.means, their_counts)
    shift = (model.weights[marks.classes] - closed).mean(axis=0)
    their_bias = rule.bias(closed, mass_of(model, their_counts))
    gaps = _gaps(trained, (closed + shift) @ marks.means.T + their_bias[:, None], stakes)
    weights += shift
    bias += _trend(their_counts, gaps, counts)
    for block in blocks(len(bias), 2048):
        _nudge(weights[block], bias[block], means[block], mass[block], marks, stakes, rule.gains)
    return weights, bias


def mass_of(model: "Model", counts: Array) -> Array:
    """How many rows' weight the model gives to classes of so many rows."""
    return np.full(len(counts), model.counts.mean()) if model.enrolment.get("balanced") else counts


def _gaps(trained: Array, closed: Array, stakes: Array) -> Array:
    """How far training raised each landmark's class: half at its own mean, half at the others."""
    own: Array = trained.diagonal() - closed.diagonal()
    if len(own) == 1:
        return own
    elsewhere = np.where(np.eye(len(own), dtype=bool), -np.inf, stakes)
    others = log_sum_exp(trained + elsewhere) - log_sum_exp(closed + elsewhere)
    gaps: Array = (own + others) / 2
    return gaps


def _trend(counts: Array, values: Array, at: Array) -> Array:
    """A ridge regression of values on counts, never extrapolated."""
    both = np.concatenate([counts, np.clip(at, counts.min(), counts.max())])
    terms = np.column_stack([np.log(both), both**-0.5])
    known, wanted = np.split(terms - terms[: len(counts)].mean(axis=0), [len(counts)])
    slopes = np.linalg.solve(known.T @ known + np.eye(2), known.T @ values)
    trend: Array = values.mean() + wanted @ slopes
    return trend


def _nudge(
    weights: Array,
    bias: Array,
    means: Array,
    mass: Array,
    marks: Landmarks,
    stakes: Array,
    gains: Array,
) -> None:
    """Turn each class, about its mean, from the landmarks where it wins more rows than it has."""
    for _ in range(_NUDGES):
        wins = weights @ marks.means.T + stakes
        total = log_sum_exp(wins).astype(np.float32)
        away = means - np.exp(np.maximum(wins - total[:, None], -40)) @ marks.means
        excess = np.maximum(total + bias - np.log(mass) + _MARGIN, 0)
        turn = away * gains * (excess / (away**2 @ gains + 1))[:, None]
        weights += turn
        bias -= np.vecdot(turn, means)
