"""What a model says about a block of rows."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from manyclass_core.data.labels import UNKNOWN
from manyclass_core.data.ragged import Ragged
from manyclass_core.data.rows import Features
from manyclass_core.errors import InputError, RowError
from manyclass_core.model.acceptance import cues_for
from manyclass_core.model.classifier import Classifier
from manyclass_core.model.cores import on_all_cores
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.model.familiarity import cues_of, evidence_of
from manyclass_core.model.searching import SEARCHED_ROWS
from manyclass_core.model.shortlist import (
    BLOCK_ROWS,
    FEW_LOGITS,
    Shortlist,
    plain_shortlist,
    tiled_shortlist,
)
from manyclass_core.numerics.arrays import Array, blocks, lengths_of
from manyclass_core.numerics.logistic import log_sum_exp

_WORTH_RESTORING = 100  # rows


@dataclass(frozen=True, eq=False)
class Ranking(Shortlist):
    model: Classifier
    lengths: Array  # of the encoded rows
    truth: Ragged  # each row's true class positions
    true_logits: Array  # one for each of `truth.values`; −inf for an UNKNOWN class
    tag_positions: Ragged | None = None
    tag_chances: Array | None = None  # one for each of those

    @cached_property
    def labels(self) -> Array:
        labels: Array = self.model.classes[self.positions]
        return labels

    @cached_property
    def tags(self) -> list[Array] | None:
        """The labels that apply to each row, if the model was trained on several labels a row."""
        tags = self.tag_positions
        return None if tags is None else _by_row(self.model.classes[tags.values], tags)

    @cached_property
    def tag_probabilities(self) -> list[Array] | None:
        """For each of the `tags`, the chance that it applies."""
        if self.tag_positions is None or self.tag_chances is None:
            return None
        return _by_row(self.tag_chances, self.tag_positions)

    @cached_property
    def true_log_probabilities(self) -> Array:
        logs: Array = np.minimum(self.true_logits - self.log_total[self.truth.owners], 0)
        return logs

    @cached_property
    def familiarity(self) -> Array:
        """From 0 to 1. A model that saw no validation rows gives its top probability instead."""
        if self.model.familiarity is None:
            return self.probabilities[:, 0].astype(np.float64)
        return self.model.familiarity.of(cues_of(self, self.lengths, self._norms, self.model.bias))

    @cached_property
    def rejected(self) -> Array:
        return self.familiarity < (self.model.reject or 0)

    @property
    def sureness(self) -> Array:
        return cues_for(self.probabilities[:, 0], self.logits[:, 0])

    @cached_property
    def accepted(self) -> Array:
        """Whether each row's best class may pass without review, at the model's precision."""
        threshold, curve = self.model.threshold, self.model.acceptance
        scores = self.sureness @ curve.mix if curve else np.zeros(len(self.lengths))
        sure: Array = scores >= threshold
        return sure & ~self.rejected if self.model.reject else sure

    @cached_property
    def evidence(self) -> Array:
        return evidence_of(self, self.truth, self.lengths, self._norms, self.model.bias)

    def _norms(self, classes: Array) -> Array:
        return lengths_of(self.model.weights[classes])


def rank(
    model: Classifier, features: Features, k: int, truth: Ragged | None, exact: bool
) -> Ranking:
    if k < 1:
        raise InputError(f"the number of classes to return must be at least 1, not {k}")
    asked, k = k, min(max(k, model.tagger.most if model.tagger else 0), len(model.bias))
    rows, encode = len(features), model.encoder.encode
    few = rows * len(model.bias) <= FEW_LOGITS
    if rows and not exact and model.searcher and model.searcher.helps(k):
        find, size, few = partial(model.searcher.shortlist, k=k), SEARCHED_ROWS, False
        # One bit of difference in a vector could change its shortlist.
        encode = model.encoder.encode_each if isinstance(model.encoder, DenseEncoder) else encode
    else:
        score, size = (plain_shortlist, 8 * BLOCK_ROWS) if few else (tiled_shortlist, BLOCK_ROWS)
        # Quantised weights are restored tile by tile for many rows, and once for all for few.
        weights = model.weights if rows >= _WORTH_RESTORING else np.asarray(model.weights)
        find = partial(score, weights=weights, bias=model.bias, k=k)

    def rank_block(block: slice) -> tuple[Array, ...]:
        with np.errstate(over="ignore", invalid="ignore"):
            encoded = encode(features if block == slice(0, rows) else features[block])
            lengths = lengths_of(encoded.vectors).astype(np.float64)
        if not (usable := np.isfinite(lengths)).all():
            row = block.start + int(usable.argmin())
            raise RowError(row, "its features are too far from the training rows' to score")
        found = find(encoded)
        true_logits = lengths[:0] if truth is None else _logits_of(truth[block], encoded, model)
        return found.positions, found.logits, found.rest, lengths, true_logits

    if few or rows == 1:
        parts = [rank_block(block) for block in blocks(max(rows, 1), size)]
    else:
        parts = on_all_cores(rank_block, rows, size)
    columns = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    positions, logits, rest, lengths, true_logits = columns
    if truth is None:
        truth = Ragged(np.empty(0, np.int32), np.zeros(rows + 1, np.int64))
    if model.tagger is None:
        return Ranking(positions, logits, rest, model, lengths, truth, true_logits)
    tags = model.tagger.tag(Shortlist(positions, logits, rest))
    listed = positions[:, :asked], logits[:, :asked]
    rest = np.logaddexp(rest, log_sum_exp(logits[:, asked:]))
    return Ranking(*listed, rest, model, lengths, truth, true_logits, *tags)


def _by_row(values: Array, lists: Ragged) -> list[Array]:
    return np.split(values, lists.starts[1:])[:-1]


def _logits_of(truth: Ragged, encoded: Encoded, model: Classifier) -> Array:
    rows, classes = truth.owners, truth.values
    logits = np.vecdot(encoded.vectors[rows], model.weights[classes]) + model.bias[classes]
    if encoded.extra_logits is not None and len(rows):
        logits += encoded.extra_logits.at(truth).sum(axis=1)
    return np.where(classes == UNKNOWN, -np.inf, logits)
