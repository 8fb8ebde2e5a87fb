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
from manyclass_core.numerics.arrays import Array

# Of each part, of "nearest", and of any `size_terms`, with the "least size" that those have met.
type Weights = Mapping[str, float]


def size_terms(sizes: Array, least: float = 1) -> dict[str, Array]:
    """Every part favours large classes, which must count only once; the logarithm sees to that.

    The smallest classes need the opposite, since their few rows match so cleanly.
    """
    sizes = np.maximum(sizes, least, dtype=np.float32)
    return {"log size": np.log(sizes), "inverse size": 1 / sizes}


@dataclass(frozen=True, eq=False)
class Terms:
    inputs: Inputs
    models: Mapping[PartName, Model]
    nearest: Nearest | None
    presumed: Array  # sizes, of the classes that came with only a description

    @property
    def last(self) -> Model:
        return [*self.models.values()][-1]

    @property
    def sizes(self) -> Array:
        sizes: Array = np.maximum(self.last.counts, self.presumed)
        return sizes

    def summed(self, weights: Weights, held_out: Array | int = 0) -> Model:
        """All else is the last part's. Only a dense one has prototypes or a scatter."""
        parts, last = {}, self.last
        # A description is meant as a class like any other, though no validation row can say so.
        counts = last.counts.clip(1)
        matrix, bias = last.weights, np.log(np.maximum(self.presumed / counts, 1)) / counts
        if size_weights := {name: own for name, own in weights.items() if name.endswith(" size")}:
            for name, term in size_terms(self.sizes - held_out, weights["least size"]).items():
                bias += weights[name] * term
        for name, own in self.models.items():
            encoder = _with_term_times(own.encoder, weights[name])
            parts[name] = Part(encoder, weights[name], own.bias, own.enrolment)
            bias += weights[name] * own.bias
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
        whole = PartsEncoder(self.inputs, parts, nearest, size_weights, self.presumed)
        return replace(last, encoder=whole, weights=matrix, bias=bias)


def weights_of(encoder: PartsEncoder) -> Weights:
    weights = {"nearest": float(encoder.nearest.weight[0])} if encoder.nearest else {}
    return (
        weights | encoder.size_weights | {name: own.weight for name, own in encoder.parts.items()}
    )


def part_of(model: Model, name: PartName) -> Model:
    assert isinstance(model.encoder, PartsEncoder)
    own, dense = model.encoder.parts[name], name == "dense"
    if len(model.encoder.parts) == 1 and not model.encoder.nearest:
        return replace(model, encoder=own.encoder, bias=own.bias)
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
