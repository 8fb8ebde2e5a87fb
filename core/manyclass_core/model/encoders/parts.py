"""The encoder of a model that is a sum of parts: their vectors, side by side."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import ClassVar, Self

import numpy as np

from manyclass_core.data.labels import UNKNOWN
from manyclass_core.data.rows import Features, Kind
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.model.encoders.inputs import Inputs, PartName
from manyclass_core.model.encoders.nearest import Nearest, WithNearest, directions
from manyclass_core.model.encoders.numeric import Numeric
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.enrolment import Enrolment, enrolment_from_json, enrolment_to_json
from manyclass_core.model.pretrained.encoder import Pretrained
from manyclass_core.numerics.arrays import Array, Arrays, prefixed, under


@dataclass(frozen=True, eq=False)
class Part:
    """The model's class weights, and a sparse term, hold `weight` already. `bias` does not."""

    encoder: SparseEncoder | DenseEncoder
    weight: float
    bias: Array
    enrolment: Enrolment | None

    @property
    def width(self) -> int:
        own = self.encoder
        return int((own.basis if isinstance(own, DenseEncoder) else own.table).shape[1])

    def encode(self, features: Features) -> Encoded:
        """To the same bits in any batch, as an index needs."""
        own = self.encoder
        return own.encode_each(features) if isinstance(own, DenseEncoder) else own.encode(features)


@dataclass(frozen=True, eq=False)
class PartsEncoder:
    name: ClassVar[str] = "parts"

    inputs: Inputs
    parts: dict[PartName, Part]
    nearest: Nearest | None
    size_weights: dict[str, float]  # of the terms that a class's number of rows adds to its bias
    presumed: Array  # the size of each class that came with only a description, and otherwise 0

    @property
    def kind(self) -> Kind:
        return self.inputs.kind

    def encode(self, features: Features) -> Encoded:
        rows = self.inputs.prepared(features)
        each = [own.encode(self.inputs.of(name, rows)) for name, own in self.parts.items()]
        extra, centre = each[0].extra_logits, self.inputs.numeric.encoded
        if self.nearest and rows.encoded is not None and centre is not None:
            extra = WithNearest(extra, self.nearest.logits(directions(rows.encoded, centre)))
        return Encoded(np.hstack([own.vectors for own in each]), extra)

    def for_classes(self, sources: Array) -> Self:
        parts = {
            name: replace(
                own,
                encoder=own.encoder.for_classes(sources),
                bias=np.where(sources == UNKNOWN, np.float32(0), own.bias[sources]),
            )
            for name, own in self.parts.items()
        }
        nearest = self.nearest and self.nearest.for_classes(sources)
        presumed = np.where(sources == UNKNOWN, np.float32(0), self.presumed[sources])
        return replace(self, parts=parts, nearest=nearest, presumed=presumed)

    def check(self, classes: int, width: int) -> None:
        for own in self.parts.values():
            own.encoder.check(classes, own.width)
        if sum(own.width for own in self.parts.values()) != width:
            raise ValueError(f"its parts are not {width} wide together")
        if self.presumed.shape != (classes,):
            raise ValueError("its presumed sizes do not fit its classes")
        if self.nearest and len(self.nearest.starts) != classes + 1:
            raise ValueError("its nearest rows do not fit its classes")

    def to_arrays(self) -> Arrays:
        inputs = self.inputs
        about = {
            "kind": inputs.kind,
            "members": inputs.members,
            "pretrained": inputs.pretrained and asdict(inputs.pretrained),
            "size_weights": self.size_weights,
            "parts": [
                [name, own.weight, enrolment_to_json(own.enrolment)]
                for name, own in self.parts.items()
            ],
        }
        arrays: Arrays = {"about": np.frombuffer(json.dumps(about).encode(), np.uint8)}
        arrays |= {"presumed": self.presumed}
        arrays |= {} if inputs.indices is None else {"indices": inputs.indices}
        arrays |= prefixed("numeric", inputs.numeric.members)
        arrays |= prefixed("nearest", self.nearest.to_arrays() if self.nearest else {})
        for name, own in self.parts.items():
            arrays |= prefixed(name, own.encoder.to_arrays()) | {f"bias.{name}": own.bias}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        about, parts = json.loads(arrays["about"].tobytes()), {}
        for name, weight, enrolment in about["parts"]:
            kind = DenseEncoder if name == "dense" else SparseEncoder
            encoder, bias = kind.from_arrays(under(name, arrays)), arrays[f"bias.{name}"]
            parts[name] = Part(encoder, weight, bias, enrolment_from_json(enrolment))
        pretrained = about["pretrained"] and Pretrained(**about["pretrained"])
        numeric = Numeric(**under("numeric", arrays))
        inputs = Inputs(
            about["kind"], tuple(about["members"]), numeric, pretrained, arrays.get("indices")
        )
        nearest = Nearest(**own) if (own := under("nearest", arrays)) else None
        return cls(inputs, parts, nearest, about["size_weights"], arrays["presumed"])
