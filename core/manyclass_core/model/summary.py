"""The facts about a model that `inspect` and `serve` show."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from manyclass_core.data.labels import as_strings
from manyclass_core.data.rows import Kind
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.model.index.sketches import Agreement
from manyclass_core.model.model import Model
from manyclass_core.model.quantised import QuantisedWeights

_COMMONEST = 5


@dataclass(frozen=True)
class Summary:
    kind: Kind
    features: int | None  # the width of dense rows
    columns: list[str]
    reading: dict[str, Any]
    encoder: str | None  # a pretrained one
    encoded_width: int
    classes: int
    training_rows: int  # a row counts once for each of its labels
    rows_a_class: dict[str, int]
    commonest: dict[str, int]
    can_reject: bool
    reject: float | None
    precision: float | None
    coverage: float | None  # the share of rows accepted at it, if that has been measured
    memory_bytes: int
    weight_bits: int
    index: Agreement | None

    @classmethod
    def of(cls, model: Model) -> Self:
        encoder, counts = model.encoder, np.rint(model.counts).astype(np.int64)
        order = np.argsort(-counts, kind="stable")
        most, median, least = counts[order[[0, len(order) // 2, -1]]].tolist()
        commonest, weights = order[:_COMMONEST], model.weights
        names = as_strings(model.classes[commonest])
        curve, precision = model.acceptance, model.precision
        return cls(
            kind=model.kind,
            features=len(encoder.centre) if isinstance(encoder, DenseEncoder) else None,
            columns=list(model.columns),
            reading=dict(model.reading),
            encoder=str(own) if (own := model.inputs and model.inputs.pretrained) else None,
            encoded_width=weights.shape[1],
            classes=len(counts),
            training_rows=int(counts.sum()),
            rows_a_class={"least": least, "median": median, "most": most},
            commonest=dict(zip(names, counts[commonest].tolist(), strict=True)),
            can_reject=model.familiarity is not None,
            reject=model.reject,
            precision=precision,
            coverage=curve.at(precision)[1] if curve and precision else None,
            memory_bytes=sum(array.nbytes for array in model.to_arrays().values()),
            weight_bits=weights.bits if isinstance(weights, QuantisedWeights) else 32,
            index=model.searcher.index.agreement if model.searcher else None,
        )
