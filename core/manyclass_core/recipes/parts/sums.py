"""Models of one part each, as one model; and that as its parts again."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from manyclass_core.model.encoders.base import Encoder
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.model.encoders.inputs import Inputs, PartName
from manyclass_core.model.encoders.nearest import Nearest
from manyclass_core.model.encoders.parts import Part, PartsEncoder
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.model import Model

# Of each part's dot products, of its bias, as "dense bias", and of "nearest".
type Weights = Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Terms:
    inputs: Inputs
    models: Mapping[PartName, Model]
    nearest: Nearest | None

    def summed(self, weights: Weights) -> Model:
        """All else is the last part's. Only a dense one has prototypes or a scatter."""
        parts, last = {}, [*self.models.values()][-1]
        matrix, bias = last.weights, 0 * last.bias
        for name, own in self.models.items():
            weight, bias_weight = weights[name], weights[f"{name} bias"]
            encoder = _with_term_times(own.encoder, weight)
            parts[name] = Part(encoder, weight, own.bias, bias_weight, own.enrolment)
            bias += bias_weight * own.bias
        if self.nearest or len(parts) > 1:  # A lone part keeps its weights, and their index.
            # A constant changes no probability, but would shift familiarity from fold to fold.
            bias -= np.average(bias, weights=last.counts)
            matrix = np.hstack([np.asarray(own.weights) for own in self.models.values()])
            matrix *= np.concatenate(
                [np.full(own.width, own.weight, "f4") for own in parts.values()]
            )
        nearest = self.nearest and replace(
            self.nearest, weight=np.array([weights["nearest"]], "f4")
        )
        return replace(
            last, encoder=PartsEncoder(self.inputs, parts, nearest), weights=matrix, bias=bias
        )


def weights_of(encoder: PartsEncoder) -> Weights:
    weights = {"nearest": float(encoder.nearest.weight[0])} if encoder.nearest else {}
    for name, own in encoder.parts.items():
        weights |= {name: own.weight, f"{name} bias": own.bias_weight}
    return weights


def part_of(model: Model, name: PartName) -> Model:
    assert isinstance(model.encoder, PartsEncoder)
    own, dense = model.encoder.parts[name], name == "dense"
    if len(model.encoder.parts) == 1 and not model.encoder.nearest:
        return replace(model, encoder=own.encoder)
    columns = slice(-own.width, None) if dense else slice(own.width)
    return replace(
        model,
        encoder=_with_term_times(own.encoder, 1 / own.weight),
        weights=np.asarray(model.weights)[:, columns] / np.float32(own.weight),
        bias=own.bias,
        enrolment=own.enrolment,
        prototypes=model.prototypes if dense else None,
        scatter=model.scatter if dense else None,
    )


def _with_term_times(encoder: Encoder, factor: float) -> SparseEncoder | DenseEncoder:
    if isinstance(encoder, DenseEncoder):
        return encoder
    assert isinstance(encoder, SparseEncoder)
    return replace(encoder, term=encoder.term and encoder.term.scaled(factor))
