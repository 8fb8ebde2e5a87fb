"""Finds the labels that are likeliest to be wrong.

Each row is scored by a model that trained on neither it nor its copies. A label is taken to be
either a draw from that model's softmax or, at some rate, one that has nothing to do with the row.
A row's score is the chance of the second. Wrong labels also blunt the model, so a sharpening of the
softmax is fitted together with the rate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from manyclass_core.data.labels import UNKNOWN, Labels, positions
from manyclass_core.data.ragged import Ragged, Strings
from manyclass_core.data.rows import Rows
from manyclass_core.errors import InputError
from manyclass_core.model.learned import hashes_of
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array, blocks
from manyclass_core.numerics.logistic import log_sum_exp
from manyclass_core.scoring.overlaps import Conflict, Lookalike, conflicts_in, lookalikes_in

# Each costs a training run. With fewer, a model lacks so many rows that it doubts good labels.
FOLDS = 4
_DEPTH = 10
_BLOCK = 8192
_MOST_FITTED = 20_000  # labels, which settle two parameters well enough
_SHARPENINGS = np.geomspace(1, 3, 12)


@dataclass(frozen=True, eq=False)
class Audit:
    """The labelled rows, likeliest mistake first. Of a row's labels, the most doubtful is given."""

    row: Array  # counts from 1
    label: Array
    suggested: Array  # the likeliest class, which may be the label
    score: Array  # the chance that the label is wrong; NaN if no other row could tell
    conflicts: list[Conflict]
    lookalikes: list[Lookalike]
    ids: Strings | None = None

    @property
    def probably_wrong(self) -> int:
        """So many rows from the top."""
        return int(np.count_nonzero(self.score > 0.5))

    @classmethod
    def of(cls, rows: Rows, count: int, train: Callable[[Rows], Model], seed: int = 0) -> Self:
        """Of the first `count` rows. Any others only ever train."""
        if (labels := rows.labels) is None or not labels.codes[:count].values.size:
            raise InputError("there are no labelled rows to audit")
        hashes = np.concatenate([hashes_of(rows.features[at]) for at in blocks(len(rows), _BLOCK)])
        folds = _folds(labels, hashes if rows.groups is None else rows.groups, count, seed)
        given, owners = labels.codes[:count].values, labels.codes[:count].owners
        # For each label of each row. Logits are given as log-probabilities; the rest's comes last.
        own, best = np.full(len(given), -np.inf), given.copy()
        rivals = np.full((len(given), _DEPTH + 1), -np.inf, np.float32)
        for fold in np.unique(folds[folds >= 0]):
            model, held = train(rows[np.flatnonzero(folds != fold)]), np.flatnonzero(folds == fold)
            codes = positions(labels.names, model.classes)
            back = positions(model.classes, labels.names)
            for chosen in (held[block] for block in blocks(len(held), _BLOCK)):
                lists = labels.codes[chosen]
                at = (labels.codes.starts[chosen] - lists.starts[:-1])[lists.owners]
                at += np.arange(len(at))
                truth = Ragged(codes[lists.values], lists.starts)
                own[at], rivals[at], found = _judged(model, rows[chosen], truth)
                best[at] = np.where(found == UNKNOWN, given[at], back[found])
        if not (judged := np.isfinite(own)).any():
            raise InputError("no two different rows share a class, so no label can be checked")
        odds = np.full(len(given), np.nan)
        prior = np.log(np.bincount(given)[given[judged]] / len(given))
        odds[judged] = _log_odds_wrong(own[judged], rivals[judged], prior)
        # A label that is the model's own choice is never called probably wrong.
        odds = np.where(best == given, np.minimum(odds, 0), odds)
        order = np.argsort(-odds, kind="stable")
        order = order[np.sort(np.unique(owners[order], return_index=True)[1])]
        return cls(
            owners[order] + 1,
            labels.names[given[order]],
            labels.names[best[order]],
            (1 + np.tanh(odds[order] / 2)) / 2,
            conflicts_in(labels[:count], hashes[:count]),
            lookalikes_in(labels.names, given[judged], best[judged]),
        )


def _folds(labels: Labels, keys: Array, count: int, seed: int) -> Array:
    """Each row's fold, or -1 if it always trains.

    Rows of one key stay together, and a class's keys are dealt round the folds. A key that is
    alone in its classes can only be learned from.
    """
    owners, classes = labels.codes.owners, labels.codes.values.astype(np.int64)
    distinct, units = np.unique(keys, return_inverse=True)
    units = np.random.default_rng(seed).permutation(len(distinct))[units]
    class_of, unit_of = np.divmod(np.unique(classes << 32 | units[owners]), 1 << 32)
    sizes = np.bincount(class_of)[class_of]
    # A key goes by the smallest class that can spare it.
    order = np.argsort(sizes, kind="stable")[np.count_nonzero(sizes == 1) :]
    dealt = order[np.sort(np.unique(unit_of[order], return_index=True)[1])]
    folds = np.full(len(distinct), -1)
    folds[unit_of[dealt]] = np.arange(len(dealt)) % FOLDS
    each: Array = folds[units]
    each[count:] = -1
    return each


def _judged(model: Model, rows: Rows, truth: Ragged) -> tuple[Array, Array, Array]:
    """For each label: its log-probability, those of its row's rivals, and any that beats it."""
    ranking, owners = model.rank(rows.features, _DEPTH, truth), truth.owners
    listed = (ranking.logits - ranking.log_total[:, None]).astype(np.float32)
    entries, places = np.nonzero(ranking.positions[owners] == truth.values[:, None])
    listed[owners[entries], places] = -np.inf
    rivals = np.full((len(listed), _DEPTH + 1), -np.inf, np.float32)
    rivals[:, : listed.shape[1]], rivals[:, -1] = listed, ranking.rest - ranking.log_total
    own, rival = ranking.true_log_probabilities, listed.argmax(axis=1)[owners]
    beaten = (listed[owners, rival] > own) & (truth.values != UNKNOWN)
    return own, rivals[owners], np.where(beaten, ranking.positions[owners, rival], UNKNOWN)


def _log_odds_wrong(own: Array, rivals: Array, prior: Array) -> Array:
    """`prior` is the log of each label's share of all labels."""

    def sharpened(power: float, at: slice) -> Array:
        listed, rest = rivals[at, :-1], rivals[at, -1]
        # No class among the rest is likelier than the last one listed.
        each = np.minimum(np.where(np.isfinite(listed), listed, 0).min(axis=1), rest)
        rest = rest + (power - 1) * np.nan_to_num(each, neginf=0)
        total = log_sum_exp(np.column_stack([power * own[at], power * listed, rest]))
        logs: Array = power * own[at] - total
        return logs

    sample, fits = slice(None, None, 1 + len(own) // _MOST_FITTED), []
    for power in _SHARPENINGS:
        right, wrong, rate = np.exp(sharpened(power, sample)), np.exp(prior[sample]), 0.1
        for _ in range(50):  # Expectation-maximisation, with half a row's worth of either kind.
            both = (1 - rate) * right + rate * wrong
            rate = (np.sum(rate * wrong / both) + 0.5) / (len(both) + 1)
        fits.append((np.log(both).sum(), power, rate))
    _, power, rate = max(fits)
    logs = np.concatenate([sharpened(power, at) for at in blocks(len(own), _BLOCK)])
    odds: Array = np.log(rate / (1 - rate)) + prior - logs
    return odds
