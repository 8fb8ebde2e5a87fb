"""Lists of unequal length, packed into two arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from manyclass_core.errors import InputError
from manyclass_core.io.spill import BLOCK, Pile, by_blocks
from manyclass_core.numerics.arrays import Array, Arrays, blocks


@dataclass(frozen=True, eq=False)
class Ragged:
    """List i is values[starts[i]:starts[i + 1]]; `starts` is int64 and begins at 0."""

    values: Array
    starts: Array

    @classmethod
    def from_lengths(cls, values: Array, lengths: Array) -> Self:
        starts = np.zeros(len(lengths) + 1, np.int64)
        np.add.accumulate(lengths, dtype=np.int64, out=starts[1:])
        return cls(values, starts)

    @classmethod
    def singles(cls, values: Array) -> Self:
        return cls(values, by_blocks(len(values) + 1, lambda at: np.arange(at.start, at.stop)))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls.from_lengths(
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.lengths for part in parts]),
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """Checked, since kernels trust `starts` to stay inside `values`."""
        values, starts = arrays["values"], arrays["starts"]
        typed = values.ndim == starts.ndim == 1 and starts.dtype == np.int64 and len(starts)
        if not typed or starts[0] or starts[-1] != len(values) or _falls(starts):
            raise InputError("the arrays are damaged: lists do not line up with their values")
        return cls(values, starts)

    def to_arrays(self) -> Arrays:
        return {"values": self.values, "starts": self.starts}

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: slice | Array) -> Self:
        if isinstance(rows, slice) and rows.step in (None, 1):
            first, stop, _ = rows.indices(len(self))
            starts = self.starts[first : max(first, stop) + 1]
            moved = by_blocks(len(starts), lambda block: starts[block] - starts[0])
            return type(self)(self.values[starts[0] : starts[-1]], moved)
        if isinstance(rows, slice) and len(chosen := range(len(self))[rows]) > BLOCK:
            pile = RaggedPile()
            for span in map(chosen.__getitem__, blocks(len(chosen), BLOCK)):
                pile.add(self[np.arange(span.start, span.stop, span.step)])
            return type(self)(**pile.ragged().to_arrays())
        begins = self.starts[:-1][rows]
        lengths = self.starts[1:][rows] - begins
        if (lengths == 1).all():
            return self.singles(self.values[begins])
        places = np.repeat(begins - (np.cumsum(lengths) - lengths), lengths)
        places += np.arange(len(places))
        return self.from_lengths(self.values[places], lengths)

    @property
    def lengths(self) -> Array:
        lengths: Array = self.starts[1:] - self.starts[:-1]
        return lengths

    @property
    def owners(self) -> Array:
        """For each value, the list it belongs to."""
        return np.arange(len(self)).repeat(self.lengths)


class RaggedPile:
    """Joins lists as `Ragged.join` would, in files once they are large."""

    def __init__(self) -> None:
        self._values, self._starts, self._end, self._lists = Pile(), Pile(), 0, 0
        self._starts.add(np.zeros(1, np.int64))

    def __len__(self) -> int:
        return self._lists

    def add(self, lists: Ragged) -> None:
        self._values.add(lists.values)
        self._starts.add(lists.starts[1:] + self._end)
        self._end, self._lists = self._end + len(lists.values), self._lists + len(lists)

    def ragged(self) -> Ragged:
        return Ragged(self._values.array(), self._starts.array())


def _falls(starts: Array) -> bool:
    return any((starts[1:][at] < starts[at]).any() for at in blocks(len(starts) - 1, BLOCK))


class Strings(Ragged):
    """Strings as lists of UTF-8 bytes: the layout of Arrow's large_string."""

    @classmethod
    def of(cls, strings: Iterable[str]) -> Self:
        # Half an emoji is "?".
        return cls.of_bytes([string.encode(errors="replace") for string in strings])

    @classmethod
    def of_bytes(cls, contents: Iterable[bytes]) -> Self:
        encoded = list(contents)
        lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
        return cls.from_lengths(np.frombuffer(b"".join(encoded), np.uint8), lengths)

    def followed_by(self, others: Self) -> Self:
        """Each string with its like among the others at its end."""
        values = np.insert(self.values, np.repeat(self.starts[1:], others.lengths), others.values)
        return type(self)(values, self.starts + others.starts)

    def bytes_of(self, row: int) -> bytes:
        return self.values[self.starts[row] : self.starts[row + 1]].tobytes()

    def tolist(self) -> list[str]:
        content = self.values.tobytes()
        return [content[start:stop].decode() for start, stop in pairwise(self.starts.tolist())]
