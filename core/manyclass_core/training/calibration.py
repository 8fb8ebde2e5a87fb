"""Fits a handful of numbers, such as a temperature, to the validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from manyclass_core.model.shortlist import log_sum_exp
from manyclass_core.numerics.arrays import Array
from manyclass_core.training.validation import Validation

_LEAST_GAIN = 0.02


@dataclass(frozen=True, eq=False)
class Parameter:
    """At the value θ, it multiplies class j's weights in `bands` by 1 + θ·gain_j, and adds
    θ·offset_j to its bias. θ is expected to be within about `spread` of 0."""

    spread: float
    bands: Sequence[int] = ()
    gain: Array | None = None  # None is 1 for every class
    offset: Array | None = None
    signed: bool = False  # whether it may turn its bands against the classes


@dataclass(frozen=True, eq=False)
class Calibration:
    validation: Validation  # under the fitted values
    values: Array
    gains: Array  # classes × bands: what the weights are to be multiplied by


def calibrate(validation: Validation, parameters: Sequence[Parameter]) -> Calibration:
    sample, classes = validation.sample, validation.sample.classes
    terms = np.zeros((len(parameters), *classes.shape), np.float32)
    for term, parameter in zip(terms, parameters, strict=True):
        for band in parameter.bands:
            term += sample.dots[:, :, band]
        if parameter.gain is not None:
            term *= parameter.gain[classes]
        if parameter.offset is not None:
            term += parameter.offset[classes]
    values = _best_values(
        validation, terms, np.array([parameter.spread for parameter in parameters])
    )

    gains = np.ones((len(validation.bias), sample.dots.shape[2]), np.float32)
    bias = validation.bias.copy()
    for value, parameter in zip(values, parameters, strict=True):
        for band in parameter.bands:
            gains[:, band] += value if parameter.gain is None else value * parameter.gain
        if parameter.offset is not None:
            bias += value * parameter.offset
    signed = [band for parameter in parameters if parameter.signed for band in parameter.bands]
    np.maximum(gains, _LEAST_GAIN, out=gains, where=~np.isin(range(gains.shape[1]), signed))
    scaled = replace(sample, dots=sample.dots * gains[classes])
    return Calibration(Validation(scaled, bias), values, gains)


def _best_values(validation: Validation, terms: Array, spreads: Array) -> Array:
    """Newton's method on the summed loss, with a Gaussian prior on the values.

    As in Platt's scaling, one example's worth of the truth goes to the runners-up, so that
    validation rows without an error do not ask for certainty.
    """
    weights = validation.sample.weights / validation.sample.weights.mean()
    logits = validation.logits + validation.sample.log_weights
    everyone, runner_up = np.arange(len(logits)), 1 + validation.logits[:, 1:].argmax(axis=1)
    doubt = 1 / (len(logits) + 2)
    wanted = ((1 - doubt) * terms[:, :, 0] + doubt * terms[:, everyone, runner_up]) @ weights

    def objective(values: Array) -> tuple[float, Array]:
        moved = logits + np.tensordot(values.astype(np.float32), terms, 1)
        totals = log_sum_exp(moved)
        loss = weights @ totals - wanted @ values + np.sum((values / spreads) ** 2) / 2
        return float(loss), np.exp(np.maximum(moved - totals[:, None].astype(np.float32), -40))

    values = np.zeros(len(terms))
    loss, chances = objective(values)
    for _ in range(30):
        means = np.einsum("tec,ec->te", terms, chances)
        centred = (terms - means[:, :, None]) * np.sqrt(chances * weights[:, None])
        flat = centred.reshape(len(terms), -1)
        slope = means @ weights - wanted + values / spreads**2
        step = np.linalg.lstsq(flat @ flat.T + np.diag(spreads**-2.0), -slope)[0]
        # Gains under a twentieth of a nat, summed over all examples, are noise.
        while -slope @ step > 0.05 and (trial := objective(values + step))[0] > loss:
            step /= 2
        if -slope @ step <= 0.05:
            break
        values, (loss, chances) = values + step, trial
    return values
