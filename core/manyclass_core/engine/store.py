"""The arrays that workers pull, z̄ among them, and what has changed since one last pulled."""

from collections.abc import Mapping
from weakref import WeakValueDictionary

import numpy as np

from manyclass_core.engine.update import Part
from manyclass_core.numerics.arrays import Array, Arrays, row_blocks


class ParameterStore:
    """Arrays are replaced and never written to.

    So a pull cannot mix two rounds, and undoing a round or keeping the best model takes a
    reference, not a copy. Versions start at 1 and only mean something within one store.
    """

    def __init__(self) -> None:
        self.arrays: Arrays = {}
        self.versions: dict[str, int] = {}
        self.superseded: dict[str, int] = {}  # the versions that the last `publish` replaced, or 0
        self._row_versions: Arrays = {}
        self._replaced_at: dict[str, int] = {}
        self._clock = 0
        # Those that are pulled by rows. They go with the last state or task that has them.
        self.by_rows: WeakValueDictionary[str, Array] = WeakValueDictionary()

    def publish(self, arrays: Mapping[str, Array]) -> dict[str, str]:
        """Returns the name to pull each by: one that is here already does not travel again."""
        staying = {name: own for name, own in self.arrays.items() if arrays.get(name, own) is own}
        known = {id(array): name for name, array in staying.items()}
        before = dict(self.versions)
        for name, array in arrays.items():
            if id(array) not in known:
                self._put(name, array)
        self.superseded = {
            name: before.get(name, 0) for name, _ in self.versions.items() - before.items()
        }
        return {name: known.get(id(array), name) for name, array in arrays.items()}

    def publish_by_rows(self, array: Array) -> str:
        """Returns its name, which no other array will have, and so is its version too."""
        name = next((name for name, own in self.by_rows.items() if own is array), None)
        if name is None:
            self._clock += 1
            self.by_rows[name := f"#{self._clock}"] = array
        return name

    def news(self, name: str, held: int = 0) -> Part | None:
        """What a worker lacks that holds this version: nothing, some rows, or the whole array.

        Here `Part.values` is always the whole array, so that a sender can gather it by blocks.
        """
        array = self.arrays[name]
        if held == self.versions[name]:
            return None
        if not self._replaced_at[name] <= held < self.versions[name]:
            return Part(array)
        rows = np.flatnonzero(self._row_versions[name] > held).astype(np.int32)
        return Part(array, rows if len(rows) < len(array) else None)

    def rows(self, name: str, rows: Array) -> Array:
        return self.by_rows[name].take(rows, axis=0)

    def _put(self, name: str, array: Array) -> None:
        old, self.arrays[name] = self.arrays.get(name), array
        self._clock += 1
        if old is None or (old.shape, old.dtype) != (array.shape, array.dtype):
            self.versions[name] = self._replaced_at[name] = self._clock
            self._row_versions.pop(name, None)
        elif (changed := _changed_rows(old, array)).any():
            self.versions[name] = self._clock
            versions = self._row_versions.setdefault(name, np.zeros(len(array), np.int32))
            versions[changed] = self._clock


def _changed_rows(old: Array, new: Array) -> Array:
    """By the bits, since NumPy compares 16-bit floats one at a time."""
    changed, bits, others = np.empty(len(new), bool), f"u{new.itemsize}", tuple(range(1, new.ndim))
    for block in row_blocks(new):
        changed[block] = (new[block].view(bits) != old[block].view(bits)).any(axis=others)
    return changed
