"""An array that stays on the server, of which a worker pulls the rows that it asks for."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from manyclass_core.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class PulledRows:
    """Stands in for the array in a task, and keeps nothing. It lasts as long as the lease."""

    dtype: np.dtype
    shape: tuple[int, ...]
    pull: Callable[[Array], Array]  # from increasing row numbers

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | Array) -> Array:
        wanted = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        assert wanted.ndim == 1 and wanted.dtype != bool
        if not len(wanted):
            return np.empty((0, *self.shape[1:]), self.dtype)
        assert wanted.min() >= 0  # In a process, NumPy would count from the end and hide it.
        if (wanted[1:] > wanted[:-1]).all():
            return self.pull(wanted)
        distinct, places = np.unique(wanted, return_inverse=True)
        return self.pull(distinct).take(places, axis=0)
