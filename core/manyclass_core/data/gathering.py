"""Joins blocks of rows as they are read, however many there are."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from manyclass_core.data.labels import Labels
from manyclass_core.data.ragged import Ragged, RaggedPile, Strings
from manyclass_core.data.rows import Rows
from manyclass_core.io.spill import BLOCK, Pile
from manyclass_core.numerics.arrays import blocks

_IN_MEMORY = 128 << 20


def gather(parts: Iterable[Rows]) -> Rows:
    """`Rows.join`, but past a fixed size the result lies in temporary files and not in memory."""
    parts, first, size = iter(parts), [], 0
    for rows in parts:
        first.append(rows)
        size += sum(array.nbytes for array in _bare(rows).to_arrays().values())
        if size > _IN_MEMORY and len(first) > 1:
            return _piled(chain((first.pop(0) for _ in range(len(first))), parts))
    return Rows.join(first)


def _bare(rows: Rows) -> Rows:
    return replace(rows, labels=None, columns=(), reading={})


def _piled(parts: Iterator[Rows]) -> Rows:
    piles, ends = defaultdict[str, Pile](Pile), defaultdict[str, int](int)
    labels, ids, first = _LabelPile(), RaggedPile(), dict[str, Any]()
    for part in parts:
        first = first or {"columns": part.columns, "reading": part.reading}
        for name, array in _bare(part).to_arrays().items():
            if name.endswith(".starts"):
                array = array[name in piles :] + ends[name]
                ends[name] = int(array[-1]) if len(array) else ends[name]
            piles[name].add(array)
        if part.labels is not None:
            labels.add(part.labels)
        if part.ids is not None:
            ids.add(part.ids)
    rows = Rows.from_arrays({name: pile.array() for name, pile in piles.items()})
    return replace(
        rows,
        labels=None if part.labels is None else labels.labels(),
        ids=Strings.from_arrays(ids.ragged().to_arrays()) if len(ids) == len(rows) else None,
        **first,
    )


class _LabelPile:
    """Numbers names as they first appear, and puts them in order at the end."""

    def __init__(self) -> None:
        self._numbers: dict[int | str, int] = {}
        self._codes = RaggedPile()
        self._names = self._renamed = np.empty(0, np.int32)

    def add(self, labels: Labels) -> None:
        if labels.names is not self._names:  # Slices of a labels file all share its names.
            known = self._numbers
            numbers = [known.setdefault(name, len(known)) for name in labels.names.tolist()]
            self._names, self._renamed = labels.names, np.array(numbers, np.int32)
        for block in blocks(len(labels), BLOCK):
            codes = labels.codes[block]
            self._codes.add(Ragged(self._renamed[codes.values], codes.starts))

    def labels(self) -> Labels:
        written = any(isinstance(name, str) for name in self._numbers)
        ordered = Labels.one_each(np.array(list(self._numbers), object if written else np.int64))
        codes = self._codes.ragged()
        for block in blocks(len(codes.values), BLOCK):
            codes.values[block] = ordered.codes.values[codes.values[block]]
        return Labels(ordered.names, codes)
