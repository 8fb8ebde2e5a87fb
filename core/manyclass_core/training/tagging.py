"""Fits a model's tagger to the validation rows."""

import math

import numpy as np

from manyclass_core.model.familiarity import LEAST_ROWS
from manyclass_core.model.tags import MOST_TAGS, Tagger, cues_of, expit
from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.logistic import fit_logit, log_sum_exp
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.milestones import Run
from manyclass_core.training.sampled_logits import ABSENT
from manyclass_core.training.validation import Validation

_KNOTS = 0.2, 0.5, 0.8  # quantiles among the true tags
_MOST_ROWS = 2000


def tagger_for(run: Run, data: Dataset, found: Validation | None) -> Tagger | None:
    """None for rows of one label each. Rows of a few classes must not set the tagger of all."""
    old, labels = run.init.tagger if run.init else None, data.labels_a_row
    if labels == 1:
        return old
    if found and data.representative and found.rows >= LEAST_ROWS:
        return _fit(found, labels)
    # For want of anything better, a tag's odds are its probability times the labels of a row.
    mix, most = np.array([math.log(labels), 1, 0]), min(math.ceil(3 * labels), MOST_TAGS)
    return old or Tagger(np.empty((2, 0)), mix, 1 / 3, most, labels)


def _fit(found: Validation, labels: float) -> Tagger:
    """By logistic regression. The threshold is the one with the best expected micro-F1."""
    logits, log_totals, true, weights, most = _pairs(found)
    both = np.array([logits - log_totals, logits])
    knots = np.quantile(both[:, true], _KNOTS, axis=1).T
    cues = np.array(cues_of(logits[:, None], log_totals, knots))[:, :, 0]
    centres = np.r_[0, cues[1:, true].mean(axis=1)]
    terms = ((cues - centres[:, None])[:, :, None] * [1, 0]).astype(np.float32)
    targets = np.column_stack([true, ~true]).astype(np.float32)
    # Each slope is expected to be about 1/2, and one that would turn the order round is 0.
    mix, free = np.zeros(len(cues)), np.ones(len(cues), bool)
    while True:
        prior = np.full(len(cues), 0.5)[free], np.r_[10, np.ones(len(cues) - 1)][free]
        mix[free] = fit_logit(np.zeros_like(targets), terms[free], targets, weights, *prior)
        if mix[1:].min() >= 0:
            break
        worst = 1 + mix[1:].argmin()
        mix[worst], free[worst] = 0, False
    mix[0] -= mix @ centres
    chances = expit(mix @ cues)
    order = np.argsort(-chances)
    right, given = np.cumsum((weights * chances)[order]), np.cumsum(weights[order])
    threshold = float(np.max(right / (given + right[-1])))  # half of that F1
    return Tagger(knots, mix, threshold, min(2 * most, MOST_TAGS), labels)


def _pairs(found: Validation) -> tuple[Array, Array, Array, Array, int]:
    """For pairs of a new row and a class: the logit, the row's log total, whether the class is
    true, and how many pairs it stands for. Then the most labels that nearly any row has."""
    sample = found.sample
    chosen = np.flatnonzero(~sample.seen | sample.seen.all())
    chosen = chosen[np.isin(sample.rows[chosen], np.unique(sample.rows[chosen])[:_MOST_ROWS])]
    _, firsts, rows = np.unique(sample.rows[chosen], return_index=True, return_inverse=True)
    logits, log_weights = found.logits[chosen], sample.log_weights[chosen]
    keys, own = rows[:, None] << 32 | sample.classes[chosen], log_weights == ABSENT
    own[:, 0] = True
    # A row's negatives are its first example's, less the row's other labels.
    false = ~np.isin(keys[firsts], keys[own])
    owners = np.nonzero(false)[0]
    log_totals = log_sum_exp(logits[firsts] + log_weights[firsts])
    return (
        np.r_[logits[:, 0], logits[firsts][false]],
        log_totals[np.r_[rows, owners]],
        np.arange(len(rows) + len(owners)) < len(rows),
        np.r_[np.ones(len(rows)), np.exp(log_weights[firsts][false])],
        math.ceil(np.quantile(np.bincount(rows), 0.99)),
    )
