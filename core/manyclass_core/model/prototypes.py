"""A few class means that stand in for the training rows once those are gone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from manyclass_core.data.labels import UNKNOWN, positions
from manyclass_core.numerics.arrays import Array, Arrays

_COMMONEST = 512
_SAMPLED = 512


@dataclass(frozen=True, eq=False)
class Prototypes:
    classes: Array  # int32 positions
    means: Array  # of each one's encoded rows, float32
    rows: Array  # how many training rows each stands for, float32

    @staticmethod
    def choose(counts: Array) -> tuple[Array, Array]:
        """`classes` and `rows`: the commonest, and an even sample of the other classes' rows."""
        chosen = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].astype(np.int32)
        rows = counts[chosen].astype(np.float32)
        if len(chosen) <= _COMMONEST + _SAMPLED:
            return chosen, rows
        ends = np.cumsum(rows[_COMMONEST:], dtype=np.float64)
        step = ends[-1] / _SAMPLED
        rows[_COMMONEST:] = step * np.diff(np.rint(ends / step), prepend=0)
        return chosen[rows > 0], rows[rows > 0]

    def joined(self, older: Self | None) -> Self:
        """Prototypes for the rows of both."""
        parts = [self] if older is None else [self, older]
        classes, means, rows = (
            np.concatenate([part.to_arrays()[name] for part in parts]) for name in self.to_arrays()
        )
        chosen, stand_for = self.choose(totals := np.bincount(classes, rows))
        places = positions(classes, chosen)
        kept, merged = places != UNKNOWN, np.zeros((len(chosen), means.shape[1]), np.float32)
        np.add.at(merged, places[kept], means[kept] * (rows / totals[classes])[kept, None])
        return type(self)(chosen, merged, stand_for)

    def for_classes(self, sources: Array) -> Self | None:
        """For a new class list: class j was `sources[j]`. None if no prototype is left."""
        moved = positions(self.classes, sources)
        kept = moved != UNKNOWN
        return type(self)(moved[kept], self.means[kept], self.rows[kept]) if kept.any() else None

    def to_arrays(self) -> Arrays:
        return {"classes": self.classes, "means": self.means, "rows": self.rows}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(arrays["classes"], arrays["means"], arrays["rows"])
