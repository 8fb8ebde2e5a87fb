"""Fits the weights of a sum to the rows that every fold held out."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate

import numpy as np

from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update
from manyclass_core.engine.work import Work
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.model.encoders.parts import PartsEncoder
from manyclass_core.model.quantised import norms_of
from manyclass_core.numerics.arrays import Array
from manyclass_core.recipes.parts.sums import Terms, Weights, size_terms
from manyclass_core.recipes.parts.views import view
from manyclass_core.training.calibration import Parameter, effect, fit_values
from manyclass_core.training.folds import Folds
from manyclass_core.training.sampled_logits import sample_logits, sample_shapes
from manyclass_core.training.split import SplitRule, split
from manyclass_core.training.validation import SampledLogits, Validation

# Each part is calibrated, so parts that say the same want ½ each, and independent ones want 1.
_PART, _NEAREST = 0.5, 3.0
# With few rows, a text encoder knows far more of the words than the sparse part does.
_WORDS_TWICE = {"sparse": 0.25, "dense": 0.6}
_SPREAD = 1.0  # of a weight against the others, as a share of its first guess
_OFFSET = 2.0  # the spread of an offset's weight
_MOST_BANDS = 8
# If a smaller share of the classes gave up a row, knowing which ones leaves nothing to fit to.
_LEAST_HELD_OUT = 0.1


def usual_weights(terms: Terms) -> Weights:
    """The first guesses, which stand for want of rows to fit them to."""
    weights: dict[str, float] = dict.fromkeys(terms.models, _PART if len(terms.models) > 1 else 1.0)
    encoder = terms.inputs.pretrained
    twice = encoder and encoder.takes == "text" and len(terms.models) > 1
    return (
        weights | (_WORDS_TWICE if twice else {}) | ({"nearest": _NEAREST} if terms.nearest else {})
    )


def fit_weights(
    trials: Sequence[Terms], folds: Folds, balanced: bool
) -> Rounds[tuple[Weights, Validation, Array]]:
    """From each fold's terms. Also gives their validation, and the norms of its class weights."""
    weights = dict(usual_weights(trials[0]))
    found, _ = yield from _validate(trials, weights, folds, [0] * len(trials))
    gains = _gains(trials, weights, found.sample.dots.shape[2])
    classes = found.sample.classes[~found.sample.seen & (not folds.whole.given), 0]
    held_out = np.bincount(classes, minlength=len(found.bias)).reshape(len(trials), -1)
    sizes, offsets = trials[0].sizes, {}
    if (uneven := sizes.var() > sizes.mean()) and not balanced:
        offsets = size_terms(sizes - held_out)
        weights["least size"] = max(float((sizes - held_out).min()), 1)
    # Of classes alike in size, a held-out row's own is a row short. The terms that count rows would
    # be blamed for that, unless an offset that the model will not have takes the blame.
    if not uneven and np.mean(held_out > 0) > _LEAST_HELD_OUT:
        offsets = {"held out": held_out}
    parameters = gains | {
        name: Parameter(_OFFSET, offset=own.ravel()) for name, own in offsets.items()
    }
    bias = np.sum([own.offset for own in gains.values() if own.offset is not None], axis=0)
    together = Parameter(1, range(found.sample.dots.shape[2]), offset=bias)
    values = fit_values(found, every := [together, *parameters.values()])
    factors, _ = effect(every, values, found.bias)
    for name, value in zip(parameters, values[1:], strict=True):
        weights[name] = (
            weights[name] * float(factors[0, gains[name].bands[0]]) if name in gains else value
        )
    found, norms = yield from _validate(trials, weights, folds, [*held_out])
    return weights, found, norms


def _gains(trials: Sequence[Terms], weights: Weights, bands: int) -> dict[str, Parameter]:
    """The bands are the parts', the sparse term's, then the nearest rows'.

    Parts say much the same, so few rows weigh them worse than the first guesses do. Those stand
    unless other weights win a paired test.
    """
    names, gains = [*trials[0].models], dict[str, Parameter]()
    others = [*range(len(names), bands)]
    if trials[0].nearest:
        gains["nearest"] = Parameter(_SPREAD, [others.pop()], optional=True)
    for band, name in enumerate(names):
        bias = weights[name] * np.concatenate([own.models[name].bias for own in trials])
        gains[name] = Parameter(
            _SPREAD, [band, *others * (name == "sparse")], offset=bias, optional=True
        )
    return gains


def _validate(
    trials: Sequence[Terms], weights: Weights, folds: Folds, held_out: Sequence[Array | int]
) -> Rounds[tuple[Validation, Array]]:
    each, norms = [], []
    for fold, terms in enumerate(trials):
        model = terms.summed(weights, held_out[fold])
        assert isinstance(model.encoder, PartsEncoder)
        updates = yield Validate(folds[fold], model.encoder, np.asarray(model.weights), model.bias)
        sample = SampledLogits.gather(updates, folds[fold])
        assert sample is not None  # Each part has validated on this fold.
        each.append(Validation(sample, model.bias))
        norms.append(norms_of(model.weights))
    return reduce(Validation.joined, each), np.concatenate(norms)


class Validate(Task, kind="parts.validate"):
    split: SplitRule
    encoder: PartsEncoder
    weights: Array
    bias: Array

    def may_return(self) -> Shapes:
        return sample_shapes(_MOST_BANDS)

    def perform(self, work: Work) -> Update:
        view.forget(work)
        sides = split(work, self.split)

        def encode(rows: Array) -> Encoded:
            return self.encoder.encode(sides.valid_features[rows])

        edges = [0, *accumulate(own.width for own in self.encoder.parts.values())]
        return sample_logits(work, sides, encode, self.weights, self.bias, edges)
