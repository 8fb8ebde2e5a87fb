"""The shards' sampled logits together: what a model scores on them, under any calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from manyclass_core.data.labels import UNKNOWN
from manyclass_core.data.ragged import Ragged
from manyclass_core.engine.progress import Score
from manyclass_core.engine.update import Update
from manyclass_core.errors import InputError
from manyclass_core.model.familiarity import CUES, Familiarity, evidence_of
from manyclass_core.model.shortlist import Shortlist
from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.logistic import log_sum_exp
from manyclass_core.training.sampled_logits import ABSENT
from manyclass_core.training.split import SplitRule

_LONGEST = 5  # times the median length of the encoded rows
# A lead counts from this many standard errors on: chance gives it one time in ten.
_SIGNIFICANT = 1.28
# And by this many nats more, or rows with no error among them would decide by their rounding.
_ONE_MISTAKE = 3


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
    seen: Array  # whether its row, or a copy, has trained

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
        weights, seen = arrays["weights"], arrays["seen"]
        if seen.any() and not seen.all():
            weights[seen] *= rule.odds_seen * weights[~seen].sum() / weights[seen].sum()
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

    @cached_property
    def rows(self) -> int:
        return len(np.unique(self.sample.rows))

    @property
    def lead(self) -> float:
        """Of the best class over the usual negative: how sharp the softmax is."""
        return float(np.mean(self.logits.max(axis=1) - np.median(self.logits, axis=1))) + 1e-9

    def beats(self, losses: Array, caution: float = 1) -> bool:
        """Whether it is better than the model with these losses, by a paired test."""
        weights = self.sample.weights / self.sample.weights.mean()
        gains = (losses - self.losses) * weights
        error = gains.std() * np.sqrt(len(gains))
        margin = caution * (_SIGNIFICANT * error + _ONE_MISTAKE)
        return bool(losses @ weights > _ONE_MISTAKE and gains.sum() > margin)

    def under(self, gains: Array, bias: Array) -> Validation:
        """That of the model whose weights are multiplied by `gains`: classes × bands."""
        dots = self.sample.dots * gains[self.sample.classes]
        return Validation(replace(self.sample, dots=dots), bias)

    def of_bands(self, count: int, bias: Array) -> Validation:
        """That of a model with the first bands alone."""
        return Validation(replace(self.sample, dots=self.sample.dots[:, :, :count]), bias)

    def with_true_classes(self, dots: Array, bias: Array) -> Validation:
        """Each example's true class becomes a class of its own, numbered after the others."""
        sample = self.sample
        classes, merged = sample.classes.copy(), sample.dots.sum(axis=2, keepdims=True)
        classes[:, 0], merged[:, 0, 0] = len(self.bias) + np.arange(len(classes)), dots
        return Validation(
            replace(sample, classes=classes, dots=merged), np.concatenate([self.bias, bias])
        )

    def joined(self, other: Validation) -> Validation:
        """With another fold's, whose classes are numbered after these."""
        own, more = self.sample, other.sample
        more = replace(more, classes=more.classes + len(self.bias), rows=more.rows + len(own.rows))
        arrays = map(np.concatenate, zip(vars(own).values(), vars(more).values(), strict=True))
        return Validation(SampledLogits(*arrays), np.concatenate([self.bias, other.bias]))

    def score(self, shard: int | None = None, seen: bool = False) -> Score | None:
        """Top-1 counts any true label of a row. None where there are no such rows."""
        sample = self.sample
        chosen = (sample.seen == seen) & (shard is None or sample.shards == shard)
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

    def familiarity(self, norms: Array, odds_alone: bool = False) -> Familiarity | None:
        """Of the model whose class weights have these norms."""
        heeded = np.eye(CUES)[0] if odds_alone else 1
        return Familiarity.fit(*(own * heeded for own in self.evidence(norms)))

    def evidence(self, norms: Array) -> tuple[Array, Array]:
        """For familiarity: that of the rows that training never saw, and that of the others."""
        sample = self.sample
        _, firsts, rows = np.unique(sample.rows, return_index=True, return_inverse=True)
        logits = self.logits[firsts]
        order = np.argsort(-logits, axis=1)[:, :5]
        others = logits + sample.log_weights[firsts]
        np.put_along_axis(others, order, -np.inf, axis=1)
        top = np.take_along_axis(logits, order, axis=1)
        shortlist = Shortlist(
            np.take_along_axis(sample.classes[firsts], order, axis=1),
            np.where(top == ABSENT, -np.inf, top),
            log_sum_exp(others),
        )
        lengths = sample.lengths[firsts].astype(np.float64)

        def evidence(left_out: Array) -> Array:
            truth = np.where(left_out, UNKNOWN, sample.classes[:, 0])
            lists = Ragged.from_lengths(truth, np.bincount(rows))
            return evidence_of(shortlist, lists, lengths, norms.take, self.bias)

        return evidence(sample.seen), evidence(~sample.seen)


def scores_of(found: Validation | None, shards: int) -> tuple[Score | None, list[Score | None]]:
    """Over all shards, and on each."""
    return (found.score(), [found.score(shard) for shard in range(shards)]) if found else (None, [])
