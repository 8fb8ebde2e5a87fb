"""The weights of new classes in a dense model, from their means alone.

They follow the closed form. If stages have since moved the other classes, the closed form is out
of step with those, and is stretched and shifted as training did to the model's prototypes.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyclass_core.model.enrolment import DenseEnrolment, Discriminant
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array

# A coordinate's stretch leans towards that of all, as if by so many prototypes.
_POOLED = 16


@dataclass(frozen=True, eq=False)
class Enroller:
    rule: Discriminant
    shift: Array | float = 0.0  # added to the rule's weights
    lift: float = 0.0  # added to its bias
    leeway: float = 0.0  # how far a trained weight typically lies from the one given here

    @classmethod
    def of(cls, model: Model) -> Self:
        rule = DenseEnrolment.of(model.enrolment).rule
        if (marks := model.prototypes) is None:
            return cls(rule)
        counts = np.maximum(model.counts[marks.classes], 1)
        closed, trained = rule.weights(marks.means, counts), model.weights[marks.classes]
        stretch = _slopes(closed - closed.mean(axis=0), trained)
        rule, closed = replace(rule, gains=rule.gains * stretch), closed * stretch
        shift = (trained - closed).mean(axis=0)
        errors = trained - closed - shift
        # Logits are compared halfway to each class's mean, where rows are won and lost.
        gaps = np.vecdot(errors, marks.means) / 2 + model.bias[marks.classes]
        gaps -= rule.bias(closed, mass_of(model, counts))
        leeway = np.sqrt(np.median((errors**2).mean(axis=1)))
        return cls(rule, shift, float(np.median(gaps)), float(leeway))

    def start(self, means: Array, counts: Array, mass: Array) -> tuple[Array, Array]:
        """Weights and bias for means of `counts` encoded rows, of classes of `mass` rows."""
        weights = self.rule.weights(means.astype(np.float32), counts)
        return weights + self.shift, self.rule.bias(weights, mass) + self.lift


def mass_of(model: Model, counts: Array) -> Array:
    """How many rows' weight the model gives to classes of so many rows."""
    balanced = DenseEnrolment.of(model.enrolment).balanced
    return np.full(len(counts), model.counts.mean()) if balanced else counts


def _slopes(centred: Array, outcomes: Array) -> Array:
    """Of each column of outcomes on the same column of the centred inputs."""
    products, squares = (centred * outcomes).sum(axis=0), (centred**2).sum(axis=0)
    pooled = squares.mean() * _POOLED / len(centred) + 1e-20
    overall = (products.sum() + 1e-20) / (squares.sum() + 1e-20)
    slopes: Array = np.maximum((products + pooled * overall) / (squares + pooled), 0.02)
    return slopes
