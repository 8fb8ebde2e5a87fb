"""The body of a request for top-k: its limits, its pieces and its rows."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from manyclass_core.data.objects import as_rows
from manyclass_core.data.readers.json_files import mended
from manyclass_core.data.rows import Rows
from manyclass_core.errors import InputError
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array, blocks
from manyclass_server.serving import cells

MAX_BODY_BYTES = 64 << 20
MAX_ROW_BYTES = 1 << 20
MAX_IMAGE_ROW_BYTES = 24 << 20
MAX_ANSWERS = 2_000_000  # rows × k

# No other thread runs while JSON is parsed, so a large body is parsed about this much at a time.
_PIECE_BYTES, _PIECE_ROWS = 1 << 19, 1024

_SPARSE_ROW = TypeAdapter(dict[Annotated[int, Field(ge=0, lt=2**62)], float])
_DEPTH_CHANGES = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


class TooLargeError(InputError):
    """The request is past a limit."""


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid")

    rows: list[Any] = Field(
        min_length=1,
        description="Each a list of numbers, a string, an object of sparse features by index, "
        "an image in base64, or an object of the table columns that the model was trained on.",
    )
    k: int = Field(5, ge=1, strict=True)

    @classmethod
    def parse(cls, body: bytes) -> Self:
        with _refusing("body"):
            return cls.model_validate_json(mended(body))

    def rows_for(self, model: Model) -> Rows:
        rows = self.rows
        if model.kind in ("mixed", "image"):
            options = replace(model.read_options(), image_root=None)
            return as_rows(cells.prepared(rows, model), options=options)
        named = model.columns and all(isinstance(row, dict) for row in rows)
        if model.kind == "sparse" and not (named and model.columns[0] in rows[0]):
            return as_rows(_sparse_matrix(rows))
        for name in model.columns if named else ():
            if any(name not in row and name.partition(".")[0] not in row for row in rows):
                raise InputError(f"rows: each needs the column {name!r}")
        return as_rows(rows, options=model.read_options())


@dataclass(frozen=True, eq=False)
class Pieces:
    """A body that is known by the places of its rows, and is parsed a few of them at a time."""

    body: bytearray
    marks: Array  # the list's opening bracket, the commas between its rows, and its closing one

    @classmethod
    def of(cls, body: bytearray, row_bytes: int = MAX_ROW_BYTES) -> Self:
        marks, rows = [np.empty(0, np.int64)], -1
        for found in _marks_in(body):
            marks.append(found)
            check_answers(rows := rows + len(found))
        pieces = cls(body, np.concatenate(marks))
        signs = np.frombuffer(body, np.uint8)[pieces.marks].tobytes()
        listed = signs.replace(b",", b"") == b"[]"
        if not listed or len(body) - np.ptp(pieces.marks) > MAX_ROW_BYTES:
            if len(body) <= MAX_ROW_BYTES:
                Question.parse(bytes(body))  # which knows the cause better
            raise InputError("body: not a JSON object of one list of `rows`, and `k`")
        for row in np.flatnonzero(np.diff(pieces.marks) > row_bytes + 1)[:1]:
            raise TooLargeError(f"row {row + 1}: a row may hold {row_bytes:,} bytes")
        return pieces

    def __len__(self) -> int:
        """The number of rows."""
        return len(self.marks) - 1

    def spans(self) -> list[slice]:
        sizes = self.marks[:-1] / _PIECE_BYTES + np.arange(len(self)) / _PIECE_ROWS
        edges = np.flatnonzero(np.diff(sizes // 1)) + 1
        return [slice(*edge) for edge in pairwise([0, *edges.tolist(), len(self)])]

    def question(self, rows: slice) -> Question:
        """The body as if it held these rows alone."""
        opening, start, stop, closing = self.marks[[0, rows.start, rows.stop, -1]]
        parts = self.body[: opening + 1], self.body[start + 1 : stop], self.body[closing:]
        return Question.parse(b"".join(parts))


def check_answers(count: int) -> None:
    if count > MAX_ANSWERS:
        raise TooLargeError(f"rows × k may be at most {MAX_ANSWERS:,}")


@contextmanager
def counting_from(first: int) -> Iterator[None]:
    """Makes a complaint about a piece, which begins at this row, one about the whole request."""
    try:
        yield
    except InputError as error:
        said, named = re.subn(
            r"(?<=\brow )\d+", lambda n: str(first + int(n[0])), str(error), count=1
        )
        raise InputError(
            f"from row {first + 1}: {said}" if first and not named else said
        ) from error


def _marks_in(body: bytearray) -> Iterator[Array]:
    """The places of the brackets and commas of the lists that the outermost object holds."""
    depth, quoted, escaping = 0, False, b""
    for block in blocks(len(body), _PIECE_BYTES):
        plain = (escaping + body[block]).replace(b"\\\\", b"__").replace(b'\\"', b"__")
        letters = np.frombuffer(plain, np.uint8)[len(escaping) :]
        in_string = np.logical_xor.accumulate(letters == ord('"')) ^ quoted
        changes = np.where(in_string, 0, _DEPTH_CHANGES[letters])
        depths = depth + np.cumsum(changes, dtype=np.int32)
        signs = (changes != 0) | ((letters == ord(",")) & ~in_string)
        yield block.start + np.flatnonzero(signs & (depths + (changes < 0) == 2))
        depth, quoted, escaping = depths[-1], in_string[-1], b"\\" * plain.endswith(b"\\")


@contextmanager
def _refusing(whole: str, prefix: str = "") -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = prefix + ".".join(map(str, first["loc"])) if first["loc"] else whole
        raise InputError(f"{place}: {first['msg']}") from error


def _sparse_matrix(given: list[Any]) -> Any:
    from scipy.sparse import csr_array

    rows = []
    for number, row in enumerate(given, 1):
        with _refusing(f"row {number}", f"row {number}, feature "):
            rows.append(_SPARSE_ROW.validate_python(row))
    owners = [place for place, row in enumerate(rows) for _ in row]
    indices = [index for row in rows for index in row]
    values = [value for row in rows for value in row.values()]
    return csr_array((values, (owners, indices)), (len(rows), 2**62))
