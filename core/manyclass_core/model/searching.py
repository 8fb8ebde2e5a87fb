"""Each row's highest logits by way of the index.

The sketches pick a shortlist, and a sample of the other classes that thins out with their scores.
Both are scored exactly, and the sample speaks for all the others in the softmax's total.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from manyclass_core.data.ragged import Ragged
from manyclass_core.model.cores import shared_out
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.model.index.sketches import LEAST_SAVING, Index
from manyclass_core.model.quantised import QuantisedWeights
from manyclass_core.model.shortlist import Shortlist
from manyclass_core.numerics.arrays import Array, read_only

SEARCHED_ROWS = 64  # at a time

# The bar for the shortlist is set by so many classes, which makes its length vary by a fifth.
_LEADERS = 32
# Up to this k, a row's probabilities are the same whatever is asked for.
_LISTED = 8
_PART_BYTES = 4 << 20  # of signs, which take longer to read than a thread does to wake


@dataclass(frozen=True, eq=False)
class Searcher:
    index: Index
    sketches: tuple[Array, Array, Array]  # the signs, scales and bias of the slots
    weights: tuple[Array, Array, Array]  # the codes, scales and units
    bias: Array

    @classmethod
    def of(cls, weights: Array | QuantisedWeights, bias: Array) -> Self | None:
        if not isinstance(weights, QuantisedWeights) or (index := weights.index) is None:
            return None
        sketches = read_only(index.signs), read_only(index.scales), index.by_slot(bias)
        own = read_only(weights.codes), read_only(weights.scales), read_only(weights.units)
        return cls(index, sketches, own, read_only(bias))

    def helps(self, k: int) -> bool:
        return LEAST_SAVING * self._length(k) <= len(self.bias)

    def shortlist(self, encoded: Encoded, k: int) -> Shortlist:
        from manyclass_core.model.index.kernels import logits_of, select

        vectors, extra = encoded.vectors, encoded.extra_logits
        listed, stands_for = self._candidates(vectors, k)
        if extra and extra.seen and len(extra.seen.values):
            listed, stands_for = _including(extra.seen, listed, stands_for)
        logits = logits_of(self.weights, self.bias, vectors, listed.starts, listed.values)
        for column in extra.at(listed).T if extra else ():
            logits += column
        return Shortlist(
            *select(listed.starts, listed.values, logits, stands_for, k, max(k, _LISTED))
        )

    def _length(self, k: int) -> int:
        return self.index.agreement.shortlist_for(len(self.bias)) * max(k, _LISTED) // _LISTED

    def _candidates(self, vectors: Array, k: int, room: int = 0) -> tuple[Ragged, Array]:
        """Each row's classes, and how many each stands for. `room` is for a row's list, by part."""
        from manyclass_core.model.index.kernels import collect, joined, queries_of, sample

        index, rows, length, leaders = self.index, len(vectors), self._length(k), max(k, _LEADERS)
        given = self.sketches, queries_of(vectors / index.balance, 8 * index.signs.shape[1])
        # A few rows wait on memory and not on arithmetic, and more cores bring it sooner.
        parts = index.signs.nbytes // _PART_BYTES + 1 if rows < 4 else 1
        blocks, room = len(index.signs), room or max(2 * length, 16 * leaders)
        sampled = min(math.ceil(blocks * leaders / length), blocks)
        edges = [sampled + (blocks - sampled) * part // parts for part in range(parts + 1)]
        slots, counts = np.empty((1 + parts, rows, room), "i4"), np.zeros((1 + parts, rows), "i8")
        bars, stands_for = np.empty(rows, np.float32), np.zeros((rows, room), np.float32)

        def search(part: int) -> None:
            collect(*given, (edges[part - 1], edges[part]), bars, slots[part], counts[part])

        sample(*given, sampled, leaders, bars, slots[0], stands_for, counts[0])
        shared_out(search, range(1, 1 + parts))
        if (most := int(counts.max())) > room:
            return self._candidates(vectors, k, most)
        starts, classes, stands_for = joined(slots, stands_for, counts, index.order)
        return Ragged(classes, starts), stands_for


def _including(certain: Ragged, listed: Ragged, stands_for: Array) -> tuple[Ragged, Array]:
    """The sketches know nothing of the classes that a row is remembered to have."""
    more, own = (lists.owners << 32 | lists.values for lists in (certain, listed))
    more = np.setdiff1d(more, own)
    places, counts = listed.starts[more >> 32], np.bincount(more >> 32, minlength=len(listed))
    classes = np.insert(listed.values, places, more & 0xFFFFFFFF)
    return Ragged.from_lengths(classes, listed.lengths + counts), np.insert(stands_for, places, 1)
