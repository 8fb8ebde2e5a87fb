"""A term in which a row's nearest training rows vote, by a pretrained encoder's vectors.

A class is often several ways of saying one thing, which no single weight vector is near to. The
votes are the weights of a kernel ridge regression on those rows alone (Bottou and Vapnik's local
learning), so rows that repeat each other share a vote, and one that a nearer row explains has none.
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

# Saved models depend on these. Half or twice as much changes top-1 by a tenth of a point.
_NEIGHBOURS, _SHARPNESS, _RIDGE = 32, 2, 0.03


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
        """rows × classes"""
        found = np.zeros((len(directions), len(self.starts) - 1), np.float32)
        count = min(_NEIGHBOURS + 1, len(self.rows))
        for block in blocks(len(directions) if count else 0, 128):
            cosines = directions[block] @ self._exact.T
            near = np.argpartition(cosines, -count, axis=1)[:, -count:]
            votes = _votes(np.take_along_axis(cosines, near, 1), self._exact[near])
            classes = self.starts.searchsorted(near, "right") - 1
            np.add.at(found[block], (np.arange(len(near))[:, None], classes), self.weight * votes)
        return found

    def to_arrays(self) -> Arrays:
        return {"rows": self.rows, "starts": self.starts, "weight": self.weight}

    @cached_property
    def _exact(self) -> Array:
        return self.rows.astype(np.float32)


def _votes(cosines: Array, neighbours: Array) -> Array:
    """They fade to nothing at the farthest neighbour, so it does not matter who just got in."""
    leads = cosines - cosines.min(axis=1, keepdims=True)
    reach = leads.max(axis=1, keepdims=True)
    fades = np.sqrt(leads / (reach + 1e-3))
    kernel = np.exp(_SHARPNESS * (neighbours @ neighbours.mT - 1))
    kernel = kernel * fades[:, None] * fades[..., None] + _RIDGE * np.eye(
        leads.shape[1], dtype="f4"
    )
    # Relative to the nearest, or a row that is far from all would hear none of them.
    likeness = fades * np.exp(_SHARPNESS * (leads - reach))
    votes: Array = fades * np.linalg.solve(kernel, likeness[..., None])[..., 0]
    return votes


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
