"""Fits a few classes of a trained dense model to their rows, while all the others stand still.

The others' rows are gone, so made-up ones take their place: the prototypes plus Gaussian noise.
Since those classes do not move, each row is scored against them once, and in the steps they are
one column of logits.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from manyclass_core.model.encoders.base import Encoded
from manyclass_core.model.enrolment import DenseEnrolment
from manyclass_core.model.model import Model
from manyclass_core.model.prototypes import Prototypes
from manyclass_core.model.shortlist import BLOCK_ROWS, tiled_shortlist
from manyclass_core.numerics.arrays import Array, blocks
from manyclass_core.training.adagrad import adagrad
from manyclass_core.training.softmax import ClassSampler, softmax_gradient
from manyclass_core.training.split import Examples

_BATCH = 256  # rows of the taught classes, and as many of the others
_DRAWS = 300
_LEAST_STEPS, _PASSES = 150, 4
_STEP_SIZE = 0.5  # in leeways for the weights, and in nats for the bias
_STAND_INS = 8192
_ENOUGH_ROWS = 1 << 16
_ABSENT = np.float32(-1e30)


@dataclass(frozen=True, eq=False)
class _Pool:
    """Encoded rows to draw batches from."""

    vectors: Array
    still: Array  # log Σ exp(logit) over the classes that stand still


@dataclass(frozen=True, eq=False)
class Rehearsal:
    model: Model  # the taught classes have their starting weights
    taught: Prototypes  # in increasing order
    mass: Array  # how many rows' weight each of the model's classes has
    leeway: float  # see Enroller
    random: np.random.Generator
    tick: Callable[[int], None] = lambda rows: None

    def fit(self, features: Array, examples: Examples) -> tuple[Array, Array]:
        """The taught classes' weights and bias. Each class must have some of the examples."""
        taught, random = self.taught, self.random
        weights, bias = self.model.weights[taught.classes], self.model.bias[taught.classes]
        others, other_mass = self._stand_ins()
        own, labels, shares = self._own_rows(features, examples)

        # Classes are drawn more evenly than their mass, and weigh more or less to make up for it.
        mass = self.mass[taught.classes].astype(np.float64)
        chances = np.sqrt(mass) / np.sqrt(mass).sum()
        own_weights = mass / chances / mass.mean() / _BATCH
        other_weights = np.full(_BATCH, other_mass / mass.mean() / _BATCH)
        sampler = ClassSampler(mass, chances / chances.min(), _DRAWS, _BATCH)
        steps = max(_LEAST_STEPS, _PASSES * len(labels) // _BATCH)
        # Each class turns about its own mean, so that its logit there is all that the bias sets.
        heights = (bias + np.vecdot(weights, taught.means))[:, None]
        accumulators = np.full((2, len(bias)), 1e-2, np.float32)
        for mine in random.choice(len(labels), (steps, _BATCH), p=shares * chances[labels]):
            theirs = random.integers(_STAND_INS, size=_BATCH)
            vectors = np.concatenate([own.vectors[mine], others.vectors[theirs]])
            candidates = sampler.candidates(labels[mine], random)
            classes = candidates.classes
            rows, means = weights[classes], taught.means[classes]
            logits = np.empty((2 * _BATCH, len(classes) + 1), np.float32)
            np.matmul(vectors, rows.T, out=logits[:, :-1])
            logits[:, -1] = np.concatenate([own.still[mine], others.still[theirs]])
            softmax_gradient(
                logits,
                np.pad(heights[classes, 0] - np.vecdot(rows, means), (0, 1)),
                np.pad(candidates.log_chances, (0, 1)),
                np.pad(candidates.targets, (0, _BATCH), constant_values=len(classes)),
                np.concatenate([own_weights[labels[mine]], other_weights], dtype=np.float32),
            )
            slopes = logits[:, :-1].sum(axis=0)[:, None]
            turns = logits[:, :-1].T @ vectors - slopes * means
            adagrad(weights, accumulators[0], classes, turns, _STEP_SIZE * self.leeway)
            adagrad(heights, accumulators[1], classes, slopes, _STEP_SIZE)
            self.tick(_BATCH)
        return weights, heights[:, 0] - np.vecdot(weights, taught.means)

    def _own_rows(self, features: Array, examples: Examples) -> tuple[_Pool, Array, Array]:
        """The taught classes' rows, each one's class among those, and its share of that class.

        A few rows would be learned by heart, so made-up ones join them, worth one row together.
        """
        taught, count = self.taught, len(self.taught.classes)
        examples = examples[_thinned(examples.codes, self.random)]
        real = taught.classes.searchsorted(examples.codes)
        affordable = np.clip(2**35 // self.model.weights.size, 256, 2048)
        made_up = np.arange(count).repeat(np.clip(affordable // count, 2, 256))
        rule = DenseEnrolment.of(self.model.enrolment).rule
        shrunk = rule.weights(taught.means, taught.rows) / rule.gains.astype(np.float32)
        encoded = self.model.encoder.encode(features[examples.rows]).vectors
        vectors = np.concatenate([encoded, self._around(shrunk[made_up])])
        doubt = 1 / (taught.rows.astype(np.float64) + 1)
        shares = (
            _shared_out(1 - doubt, real, examples.weights),
            _shared_out(doubt, made_up, np.ones(len(made_up))),
        )
        pool = self._scored(vectors, slice(None))
        return pool, np.concatenate([real, made_up]), np.concatenate(shares)

    def _stand_ins(self) -> tuple[_Pool, float]:
        """Rows of the classes that stand still, and their mass: 0 if no prototype is of one."""
        marks = self.model.prototypes
        assert marks is not None
        each_row = self.mass[marks.classes] / np.maximum(self.model.counts[marks.classes], 1.0)
        stakes = marks.rows.astype(np.float64) * each_row
        stakes[np.isin(marks.classes, self.taught.classes)] = 0
        total = stakes.sum()
        drawn = self.random.choice(len(stakes), _STAND_INS, p=stakes / total if total else None)
        # A row's own class and the commonest make up nearly all of its total.
        return self._scored(self._around(marks.means[drawn]), marks.classes), total

    def _around(self, centres: Array) -> Array:
        spread = (
            DenseEnrolment.of(self.model.enrolment).spread[: centres.shape[1]].astype(np.float32)
        )
        noisy: Array = centres + spread * self.random.standard_normal(centres.shape, np.float32)
        return noisy

    def _scored(self, vectors: Array, classes: slice | Array) -> _Pool:
        bias = self.model.bias.copy()
        bias[self.taught.classes] = _ABSENT
        weights, bias = self.model.weights[classes], bias[classes]
        still = np.empty(len(vectors), np.float32)
        for block in blocks(len(vectors), BLOCK_ROWS):
            found = tiled_shortlist(Encoded(vectors[block]), weights, bias, 1)
            still[block] = np.logaddexp(found.logits[:, 0], found.rest)
            self.tick(0)
        return _Pool(vectors, still)


def _thinned(codes: Array, random: np.random.Generator) -> Array:
    """A random choice of examples. Where there are too many, the largest classes lose some."""
    counts, most = np.bincount(codes), 16
    while most < counts.max() and np.minimum(counts, 2 * most).sum() <= _ENOUGH_ROWS:
        most *= 2
    order = np.lexsort((random.random(len(codes)), codes))
    ranks = np.arange(len(order)) - codes[order].searchsorted(codes[order])
    return np.sort(order[ranks < most])


def _shared_out(totals: Array, places: Array, weights: Array) -> Array:
    """Each total, divided by weight among the entries at its place."""
    shares: Array = weights * (totals / np.bincount(places, weights))[places]
    return shares
