"""What each part of a model takes from a row: words and categories, or numbers and vectors."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from manyclass_core.data.mixed import Mixed
from manyclass_core.data.ragged import Strings
from manyclass_core.data.rows import Features, Kind, Rows, Sparse, kind_of
from manyclass_core.errors import InputError
from manyclass_core.model.encoders.numeric import Numeric
from manyclass_core.model.pretrained.encoder import Pretrained
from manyclass_core.numerics.arrays import Array

PartName = Literal["sparse", "dense"]


@dataclass(frozen=True, eq=False)
class Inputs:
    kind: Kind
    members: tuple[str, ...]  # of the mixed rows, before any encoder
    numeric: Numeric
    pretrained: Pretrained | None
    indices: Array | None = None  # in order, of sparse rows that are read as vectors

    @property
    def parts(self) -> list[PartName]:
        sparse: list[PartName] = ["sparse"] if {"text", "categories"} & {*self.members} else []
        return [*sparse, "dense"] if self.numeric.members else sparse

    def __str__(self) -> str:
        if self.indices is not None:
            return "sparse rows"
        encoder = f"the encoder {self.pretrained.digest[:12]}" if self.pretrained else "no encoder"
        return f"{', '.join(self.members)} and {encoder}"

    def prepared(self, features: Features) -> Mixed:
        """With the pretrained encoder's vectors, unless they have them."""
        if self.indices is not None and not isinstance(features, Mixed):
            return Mixed(vectors=self.filled(features))
        rows = Mixed(text=features) if isinstance(features, Strings) else features
        if not isinstance(rows, Mixed) or tuple(rows.given) != self.members:
            given = ", ".join(rows.given) if isinstance(rows, Mixed) else kind_of(rows)
            raise InputError(
                f"the model takes {', '.join(self.members)}, but these rows are {given}"
            )
        return self.pretrained.applied(rows) if self.pretrained else rows

    def filled(self, rows: Features) -> Array:
        """Sparse rows as a matrix. Other indices are ignored, and repeated ones add."""
        if not isinstance(rows, Sparse) or self.indices is None:
            raise InputError(f"the model takes sparse rows, but these are {kind_of(rows)}")
        width, indices = len(self.indices), rows.indices.values
        columns = np.minimum(self.indices.searchsorted(indices), width - 1)
        values = rows.values * (self.indices[columns] == indices)
        cells = np.bincount(rows.indices.owners * width + columns, values, len(rows) * width)
        return cells.astype(np.float32).reshape(-1, width)

    def for_training(self, rows: Rows) -> Rows:
        if self.indices is not None:
            return rows
        rows = replace(rows, features=self.prepared(rows.features))
        return self.pretrained.for_training(rows) if self.pretrained else rows

    def of(self, part: PartName, rows: Mixed) -> Features:
        if part == "dense":
            return self.numeric.matrix(rows)
        if rows.text is not None and rows.categories is not None:
            return rows.text.followed_by(rows.categories)
        words = rows.categories if rows.text is None else rows.text
        assert words is not None
        return words

    def blank(self) -> Mixed:
        """One row with every cell missing."""
        cells: dict[str, Any] = {name: Strings.of([""]) for name in self.members}
        for name in cells.keys() & self.numeric.members.keys():
            cells[name] = np.full((1, len(self.numeric.members[name])), np.nan, np.float32)
        return Mixed(**cells)
