"""Image files, each of the class that its folder names."""

from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

import numpy as np

from manyclass_core.data.images import content_of_image
from manyclass_core.data.labels import Labels
from manyclass_core.data.mixed import Mixed
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.ragged import Strings
from manyclass_core.data.rows import Rows
from manyclass_core.data.tables.label_cells import tidied
from manyclass_core.data.threads import in_parallel
from manyclass_core.errors import InputError

_BLOCK_FILES = 256


def read_images(files: Sequence[Path], options: ReadOptions) -> Iterator[Rows]:
    """A row's id is its path."""
    for flag in ("label", "weight", "group", "id"):
        if getattr(options, flag):
            raise InputError(f"image files have no column for --{flag} to name")
    for paths in batched(files, _BLOCK_FILES, strict=False):
        images = Strings.of_bytes(in_parallel(lambda path: content_of_image(path, "."), paths))
        folders = np.array([path.absolute().parent.name for path in paths], object)
        labels = tidied(Labels.one_each(folders), True) if options.labelled else None
        yield Rows(Mixed(images=images), labels, ids=Strings.of(map(str, paths)))
