"""What a shard sends back from a round."""

from collections.abc import Mapping
from dataclasses import dataclass

from manyclass_core.numerics.arrays import Array

Shape = tuple[int, ...]
Shapes = dict[str, Shape]


@dataclass(frozen=True, eq=False)
class Part:
    """An array, or only those of its rows that `rows` lists (int32, strictly increasing)."""

    values: Array
    rows: Array | None = None


Update = Mapping[str, Part]


def values_of(update: Update) -> dict[str, Array]:
    return {name: part.values for name, part in update.items()}


def renumbered(update: Update, numbers: Array) -> dict[str, Part]:
    """An update of the rows that a shard took out of some arrays, as one of those arrays.

    The scales of quantised rows go with their codes, and have no numbers of their own.
    """
    numbers = numbers.astype("int32", copy=False)
    return {
        name: part
        if name.endswith(".scales")
        else Part(part.values, numbers if part.rows is None else numbers[part.rows])
        for name, part in update.items()
    }


def whole(arrays: Mapping[str, Array]) -> dict[str, Part]:
    return {name: Part(array) for name, array in arrays.items()}
