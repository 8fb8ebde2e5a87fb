"""Safetensors files, written atomically and opened by memory map."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array, Arrays

# Every dtype that is stored or sent, by its safetensors name.
DTYPES = {
    "BOOL": np.dtype(np.bool_),
    "BF16": np.dtype(bfloat16),
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a draft's path; the draft takes `path`'s place only if the block ends well.

    The result has the permissions that writing in place would give, and links are followed.
    """
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    target = path.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        draft.touch()
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from error
    try:
        mode = (target if target.exists() else draft).stat().st_mode
        draft.chmod(0o600)
        yield draft
        if durable:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def save_tensors(
    path: Path,
    arrays: Mapping[str, Array],
    metadata: Mapping[str, str] | None = None,
    durable: bool = True,
) -> None:
    """Write the file whole or not at all. Scratch files need not be `durable`."""
    packed = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with replacing(path, durable) as draft:
        try:
            save_file(packed, draft, dict(metadata) if metadata else None)
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error


def load_tensors(path: Path, mapped: bool = True) -> tuple[Arrays, dict[str, str]]:
    """The file's arrays and its metadata. Mapped arrays are read-only."""
    if not path.is_file():
        raise InputError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
    try:
        # The library checks the header against the file, but would copy the arrays.
        with safe_open(path, "numpy"):
            content = np.asarray(np.memmap(path, mode="r") if mapped else np.fromfile(path, "u1"))
    except SafetensorError as error:
        raise InputError(f"{path}: cut short, or not a safetensors file ({error})") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error}") from error
    body = 8 + int(content[:8].view("<u8")[0])
    header = json.loads(content[8:body].tobytes())
    metadata = header.pop("__metadata__", None) or {}
    arrays = {}
    for name, entry in header.items():
        if entry["dtype"] not in DTYPES:
            raise InputError(f"{path}: tensor {name!r} has the unknown dtype {entry['dtype']}")
        start, stop = (body + offset for offset in entry["data_offsets"])
        arrays[name] = content[start:stop].view(DTYPES[entry["dtype"]]).reshape(entry["shape"])
    return arrays, metadata
