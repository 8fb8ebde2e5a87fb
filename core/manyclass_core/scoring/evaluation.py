"""How well a model does on labelled rows, summed block by block.

A row is right at k when any of its labels is among the top k. A row with no label that the model
knows is "unseen": it counts as wrong, in calibration too, and is left out of every score that needs
its class.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from manyclass_core.data.labels import UNKNOWN, as_strings
from manyclass_core.data.rows import Rows
from manyclass_core.errors import InputError
from manyclass_core.model.model import Model
from manyclass_core.model.ranking import Ranking
from manyclass_core.numerics.arrays import Array
from manyclass_core.scoring.tag_scores import TagScores, mean

CALIBRATION_BINS = 15
CONFUSED_PAIRS = 10
MOST_LABELS = 64  # Ranking deeper for a row with more would cost every row of its block.
_FREQUENCY_EDGES = (0, 2, 10, 100, 1000, None)


class Evaluation:
    def __init__(self, model: Model, at: Sequence[int] = (1, 3, 5)) -> None:
        if min(at, default=1) < 1:
            raise InputError(f"scores are at a rank of 1 or more, not {min(at)}")
        self._model, self._at = model, sorted(set(at))
        self.depth = max(5, *at, model.tagger.most if model.tagger else 0)
        self._tags = TagScores(model, self._at)
        self._counts: Counter[str] = Counter()
        self._sums: defaultdict[Any, Any] = defaultdict(float)  # weighted
        self._class_rows, self._class_weight, self._class_right = np.zeros((3, len(model.classes)))
        self._overconfidence = np.zeros(CALIBRATION_BINS)
        self._mistakes: list[Array] = []  # true class << 32 | predicted class

    def add(self, rows: Rows) -> Ranking:
        if rows.labels is None:
            raise InputError("the rows have no labels to evaluate against")
        labelled = rows.labels.codes.lengths > 0
        truth = rows.labels.coded_as(self._model.classes)
        depth = max(self.depth, min(truth.lengths.max(initial=0), MOST_LABELS))
        ranking = self._model.rank(rows.features, int(depth), truth)
        weights = labelled * (1.0 if rows.weights is None else rows.weights.astype(np.float64))
        owners, seen = truth.owners, truth.values != UNKNOWN
        known_labels = np.bincount(owners[seen], minlength=len(rows))
        known = known_labels > 0
        unseen = labelled & ~known

        entries, places = np.nonzero(ranking.positions[owners] == truth.values[:, None])
        hits = {
            k: np.bincount(owners[entries[places < k]], minlength=len(rows))
            for k in {1, 5, *self._at}
        }
        right = hits[1] > 0
        self._count(rows=labelled, unlabelled=~labelled, unseen=unseen)
        if self._model.reject is not None:
            self._count(caught=ranking.rejected & unseen, turned_away=ranking.rejected & known)
        sums = self._sums
        sums["rows"] += weights.sum()
        if self._model.precision is not None:
            sums["accepted"] += weights @ ranking.accepted
            sums["accepted", "right"] += weights @ (ranking.accepted & right)
        sums["loss"] -= weights[owners[seen]] @ ranking.true_log_probabilities[seen]
        for k, found in hits.items():
            sums["top", k] += weights @ (found > 0)
            sums["precision", k] += weights @ found / k
            sums["recall", k] += weights @ (found / np.maximum(truth.lengths, 1))
        # A softmax shares its probability out among a row's labels.
        deserved = right / np.maximum(known_labels, 1)
        self._add_calibration(ranking.probabilities[:, 0], deserved, weights)
        ranks = np.full(len(owners), np.inf)
        ranks[entries] = places
        self._tags.add(ranking, rows.labels, ranks, weights)
        recalled = ranks < np.minimum(truth.lengths, MOST_LABELS)[owners]
        self._add_classes(ranking, right, recalled, weights)
        return ranking

    def scores(self) -> dict[str, Any]:
        """Plain JSON values. A mean over nothing is None."""
        counts, sums = self._counts, self._sums
        if not counts["rows"]:
            raise InputError("there are no labelled rows")
        met = self._class_weight > 0
        accuracies = self._class_right[met] / self._class_weight[met]
        scores = {
            "rows": counts["rows"],
            "top1": mean(sums["top", 1], sums["rows"]),
            "top5": mean(sums["top", 5], sums["rows"]),
            "log_loss": mean(sums["loss"], self._class_weight.sum()),
            "unseen_labels": counts["unseen"],
            "unlabelled_rows": counts["unlabelled"],
            **{
                f"{name}_at": {str(k): mean(sums[name, k], sums["rows"]) for k in self._at}
                for name in ("precision", "recall")
            },
            **self._tags.scores(),
            "macro_accuracy": mean(accuracies.sum(), len(accuracies)),
            "calibration_error": mean(np.abs(self._overconfidence).sum(), sums["rows"]),
            "by_frequency": self._by_frequency(),
            "most_confused": self._most_confused(),
        }
        if self._model.reject is not None:
            scores["rejection"] = {
                "rate": self._model.reject,
                "unseen_rows": counts["unseen"],
                "unseen_caught": counts["caught"],
                "known_rows": counts["rows"] - counts["unseen"],
                "known_turned_away": counts["turned_away"],
            }
        if self._model.precision is not None:
            scores["acceptance"] = {
                "coverage": mean(sums["accepted"], sums["rows"]),
                "precision": mean(sums["accepted", "right"], sums["accepted"]),
            }
        return scores

    def _count(self, **flags: Array) -> None:
        self._counts.update({name: int(flag.sum()) for name, flag in flags.items()})

    def _add_calibration(self, confidence: Array, deserved: Array, weights: Array) -> None:
        bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(np.intp)
        self._overconfidence += np.bincount(
            bins, weights * (confidence - deserved), CALIBRATION_BINS
        )

    def _add_classes(self, ranking: Ranking, right: Array, recalled: Array, weights: Array) -> None:
        """A row of n labels counts once for each, which is `recalled` if it is in the top n."""
        seen = ranking.truth.values != UNKNOWN
        owners, classes = ranking.truth.owners[seen], ranking.truth.values[seen].astype(np.int64)
        np.add.at(self._class_rows, classes, 1.0)
        np.add.at(self._class_weight, classes, weights[owners])
        np.add.at(self._class_right, classes, weights[owners] * recalled[seen])
        self._mistakes.append((classes << 32 | ranking.positions[owners, 0])[~right[owners]])

    def _by_frequency(self) -> list[dict[str, Any]]:
        trained = np.rint(self._model.counts)
        bands = []
        for least, beyond in pairwise(_FREQUENCY_EDGES):
            band = (self._class_rows > 0) & (trained >= least) & (trained < (beyond or np.inf))
            if band.any():
                bands.append(
                    {
                        "min_training_rows": least,
                        "max_training_rows": beyond and beyond - 1,
                        "classes": int(band.sum()),
                        "rows": int(self._class_rows[band].sum()),
                        "top1": mean(self._class_right[band].sum(), self._class_weight[band].sum()),
                    }
                )
        return bands

    def _most_confused(self) -> list[dict[str, Any]]:
        pairs, rows = np.unique(np.concatenate(self._mistakes), return_counts=True)
        worst = np.argsort(-rows, kind="stable")[:CONFUSED_PAIRS]
        true, predicted = (
            as_strings(self._model.classes[c]) for c in divmod(pairs[worst], 1 << 32)
        )
        return [
            {"label": label, "predicted": other, "rows": int(count)}
            for label, other, count in zip(true, predicted, rows[worst], strict=True)
        ]
