"""What rows gain before a run sees them: descriptions of classes, and an encoder's vectors."""

from dataclasses import dataclass, replace
from typing import Any, Self

from manyclass_core.data.descriptions import read_descriptions, with_descriptions
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.rows import Rows
from manyclass_core.model.model import Model
from manyclass_core.model.pretrained.encoder import Pretrained


@dataclass(frozen=True)
class Additions:
    encoder: Pretrained | None
    descriptions: Rows | None = None

    @classmethod
    def of(cls, encoder: Any, classes: Any, init: Model | None) -> Self:
        """A continued model keeps its encoder, at the revision that it has."""
        descriptions = None if classes is None else read_descriptions(classes)
        own = init.inputs.pretrained if init and init.inputs else None
        same = encoder is None or (own and str(encoder) == own.name)
        return cls(own if same else Pretrained.named(encoder), descriptions)

    def __bool__(self) -> bool:
        return bool(self.encoder or self.descriptions)

    @property
    def takes_images(self) -> bool:
        return self.encoder is not None and self.encoder.takes == "image"

    def reading(self, options: ReadOptions) -> ReadOptions:
        return replace(options, kind=options.kind or "image") if self.takes_images else options

    def to(self, rows: Rows) -> Rows:
        rows = with_descriptions(rows, self.descriptions) if self.descriptions else rows
        return self.encoder.for_training(rows) if self.encoder else rows
