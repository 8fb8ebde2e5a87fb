"""Scores a model on the validation rows in a form that the server can go on to calibrate.

For each example a worker returns the logits of the true class and of a few dozen negatives, which
are a priority sample of all classes. Likely ones are certain to be in it, and each of the others
stands in for 1 / its chance of them, so the softmax total is estimated without bias. Logits come
as their dot products over bands of coordinates, which the server may weigh anew.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from manyclass_core.data.ragged import Ragged
from manyclass_core.engine.progress import Score
from manyclass_core.engine.update import Shapes, Update, whole
from manyclass_core.engine.work import Work
from manyclass_core.errors import InputError
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.model.familiarity import Familiarity
from manyclass_core.model.model import Model
from manyclass_core.model.ranking import Ranking
from manyclass_core.model.shortlist import Weights, log_sum_exp, tiled_shortlist
from manyclass_core.numerics.arrays import Array, blocks
from manyclass_core.numerics.jit import kernel
from manyclass_core.training.split import Examples, SplitRule

NEGATIVES = 40
ABSENT = -1e9  # the log weight of a negative that is the true class over again
# With this many weights, a first calibration takes only a few of the validation rows.
WORTH_A_PILOT = 1 << 21

_MOST_EXAMPLES = 1 << 17
# Above 1, the sample reaches further down than the softmax does, and so survives a cooler one.
_REACH = 1.25
_LONGEST = 5  # times the median length of the encoded rows


def sample_shapes(bands: int) -> Shapes:
    """What a task that calls `sample_logits` may return."""
    entries = (_MOST_EXAMPLES, NEGATIVES + 1)
    return {
        **dict.fromkeys(("rows", "weights"), (_MOST_EXAMPLES,)),
        **dict.fromkeys(("classes", "log_weights"), entries),
        "dots": (*entries, bands),
        "lengths": (_MOST_EXAMPLES,),
    }


def sample_logits(
    work: Work,
    valid: Examples,
    encode: Callable[[Array], Encoded],
    weights: Weights,
    bias: Array,
    edges: Sequence[int],
    every: int = 1,
    leading: int | None = None,
) -> Update:
    """The worker's side. `encode` takes the numbers of some validation rows. `edges` bound the
    bands; an encoder's extra logits are two bands more. `bias` serves only to draw the negatives.

    To save time it may take only one example in `every`, or draw the negatives by the `leading`
    coordinates alone.
    """
    valid = valid[:_MOST_EXAMPLES:every]
    # The same noise in every round, so that it cancels when two models are compared.
    random = np.random.default_rng([work.seed, work.shard.index])
    found = []
    for block in blocks(len(valid), 512):
        # A row is scored once, however many labels it has.
        rows, owners, labels = np.unique(valid.rows[block], return_inverse=True, return_counts=True)
        encoded, truth = encode(rows), valid.codes[block]
        sketch = replace(encoded, vectors=encoded.vectors[:, :leading]), weights, bias
        negatives, stands_for = (drawn[owners] for drawn in _negatives(*sketch, random))
        stands_for[negatives == truth[:, None]] = ABSENT
        classes, vectors = np.column_stack([truth, negatives]), encoded.vectors[owners]
        dots = np.empty((*classes.shape, len(edges) - 1), np.float32)
        present, places = np.unique(classes, return_inverse=True)
        _band_dots(vectors, weights[present], places, np.array(edges), dots)
        if encoded.extra_logits is not None:
            lists = Ragged.from_lengths(classes.ravel(), labels * classes.shape[1])
            dots = np.dstack([dots, encoded.extra_logits.at(lists).reshape(*classes.shape, 2)])
        log_weights = np.pad(stands_for, ((0, 0), (1, 0)))
        found.append((classes, log_weights, dots, np.linalg.norm(vectors, axis=1)))
        work.tick(0)
    if not found:
        return {}
    columns = map(np.concatenate, zip(*found, strict=True))
    arrays = dict(zip(("classes", "log_weights", "dots", "lengths"), columns, strict=True))
    return whole(arrays | {"rows": valid.rows, "weights": valid.weights})


def _negatives(
    encoded: Encoded, weights: Weights, bias: Array, random: np.random.Generator
) -> tuple[Array, Array]:
    """Each row's, and the log of how many classes each stands for."""
    if len(bias) <= NEGATIVES:
        negatives = np.tile(np.arange(len(bias), dtype=np.int32), (len(encoded.vectors), 1))
        return negatives, np.zeros(negatives.shape, np.float32)
    noise = _REACH * random.standard_exponential(len(bias), np.float32)
    listed = tiled_shortlist(encoded, weights, bias + noise, NEGATIVES + 1)
    negatives, bar = listed.positions[:, :-1], listed.logits[:, -1:]
    return negatives, np.maximum(bar - (listed.logits[:, :-1] - noise[negatives]), 0) / _REACH


