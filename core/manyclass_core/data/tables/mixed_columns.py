"""Columns of several kinds, any cell of which may be missing."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manyclass_core.data import arrow
from manyclass_core.data.arrow import ArrowArray
from manyclass_core.data.checks import FLOAT32_MAX
from manyclass_core.data.images import content_of_image, is_image_name
from manyclass_core.data.mixed import Mixed
from manyclass_core.data.options import Use
from manyclass_core.data.ragged import Strings
from manyclass_core.data.tables.contents import content_of, matrix_of
from manyclass_core.data.tables.numbers import CellError, Numbers
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array

_MISSING = r"(?i)^\s*(#?n/?a|<na>|nan|null|none|\\N|[-?]|\[\])?\s*$"
_PRIVATE_USE, _PRIVATE_CHARACTERS = 0xF0000, 0xFFFE
_LETTERS = 4


def use_of(column: ArrowArray, asked: Use | None, coded: bool, paths: bool) -> Use:
    """A `coded` column is a data frame's categorical one. Strings may be `paths` of images."""
    written = arrow.is_string(column.type)
    if asked is None and (paths or not written) and holds_images(column):
        return "image"
    if asked is None and coded:
        return "category"
    if (
        asked is None
        and content_of(column) != "vectors"
        and (written or content_of(column) == "other")
    ):
        return "text"
    if asked not in (None, "numeric"):
        return asked
    cells = column.filter(arrow.from_numbers(~_missing(column)))
    return matrix_of(cells, None).shape[1] if content_of(cells) == "vectors" else "number"


def holds_images(column: ArrowArray) -> bool:
    """As bytes, as Hugging Face's pairs of bytes and a path, or as paths."""
    if pa.types.is_struct(column.type):
        return "bytes" in column.type.names
    if arrow.is_string(column.type):
        return any(map(is_image_name, column.drop_null()[:20].to_pylist()))
    return column.type in (pa.binary(), pa.large_binary(), pa.binary_view())


def read_column(column: ArrowArray, use: Use, numbers: Numbers, image_root: str | None) -> Any:
    if use == "text":
        return column.cast(pa.large_string())
    if use == "category":
        return column
    if use == "image":
        return _images(column, image_root)
    present = np.flatnonzero(~_missing(column))
    values = np.full((len(column), use if isinstance(use, int) else 1), np.nan)
    if len(present):
        cells = column.take(arrow.from_numbers(present))
        try:
            found = matrix_of(cells, use) if isinstance(use, int) else numbers.of(cells)[:, None]
            for row, at in np.argwhere(~(np.abs(found) <= FLOAT32_MAX))[:1]:
                raise CellError(
                    row, f"{found[row, at]} is not a finite number within float32's range"
                )
        except CellError as error:
            raise CellError(present[error.position], str(error)) from error
        values[present] = found
    return values.astype(np.float32) if isinstance(use, int) else values


def mixed(columns: Mapping[str, Any], uses: Mapping[str, Use]) -> Mixed:
    """From what `read_column` made of each."""
    texts, categories, images, numbers, vectors = (
        [
            own
            for name, own in columns.items()
            if (uses[name] if isinstance(uses[name], str) else "") == use
        ]
        for use in ("text", "category", "image", "number", "")
    )
    if images[1:]:
        raise InputError("a model takes one column of images")
    return Mixed(
        joined(texts) if texts else None,
        joined([_spelt(*pair) for pair in enumerate(categories)]) if categories else None,
        images[0] if images else None,
        np.hstack(numbers) if numbers else None,
        np.hstack(vectors) if vectors else None,
    )


def joined(texts: Sequence[ArrowArray]) -> Strings:
    if texts[1:]:
        texts = [pc.binary_join_element_wise(*texts, arrow.scalar(" "), null_handling="replace")]
    return arrow.to_strings(texts[0])


def _missing(column: ArrowArray) -> Array:
    missing: Array = arrow.to_numbers(column.is_null(nan_is_null=True)) > 0
    if arrow.is_string(column.type):
        missing |= arrow.to_numbers(pc.match_substring_regex(column, _MISSING)) == 1
    return missing


def _spelt(place: int, column: ArrowArray) -> ArrowArray:
    """Each category as characters for private use, which the featuriser takes for whole words.

    So it has nothing in common with any text, or with a category that is only spelt much like it.
    Saved models depend on these.
    """
    from hashlib import blake2b

    # A data frame makes 7.0 of 7 where a cell is missing, and a CSV file True of true.
    names = pc.utf8_lower(pc.utf8_trim_whitespace(column.cast(pa.large_string())))
    cells = pc.replace_substring_regex(names, r"^(-?\d+)\.0+$|^nan$", r"\1").dictionary_encode()

    def spell(name: str) -> str:
        digest = blake2b(f"{place} {name}".encode(), digest_size=2 * _LETTERS).digest()
        points = _PRIVATE_USE + np.frombuffer(digest, "<u2").astype(int) % _PRIVATE_CHARACTERS
        return "".join(map(chr, points)) if name else ""

    return arrow.from_strings(Strings.of(map(spell, cells.dictionary.to_pylist()))).take(
        cells.indices
    )


def _images(column: ArrowArray, root: str | None) -> Strings:
    contents = []
    for row, cell in enumerate(column.to_pylist()):
        try:
            contents.append(content_of_image(cell, root))
        except InputError as error:
            raise CellError(row, str(error)) from error
    return Strings.of_bytes(contents)
