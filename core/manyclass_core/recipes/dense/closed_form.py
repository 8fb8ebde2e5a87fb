"""Builds the closed-form model and fits its few settings to the validation rows."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from manyclass_core.engine.plan import Rounds, State
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array, blocks
from manyclass_core.recipes.dense.basis import TRUSTED_ROWS, Basis
from manyclass_core.recipes.dense.discriminant import Discriminant
from manyclass_core.recipes.dense.steps import training_loss
from manyclass_core.recipes.dense.survey import ClassSums
from manyclass_core.recipes.dense.validation import (
    explained_share,
    has_few_rows,
    scout,
    sketch_of,
    uneven,
    validate,
    was_far_off,
)
from manyclass_core.training.calibration import Knob, calibrate
from manyclass_core.training.validation import Outcome
from manyclass_core.updating.dense import Enroller

# Gaussian classes would have 1. Real ones have heavier tails, and take from 0.03 to 0.3.
_FIRST_SCALE = 0.2
_TRUST = 40
_BAND_EDGES = (16, 64, 128, 256)


def put_closed_form(state: State, classes: ClassSums, basis: Basis) -> None:
    """The class sums are overwritten: at a million classes they are the largest array there is."""
    rule = Discriminant(_FIRST_SCALE * basis.precisions, basis.shrinkage, prior=1.0)
    held = classes[state.board["held.classes"]].through(basis.matrix)
    state.board.put("held.means", (held.sums / held.mass[:, None]).astype(np.float32))
    weights = np.ascontiguousarray(classes.sums[:, : basis.matrix.shape[1]])
    for block in blocks(len(weights), 2048):
        means = (classes.sums[block] / classes.mass[block, None]) @ basis.matrix
        weights[block] = rule.weights(means, classes.counts[block])
    state.board.put_all({"weights": weights, "bias": rule.bias(weights, classes.mass)})
    state.notes["enrolment"] = rule.to_json() | {"trained": False}


def calibrate_closed_form(state: State, projected_width: int) -> Rounds[tuple[Outcome, ...]]:
    """Fit the scale of each band of coordinates, and the prior's weight.

    Returns the outcome of the whole model and of its projected part, or none without validation.
    Notes whether it knows its training rows `by_heart`, which leaves steps no errors to learn from.
    """
    classes, width = state.board["weights"].shape
    inner = {edge for edge in _BAND_EDGES if edge < min(width, classes)}
    edges = sorted({0, *inner, projected_width, width})
    sketch = None
    if (first := (yield from scout(state, edges))) is not None:
        outcome, biases = _rescale(state, first, edges, finely=False)
        sketch = sketch_of(outcome, edges, biases)
    for _ in range(2):
        if (first := (yield from validate(state, edges, sketch=sketch))) is None:
            return ()
        if has_few_rows(state):
            state.notes["by_heart"] = (yield from training_loss(state)) < first.loss / 4
        outcome, biases = _rescale(state, first, edges, finely=True)
        if not was_far_off(first, outcome):
            break
        sketch = None
    leading = edges.index(projected_width)
    return outcome, outcome.of_bands(leading, biases[leading - 1])


def put_first_iterate(state: State, projected: Outcome, width: int) -> float:
    """Put the model that the stages start from on the board, and return its loss.

    A class's mean holds its own rows, so the closed form looks better on them than it is and
    steps fail to correct it. The less of the labels it explains, the less of it is kept.

    `trust` shortens a small class's first steps, or one stray row would outweigh its whole mean.
    """
    board, contests = state.board, projected.contests
    prior = np.log(board["train.mass"] / board["train.mass"].sum())
    share = explained_share(state, projected) if state.settings.closed_form else 0
    bias = share * projected.bias + (1 - share) * prior
    weights = share * board["weights"][:, :width]
    smallness = TRUSTED_ROWS / (TRUSTED_ROWS + board["train.counts"])
    trust = np.float32(_TRUST * share**2 * projected.loss) * smallness
    board.put_all({"weights": weights, "bias": bias, "accumulators": 1 + trust, "trust": trust})
    return Outcome(replace(contests, dots=share * contests.dots), bias).loss


def with_held_out_rows(state: State, model: Model) -> Model:
    """The model as its class means take in the rows that were held out.

    A trained one moves as the closed form would, stretched as training has stretched that.
    """
    board, width = state.board, model.weights.shape[1]
    held, weights, bias = board["held.classes"], model.weights.copy(), model.bias.copy()
    more = ClassSums(board["held.sums"], *board["held.tallies"].T)
    more = more.through(board["basis"][:, :width] / board["scale"][:, None])
    counts = board["counts"][held] - more.counts
    # Beyond this run's training rows, a class may have those of the model that it continues.
    mass = board["train.mass"][held] + (counts - board["train.counts"][held])
    rule, closed = Enroller.of(model).rule, weights[held]
    if model.enrolment["trained"]:
        closed = rule.weights(board["held.means"][:, :width], counts)
    grown, grown_bias = rule.absorb(closed, mass, counts, more)
    weights[held] += grown - closed
    bias[held] += grown_bias - rule.bias(closed, mass)
    return replace(model, weights=weights, bias=bias)


def _rescale(
    state: State, outcome: Outcome, edges: list[int], finely: bool
) -> tuple[Outcome, list[Array]]:
    """Also returns the bias that goes with the first band, the first two, and so on."""
    rule, weights = Discriminant.from_json(state.notes["enrolment"]), state.board["weights"]
    penalties = np.array([rule.penalty(weights, slice(*band)) for band in pairwise(edges)])
    log_mass, every = np.log(state.board["train.mass"]), range(len(penalties))

    # The scale may be tenfold off, so it is fitted before the corrections that are relative to it.
    fitted = calibrate(outcome, [Knob(3, every, offset=penalties.sum(axis=0))])
    scales, prior = fitted.gains[0], rule.prior
    if finely:
        by_band = [Knob(0.3, [band], offset=scales[band] * penalties[band]) for band in every]
        together = Knob(1, every, offset=scales @ penalties)
        frequency = Knob(0.3 if uneven(state) else 1e-3, offset=log_mass)
        fitted = calibrate(fitted.outcome, [frequency, together, *by_band])
        scales, prior = scales * fitted.gains[0], prior + float(fitted.turns[0])

    gains = np.repeat(scales, np.diff(edges))
    biases = list(np.cumsum(penalties * scales[:, None], axis=0) + prior * log_mass)
    state.board.put_all({"weights": weights * gains, "bias": biases[-1]})
    state.notes["enrolment"] |= replace(rule, gains=rule.gains * gains, prior=prior).to_json()
    return Outcome(fitted.outcome.contests, biases[-1]), biases
