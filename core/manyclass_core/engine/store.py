"""The server's named arrays, z̄ among them, and what has changed since a worker last pulled."""

from collections.abc import Iterator, Mapping

import numpy as np

from manyclass_core.engine.task import Part
from manyclass_core.numerics.arrays import Array, row_blocks


class Board(Mapping[str, Array]):
    """Arrays are replaced and never written to.

    So a pull cannot mix two rounds, and undoing a round or keeping the best model takes a
    reference, not a copy. Versions start at 1 and only mean something within one Board.
    """

    def __init__(self, arrays: Mapping[str, Array] | None = None) -> None:
        self._arrays: dict[str, Array] = {}
        self._row_versions: dict[str, Array] = {}
        self._replaced_at: dict[str, int] = {}
        self._clock = 0
        self.versions: dict[str, int] = {}
        self.put_all(arrays or {})

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def put(self, name: str, array: Array, changed: Array | None = None) -> None:
        """Set an array. `changed` marks the only rows that differ from the one it replaces."""
        if self._arrays.get(name) is array:
            return
        self._clock += 1
        self._arrays[name] = array
        self.versions[name] = self._clock
        if changed is None:
            self._replaced_at[name] = self._clock
            self._row_versions.pop(name, None)
        else:
            self._row_versions.setdefault(name, np.zeros(len(array), np.int32))[changed] = (
                self._clock
            )

    def revise(self, name: str, array: Array) -> None:
        """`put`, finding the rows that changed by comparing them."""
        old = self._arrays.get(name)
        if old is None or (old.shape, old.dtype) != (array.shape, array.dtype):
            self.put(name, array)
            return
        changed, others = np.empty(len(array), bool), tuple(range(1, array.ndim))
        for block in row_blocks(array):
            changed[block] = (array[block] != old[block]).any(axis=others)
        if changed.any():
            self.put(name, array, changed)

    def put_all(self, arrays: Mapping[str, Array]) -> None:
        for name, array in arrays.items():
            self.put(name, array)

    def drop(self, *names: str) -> None:
        for name in names:
            for table in (self._arrays, self._row_versions, self._replaced_at, self.versions):
                table.pop(name, None)

    def news(self, name: str, held: int = 0) -> Part | None:
        """What a worker lacks that holds this version: nothing, some rows, or the whole array.

        Here `Part.values` is always the whole array, so that a sender can gather it by blocks.
        """
        if held == self.versions[name]:
            return None
        if not self._replaced_at[name] <= held < self.versions[name]:
            return Part(self[name])
        rows = np.flatnonzero(self._row_versions[name] > held).astype(np.int32)
        return Part(self[name], rows if len(rows) < len(self[name]) else None)
