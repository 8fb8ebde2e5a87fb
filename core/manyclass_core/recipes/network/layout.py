"""What a worker says of its network, and how the network's arrays are named.

The head is "weights", "bias", "counts" and perhaps "projection". Every other parameter and buffer
is "network.NAME". All are float32 with at least one axis.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from manyclass_core.engine.update import Shape
from manyclass_core.errors import InputError
from manyclass_core.limits import check_size
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array, Arrays, prefixed, under

MAX_VALUES = 1 << 33


@dataclass(frozen=True)
class Description:
    shapes: dict[str, Shape]
    buffers: list[str]  # the arrays that are not parameters
    rows: int
    batch: int
    step_size: float  # the optimiser's largest
    passes: float
    proximal: float  # 1/γ

    def __post_init__(self) -> None:
        for name in ("passes", "step_size"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"{name} must be above 0, not {getattr(self, name)}")
        if not 0 <= self.proximal < math.inf:
            raise InputError(f"proximal must be 0 or more, not {self.proximal}")
        check_size(self.classes, self.width)
        if self.values > MAX_VALUES:
            raise InputError(f"the network has {self.values:,} values; the limit is {MAX_VALUES:,}")

    @property
    def classes(self) -> int:
        return self.shapes["weights"][0]

    @property
    def width(self) -> int:
        """Of the features that the head takes."""
        return self.shapes.get("projection", self.shapes["weights"])[1]

    @property
    def values(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def difference(self, other: Self) -> str | None:
        """In what every worker of a run must agree on."""
        for name in ("passes", "step_size", "proximal"):
            if (own := getattr(self, name)) != (others := getattr(other, name)):
                return f"{name}: {own:g} against {others:g}"
        return difference_in_shapes(self.shapes, other.shapes)

    def to_array(self) -> Array:
        return np.frombuffer(json.dumps(asdict(self)).encode(), np.uint8)

    @classmethod
    def from_array(cls, array: Array) -> Self:
        values = json.loads(array.tobytes())
        shapes = {name: tuple(shape) for name, shape in values.pop("shapes").items()}
        return cls(shapes, **values)


def difference_in_shapes(own: Mapping[str, Shape], others: Mapping[str, Shape]) -> str | None:
    for name in (*own, *others):
        if own.get(name) != others.get(name):
            return f"{name}: shape {own.get(name)} against {others.get(name)}"
    return None


def model_of(arrays: Mapping[str, Array], classes: Array | None = None) -> Model:
    """The head as a model over the network's features, with the rest of the network beside it."""
    count, width = arrays["weights"].shape
    projection = arrays.get("projection")
    basis = np.eye(width, dtype=np.float32) if projection is None else projection.T.copy()
    return Model(
        classes=np.arange(count) if classes is None else classes,
        encoder=DenseEncoder(np.zeros(len(basis)), basis),
        weights=arrays["weights"],
        bias=arrays["bias"],
        counts=arrays["counts"],
        network=under("network", arrays),
    )


def arrays_of(model: Model) -> Arrays:
    """The inverse of `model_of`."""
    if model.enrolment or not isinstance(model.encoder, DenseEncoder):
        raise InputError("the model was not trained as part of a network")
    arrays = {"weights": model.weights[:], "bias": model.bias, "counts": model.counts}
    if (basis := model.encoder.basis).shape[1] < len(basis):
        arrays["projection"] = basis.T
    return arrays | prefixed("network", model.network)
