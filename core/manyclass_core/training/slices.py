"""Scores a few rows against many classes, with each shard's worker taking a slice of them.

The rows come to the server and go out encoded, so the class weights travel once in all and not
once to each worker. Rows that are the workers' own never take this way.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from manyclass_core.data.rows import Features, Rows
from manyclass_core.engine.plan import Rounds
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Shapes, Update, values_of, whole
from manyclass_core.engine.work import Work
from manyclass_core.limits import MAX_WIDTH
from manyclass_core.model.encoders.base import Encoded, Encoder
from manyclass_core.model.encoders.sparse_term import SparseTerm
from manyclass_core.model.encoders.term_logits import TermLogits
from manyclass_core.model.shortlist import Shortlist, Weights, tiled_shortlist
from manyclass_core.numerics.arrays import Array, blocks
from manyclass_core.numerics.logistic import log_sum_exp
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.sampled_logits import (
    MOST_EXAMPLES,
    NEGATIVES,
    entries_of,
    negatives_in,
    noise_for,
)
from manyclass_core.training.sent_weights import SentWeights
from manyclass_core.training.split import Examples, SplitRule, split

_OF_EXAMPLES = "rows", "codes", "weights", "seen"
_ROWS = 4096  # that meet the slice together
_PULLED_VALUES = 1 << 22  # of the weights at a time


@dataclass(frozen=True, eq=False)
class Gathered:
    """The validation rows of all shards."""

    features: Features
    examples: Examples
    seen: Array
    shards: Array  # of each example


def gather_rows(rule: SplitRule, every: int = 1) -> Rounds[Gathered | None]:
    """Those of one example in `every`, or None if there are none."""
    updates = yield SendValidationRows(rule, every)
    present = {shard: values_of(update) for shard, update in enumerate(updates) if update}
    if not present:
        return None
    parts = [
        Rows.from_arrays({name: own[name] for name in own.keys() - _OF_EXAMPLES})
        for own in present.values()
    ]
    rows, codes, weights, seen = (
        np.concatenate([own[name] for own in present.values()]) for name in _OF_EXAMPLES
    )
    counts = [len(own["rows"]) for own in present.values()]
    rows += np.repeat(np.cumsum([0, *map(len, parts[:-1])]), counts)
    examples, shards = Examples(rows, codes, weights), np.repeat(list(present), counts)
    return Gathered(Rows.join(parts).features, examples, seen, shards)


class SendValidationRows(Task, kind="slices.send_rows"):
    split: SplitRule
    every: int

    def may_return(self) -> Shapes:
        lists = dict.fromkeys(
            (*_OF_EXAMPLES, "text.starts", "indices.starts"), (MOST_EXAMPLES + 1,)
        )
        values: Shapes = dict.fromkeys(("text.values", "indices.values", "sparse"), (2**32,))
        return values | lists | {"dense": (MOST_EXAMPLES, MAX_WIDTH)}

    def perform(self, work: Work) -> Update:
        sides, chosen = split(work, self.split), slice(0, MOST_EXAMPLES, self.every)
        assert not work.shard.private
        if not len(valid := sides.valid[chosen]):
            return {}
        rows, places = np.unique(valid.rows, return_inverse=True)
        if isinstance(features := sides.valid_features[rows], np.ndarray):
            features = features.astype(np.float32 if features.dtype == np.float32 else np.float64)
        own = places, valid.codes, valid.weights, sides.seen[chosen]
        return whole(Rows(features).to_arrays() | dict(zip(_OF_EXAMPLES, own, strict=True)))


def sample_by_slices(
    data: Dataset,
    rule: SplitRule,
    encoder: Encoder,
    weights: Weights,
    sent: SentWeights,
    bias: Array,
    edges: Sequence[int],
    every: int = 1,
    leading: int | None = None,
) -> Rounds[list[Update]]:
    """What each shard's `sample_logits` would give. The `sent` weights only draw the negatives."""
    if (found := (yield from gather_rows(rule, every))) is None:
        return []
    encoded, noise = encoder.encode(found.features), noise_for(bias, np.random.default_rng(0))
    sketch = replace(encoded, vectors=encoded.vectors[:, :leading])
    listed = yield from shortlist_by_slices(sketch, sent, bias + noise, NEGATIVES + 1, data.slices)
    arrays = entries_of(encoded, found.examples, *negatives_in(listed, noise), weights, edges)
    arrays["seen"], shards = found.seen, (found.shards == own for own in range(data.slices))
    return [whole({n: arrays[n][own] for n in arrays}) if own.any() else {} for own in shards]


