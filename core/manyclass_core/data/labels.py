"""Class names, and the labels of rows.

Names are an int64 array or an object array of str. Classes match by how they are written, so
the integer 7 is the class "7" and not the class "007".
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from manyclass_core.data.ragged import Ragged, Strings
from manyclass_core.errors import InputError
from manyclass_core.io.spill import BLOCK, by_blocks
from manyclass_core.numerics.arrays import Array, Arrays, blocks, distinct, prefixed, under

UNKNOWN = -1

WHOLE_FLOAT = re.compile(r"-?[0-9]+\.0+")


def as_strings(names: Array) -> Array:
    return names if names.dtype == object else np.array(list(map(str, names.tolist())), object)


def union(name_lists: Sequence[Array]) -> Array:
    """Every name once, sorted."""
    present = [names for names in name_lists if len(names)] or [np.empty(0, np.int64)]
    if all(names.dtype != object for names in present):
        return distinct(np.concatenate(present))
    return np.array(sorted({name for names in present for name in as_strings(names)}), object)


def positions(names: Array, among: Array) -> Array:
    """Where each name stands in `among`, or UNKNOWN."""
    if names.dtype == object or among.dtype == object or not len(among):
        place = {name: index for index, name in enumerate(as_strings(among))}
        return np.array([place.get(name, UNKNOWN) for name in as_strings(names)], np.int32)
    order = np.argsort(among, kind="stable")
    found = order[np.searchsorted(among, names, sorter=order).clip(max=len(among) - 1)]
    return np.where(among[found] == names, found, UNKNOWN).astype(np.int32)


def matches(names: Array, classes: Array) -> Array:
    """`positions`, for labels to score against. Where only one side writes 7 as 7.0, they match."""
    found = positions(names, classes)
    if (found != UNKNOWN).any():
        return found
    return positions(_without_points(names), _without_points(classes))


def unseen_share(counts: Array, known: Array) -> float:
    """Good-Turing: new rows bring a new class as often as these rows are alone in theirs.

    `known` holds the positions of classes that would be there without any of these rows.
    """
    return float(np.count_nonzero(np.delete(counts, known) == 1) / max(counts.sum(), 1))


def _without_points(names: Array) -> Array:
    if names.dtype == object and all(map(WHOLE_FLOAT.fullmatch, names)):
        return np.array([name.partition(".")[0] for name in names], object)
    return names


def _distinct(labels: Array) -> tuple[Array, Array]:
    """The sorted names among integers or strings, and where each label stands in them."""
    if not len(labels):
        return np.empty(0, np.int64), np.empty(0, np.int32)
    if labels.dtype.kind not in "iu" or int(labels.max()) >= 2**63:
        written = list(map(str, labels.tolist()))
        place = {name: index for index, name in enumerate(sorted(set(written)))}
        codes = np.fromiter(map(place.__getitem__, written), np.int32, len(written))
        return np.array(list(place), object), codes
    lowest = int(labels.min())
    if (span := int(labels.max()) - lowest + 1) > min(16 * len(labels), 1 << 26):
        names = np.empty(0, np.int64)
        for block in blocks(len(labels), 8 * BLOCK):
            names = union([names, labels[block].astype(np.int64)])
        return names, by_blocks(
            len(labels), lambda at: names.searchsorted(labels[at].astype(np.int64)).astype(np.int32)
        )
    # Close together, as class numbers usually are: a table beats a sort.
    used = np.zeros(span, np.bool_)
    for block in blocks(len(labels), BLOCK):
        used[labels[block].astype(np.int64) - lowest] = True
    places = np.cumsum(used, dtype=np.int32)
    codes = by_blocks(len(labels), lambda at: places[labels[at].astype(np.int64) - lowest] - 1)
    return np.flatnonzero(used) + lowest, codes


def names_to_arrays(names: Array) -> Arrays:
    return Strings.of(names).to_arrays() if names.dtype == object else {"integers": names}


def names_from_arrays(arrays: Mapping[str, Array]) -> Array:
    if "integers" in arrays:
        return arrays["integers"]
    return np.array(Strings.from_arrays(arrays).tolist(), object)


@dataclass(frozen=True, eq=False)
class Labels:
    """Each row's labels (none, one or several) as int32 positions in the distinct `names`."""

    names: Array
    codes: Ragged

    @classmethod
    def one_each(cls, labels: Array) -> Self:
        """From one integer or one string a row."""
        names, codes = _distinct(labels)
        return cls(names, Ragged.singles(codes))

    @classmethod
    def of_floats(cls, numbers: Array) -> Self:
        """Whole floats, which pandas makes of integers with gaps. NaN is no label."""
        values = numbers[present := ~np.isnan(numbers)]
        exact = np.abs(values) < 2.0 ** min(np.finfo(values.dtype).nmant + 1, 63)
        for value in values[~exact | (values != np.rint(values))][:1]:
            lost = "a float too large to be exact, so ids may have merged; save them as integers"
            raise InputError(f"{value} is {lost if value % 1 == 0 else 'not a whole number'}")
        return cls.one_each(values.astype(np.int64)).grouped(present)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        lists = [part.names for part in parts]
        if all(names is lists[0] for names in lists):  # Slices of one labels file.
            return cls(lists[0], Ragged.join([part.codes for part in parts]))
        if any(names.dtype == object and len(names) for names in lists):
            lists = [as_strings(names) for names in lists]
        names, codes = _distinct(np.concatenate([n for n in lists if len(n)] or lists[:1]))
        renamed = np.split(codes, np.cumsum([len(names) for names in lists]))
        pieces = [
            Ragged(new[part.codes.values], part.codes.starts)
            for part, new in zip(parts, renamed, strict=False)
        ]
        return cls(names, Ragged.join(pieces))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        names = names_from_arrays(under("names", arrays))
        codes = Ragged.from_arrays(under("codes", arrays))
        if len(codes.values) and not 0 <= codes.values.min() <= codes.values.max() < len(names):
            raise InputError("the arrays are damaged: a label has no name")
        return cls(names, codes)

    def to_arrays(self) -> Arrays:
        names = prefixed("names", names_to_arrays(self.names))
        return names | prefixed("codes", self.codes.to_arrays())

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Array) -> Self:
        """These rows' labels. `names` may then hold names that no row uses."""
        return type(self)(self.names, self.codes[rows])

    def grouped(self, sizes: Array) -> Self:
        """Row i has the labels of the next sizes[i] rows of these."""
        starts = self.codes.starts[np.append(0, np.cumsum(sizes, dtype=np.int64))]
        return type(self)(self.names, Ragged(self.codes.values, starts))

    def coded_as(self, classes: Array) -> Ragged:
        """The labels as positions in another list of names, UNKNOWN where it lacks them."""
        return Ragged(matches(self.names, classes)[self.codes.values], self.codes.starts)
