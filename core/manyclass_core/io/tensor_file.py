"""Safetensors files, with a checksum of every byte and the same bytes for the same content.

The safetensors library is of no use here: it orders the metadata at random, it copies the arrays
that it reads, and it maps the file, which kills the process if another one cuts the file short.
"""

import json
import math
import mmap
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
from ml_dtypes import bfloat16
from xxhash import xxh3_64

from manyclass_core.errors import InputError
from manyclass_core.io.replacing import replacing
from manyclass_core.numerics.arrays import Array, Arrays, blocks

# Every dtype that is stored or sent, by its safetensors name.
DTYPES = {
    "BOOL": np.dtype(np.bool_),
    "BF16": np.dtype(bfloat16),
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

# The checksum is that of the whole file, as it was while its own digits were these.
_BLANK = b"0" * 16
_BLOCK = 1 << 20  # hashed while it is in the processor's cache
_MOST_HEADER_BYTES = 100_000_000  # the format's own limit

Metadata = dict[str, str]


def save_tensors(
    path: Path,
    arrays: Mapping[str, Array],
    metadata: Mapping[str, str] | None = None,
    durable: bool = True,
) -> None:
    """Write the file whole or not at all. Scratch files need not be `durable`, or checksummed."""
    # The widest first, so that every array is aligned.
    names = sorted(arrays, key=lambda name: (-arrays[name].itemsize, name))
    ordered = {name: arrays[name] for name in names}
    blank = {"checksum": _BLANK.decode()} if durable else {}
    head = _head(ordered, blank | dict(sorted((metadata or {}).items())))
    checksum = xxh3_64(head)
    with replacing(path, durable) as draft, draft.open("wb") as file:
        file.write(head)
        for array in ordered.values():
            content = np.ravel(array).view(np.uint8).data
            for block in blocks(len(content), _BLOCK):
                file.write(content[block])
                if durable:
                    checksum.update(content[block])
        if durable:
            file.seek(head.index(_BLANK))
            file.write(checksum.hexdigest().encode())


def load_tensors(
    path: Path,
    mapped: bool = True,
    needs_checksum: Callable[[Metadata], bool] = lambda metadata: False,
) -> tuple[Arrays, Metadata]:
    """The file's arrays and its metadata, checked against its checksum if it has one.

    `needs_checksum` sees the metadata first, and may refuse the file before the rest is read.
    Mapped arrays are read-only, and change if the file is written into. The others are a copy.
    """
    with _opened(path) as file:
        return _read(file, mapped, needs_checksum)


def load_metadata(path: Path) -> Metadata:
    """Without reading, or checking, the arrays."""
    with _opened(path) as file:
        return dict(json.loads(_read_head(file)[8:]).get("__metadata__") or {})


@contextmanager
def _opened(path: Path) -> Iterator[BufferedReader]:
    if not path.is_file():
        raise InputError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
    try:
        with path.open("rb") as file:
            yield file
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: cut short, damaged or not a safetensors file") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _head(arrays: Mapping[str, Array], metadata: Metadata) -> bytes:
    header: dict[str, object] = {"__metadata__": metadata}
    stop = 0
    for name, array in arrays.items():
        offsets = stop, (stop := stop + array.nbytes)
        header[name] = {
            "dtype": DTYPE_NAMES[array.dtype],
            "shape": array.shape,
            "data_offsets": offsets,
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % 64)
    return len(text).to_bytes(8, "little") + text


def _read_head(file: BufferedReader) -> bytes:
    """The header's length, and the header."""
    length = int.from_bytes(head := file.read(8), "little")
    if length > _MOST_HEADER_BYTES or len(head := head + file.read(length)) < 8 + length:
        raise ValueError("the header passes the end")
    return head


def _read(
    file: BufferedReader, mapped: bool, needs_checksum: Callable[[Metadata], bool]
) -> tuple[Arrays, Metadata]:
    before = os.fstat(file.fileno())
    head = _read_head(file)
    header = json.loads(head[8:].decode())
    metadata = dict(header.pop("__metadata__", None) or {})
    if mapped:
        whole = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        body = np.frombuffer(whole, np.uint8)[len(head) :]
    else:
        body = np.empty(before.st_size - len(head), np.uint8)
    arrays = _views(header, body)

    stated = metadata.pop("checksum", "")
    checked = needs_checksum(metadata) or stated
    checksum = xxh3_64(head.replace(stated.encode(), _BLANK, 1))
    for block in blocks(len(body), _BLOCK):
        if not mapped:
            file.readinto(body[block].data)
        if checked:
            checksum.update(body[block].data)
    after = os.fstat(file.fileno())
    short = not mapped and file.tell() != before.st_size
    if short or (after.st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
        raise InputError("it was written to while it was being read; try again")
    if checked and stated != checksum.hexdigest():
        raise InputError("damaged: its content does not match its checksum")
    return arrays, metadata


def _views(header: dict[str, Any], body: Array) -> Arrays:
    """The arrays, which must fill the body with no gap or overlap."""
    arrays, end = {}, 0
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        if (dtype := DTYPES.get(entry["dtype"])) is None:
            raise InputError(f"tensor {name!r} has the unknown dtype {entry['dtype']!r}")
        shape, (start, stop) = entry["shape"], entry["data_offsets"]
        if start != end or stop - start != math.prod(shape) * dtype.itemsize or stop < start:
            raise ValueError(f"{name} is out of place")
        arrays[name], end = body[start:stop].view(dtype).reshape(shape), stop
    if end != len(body):
        raise ValueError("the arrays do not end with the file")
    return arrays
