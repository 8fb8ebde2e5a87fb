"""Fits a handful of numbers, such as a temperature, to the validation rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.logistic import fit_logit, log_sum_exp
from manyclass_core.training.validation import Validation

# Calibration may not flatten a band to nothing, from which no later one could bring it back.
_LEAST_GAIN = 0.02
# The top probability that a row of no known class may get, beyond an even share.
_MODEST = 0.15
# By about this much the least log-loss leaves the top class too sure, on real data.
_USUAL_GAP = 0.02


@dataclass(frozen=True, eq=False)
class Parameter:
    """At the value θ, it multiplies class j's weights in `bands` by 1 + θ·gain_j, and adds
    θ·offset_j to its bias. θ is expected to be within about `spread` of 0."""

    spread: float
    bands: Sequence[int] = ()
    gain: Array | None = None  # None is 1 for every class
    offset: Array | None = None
    signed: bool = False  # whether it may turn its bands against the classes
    optional: bool = False  # whether it stays at 0 unless the rows clearly ask for more


def fit_values(found: Validation, parameters: Sequence[Parameter]) -> list[float]:
    """The first parameter is a temperature. The spreads of other gains are relative to it.

    The optional parameters can reorder classes, so they must win a paired test.
    """
    sample, classes = found.sample, found.sample.classes
    terms = np.zeros((len(parameters), *classes.shape), np.float32)
    for term, parameter in zip(terms, parameters, strict=True):
        for band in parameter.bands:
            term += sample.dots[:, :, band]
        if parameter.gain is not None:
            term *= parameter.gain[classes]
        if parameter.offset is not None:
            term += parameter.offset[classes]
    # As in Platt's scaling, one example's worth of the truth goes to the runners-up, so that
    # validation rows without an error do not ask for certainty.
    targets, doubt = np.zeros(classes.shape, np.float32), 1 / (len(classes) + 2)
    targets[:, 0] = 1 - doubt
    targets[np.arange(len(classes)), 1 + found.logits[:, 1:].argmax(axis=1)] = doubt
    logits, weights = found.logits + sample.log_weights, sample.weights / sample.weights.mean()
    spreads = np.array([parameter.spread for parameter in parameters], float)
    values, optional = np.zeros(len(parameters)), np.array([own.optional for own in parameters])

    def fit(chosen: Array) -> Array:
        fitted, fixed = (
            values.copy(),
            logits + np.tensordot(values * ~chosen, terms, 1).astype("f4"),
        )
        given = fixed, terms[chosen], targets, weights, values[chosen], spreads[chosen]
        fitted[chosen] = fit_logit(*given)
        return fitted

    # A band that would turn against the classes is held at its least, and the others fitted anew.
    plain = np.array(
        [bool(own.bands) and own.gain is None and not own.signed for own in parameters]
    )
    free = ~optional
    while free.any() and (low := plain & ((fitted := fit(free)) < _LEAST_GAIN - 1) & free).any():
        values[low], free = _LEAST_GAIN - 1, free & ~low
    values[free] = fitted[free]
    if optional.any():
        spreads[[bool(own.bands) and own.optional for own in parameters]] *= 1 + values[0]
        full = fit(np.ones_like(optional))
        simple, richer = (
            found.under(*effect(parameters, own, found.bias)) for own in (values, full)
        )
        values = full if richer.beats(simple.losses) else values
    return [float(value) for value in values]


def effect(
    parameters: Sequence[Parameter], values: Sequence[float] | Array, bias: Array
) -> tuple[Array, Array]:
    """What the weights are to be multiplied by, as classes × bands, and the new bias."""
    bands = 1 + max(band for parameter in parameters for band in parameter.bands)
    gains, bias = np.ones((len(bias), bands), np.float32), bias.copy()
    for value, parameter in zip(values, parameters, strict=True):
        for band in parameter.bands:
            gains[:, band] += value if parameter.gain is None else value * parameter.gain
        if parameter.offset is not None:
            bias += value * parameter.offset
    signed = [band for parameter in parameters if parameter.signed for band in parameter.bands]
    least = _LEAST_GAIN * min(1, 1 + values[0])
    np.maximum(gains, least, out=gains, where=~np.isin(range(bands), signed))
    return gains, bias


def best_temperature(found: Validation) -> float:
    """By what all logits are to be multiplied, for the top class to be right as often as it says.

    The least log-loss serves a long tail of classes, and leaves the top one too sure. That gap is
    closed as far as these rows can measure it.
    """
    everything = Parameter(1, range(found.sample.dots.shape[2]), offset=found.bias)
    factor = 1 + fit_values(found, [everything])[0]
    logits, log_weights, weights = (
        factor * found.logits,
        found.sample.log_weights,
        found.sample.weights,
    )
    chances = _top_chances(logits, log_weights)
    gap = np.average(chances - (logits[:, 0] > logits[:, 1:].max(axis=1)), weights=weights)
    noise = weights**2 @ (chances * (1 - chances)) / weights.sum() ** 2
    most = np.average(chances, weights=weights) - max(gap, 0) * _USUAL_GAP**2 / (
        _USUAL_GAP**2 + noise
    )
    return factor * _softening(logits, log_weights, weights, most, least=1 / 2)


def modest_temperature(found: Validation) -> float:
    """For want of rows to validate on: from training rows with their own class struck out.

    That is what a miss looks like, and a miss should not look sure.
    """
    sample, most = found.sample, _MODEST + (1 - _MODEST) / (len(found.bias) - 1)
    return _softening(
        found.logits[:, 1:], sample.log_weights[:, 1:], sample.weights, most, _LEAST_GAIN
    )


def _softening(
    logits: Array, log_weights: Array, weights: Array, most: float, least: float
) -> float:
    """The largest factor up to 1 that leaves the mean top probability at `most`, by bisection."""
    factor = 1.0
    for _ in range(10):
        middle = math.sqrt(least * factor)
        sure = np.average(_top_chances(middle * logits, log_weights), weights=weights) > most + 1e-6
        least, factor = (least, middle) if sure else (middle, factor)
    return factor


def _top_chances(logits: Array, log_weights: Array) -> Array:
    chances: Array = np.exp(logits.max(axis=1) - log_sum_exp(logits + log_weights))
    return chances
