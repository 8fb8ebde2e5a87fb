"""Rows that hold several kinds of features at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from manyclass_core.data.ragged import Strings
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array, Arrays, prefixed, under


@dataclass(frozen=True, eq=False)
class Mixed:
    """A missing cell is an empty string, or NaN throughout."""

    text: Strings | None = None
    categories: Strings | None = None  # each row's, spelt as one text
    images: Strings | None = (
        None  # the bytes of their files; once they are encoded, a hash of those
    )
    numbers: Array | None = None
    vectors: Array | None = None
    encoded: Array | None = None  # what a pretrained encoder makes of the text or the image

    @property
    def members(self) -> dict[str, Any]:
        return {name: own for name, own in vars(self).items() if own is not None}

    @property
    def given(self) -> dict[str, Any]:
        """What tells one row from another. An encoder's last digits depend on the machine."""
        return {name: own for name, own in self.members.items() if name != "encoded"}

    def __len__(self) -> int:
        return len(next(iter(self.members.values())))

    def __getitem__(self, rows: slice | Array) -> Self:
        return type(self)(**{name: own[rows] for name, own in self.members.items()})

    def with_only(self, text: Strings) -> Self:
        """Rows like these, of which nothing is known but the text."""
        count, blank = len(text), dict[str, Any]()
        for name, own in self.given.items():
            if isinstance(own, Strings):
                blank[name] = Strings.of([""] * count)
            else:
                blank[name] = np.full((count, own.shape[1]), np.nan, own.dtype)
        return replace(type(self)(**blank), text=text)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        joined: dict[str, Any] = {}
        for name, first in parts[0].members.items():
            each = [part.members[name] for part in parts]
            joined[name] = Strings.join(each) if isinstance(first, Strings) else np.vstack(each)
        return cls(**joined)

    def to_arrays(self) -> Arrays:
        arrays: Arrays = {}
        for name, own in self.members.items():
            arrays |= prefixed(name, own.to_arrays()) if isinstance(own, Strings) else {name: own}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        found: dict[str, Any] = {}
        for name in (member.name for member in fields(cls)):
            strings = under(name, arrays)
            found[name] = Strings.from_arrays(strings) if strings else arrays.get(name)
        if len({len(own) for own in found.values() if own is not None}) != 1:
            raise InputError("the arrays are damaged: their lengths differ")
        return cls(**found)
