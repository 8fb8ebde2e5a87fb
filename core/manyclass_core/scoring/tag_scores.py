"""The scores that are usual for several labels a row, summed block by block."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from manyclass_core.data.labels import UNKNOWN, Labels, as_strings
from manyclass_core.data.ragged import Ragged
from manyclass_core.model.model import Model
from manyclass_core.model.ranking import Ranking
from manyclass_core.numerics.arrays import Array

# Of the propensity model of Jain, Prabhu and Varma (2016), as for data with no hierarchy.
_A, _B = 0.55, 1.5


class TagScores:
    """A model that gives no tags is taken to give its best class."""

    def __init__(self, model: Model, at: Sequence[int]) -> None:
        rows = model.counts.sum(dtype=float) / (model.tagger.labels_a_row if model.tagger else 1)
        factor = max(np.log(max(rows, 1)) - 1, 0) * (_B + 1) ** _A
        # The last is that of an UNKNOWN label, which no training row had.
        self._rewards = 1 + factor * (np.append(model.counts, 0).astype(float) + _B) ** -_A
        self._at, self._rows = at, 0.0
        self._ndcg, self._rewarded, self._most_rewarded = np.zeros((3, len(at)))
        self._right, self._true, self._given = np.zeros((3, len(model.classes)))
        self._unseen: Counter[str] = Counter()

    def add(self, ranking: Ranking, labels: Labels, ranks: Array, weights: Array) -> None:
        """`ranks` holds the place of each true label in the ranking from 0, or infinity."""
        truth = ranking.truth
        owners, own = truth.owners, weights[truth.owners]
        rewards, places = self._rewards[truth.values], np.arange(len(owners)) - truth.starts[owners]
        best_first = rewards[np.lexsort((-rewards, owners))]
        self._rows += weights.sum()
        for column, k in enumerate(self._at):
            ideal = np.bincount(owners, (places < k) / np.log2(places + 2))
            self._ndcg[column] += own @ ((ranks < k) / np.log2(ranks + 2) / ideal[owners])
            self._rewarded[column] += own @ (rewards * (ranks < k))
            self._most_rewarded[column] += own @ (best_first * (places < k))
        given = ranking.tag_positions or Ragged.singles(ranking.positions[:, 0])
        seen, right = truth.values != UNKNOWN, ranks < given.lengths[owners]
        np.add.at(self._right, truth.values[right], own[right])
        np.add.at(self._true, truth.values[seen], own[seen])
        np.add.at(self._given, given.values, weights[given.owners])
        unseen = np.bincount(labels.codes.values[~seen], own[~seen])
        names = as_strings(labels.names[np.flatnonzero(unseen)]).tolist()
        self._unseen.update(dict(zip(names, unseen[unseen > 0].tolist(), strict=True)))

    def scores(self) -> dict[str, Any]:
        both, unseen = self._true + self._given, self._unseen
        each = 2 * self._right[both > 0] / both[both > 0]
        ndcg = (mean(total, self._rows) for total in self._ndcg)
        psp = map(mean, self._rewarded, self._most_rewarded, strict=True)
        return {
            "ndcg_at": dict(zip(map(str, self._at), ndcg, strict=True)),
            "psp_at": dict(zip(map(str, self._at), psp, strict=True)),
            "micro_f1": mean(2 * self._right.sum(), both.sum() + unseen.total()),
            "macro_f1": mean(each.sum(), len(each) + len(unseen)),
        }


def mean(total: float, weight: float) -> float | None:
    return float(total / weight) if weight else None
