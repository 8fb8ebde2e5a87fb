"""Arrays as long as the data, which must not need memory to match.

A large one lives in a mapped temporary file with no name. The system keeps as much of it in
memory as there is room for, and frees it when the array goes or the process dies.
"""

import mmap
import tempfile
from collections.abc import Callable
from typing import IO

import numpy as np

from manyclass_core.numerics.arrays import Array, blocks, row_blocks

# Rows to work on at a time where each takes a few numbers.
BLOCK = 1 << 17

_IN_MEMORY = 4 << 20


class Pile:
    """Joins blocks of rows as `np.concatenate` would, in a file once they pass a few MB."""

    def __init__(self) -> None:
        self._waiting: list[Array] = []
        self._file: IO[bytes] | None = None
        self._dtype = np.dtype(np.bool_)
        self._shape: tuple[int, ...] = (0,)
        self._bytes = 0

    def add(self, block: Array) -> None:
        dtype = np.result_type(self._dtype, block.dtype)
        if self._file and dtype != self._dtype:
            self._waiting = [self.array()]
        self._dtype, self._shape = dtype, (self._shape[0] + len(block), *block.shape[1:])
        self._waiting.append(block)
        self._bytes += block.nbytes
        if self._bytes > _IN_MEMORY:
            self._write()

    def array(self) -> Array:
        """All that was added, which is at least one block."""
        if not self._file:
            return np.concatenate(self._waiting) if len(self._waiting) > 1 else self._waiting[0]
        file, self._file = self._file, None
        with file:
            return np.ndarray(self._shape, self._dtype, mmap.mmap(file.fileno(), 0))

    def _write(self) -> None:
        # Written, not assigned through a map: a full disk then raises instead of killing us.
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            for array in self._waiting:
                for block in row_blocks(array):
                    self._file.write(array[block].astype(self._dtype, copy=False).tobytes())
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"cannot write rows to {tempfile.gettempdir()} ({error.strerror}); "
                "set TMPDIR to a folder with room for the data"
            ) from error
        self._waiting = []


def by_blocks(length: int, make: Callable[[slice], Array], size: int = BLOCK) -> Array:
    """`make(slice(0, length))`, made a block at a time."""
    pile = Pile()
    for block in blocks(length, size) if length else [slice(0, 0)]:
        pile.add(make(block))
    return pile.array()
