"""NumPy's .npy and .npz, SciPy's sparse .npz, and safetensors files. Nothing is unpickled."""

import math
import os
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from manyclass_core.data.checks import located, refusing
from manyclass_core.data.objects import annotated, as_features
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.readers.source import JOINED, Source
from manyclass_core.data.rows import Rows
from manyclass_core.data.tables.names import Names
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array

Loaders = dict[str, Callable[[], Any]]  # An archive's arrays, by name.

_SPARSE_ARRAYS = {"format", "shape", "data"}
_EMPTY_ROWS = 1 << 24
_DAMAGE = ValueError, TypeError, KeyError, SyntaxError, TokenError, RuntimeError, struct.error


def read_npy(source: Source) -> Iterator[Rows]:
    with refusing("not a readable .npy file", *_DAMAGE), source.path.open("rb") as file:
        array = _array(file, source.path.stat().st_size, source, 0)
        file.seek(array.nbytes, os.SEEK_CUR)
        if file.read(npy.MAGIC_LEN).startswith(npy.MAGIC_PREFIX):  # As `np.save` in a loop leaves.
            raise InputError(JOINED)
    options = source.options
    if array.ndim == 1 and array.dtype.kind in "biuf" and not options.labels_file:
        array = array[None]  # One vector, to predict.
    yield _rows({"y" if options.labels_only else "X": lambda: array}, options)


def read_npz(source: Source) -> Iterator[Rows]:
    with _archive(source) as arrays:
        rows = _rows(arrays, source.options)
    yield rows


def read_tensors(source: Source) -> Iterator[Rows]:
    from manyclass_core.io.tensor_file import load_tensors

    arrays = load_tensors(source.path)[0]
    mixed = any(name.startswith("mixed.") for name in arrays)
    if (mixed or arrays.keys() & {"dense", "sparse", "text.starts"}) and not source.options.label:
        with refusing("holds no rows of data; it lacks", KeyError):
            rows = Rows.from_arrays(arrays)  # The form in which workers hold shards.
    elif "bias" in arrays:
        raise InputError("holds no rows of data; is it a model?")
    else:
        rows = _rows({name: array.view for name, array in arrays.items()}, source.options)
    yield rows


def is_stored_plainly(source: Source) -> bool:
    """Whether a .npz's arrays can be mapped."""
    with zipfile.ZipFile(source.path) as archive:
        stored = all(member.compress_type == zipfile.ZIP_STORED for member in archive.infolist())
        return stored and "format.npy" not in archive.namelist()


def _rows(arrays: Loaders, options: ReadOptions) -> Rows:
    def load(name: str | None) -> Any:
        with located(name):
            return None if name is None else arrays[name]()

    names = Names(list(arrays), "array")
    if options.labels_only:
        label = next(iter(arrays)) if len(arrays) == 1 else names.roles(options, "y", "")["label"]
        y = load(label)
        return annotated(Rows(np.empty((*y.shape[:1], 0))), options, y)
    # A model's columns name a table's, which an archive need not have.
    chosen = names.find(options.columns[0]) if len(options.columns) == 1 else None
    matrix = load(name := chosen or names.require("X", "; choose one with --vector"))
    with located(name):
        features = as_features(matrix, options)
    if len(arrays) == 1 and options.labelled:
        raise InputError("holds no labels; give them with --labels FILE")
    roles = names.roles(options, "y", "; choose one with --label, or give --labels FILE")
    if not options.labelled:
        roles.pop("label", None)
    left_out = [other for other in arrays if other not in (name, *roles.values())]
    # In a later table, a column named y would more likely be a feature.
    told = {role: name for role, name in roles.items() if name != "y"}
    rows = Rows(features, reading=options.reading(**told, left_out=left_out[:100]))
    return annotated(rows, options, *map(load, map(roles.get, ("label", "weight", "group", "id"))))


@contextmanager
def _archive(source: Source) -> Iterator[Loaders]:
    def load(member: zipfile.ZipInfo) -> Array:
        with archive.open(member) as stream:
            return _array(stream, member.file_size, source, _stored_at(member, source))

    with refusing("not a readable .npz file", *_DAMAGE), zipfile.ZipFile(source.path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        source.check_expansion(sum(member.file_size for member in members.values()))
        if members.keys() >= _SPARSE_ARRAYS:
            yield {"X": lambda: _sparse_matrix(source)}
        else:
            yield {name: partial(load, member) for name, member in members.items()}


def _stored_at(member: zipfile.ZipInfo, source: Source) -> int | None:
    """Where an uncompressed member's bytes begin in the file."""
    if member.compress_type != zipfile.ZIP_STORED:
        return None
    with source.path.open("rb") as file:
        file.seek(member.header_offset)
        name_length, extra_length = struct.unpack("<26xHH", file.read(30))
        return file.tell() + int(name_length + extra_length)


def _array(stream: IO[bytes], size: int, source: Source, offset: int | None) -> Array:
    """The array in `size` bytes of .npy: mapped if they lie at `offset` in the file."""
    old = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError("holds pickled objects, which are never loaded; save it with .astype(str)")
    length = math.prod(shape) * dtype.itemsize
    if not dtype.itemsize or not 0 <= length <= size - stream.tell():
        raise InputError(f"the file is cut short or damaged: it cannot hold {shape} of {dtype}")
    content: Any
    if offset is None or not length:
        content = bytearray()  # Grown as bytes arrive, since a declared size may be false.
        while len(content) < length and (piece := stream.read(1 << 24)):
            content += piece
    else:
        content = np.memmap(source.path, np.uint8, "r", offset + stream.tell(), length)
    return np.ndarray(shape, dtype, content, order="F" if fortran else "C")


def _sparse_matrix(source: Source) -> Any:
    from scipy import sparse

    with source.path.open("rb") as file:
        matrix = sparse.load_npz(file)
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    # Some layouts only declare their height, and each row will take memory.
    if matrix.shape[0] > _EMPTY_ROWS + 100 * matrix.nnz:
        raise InputError(f"declares {matrix.shape[0]:,} rows but holds {matrix.nnz:,} values")
    return matrix
