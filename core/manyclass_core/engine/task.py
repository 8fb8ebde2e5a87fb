"""What the server asks of every shard in a round, and what comes back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from manyclass_core.numerics.arrays import Array

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Task:
    """Plain JSON values, so no code travels.

    `kind` names the worker half, which gets `arguments` as keywords and the board's arrays named
    in `reads`. An update holds exactly the arrays in `returns`, each of the shape given there.
    It may also hold those in `may_return`, each no longer on any axis than the shape given there.
    """

    kind: str
    reads: tuple[str, ...] = ()
    returns: Mapping[str, Shape] = field(default_factory=dict)
    may_return: Mapping[str, Shape] = field(default_factory=dict)
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Part:
    """An array, or only those of its rows that `rows` lists (int32, strictly increasing)."""

    values: Array
    rows: Array | None = None


Update = Mapping[str, Part]


def values_of(update: Update) -> dict[str, Array]:
    return {name: part.values for name, part in update.items()}


def whole(arrays: Mapping[str, Array]) -> dict[str, Part]:
    return {name: Part(array) for name, array in arrays.items()}
