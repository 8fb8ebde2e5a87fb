"""The objective of every linear recipe: cross-entropy under a softmax over sampled classes.

    v        batch × width       the encoded rows
    W, b     classes × width     the weights and the bias
    z        batch × candidates  v W[candidates]ᵀ + b[candidates]
    loss     Σ_i weight_i (log Σ_j exp(z_ij) / q_ij − z_iy)

Here y is row i's label, and q_ij the chance that class j is a candidate, or 1 if it is y. With
every class a candidate that is the full softmax. Everything is float32 and row-major. The loss and
its gradient at z come from one pass; what to do with them is the solver's business.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from manyclass_core.model.shortlist import Weights
from manyclass_core.numerics.arrays import Array
from manyclass_core.numerics.exponential import exp, maximum
from manyclass_core.numerics.jit import kernel


@dataclass(frozen=True, eq=False)
class Candidates:
    classes: Array  # increasing, int64
    targets: Array  # each row's label, as a position in `classes`
    log_chances: Array  # of each class being a candidate


class ClassSampler:
    """Picks a batch's own labels, plus `draws` classes in proportion to √count.

    `counts` are the whole run's and `own_counts` those of the rows that batches come from.
    With `draws` at or above the number of classes, every class is a candidate, except that one
    with no rows never is: it could only be pushed down, and so forgotten.
    """

    def __init__(self, counts: Array, own_counts: Array, draws: int, batch: int) -> None:
        self._present = np.flatnonzero(counts)
        drawn = _inclusion(np.sqrt(counts[self._present], dtype=np.float64), draws)
        self.log_chances = np.zeros(len(counts), np.float32)
        shares = own_counts[self._present] / max(own_counts.sum(), 1)
        self.log_chances[self._present] = _log_chances(drawn, shares, batch)
        self._edges = np.cumsum(drawn)[:-1]
        self._strata = np.arange(min(draws, len(drawn)))

    def candidates(self, labels: Array, random: np.random.Generator) -> Candidates:
        # Evenly spaced draws hit each class with exactly its chance, and never twice.
        drawn = self._present[self._edges.searchsorted(self._strata + random.random(), "right")]
        classes, places = np.unique(np.concatenate([labels, drawn]), return_inverse=True)
        return Candidates(classes, places[: len(labels)], self.log_chances[classes])


@dataclass(frozen=True, eq=False)
class Pool:
    """Negatives for one round, drawn from many classes in proportion to √count."""

    members: Array  # in order, and a large class several times
    total: float  # Σ √count

    @classmethod
    def drawn(cls, counts: Array, size: int, random: np.random.Generator) -> Self:
        edges = np.cumsum(np.sqrt(counts), dtype=np.float64)
        places = (np.arange(size) + random.random()) * (edges[-1] / size)
        return cls(edges[:-1].searchsorted(places, "right").astype(np.int32), float(edges[-1]))


class PoolSampler(ClassSampler):
    """Over some of the classes, the pool's among them, which `counts` and `pool` number anew."""

    def __init__(self, pool: Pool, counts: Array, shares: Array, draws: int, batch: int) -> None:
        drawn = np.minimum(draws * np.sqrt(counts, dtype=np.float64) / pool.total, 1)
        self.log_chances = _log_chances(drawn, shares, batch).astype(np.float32)
        self._present, self._strata = pool.members, np.arange(draws)
        self._edges = np.arange(1, len(pool.members)) * (draws / len(pool.members))


def _log_chances(drawn: Array, shares: Array, batch: int) -> Array:
    """Of being drawn, or else in a batch from examples of which each class has this share."""
    logs: Array = np.log1p(-(1 - drawn) * (1 - shares) ** batch)
    return logs


def _inclusion(mass: Array, draws: int) -> Array:
    """Chances in proportion to `mass` as far as the cap of 1 allows, summing to `draws`."""
    if draws >= len(mass):
        return np.ones(len(mass))
    largest = -np.sort(np.partition(-mass, draws)[:draws])
    rates = (draws - np.arange(draws)) / (mass.sum() - np.cumsum(largest) + largest)
    chances: Array = np.minimum(1, mass * rates.max())
    return chances


@kernel
def softmax_gradient(
    logits: Array, bias: Array, log_chances: Array, targets: Array, weights: Array
) -> float:
    """Overwrite the logits with weight × (softmax − one-hot); return the weighted loss's sum.

    Every class but a row's own label stands in for those left out, by 1 / its chance.
    """
    loss = 0.0
    for i in range(len(logits)):
        row, target = logits[i], targets[i]
        for j in range(len(row)):
            row[j] += bias[j] - log_chances[j]
        row[target] += log_chances[target]
        own, top, mass = row[target], maximum(row), np.float32(0)
        for j in range(len(row)):
            row[j] = exp(row[j] - top)
            mass += row[j]
        scale = weights[i] / mass
        for j in range(len(row)):
            row[j] *= scale
        row[target] -= weights[i]
        loss += weights[i] * (np.log(mass) + top - own)
    return loss


def logit_gradient(
    vectors: Array, row_weights: Array, candidates: Candidates, weights: Weights, bias: Array
) -> tuple[float, Array]:
    """The loss, and its gradient at z."""
    classes = candidates.classes
    logits = vectors @ weights[classes].T
    arguments = bias[classes], candidates.log_chances, candidates.targets, row_weights
    return softmax_gradient(logits, *arguments), logits
