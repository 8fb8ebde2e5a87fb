"""Each row's highest logits by way of the index.

The sketches pick a shortlist, and a sample of the other classes that thins out with their scores.
Both are scored exactly, and the sample speaks for all the others in the softmax's total.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from manyclass_core.data.ragged import Ragged
from manyclass_core.model.cores import side_by_side, threads
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.model.index.sketches import LEAST_SAVING, Index, read_only
from manyclass_core.model.quantised import QuantisedWeights
from manyclass_core.model.shortlist import Shortlist
from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.logistic import log_sum_exp

SEARCHED_ROWS = 64  # at a time

# The bar for the shortlist is set by so many classes, which makes its length vary by a fifth.
_LEADERS = 32
# Up to this k, a row's probabilities are the same whatever is asked for.
_LISTED = 8
_PART_BYTES = 8 << 20  # of signs, which take far longer to read than a thread does to start


@dataclass(frozen=True, eq=False)
class Searcher:
    weights: QuantisedWeights
    index: Index
    bias: Array
    slot_bias: Array

    @classmethod
    def of(cls, weights: Array | QuantisedWeights, bias: Array) -> Self | None:
        if not isinstance(weights, QuantisedWeights) or weights.index is None:
            return None
        return cls(weights, weights.index, bias, weights.index.by_slot(bias))

    def helps(self, k: int) -> bool:
        return LEAST_SAVING * self._length(k) <= len(self.bias)

    def shortlist(self, encoded: Encoded, k: int) -> Shortlist:
        from manyclass_core.model.index.kernels import dots, select

        weights, vectors = self.weights, encoded.vectors
        listed, stands_for = self._candidates(vectors, k)
        classes, logits = listed.values, np.empty(len(stands_for), np.float32)
        dots(read_only(weights.codes), vectors * weights.units, listed.starts, classes, logits)
        logits *= weights.scales.take(classes)
        logits += self.bias.take(classes)
        if encoded.extra_logits is not None:
            logits += sum(encoded.extra_logits.at(listed).T)
        shape = len(vectors), max(k, _LISTED)
        positions, best = np.zeros(shape, np.int32), np.full(shape, -np.inf, np.float32)
        rest = np.empty(len(vectors))
        select(listed.starts, classes, logits, stands_for, positions, best, rest)
        rest = np.logaddexp(rest, log_sum_exp(best[:, :-k]))
        return Shortlist(positions[:, : -k - 1 : -1], best[:, : -k - 1 : -1], rest)

    def _length(self, k: int) -> int:
        return self.index.agreement.shortlist_for(len(self.bias)) * max(k, _LISTED) // _LISTED

    def _candidates(self, vectors: Array, k: int, room: int = 0) -> tuple[Ragged, Array]:
        """Each row's classes, and how many each stands for. `room` is for a row's list, by part."""
        from manyclass_core.model.index.kernels import collect, queries_of, sample

        index, rows, length, leaders = self.index, len(vectors), self._length(k), max(k, _LEADERS)
        sketches = read_only(index.signs), read_only(index.scales), self.slot_bias
        given = sketches, queries_of(vectors / index.balance, 8 * index.signs.shape[1])
        # A few rows wait on memory and not on arithmetic, and more cores bring it sooner.
        parts = min(threads(), index.signs.nbytes // _PART_BYTES + 1) if rows < 4 else 1
        blocks = len(index.signs)
        edges = np.linspace(math.ceil(blocks * leaders / length), blocks, parts + 1, dtype=int)
        shape = 1 + parts, rows, room or max(2 * length, 16 * leaders)
        slots, counts = np.empty(shape, np.int32), np.zeros(shape[:2], np.int64)
        bars, stands_for = np.empty(rows, np.float32), np.ones(shape, np.float32)
        sample(*given, edges[0], leaders, bars, slots[0], stands_for[0], counts[0])
        side_by_side(
            lambda part: collect(*given, edges[part - 1 :], bars, slots[part], counts[part]),
            range(1, 1 + parts),
        )
        if counts.max() > shape[2]:
            return self._candidates(vectors, k, counts.max())
        filled = np.arange(shape[2]) < counts.T[:, :, None]
        listed, weights = slots.swapaxes(0, 1)[filled], stands_for.swapaxes(0, 1)[filled]
        return Ragged.from_lengths(index.order.take(listed), counts.sum(axis=0)), weights
