"""Arrays to and from a stream of frames: a manifest, the data, a checksum.

Frames pass as serialised bytes. A data frame is valid protobuf, but is put together and taken
apart here, which saves the three copies that the protobuf runtime would make.
"""

import math
import mmap
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from xxhash import xxh3_64

from manyclass_core.engine.update import Part
from manyclass_core.errors import InputError, TransferError
from manyclass_core.io.tensor_file import DTYPE_NAMES, DTYPES
from manyclass_core.numerics.arrays import CACHE_LINE, Array, aligned_empty, blocks
from manyclass_proto import manyclass_pb2 as pb

CHUNK = 1 << 20
_MOST_BATCH = CHUNK // 2
_BATCH_TAG = bytes([pb.Frame.BATCH_FIELD_NUMBER << 3 | 2])
_MAX_AXES = 8
_ROW_ID = np.dtype(np.int32)

Frames = Iterator[bytes]
_Layout = tuple[np.dtype, tuple[int, ...]]


def send(parts: Mapping[str, Part], gather: bool = False) -> Frames:
    """With `gather`, values are whole arrays, and the listed rows are picked out on the way."""
    headers = [_header(name, part, gather) for name, part in parts.items()]
    content = (block for part in parts.values() for block in _blocks_of(part, gather))
    return _frames(pb.Manifest(arrays=headers), content)


def send_rows(name: str, array: Array, rows: Array) -> Frames:
    """Those rows as an array of their own."""
    header = _header(name, part := Part(array, rows), gather=True)
    header.partial = False
    return _frames(pb.Manifest(arrays=[header]), _values_of(part, gather=True))


def send_file(path: Path, mapped: bool = True) -> Frames:
    """A file that somebody else may write into must not be `mapped`, and is read at once."""
    content = np.memmap(path, np.uint8, "r") if mapped else np.fromfile(path, np.uint8)
    return send({"file": Part(content)})


def batched(frames: Frames) -> Frames:
    """With each run of small frames as one."""
    small: list[bytes] = []
    for frame in chain(frames, [None]):
        if small and (frame is None or sum(map(len, small)) + len(frame) > _MOST_BATCH):
            yield pb.Frame(batch=pb.Batch(frames=small)).SerializeToString()
            small = []
        if frame is not None and len(frame) > _MOST_BATCH:
            yield frame
        elif frame is not None:
            small.append(frame)


def unbatched(frames: Frames) -> Frames:
    for frame in frames:
        yield from _parse(frame).batch.frames if frame.startswith(_BATCH_TAG) else [frame]


def next_frame(frames: Frames, content: str) -> pb.Frame:
    """The stream's next frame, which must be of this kind."""
    frame = _parse(_next(frames))
    if (found := frame.WhichOneof("content")) != content:
        raise InputError(f"expected a {content} frame, but got {found or 'an empty one'}")
    return frame


class Bundle:
    """An arriving bundle. Only its manifest has been read, so it can be refused at no cost."""

    def __init__(self, frames: Frames) -> None:
        self._frames = frames
        self._unread = memoryview(b"")
        self._hash = xxh3_64()
        self.headers = next_frame(frames, "manifest").manifest.arrays
        if len({header.name for header in self.headers}) < len(self.headers):
            raise InputError("a manifest names an array twice")
        self._layouts = [layout for header in self.headers for layout in _layouts(header)]
        self.size = sum(map(_size, self._layouts))

    def read(self, spool: Path | None = None) -> dict[str, Part]:
        """The arrays, checked against the checksum: in memory, or mapped from a file in `spool`."""
        arrays = iter(self._spooled(spool) if spool and self.size else self._in_memory())
        self._verify()
        parts = {}
        for header in self.headers:
            rows = next(arrays) if header.partial else None
            parts[header.name] = Part(next(arrays), rows)
        return parts

    def write_to(self, file: BinaryIO) -> None:
        """Receive what `send_file` sent."""
        file.writelines(self._pieces(self.size))
        self._verify()

    def _in_memory(self) -> list[Array]:
        arrays = [aligned_empty(shape, dtype) for dtype, shape in self._layouts]
        for array in arrays:
            rest = _bytes_of(array)
            for piece in self._pieces(array.nbytes):
                rest[: len(piece)] = piece
                rest = rest[len(piece) :]
        return arrays

    def _spooled(self, folder: Path) -> list[Array]:
        # Written, not assigned through the map: a full disk then raises instead of killing us.
        with tempfile.TemporaryFile(dir=folder) as file:
            offsets = []
            for layout in self._layouts:
                file.write(bytes(-file.tell() % CACHE_LINE))
                offsets.append(file.tell())
                file.writelines(self._pieces(_size(layout)))
            file.flush()
            content = mmap.mmap(file.fileno(), 0)
        return [
            np.ndarray(shape, dtype, content, offset)
            for (dtype, shape), offset in zip(self._layouts, offsets, strict=True)
        ]

    def _pieces(self, size: int) -> Iterator[memoryview]:
        while size:
            if not self._unread:
                self._unread = _data_of(_next(self._frames))
                self._hash.update(self._unread)
            piece, self._unread = self._unread[:size], self._unread[size:]
            size -= len(piece)
            yield piece

    def _verify(self) -> None:
        last = _parse(_next(self._frames))
        if self._unread or not last.HasField("checksum"):
            raise TransferError("the data is longer than its manifest says")
        if last.checksum != self._hash.intdigest():
            raise TransferError("the data does not match its checksum")


