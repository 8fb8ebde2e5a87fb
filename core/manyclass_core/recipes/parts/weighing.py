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
from manyclass_core.numerics.arrays import Array, lengths_of
from manyclass_core.recipes.parts.sums import Terms, Weights
from manyclass_core.recipes.parts.views import view
from manyclass_core.training.calibration import Parameter, fit_values
from manyclass_core.training.folds import Folds
from manyclass_core.training.sampled_logits import sample_logits, sample_shapes
from manyclass_core.training.split import SplitRule, split
from manyclass_core.training.validation import SampledLogits, Validation

# Each part is calibrated, so parts that say the same want ½ each, and independent ones want 1.
_PART, _NEAREST = 0.5, 6.0
_SPREAD = 1.0  # of a weight, as a share of its first guess
_LEAST = 0.02  # likewise, so that a part can be had back from the sum
_MOST_BANDS = 8


def first_guess(terms: Terms) -> Weights:
    part = _PART if len(terms.models) > 1 else 1.0
    names = [*terms.models, *(f"{name} bias" for name in terms.models)]
    return dict.fromkeys(names, part) | {"nearest": _NEAREST}


def fit_weights(trials: Sequence[Terms], folds: Folds, uneven: bool) -> Rounds[Weights]:
    """From each fold's terms. The bands are the parts', the sparse term's, then the nearest's."""
    weights, names = dict(first_guess(trials[0])), [*trials[0].models]
    found, _ = yield from validate(trials, weights, folds)
    others, parameters = [*range(len(names), found.sample.dots.shape[2])], dict[str, Parameter]()
    nearest = [others.pop()] if trials[0].nearest else []
    for band, name in enumerate(names):
        bias = weights[name] * np.concatenate([own.models[name].bias for own in trials])
        parameters[name] = Parameter(_SPREAD, [band, *others * (name == "sparse")], offset=bias)
    parameters |= {"nearest": Parameter(_SPREAD, nearest)} if nearest else {}
    # Every term favours large classes, which must count only once. The sparse bias is that alone.
    if uneven and "sparse" in names:
        parameters["sparse bias"] = Parameter(4, offset=parameters["sparse"].offset)
    values = dict(zip(parameters, fit_values(found, [*parameters.values()]), strict=True))
    for key in weights:
        gain = max(1 + values.get(key.removesuffix(" bias"), 0), _LEAST)
        weights[key] *= gain + (values.get(key, 0) if key == "sparse bias" else 0)
    return weights


def validate(
    trials: Sequence[Terms], weights: Weights, folds: Folds
) -> Rounds[tuple[Validation, Array]]:
    """Over all folds, with the norms of the class weights that go with it."""
    each, norms = [], []
    for fold, terms in enumerate(trials):
        model = terms.summed(weights)
        assert isinstance(model.encoder, PartsEncoder)
        updates = yield Validate(folds[fold], model.encoder, np.asarray(model.weights), model.bias)
        sample = SampledLogits.gather(updates, folds[fold])
        assert sample is not None  # Each part has validated on this fold.
        each.append(Validation(sample, model.bias))
        norms.append(lengths_of(np.asarray(model.weights)))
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
