"""Builds the closed-form model and fits its few settings to the validation rows."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from manyclass_core.engine.merge import total
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update
from manyclass_core.engine.work import Work
from manyclass_core.model.enrolment import DenseEnrolment, Discriminant
from manyclass_core.model.model import Model
from manyclass_core.model.prototypes import Prototypes
from manyclass_core.numerics.arrays import Array, blocks
from manyclass_core.recipes.dense.basis import TRUSTED_ROWS, Basis
from manyclass_core.recipes.dense.enroller import Enroller
from manyclass_core.recipes.dense.origin import matrix_of
from manyclass_core.recipes.dense.rows import DenseRows
from manyclass_core.recipes.dense.schedule import DRAWS
from manyclass_core.recipes.dense.state import DenseState, Iterate
from manyclass_core.recipes.dense.statistics import ClassSums
from manyclass_core.recipes.dense.transfer import SentWeights
from manyclass_core.recipes.dense.validation import (
    explained_share,
    has_few_rows,
    pilot,
    sketch_of,
    uneven,
    validate,
    was_far_off,
)
from manyclass_core.training.calibration import Parameter, calibrate
from manyclass_core.training.milestones import Run
from manyclass_core.training.softmax import logit_gradient
from manyclass_core.training.split import split
from manyclass_core.training.stages import loss_part
from manyclass_core.training.validation import Validation

# Gaussian classes would have 1. Real ones have heavier tails, and take from 0.03 to 0.3.
_FIRST_SCALE = 0.2
_TRUST = 40
_BAND_EDGES = (16, 64, 128, 256)
_SAMPLE_ROWS = 4096


def closed_form(classes: ClassSums, basis: Basis) -> tuple[Discriminant, Iterate]:
    """The class sums are overwritten: at a million classes they are the largest array there is."""
    rule = Discriminant(_FIRST_SCALE * basis.precisions, basis.shrinkage, prior=1.0)
    weights = np.ascontiguousarray(classes.sums[:, : basis.matrix.shape[1]])
    for block in blocks(len(weights), 2048):
        means = (classes.sums[block] / classes.mass[block, None]) @ basis.matrix
        weights[block] = rule.weights(means, classes.counts[block])
    return rule, Iterate(weights, rule.bias(weights, classes.mass), np.ones_like(classes.mass))


def calibrate_closed_form(
    run: Run, state: DenseState
) -> Rounds[tuple[Validation, Validation, bool] | None]:
    """Fit the scale of each band of coordinates, and the prior's weight.

    Returns how the whole model and its projected part did, and whether it has memorised its
    training rows, which leaves steps no errors to learn from. None without validation rows.
    """
    (classes, width), projected_width = state.iterate.weights.shape, state.transfer.projected_width
    inner = {edge for edge in _BAND_EDGES if edge < min(width, classes)}
    edges = sorted({0, *inner, projected_width, width})
    sketch, memorised = None, False
    if (first := (yield from pilot(state, edges))) is not None:
        found, biases = _rescale(state, first, edges, finely=False)
        sketch = sketch_of(found, edges, biases)
    for _ in range(2):
        if (first := (yield from validate(state, edges, sketch=sketch))) is None:
            return None
        if has_few_rows(state):
            share = min(1, _SAMPLE_ROWS / run.progress.rows)
            updates = yield TrainingLoss(
                state.rows, state.sent_weights(), state.iterate.bias, share
            )
            loss, mass = total(updates, "loss")
            memorised = loss < mass * first.loss / 4
        found, biases = _rescale(state, first, edges, finely=True)
        if not was_far_off(first, found):
            break
        sketch = None
    leading = edges.index(projected_width)
    return found, found.of_bands(leading, biases[leading - 1]), memorised


class TrainingLoss(Task, kind="dense.training_loss"):
    """Of a full-width model, as steps would see it on a share of their rows."""

    rows: DenseRows
    weights: SentWeights
    bias: Array
    share: float

    def returns(self) -> Shapes:
        return {"loss": (2,)}

    def perform(self, work: Work) -> Update:
        rows, examples, loss, mass = self.rows, split(work, self.rows.split).train, 0.0, 0.0
        for chosen, candidates in rows.batches(work, examples, (0, self.share), 256, DRAWS):
            vectors = rows.origin.clipped(matrix_of(work)[chosen.rows]) @ rows.basis
            loss += logit_gradient(vectors, chosen.weights, candidates, self.weights, self.bias)[0]
            mass += float(chosen.weights.sum())
        return {"loss": loss_part(loss, mass)}


def start_iterate(run: Run, state: DenseState, projected: Validation) -> float:
    """Set the iterate that the stages start from, and return its loss.

    A class's mean holds its own rows, so the closed form looks better on them than it is and
    steps fail to correct it. The less of the labels it explains, the less of it is kept.

    `trust` shortens a small class's first steps, or one stray row would outweigh its whole mean.
    """
    sample, prior = projected.sample, np.log(state.mass / state.mass.sum())
    share = explained_share(state, projected) if run.settings.closed_form else 0
    bias = share * projected.bias + (1 - share) * prior
    weights = share * state.iterate.weights[:, : state.transfer.projected_width]
    smallness = TRUSTED_ROWS / (TRUSTED_ROWS + state.rows.counts)
    state.trust = np.float32(_TRUST * share**2 * projected.loss) * smallness
    state.iterate = Iterate(weights, bias, 1 + state.trust)
    return Validation(replace(sample, dots=share * sample.dots), bias).loss


def with_held_out_rows(state: DenseState, model: Model) -> Model:
    """The model as its class means take in the rows that were held out.

    A trained one moves as the closed form would, stretched as training has stretched that.
    """
    rows, width = state.rows, model.weights.shape[1]
    held, weights, bias = state.held_out.classes, model.weights.copy(), model.bias.copy()
    more = state.held_out.sums.through(rows.basis[:, :width] / rows.origin.scale[:, None])
    counts = state.data.counts[held] - more.counts
    # Beyond this run's training rows, a class may have those of the model that it continues.
    mass = state.mass[held] + (counts - rows.counts[held])
    rule, closed = Enroller.of(model).rule, weights[held]
    if DenseEnrolment.of(model.enrolment).trained and state.held_out.means is not None:
        closed = rule.weights(state.held_out.means[:, :width], counts)
    grown, grown_bias = absorb(rule, closed, mass, counts, more)
    weights[held] += grown - closed
    bias[held] += grown_bias - rule.bias(closed, mass)
    return replace(model, weights=weights, bias=bias)


def absorb(
    rule: Discriminant, weights: Array, mass: Array, counts: Array, more: ClassSums
) -> tuple[Array, Array]:
    """The weights and bias of classes that have these, once they take in more rows."""
    sums = rule.means(weights, counts) * mass[:, None] + more.sums
    mass = mass + more.mass
    weights = rule.weights(sums / mass[:, None], counts + more.counts)
    return weights, rule.bias(weights, mass)


def prototypes_of(state: DenseState, counts: Array) -> Prototypes:
    """Read some class means off the iterate, while it is still the closed form."""
    chosen, rows = Prototypes.choose(counts)
    means = state.enrolment.rule.means(state.iterate.weights[chosen], counts[chosen])
    return Prototypes(chosen, means, rows)


def _rescale(
    state: DenseState, found: Validation, edges: list[int], finely: bool
) -> tuple[Validation, list[Array]]:
    """Also returns the bias that goes with the first band, the first two, and so on."""
    rule, weights = state.enrolment.rule, state.iterate.weights
    penalties = np.array([rule.penalty(weights, slice(*band)) for band in pairwise(edges)])
    log_mass, every = np.log(state.mass), range(len(penalties))

    # The scale may be tenfold off, so it is fitted before the corrections that are relative to it.
    fitted = calibrate(found, [Parameter(3, every, offset=penalties.sum(axis=0))])
    scales, prior = fitted.gains[0], rule.prior
    if finely:
        by_band = [Parameter(0.3, [band], offset=scales[band] * penalties[band]) for band in every]
        together = Parameter(1, every, offset=scales @ penalties)
        frequency = Parameter(0.3 if uneven(state) else 1e-3, offset=log_mass)
        fitted = calibrate(fitted.validation, [frequency, together, *by_band])
        scales, prior = scales * fitted.gains[0], prior + float(fitted.values[0])

    gains = np.repeat(scales, np.diff(edges))
    biases = list(np.cumsum(penalties * scales[:, None], axis=0) + prior * log_mass)
    state.iterate = replace(state.iterate, weights=weights * gains, bias=biases[-1])
    rule = replace(rule, gains=rule.gains * gains, prior=prior)
    state.enrolment = replace(state.enrolment, rule=rule)
    return Validation(fitted.validation.sample, biases[-1]), biases
