"""A term for the cosine to each class's nearest training row, by a pretrained encoder's vectors.

A class is often several ways of saying one thing, which no single weight vector is near to.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from manyclass_core.data.labels import UNKNOWN
from manyclass_core.data.ragged import Ragged
from manyclass_core.model.encoders.base import ExtraLogits
from manyclass_core.numerics.arrays import Array, Arrays, blocks, normalised


def directions(encoded: Array, centre: Array) -> Array:
    """Centred, since some encoders keep all vectors in a narrow cone. A missing one is zero."""
    return normalised(np.nan_to_num(encoded - centre.astype(np.float32)))


@dataclass(frozen=True, eq=False)
class Nearest:
    rows: Array  # their `directions` as bfloat16, class by class
    starts: Array  # of each class's rows
    weight: Array  # one number

    def for_classes(self, sources: Array) -> Self:
        lists = Ragged(np.arange(len(self.rows)), np.append(self.starts, len(self.rows)))
        kept = lists[np.where(sources == UNKNOWN, len(lists) - 1, sources)]
        return replace(self, rows=self.rows[kept.values], starts=kept.starts)

    def merged(self, places: Array) -> Self:
        """Class j becomes class `places[j]`, which has the rows of all that do."""
        owners = np.repeat(places, np.diff(self.starts))
        order = np.argsort(owners, kind="stable")
        starts = owners[order].searchsorted(np.arange(places.max() + 2))
        return replace(self, rows=self.rows[order], starts=starts)

    def logits(self, directions: Array) -> Array:
        """rows × classes. A class that has no row gets 0."""
        present = np.flatnonzero(np.diff(self.starts))
        found = np.zeros((len(directions), len(self.starts) - 1), np.float32)
        for block in blocks(len(directions) if len(present) else 0, 128):
            cosines = directions[block] @ self._exact.T
            found[block, present] = np.maximum.reduceat(cosines, self.starts[present], axis=1)
        found *= self.weight
        return found

    def to_arrays(self) -> Arrays:
        return {"rows": self.rows, "starts": self.starts, "weight": self.weight}

    @cached_property
    def _exact(self) -> Array:
        return self.rows.astype(np.float32)


@dataclass(frozen=True, eq=False)
class WithNearest:
    """A sparse term's logits, if there is one, and then these."""

    others: ExtraLogits | None
    logits: Array  # rows × classes

    @property
    def seen(self) -> Ragged | None:
        return self.others.seen if self.others else None

    def adder(self) -> Callable[[slice, Array], None]:
        add_others = self.others and self.others.adder()

        def add(tile: slice, logits: Array) -> None:
            logits += self.logits[:, tile]
            if add_others:
                add_others(tile, logits)

        return add

    def at(self, classes: Ragged) -> Array:
        own = self.logits[classes.owners, classes.values][:, None]
        return np.hstack([self.others.at(classes), own]) if self.others else own