@kernel
def _band_dots(vectors: Array, weights: Array, classes: Array, edges: Array, dots: Array) -> None:
    for i in range(len(classes)):
        for entry in range(classes.shape[1]):
            for band in range(len(edges) - 1):
                vector = vectors[i, edges[band] : edges[band + 1]]
                weight = weights[classes[i, entry], edges[band] : edges[band + 1]]
                dot = np.float32(0)
                for j in range(len(vector)):
                    dot += vector[j] * weight[j]
                dots[i, entry, band] = dot


@dataclass(frozen=True, eq=False)
class SampledLogits:
    """Every shard's sampled logits. Entry 0 of each example is the true class."""

    classes: Array  # examples × entries
    log_weights: Array  # examples × entries
    dots: Array  # examples × entries × bands
    lengths: Array  # of the encoded rows
    weights: Array
    rows: Array  # examples of one row share a number
    shards: Array

    @classmethod
    def gather(cls, updates: Sequence[Update], rule: SplitRule) -> Self | None:
        """None if there are no validation rows."""
        present = {shard: update for shard, update in enumerate(updates) if update}
        if not present and rule.given:
            raise InputError("no validation row has a label that the training rows have")
        if not present:
            return None
        arrays = {
            field.name: np.concatenate([update[field.name].values for update in present.values()])
            for field in fields(cls)
            if field.name != "shards"
        }
        shards = np.repeat(list(present), [len(own["rows"].values) for own in present.values()])
        arrays["rows"] = np.unique(shards << 32 | arrays["rows"], return_inverse=True)[1]
        # One outlying row's loss would outweigh all the others', so it counts as a merely long one.
        lengths = arrays["lengths"]
        outlying = (lengths > (longest := _LONGEST * np.median(lengths))) & (longest > 0)
        arrays["dots"][outlying] *= (longest / lengths[outlying])[:, None, None]
        return cls(**arrays, shards=shards)


@dataclass(frozen=True, eq=False)
class Validation:
    """The sample under one bias, with the bands at equal weight."""

    sample: SampledLogits
    bias: Array

    @cached_property
    def logits(self) -> Array:
        logits: Array = self.sample.dots.sum(axis=2) + self.bias[self.sample.classes]
        return np.where(self.sample.log_weights == ABSENT, ABSENT, logits)

    @cached_property
    def losses(self) -> Array:
        losses: Array = log_sum_exp(self.logits + self.sample.log_weights) - self.logits[:, 0]
        return losses

    @cached_property
    def loss(self) -> float:
        return float(np.average(self.losses, weights=self.sample.weights))

    def beats(self, losses: Array) -> bool:
        """Whether it is better than the model with these losses by more than chance would be.

        Few rows can show little, so less is asked of them: from 0.5 standard errors at 250 rows
        to 2 at 4,000.
        """
        gains = (losses - self.losses) * self.sample.weights
        return bool(gains.mean() > gains.std() / np.sqrt(max(1000, len(gains) / 4)))

    def of_bands(self, count: int, bias: Array) -> Validation:
        """That of a model with the first bands alone."""
        return Validation(replace(self.sample, dots=self.sample.dots[:, :, :count]), bias)

    def score(self, shard: int | None = None) -> Score | None:
        """Top-1 counts any true label of a row. None for a shard without validation rows."""
        sample = self.sample
        chosen = np.full(len(sample.rows), True) if shard is None else sample.shards == shard
        if not chosen.any():
            return None
        rows, weights = sample.rows[chosen], sample.weights[chosen]
        logits, classes = self.logits[chosen], sample.classes[chosen]
        # Of equal logits the earlier class wins, as in a model's ranking.
        ties = (logits == logits[:, :1]) & (classes < classes[:, :1])
        won = ~((logits > logits[:, :1]) | ties).any(axis=1)
        _, rows = np.unique(rows, return_inverse=True)
        row_weights = np.bincount(rows, weights) / np.bincount(rows)
        top1 = np.average(np.bincount(rows, won) > 0, weights=row_weights)
        loss = np.average(self.losses[chosen], weights=weights)
        return Score(len(row_weights), float(top1), float(loss))

    def familiarity(self, model: Model) -> Familiarity | None:
        """Fitted to the model whose logits these are."""
        sample = self.sample
        _, firsts = np.unique(sample.rows, return_index=True)
        logits = self.logits[firsts]
        order = np.argsort(-logits, axis=1)[:, : min(5, len(self.bias))]
        others = logits + sample.log_weights[firsts]
        np.put_along_axis(others, order, -np.inf, axis=1)
        ranking = Ranking(
            positions=np.take_along_axis(sample.classes[firsts], order, axis=1),
            logits=np.take_along_axis(logits, order, axis=1),
            rest=log_sum_exp(others),
            model=model,
            lengths=sample.lengths[firsts].astype(np.float64),
            truth=Ragged.from_lengths(sample.classes[:, 0], np.bincount(sample.rows)),
            true_logits=self.logits[:, 0],
        )
        return Familiarity.fit(ranking.evidence)