def shortlist_by_slices(
    encoded: Encoded, weights: SentWeights, bias: Array, k: int, slices: int
) -> Rounds[Shortlist]:
    """What `tiled_shortlist` gives."""
    extra = encoded.extra_logits
    term = _TermOfRows.of(extra) if isinstance(extra, TermLogits) else None
    updates = yield ScoreSlice(encoded.vectors, term, weights, bias, k, slices)
    positions, logits, rest = (
        np.hstack([update[name].values for update in updates if update])
        for name in ("positions", "logits", "rest")
    )
    order = np.argsort(-logits, axis=1, kind="stable")
    positions, logits = (np.take_along_axis(own, order, axis=1) for own in (positions, logits))
    return Shortlist(positions[:, :k], logits[:, :k], log_sum_exp(np.hstack([logits[:, k:], rest])))


@dataclass(frozen=True, eq=False)
class _TermOfRows:
    """A sparse term and some rows, over only the features that both have."""

    term: SparseTerm
    matrix: tuple[Array, ...]  # CSR
    sizes: Array

    @classmethod
    def of(cls, extra: TermLogits) -> Self:
        rows = extra.rows
        features, places = np.unique(rows.indices, return_inverse=True)
        matrix = rows.data, places.astype(rows.indices.dtype), rows.indptr
        return cls(extra.term.for_features(features), matrix, extra.sizes)

    def logits(self, classes: slice) -> TermLogits:
        term = self.term.for_classes(np.arange(classes.start, classes.stop))
        rows = sparse.csr_array(self.matrix, (len(self.sizes), term.sums.shape[0]))
        return TermLogits(term, rows, self.sizes)


class ScoreSlice(Task, kind="slices.score"):
    vectors: Array
    term: _TermOfRows | None
    weights: SentWeights
    bias: Array
    k: int
    slices: int

    def by_rows(self) -> Sequence[Array]:
        return [*self.weights.arrays, self.bias]

    def may_return(self) -> Shapes:
        lists = len(self.vectors), self.k
        return {"positions": lists, "logits": lists, "rest": (len(self.vectors), 1)}

    def perform(self, work: Work) -> Update:
        count, index = len(self.bias), work.shard.index
        own = slice(count * index // self.slices, count * (index + 1) // self.slices)
        if not len(bias := self.bias[own]):
            return {}
        extra, found = self.term.logits(own) if self.term else None, []
        for block in blocks(len(self.vectors), _ROWS):
            some = extra and replace(extra, rows=extra.rows[block], sizes=extra.sizes[block])
            rows, weights = Encoded(self.vectors[block], some), _Slice(self.weights, own, work)
            found.append(tiled_shortlist(rows, weights, bias, min(self.k, len(bias))))
        return whole(
            {
                "positions": np.concatenate([some.positions for some in found]) + own.start,
                "logits": np.concatenate([some.logits for some in found]),
                "rest": np.concatenate([some.rest for some in found]).clip(-1e30)[:, None],
            }
        )


class _Slice:
    """Some classes' weights, for one pass in tiles. Several tiles are pulled at once."""

    def __init__(self, weights: SentWeights, classes: slice, work: Work) -> None:
        self._weights, self._classes, self._work = weights, classes, work
        self._held, self._start = np.empty((0, weights.width), np.float32), 0

    def __getitem__(self, tile: slice | Array) -> Array:
        assert isinstance(tile, slice)
        if tile.stop > self._start + len(self._held):
            size, first = tile.stop - tile.start, self._classes.start + tile.start
            size *= _PULLED_VALUES // (size * self._weights.width) + 1
            self._held = self._weights[first : min(first + size, self._classes.stop)]
            self._start = tile.start
            self._work.tick(0)
        return self._held[tile.start - self._start : tile.stop - self._start].astype(
            "f4", copy=False
        )