def _header(name: str, part: Part, gather: bool) -> pb.ArrayHeader:
    shape = part.values.shape
    if gather and part.rows is not None:
        shape = (len(part.rows), *shape[1:])
    dtype = DTYPE_NAMES[part.values.dtype]
    return pb.ArrayHeader(name=name, dtype=dtype, shape=shape, partial=part.rows is not None)


def _frames(manifest: pb.Manifest, arrays: Iterable[Array]) -> Frames:
    yield pb.Frame(manifest=manifest).SerializeToString()
    checksum = xxh3_64()
    # Small arrays share a frame, since a message costs more than its first 100 kB.
    pieces: list[memoryview] = []
    for array in arrays:
        content = _bytes_of(np.ascontiguousarray(array))
        for span in blocks(len(content), CHUNK):
            checksum.update(piece := content[span])
            if sum(map(len, pieces)) + len(piece) > CHUNK:
                yield _data_frame(pieces)
                pieces = []
            pieces.append(piece)
    if pieces:
        yield _data_frame(pieces)
    yield pb.Frame(checksum=checksum.intdigest()).SerializeToString()


def _blocks_of(part: Part, gather: bool) -> Iterator[Array]:
    if part.rows is not None:
        yield part.rows.astype(_ROW_ID, copy=False)
    yield from _values_of(part, gather)


def _values_of(part: Part, gather: bool) -> Iterator[Array]:
    """A block at a time, so that a strided or gathered array is never copied whole."""
    values = np.atleast_1d(part.values)
    step = max(1, CHUNK // max(1, values[:1].nbytes))
    if gather and part.rows is not None:
        yield from (values.take(part.rows[span], axis=0) for span in blocks(len(part.rows), step))
    else:
        yield from (values[span] for span in blocks(len(values), step))


def _layouts(header: pb.ArrayHeader) -> list[_Layout]:
    shape = tuple(header.shape)
    if header.dtype not in DTYPES:
        raise InputError(f"array {header.name!r} has the unknown dtype {header.dtype!r}")
    if not header.partial <= len(shape) <= _MAX_AXES:
        raise InputError(f"array {header.name!r} cannot have {len(shape)} axes")
    values = DTYPES[header.dtype], shape
    return [(_ROW_ID, shape[:1]), values] if header.partial else [values]


def _size(layout: _Layout) -> int:
    dtype, shape = layout
    return dtype.itemsize * math.prod(shape)


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _data_frame(pieces: list[memoryview]) -> bytes:
    return b"".join((_data_prefix(sum(map(len, pieces))), *pieces))


def _data_prefix(size: int) -> bytes:
    """Field 1's tag, and its length as a varint padded to four bytes."""
    return bytes((10, size & 127 | 128, size >> 7 & 127 | 128, size >> 14 & 127 | 128, size >> 21))


def _data_of(raw: bytes) -> memoryview:
    if len(raw) >= 5 and raw.startswith(_data_prefix(len(raw) - 5)):
        return memoryview(raw)[5:]
    frame = _parse(raw)  # as another client's protobuf library wrote it
    if not frame.HasField("data"):
        raise TransferError("the data is shorter than its manifest says")
    return memoryview(frame.data)


def _next(frames: Frames) -> bytes:
    # A sender that was killed can look like one that finished.
    if (raw := next(frames, None)) is None:
        raise TransferError("the transfer was cut short")
    return raw


def _parse(raw: bytes) -> pb.Frame:
    try:
        return pb.Frame.FromString(raw)
    except DecodeError as error:
        raise TransferError("a frame is not valid protobuf") from error
