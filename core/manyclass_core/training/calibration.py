"""Fits a handful of numbers, such as a temperature, to the validation contests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from manyclass_core.model.shortlist import log_sum_exp
from manyclass_core.numerics.arrays import Array
from manyclass_core.training.validation import Outcome

_LEAST_GAIN = 0.02


@dataclass(frozen=True, eq=False)
class Knob:
    """Turned by θ, it multiplies class j's weights in `bands` by 1 + θ·gain_j, and adds θ·offset_j
    to its bias. The turn is expected to be within about `spread` of 0."""

    spread: float
    bands: Sequence[int] = ()
    gain: Array | None = None  # None is 1 for every class
    offset: Array | None = None
    signed: bool = False  # whether it may turn its bands against the classes


@dataclass(frozen=True, eq=False)
class Calibration:
    outcome: Outcome  # after the turns
    turns: Array
    gains: Array  # classes × bands: what the weights are to be multiplied by


def calibrate(outcome: Outcome, knobs: Sequence[Knob]) -> Calibration:
    contests, classes = outcome.contests, outcome.contests.classes
    terms = np.zeros((len(knobs), *classes.shape), np.float32)
    for term, knob in zip(terms, knobs, strict=True):
        for band in knob.bands:
            term += contests.dots[:, :, band]
        if knob.gain is not None:
            term *= knob.gain[classes]
        if knob.offset is not None:
            term += knob.offset[classes]
    turns = _best_turns(outcome, terms, np.array([knob.spread for knob in knobs]))

    gains = np.ones((len(outcome.bias), contests.dots.shape[2]), np.float32)
    bias = outcome.bias.copy()
    for turn, knob in zip(turns, knobs, strict=True):
        for band in knob.bands:
            gains[:, band] += turn if knob.gain is None else turn * knob.gain
        if knob.offset is not None:
            bias += turn * knob.offset
    signed = [band for knob in knobs if knob.signed for band in knob.bands]
    np.maximum(gains, _LEAST_GAIN, out=gains, where=~np.isin(range(gains.shape[1]), signed))
    turned = replace(contests, dots=contests.dots * gains[classes])
    return Calibration(Outcome(turned, bias), turns, gains)


def _best_turns(outcome: Outcome, terms: Array, spreads: Array) -> Array:
    """Newton's method on the summed loss, with a Gaussian prior on the turns.

    As in Platt's scaling, one example's worth of the truth goes to the runners-up, so that
    validation rows without an error do not ask for certainty.
    """
    weights = outcome.contests.weights / outcome.contests.weights.mean()
    logits = outcome.logits + outcome.contests.log_weights
    everyone, runner_up = np.arange(len(logits)), 1 + outcome.logits[:, 1:].argmax(axis=1)
    doubt = 1 / (len(logits) + 2)
    wanted = ((1 - doubt) * terms[:, :, 0] + doubt * terms[:, everyone, runner_up]) @ weights

    def objective(turns: Array) -> tuple[float, Array]:
        moved = logits + np.tensordot(turns.astype(np.float32), terms, 1)
        totals = log_sum_exp(moved)
        value = weights @ totals - wanted @ turns + np.sum((turns / spreads) ** 2) / 2
        return value, np.exp(np.maximum(moved - totals[:, None].astype(np.float32), -40))

    turns = np.zeros(len(terms))
    value, chances = objective(turns)
    for _ in range(30):
        means = np.einsum("tec,ec->te", terms, chances)
        centred = (terms - means[:, :, None]) * np.sqrt(chances * weights[:, None])
        flat = centred.reshape(len(terms), -1)
        slope = means @ weights - wanted + turns / spreads**2
        step = np.linalg.lstsq(flat @ flat.T + np.diag(spreads**-2.0), -slope)[0]
        # Gains under a twentieth of a nat, summed over all examples, are noise.
        while -slope @ step > 0.05 and (trial := objective(turns + step))[0] > value:
            step /= 2
        if -slope @ step <= 0.05:
            break
        turns, (value, chances) = turns + step, trial
    return turns
