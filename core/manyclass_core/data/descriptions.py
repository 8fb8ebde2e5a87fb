"""Names or descriptions of classes. Each is one more row of its class."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from manyclass_core.data.checks import located
from manyclass_core.data.gathering import gather
from manyclass_core.data.labels import UNKNOWN, positions, unseen_share
from manyclass_core.data.mixed import Mixed
from manyclass_core.data.objects import as_rows, is_table
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.ragged import Strings
from manyclass_core.data.read import read_rows
from manyclass_core.data.rows import Features, Rows, kind_of
from manyclass_core.errors import InputError


def read_descriptions(classes: Any) -> Rows:
    """From a file or a data frame of `label` and `text`, or a mapping from label to text."""
    rows = _read(classes)
    assert isinstance(rows.features, Strings)
    with located(str(classes) if isinstance(classes, str | PathLike) else "classes"):
        for row in np.flatnonzero(rows.features.lengths == 0)[:1]:
            raise InputError(f"row {row + 1}: the description is empty")
    return rows


def _read(classes: Any) -> Rows:
    options = ReadOptions(kind="text", labels_as="written")
    if isinstance(classes, str | PathLike):
        return read_rows(Path(classes), options)
    with located("classes"):
        if is_table(classes):
            from manyclass_core.data.tables.frames import frame_rows

            return frame_rows(classes, options)
        if not hasattr(classes, "items"):
            raise InputError("expected a path, a data frame, or a mapping from label to text")
        texts = dict(classes.items())
        return as_rows(list(texts.values()), list(texts), options=options)


def like(features: Features, descriptions: Rows) -> Rows:
    """The descriptions as rows of the same kind as these."""
    text = descriptions.features
    assert isinstance(text, Strings)
    reading = {"unseen": 0.0}  # They say nothing of how often a new class turns up.
    if isinstance(features, Strings):
        return Rows(text, descriptions.labels, reading=reading)
    if not isinstance(features, Mixed) or features.text is None:
        raise InputError(
            f"descriptions of classes need rows with text, not {kind_of(features)} ones"
        )
    return Rows(features.with_only(text), descriptions.labels, reading=reading)


def with_descriptions(rows: Rows, descriptions: Rows) -> Rows:
    more, count = like(rows.features, descriptions), len(descriptions)
    if rows.labels and descriptions.labels:  # Once they are joined, a run cannot tell them apart.
        counts = np.bincount(rows.labels.codes.values, minlength=len(rows.labels.names))
        described = positions(descriptions.labels.names, rows.labels.names)
        unseen = unseen_share(counts, described[described != UNKNOWN])
        rows = replace(rows, reading={**rows.reading, "unseen": unseen})
    more = replace(more, columns=rows.columns, reading=rows.reading)
    if rows.weights is not None:
        usual = rows.weights.sum(dtype=float) / max(np.count_nonzero(rows.weights), 1)
        more = replace(more, weights=np.full(count, usual, np.float32))
    if rows.groups is not None:
        more = replace(
            more, groups=np.random.default_rng(0).integers(2**64, size=count, dtype="u8")
        )
    return gather([rows, more])
