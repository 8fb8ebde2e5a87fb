"""Class names, and the labels of rows.

Names are an int64 array or an object array of str. Classes match by how they are written, so
the integer 7 is the class "7" and not the class "007".
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from manyclass_core.arrays import Array, Arrays, prefixed, under
from manyclass_core.data.ragged import Ragged, Strings

UNKNOWN = -1


def as_strings(names: Array) -> Array:
    return names if names.dtype == object else np.array(list(map(str, names.tolist())), object)


def union(name_lists: Sequence[Array]) -> Array:
    """Every name once, sorted."""
    present = [names for names in name_lists if len(names)] or [np.empty(0, np.int64)]
    if all(names.dtype != object for names in present):
        ordered = np.sort(np.concatenate(present))
        return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
    return np.array(sorted({name for names in present for name in as_strings(names)}), object)


def positions(names: Array, among: Array) -> Array:
    """Where each name stands in `among`, or UNKNOWN."""
    if names.dtype == object or among.dtype == object or not len(among):
        place = {name: index for index, name in enumerate(as_strings(among))}
        return np.array([place.get(name, UNKNOWN) for name in as_strings(names)], np.int32)
    order = np.argsort(among, kind="stable")
    found = order[np.searchsorted(among, names, sorter=order).clip(max=len(among) - 1)]
    return np.where(among[found] == names, found, UNKNOWN).astype(np.int32)


def names_to_arrays(names: Array) -> Arrays:
    return Strings.of(names).to_arrays() if names.dtype == object else {"integers": names}


def names_from_arrays(arrays: Mapping[str, Array]) -> Array:
    if "integers" in arrays:
        return arrays["integers"]
    return np.array(Strings.from_arrays(arrays).tolist(), object)


@dataclass(frozen=True, eq=False)
class Labels:
    """Each row's labels (none, one or several) as int32 positions in `names`, which are distinct."""

    names: Array
    codes: Ragged

    @classmethod
    def one_each(cls, labels: Array) -> Self:
        """From one integer or one string a row."""
        names, codes = np.unique(labels, return_inverse=True)
        names = names.astype(np.int64 if names.dtype.kind in "iu" else object)
        return cls(names, Ragged(codes.astype(np.int32), np.arange(len(codes) + 1)))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        names = union([part.names for part in parts])
        return cls(names, Ragged.join([part.coded_as(names) for part in parts]))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        names = names_from_arrays(under("names", arrays))
        return cls(names, Ragged.from_arrays(under("codes", arrays)))

    def to_arrays(self) -> Arrays:
        names = prefixed("names", names_to_arrays(self.names))
        return names | prefixed("codes", self.codes.to_arrays())

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Array) -> Self:
        """These rows' labels. `names` may then hold names that no row uses."""
        return type(self)(self.names, self.codes[rows])

    def coded_as(self, classes: Array) -> Ragged:
        """The labels as positions in another list of names, UNKNOWN where it lacks them."""
        return Ragged(positions(self.names, classes)[self.codes.values], self.codes.starts)
