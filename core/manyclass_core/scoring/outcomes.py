"""How a model did on each labelled row, kept so that it can be told by row and by class.

It holds a few numbers a row, and the text of the wrong ones. Rows with no label are left out.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from manyclass_core.data.labels import UNKNOWN, as_strings
from manyclass_core.data.mixed import Mixed
from manyclass_core.data.ragged import Ragged, Strings
from manyclass_core.data.rows import Rows
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array
from manyclass_core.scoring.evaluation import MOST_LABELS, Evaluation
from manyclass_core.scoring.tables import Table


class Outcomes:
    """Read it only once all rows are added."""

    def __init__(self, model: Model, at: Sequence[int] = (1, 3, 5)) -> None:
        self.model, self.evaluation = model, Evaluation(model, at)
        self._blocks: defaultdict[str, list[Array]] = defaultdict(list)
        self._unseen: dict[str, int] = {}  # numbered on from the model's classes
        self._rows = 0

    def add(self, rows: Rows) -> None:
        ranking = self.evaluation.add(rows)
        assert rows.labels is not None
        truth, owners = ranking.truth, ranking.truth.owners
        found = ranking.positions[owners] == truth.values[:, None]
        right = np.bincount(owners[found[:, 0]], minlength=len(rows)) > 0
        within = found.argmax(axis=1) < np.minimum(truth.lengths, MOST_LABELS)[owners]
        labels, unseen = truth.values.astype(np.int64), truth.values == UNKNOWN
        names = as_strings(rows.labels.names[rows.labels.codes.values[unseen]])
        places = [self._unseen.setdefault(name, len(self._unseen)) for name in names]
        labels[unseen] = len(self.model.classes) + np.array(places, np.int64)
        texts = rows.features.text if isinstance(rows.features, Mixed) else rows.features
        kept = np.flatnonzero(truth.lengths)
        by_row = {
            "row": self._rows + 1 + np.arange(len(rows)),
            "predicted": ranking.positions[:, 0],
            "probability": ranking.probabilities[:, 0],
            "right": right,
            "label_count": truth.lengths,
            "weight": np.ones(len(rows)) if rows.weights is None else rows.weights.astype(float),
        }
        if rows.groups is not None:
            by_row["group"] = rows.groups
        by_row["id"] = _picked(rows.ids, np.ones(len(rows), bool))
        by_row["text"] = _picked(texts if isinstance(texts, Strings) else None, ~right)
        for name, values in by_row.items():
            self._blocks[name].append(values[kept])
        self._blocks["label"].append(labels)
        self._blocks["recalled"].append(found.any(axis=1) & within)
        self._rows += len(rows)

    def __getitem__(self, name: str) -> Array:
        """A value for each row; "label" and "recalled" have one for each label of each row."""
        if len(parts := self._blocks[name]) != 1:
            parts[:] = [np.concatenate(parts or [np.empty(0)])]
        return parts[0]

    @cached_property
    def truth(self) -> Ragged:
        return Ragged.from_lengths(self["label"], self["label_count"])

    def names(self, classes: Array) -> Array:
        return np.array([*map(str, self._names[classes].tolist())], object)

    def about(self, rows: Array) -> dict[str, Array]:
        """The columns that say which rows these are. Several labels are a JSON list."""
        truth = self.truth[rows]
        labels = self.names(truth.values)
        if (self["label_count"] > 1).any():
            lists = np.split(labels, truth.starts[1:])[:-1]
            labels = np.array([json.dumps([*own], ensure_ascii=False) for own in lists], object)
        ids = {"id": self["id"][rows]} if self["id"].any() else {}
        return {"row": self["row"][rows], **ids, "label": labels}

    def errors(self) -> Table:
        """The wrong rows, the most confident first."""
        wrong = self.wrong
        texts = {"text": self["text"][wrong]} if self.has_text else {}
        return self.about(wrong) | {
            "predicted": self.names(self["predicted"][wrong]),
            "probability": self["probability"][wrong],
            **texts,
        }

    @property
    def has_text(self) -> bool:
        inputs = self.model.inputs
        return "text" in (inputs.members if inputs else [self.model.kind])

    @cached_property
    def wrong(self) -> Array:
        rows = np.flatnonzero(~self["right"])
        return rows[np.argsort(-self["probability"][rows], kind="stable")]

    def per_class(self) -> Table:
        """Every class that has rows or was predicted, those with most rows missed first."""
        classes = np.union1d(self["label"], self["predicted"])
        true, given = (classes.searchsorted(self[name]) for name in ("label", "predicted"))
        weights, size = self["weight"], len(classes)
        rows = np.bincount(true, minlength=size)
        missed = np.bincount(true[~self["recalled"]], minlength=size)
        recall = _means(true, self["recalled"], weights[self.truth.owners], size)
        trained = np.append(self.model.counts, np.zeros(len(self._unseen)))[classes]
        table = {
            "label": self.names(classes),
            "training_rows": np.rint(trained).astype(np.int64),
            "rows": rows,
            "missed": missed,
            "recall": recall,
            "predicted_rows": np.bincount(given, minlength=size),
            "precision": _means(given, self["right"], weights, size),
        }
        order = np.lexsort((recall, -missed))
        return {name: values[order] for name, values in table.items()}

    def confusions(self) -> Table:
        """The pairs that occur among wrong rows, commonest first."""
        truth, predicted = self.truth[self.wrong], self["predicted"][self.wrong]
        pairs, rows = np.unique(truth.values << 32 | predicted[truth.owners], return_counts=True)
        order = np.argsort(-rows, kind="stable")
        labels, others = map(self.names, divmod(pairs[order], 1 << 32))
        return {"label": labels, "predicted": others, "rows": rows[order]}

    @cached_property
    def _names(self) -> Array:
        if not self._unseen:
            return self.model.classes
        return np.concatenate([self.model.classes, np.array([*self._unseen], object)], dtype=object)


def _picked(strings: Strings | None, chosen: Array) -> Array:
    picked = np.full(len(chosen), "", object)
    if strings is not None:
        picked[chosen] = strings[np.flatnonzero(chosen)].tolist()
    return picked


def _means(places: Array, values: Array, weights: Array, size: int) -> Array:
    """NaN over nothing."""
    with np.errstate(invalid="ignore"):
        means = np.bincount(places, weights * values, size) / np.bincount(places, weights, size)
    return means.astype(np.float32)
