"""Where labels overlap: one input under several, or two classes that cannot be told apart."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from manyclass_core.data.labels import Labels, as_strings
from manyclass_core.model.learned import scrambled
from manyclass_core.numerics.arrays import Array

_LEAST_CONFUSED = 5  # rows
# One class under two names is confused about as many times as the rarer name has rows.
_OF_CHANCE = 0.6


@dataclass(frozen=True)
class Conflict:
    """Identical inputs with different labels."""

    rows: list[int]  # count from 1
    labels: list[str]


@dataclass(frozen=True)
class Lookalike:
    """Two classes that look like one."""

    labels: list[str]
    confused: int  # rows of either that were taken for the other
    rows: int  # of both


def conflicts_in(labels: Labels, hashes: Array) -> list[Conflict]:
    """Most rows first. `hashes` are of the rows' features."""
    codes, sets = labels.codes, np.zeros(len(hashes), np.uint64)
    np.add.at(sets, codes.owners, scrambled(codes.values.astype(np.uint64) + np.uint64(1)))
    rows = np.flatnonzero(codes.lengths)
    rows = rows[np.argsort(hashes[rows], kind="stable")]
    differs = (np.diff(hashes[rows]) == 0) & (np.diff(sets[rows]) != 0)
    rows = rows[np.isin(hashes[rows], hashes[rows[1:][differs]])]
    edges = np.append(np.unique(hashes[rows], return_index=True)[1], len(rows))
    groups = sorted((rows[a:b] for a, b in pairwise(edges)), key=lambda own: (-len(own), own[0]))
    return [
        Conflict((own + 1).tolist(), _written(labels.names, np.unique(codes[own].values)))
        for own in groups
    ]


def lookalikes_in(names: Array, given: Array, predicted: Array) -> list[Lookalike]:
    """Most confused first. Both arrays hold positions among the names."""
    sizes, wrong = np.bincount(given, minlength=len(names)), given != predicted
    right = np.bincount(given[~wrong], minlength=len(names))
    low, high = np.sort([given[wrong], predicted[wrong]], axis=0).astype(np.int64)
    pairs, confused = np.unique(low << 32 | high, return_counts=True)
    low, high = np.divmod(pairs, 1 << 32)
    rows = sizes[low] + sizes[high]
    within = (confused + right[low] + right[high]) / rows
    rarer = np.minimum(sizes[low], sizes[high]) * within
    alike = (confused >= np.maximum(_LEAST_CONFUSED, _OF_CHANCE * rarer)) & (within >= 0.5)
    return [
        Lookalike(_written(names, np.array([low[i], high[i]])), int(confused[i]), int(rows[i]))
        for i in np.flatnonzero(alike)[np.argsort(-confused[alike], kind="stable")]
    ]


def _written(names: Array, codes: Array) -> list[str]:
    return list(as_strings(names[codes]))
