"""A trained classifier, with all that users do with one."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from manyclass_core.data.objects import as_labels, as_rows
from manyclass_core.data.ragged import Ragged
from manyclass_core.data.rows import Features
from manyclass_core.errors import InputError
from manyclass_core.model import export, storage
from manyclass_core.model.acceptance import Acceptance
from manyclass_core.model.classifier import Classifier
from manyclass_core.model.familiarity import LEAST_ROWS, Familiarity
from manyclass_core.model.learned import hashes_of, recalled
from manyclass_core.model.quantised import QuantisedWeights
from manyclass_core.model.ranking import Ranking, rank
from manyclass_core.model.shortlist import all_logits
from manyclass_core.numerics.arrays import Array, Arrays


class Model(Classifier):
    """A model never changes: methods that alter it return a new one.

    `X` is anything that `train` takes from Python: an array, a sparse matrix, a data frame or a
    list of strings.
    """

    def __repr__(self) -> str:
        return f"<Model of {len(self.classes):,} classes, for {self.kind} rows>"

    def top_k(self, X: Any, k: int = 5, exact: bool = False) -> tuple[Array, Array]:
        """Each row's k likeliest labels and their probabilities, best first, both rows × k.

        A model that has an index uses it, unless `exact` asks for every class to be scored.
        """
        ranking = self.predict(X, k, exact)
        return ranking.labels, ranking.probabilities

    def predict(self, X: Any, k: int = 5, exact: bool = False) -> Ranking:
        """The top k `labels` and `probabilities`, with each row's `familiarity` and `rejected`.

        A model trained on several labels a row also gives `tags` and `tag_probabilities`, and
        one with a precision gives `accepted`.
        """
        return self.rank(as_rows(X, options=self.read_options()).features, k, exact=exact)

    def rank(
        self, features: Features, k: int = 5, truth: Ragged | None = None, exact: bool = False
    ) -> Ranking:
        """`predict` for rows already checked. `truth` holds each row's true class positions."""
        features = self.inputs.prepared(features) if self.inputs else features
        return rank(self, features, k, truth, exact)

    def explain(self, X: Any, exact: bool = False) -> list[dict[str, Any]]:
        """For each row, the `shares` of its inputs in the top class's `margin` over the second."""
        from manyclass_core.model.explaining.margins import explain

        features = as_rows(X, options=self.read_options()).features
        features = self.inputs.prepared(features) if self.inputs else features
        return [*explain(self, features, self.rank(features, 2, exact=exact).positions)]

    def logits(self, features: Features) -> Array:
        """rows × classes, so only for as many rows as that leaves room for."""
        return all_logits(self.encoder.encode(features), np.asarray(self.weights), self.bias)

    def add_classes(
        self, X: Any = None, y: Any = None, weights: Any = None, classes: Any = None
    ) -> Model:
        """This model with the classes in `y` too, each enrolled from its rows with no training.

        `classes` describes some, as for `train`. Those need no rows.
        """
        from manyclass_core.updating.classes import add_classes

        rows = None if X is None else as_rows(X, y, weights, options=self.read_options())
        return add_classes(self, rows, classes)

    def remove_classes(self, labels: Iterable[int | str] | int | str) -> Model:
        """This model without those classes. The others keep their order of likelihood."""
        from manyclass_core.updating.classes import remove_classes

        names = [labels] if isinstance(labels, str) or not isinstance(labels, Iterable) else labels
        return remove_classes(self, as_labels(list(names)).names)

    def rename_classes(self, names: Any) -> Model:
        """This model with some classes renamed, and merged where they end with one name.

        `names` maps old names to new, or is a data frame or a file with `old` and `new`.
        """
        from manyclass_core.updating.renaming import rename_classes

        return rename_classes(self, names)

    def familiar_with(self, X: Any, y: Any = None) -> Self:
        """This model, with familiarity measured against labelled rows that it did not train on."""
        rows = as_rows(X, y, options=self.read_options())
        if rows.labels is None:
            raise InputError("the known rows need labels")
        evidence = self.rank(rows.features, 5, rows.labels.coded_as(self.classes)).evidence
        if (familiarity := Familiarity.fit(evidence)) is None:
            raise InputError(f"{LEAST_ROWS} rows of known classes are needed, not {len(evidence)}")
        return replace(self, familiarity=familiarity)

    def rejecting(self, rate: float | None) -> Self:
        """This model, set to turn away the least familiar `rate` of known rows."""
        if rate is not None and not 0 <= rate < 1:
            raise InputError(f"the reject rate must be at least 0 and below 1, not {rate}")
        if rate and self.familiarity is None:
            raise InputError(
                "the model had too few validation rows to set a reject rate by; "
                "give it some with `manyclass reject MODEL RATE --known DATA`"
            )
        return replace(self, reject=rate or None)

    def measured_on(self, X: Any, y: Any = None) -> Self:
        """This model, with its precision measured on labelled rows like those that it will meet.

        Rows of classes that it lacks count as wrong. Rows that it trained on are left out.
        """
        rows = as_rows(X, y, options=self.read_options())
        if rows.labels is None:
            raise InputError("the known rows need labels")
        used = rows.labels.codes.lengths > 0
        if self.learned is not None:
            used &= recalled(hashes_of(rows.features), self.learned).lengths == 0
        truth, ranking = rows.labels.coded_as(self.classes), self.rank(rows.features, 1)
        right = np.zeros(len(rows), np.bool_)
        right[truth.owners[ranking.positions[truth.owners, 0] == truth.values]] = True
        weights = used * (1.0 if rows.weights is None else rows.weights)
        if (acceptance := Acceptance.fit(ranking.sureness, right, weights)) is None:
            raise InputError(
                f"{LEAST_ROWS} labelled rows that the model did not train on are needed, "
                f"not {np.count_nonzero(weights)}"
            )
        return replace(self, acceptance=acceptance)

    def accepting(self, precision: float | None) -> Self:
        """This model, set to mark rows as `accepted` so that this share of those are right."""
        if precision is not None and not 0 <= precision < 1:
            raise InputError(f"the precision must be at least 0 and below 1, not {precision}")
        if precision and self.acceptance is None:
            raise InputError(
                "the model's precision has not been measured on held-out rows; "
                "give it some with `manyclass accept MODEL PRECISION --known DATA`"
            )
        return replace(self, precision=float(precision) if precision else None)

    def without_index(self) -> Self:
        """This model, set to score every class always."""
        if not isinstance(self.weights, QuantisedWeights):
            return self
        return replace(self, weights=self.weights.indexed(None))

    def save(self, path: str | PathLike[str], int8: bool = False) -> None:
        """Write one safetensors file, whole or not at all. `int8` rounds the class weights."""
        storage.save(self, Path(path), int8)

    @classmethod
    def load(cls, path: str | PathLike[str], mapped: bool = False) -> Self:
        """Read a model file, and check it against its checksum.

        Processes share the memory of a `mapped` file, but nothing may then write into it.
        """
        return cls(**storage.load(Path(path), mapped))

    def to_linear(self) -> tuple[Array, Array]:
        """W (classes × features) and bias such that logits = X @ W.T + bias, within `bounds`."""
        return export.to_linear(self)

    @property
    def bounds(self) -> Array:
        """The least and the most that each dense feature counts as: `X.clip(*bounds)`."""
        return export.bounds_of(self)

    def save_onnx(self, path: str | PathLike[str], k: int = 5) -> None:
        """Write an ONNX graph from dense `features` to the top k `labels` and `probabilities`."""
        export.save_onnx(self, Path(path), k)

    def to_arrays(self) -> Arrays:
        return storage.to_arrays(self)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(**storage.from_arrays(arrays))
