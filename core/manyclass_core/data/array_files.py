"""NumPy's .npy and .npz, SciPy's sparse .npz, and tensor files of Rows. Nothing is unpickled."""

import math
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from manyclass_core.data.checks import located
from manyclass_core.data.columns import Names
from manyclass_core.data.objects import annotated, as_features
from manyclass_core.data.rows import Rows
from manyclass_core.data.source import Source, first_line
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array

_SPARSE_ARRAYS = {"format", "shape", "data"}
_EMPTY_ROWS = 1 << 24


def read_npy(source: Source) -> Iterator[Rows]:
    yield Rows(as_features(npy_array(source)))


def read_npz(source: Source) -> Iterator[Rows]:
    options = source.options
    with _refusing(".npz"), source.open() as file, zipfile.ZipFile(file) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        if not any(member.filename.endswith(".npy") for member in members.values()):
            raise InputError("a workbook or zip archive, not a .npz; save it as CSV or unpack it")
        names = Names(list(members), "array")

        def load(name: str | None) -> Any:
            if name is None:
                return None
            with located(name), archive.open(member := members[name]) as stream:
                return _array(stream, member.file_size, source, _stored_at(member, source))

        if members.keys() >= _SPARSE_ARRAYS:
            features = as_features(_sparse_matrix(source))
        else:
            # A model's columns name a table's, which an archive need not have.
            chosen = names.find(options.columns[0]) if len(options.columns) == 1 else None
            name = chosen or names.require("X", "; choose one with --vector")
            matrix = load(name)
            with located(name):
                features = as_features(matrix)
        remedy = "; choose one with --label, or give --labels FILE"
        label = names.require(options.label or "y", remedy) if options.labelled else None
        extras = map(names.chosen, (options.weight, options.group, options.id))
        rows = annotated(Rows(features), load(label), *map(load, extras))
    yield rows


def read_tensors(source: Source) -> Iterator[Rows]:
    from manyclass_core.io.tensor_file import load_tensors

    try:
        rows = Rows.from_arrays(load_tensors(source.path)[0])
    except KeyError as error:
        raise InputError("holds no rows of data; is it a model?") from error
    yield rows


def npy_array(source: Source) -> Array:
    with _refusing(".npy"), source.open() as file:
        size = file.seek(0, 2)
        file.seek(0)
        return _array(file, size, source, None if source.compressed else 0)


def maps_in_place(source: Source) -> bool:
    format = source.format()
    if source.compressed or format != "npz":
        return not source.compressed and format in ("npy", "tensors")
    with _refusing(".npz"), zipfile.ZipFile(source.path) as archive:
        stored = all(member.compress_type == zipfile.ZIP_STORED for member in archive.infolist())
        return stored and "format.npy" not in archive.namelist()


@contextmanager
def _refusing(suffix: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (
        *(ValueError, TypeError, KeyError, SyntaxError, TokenError, RuntimeError),
        *(zipfile.BadZipFile, struct.error),
    ) as error:
        raise InputError(f"not a readable {suffix} file: {first_line(error)}") from error


def _stored_at(member: zipfile.ZipInfo, source: Source) -> int | None:
    """Where an uncompressed member's bytes begin in the file."""
    if member.compress_type != zipfile.ZIP_STORED or source.compressed:
        return None
    with source.open() as file:
        file.seek(member.header_offset)
        name_length, extra_length = struct.unpack("<26xHH", file.read(30))
        return file.tell() + int(name_length + extra_length)


def _array(stream: IO[bytes], size: int, source: Source, offset: int | None) -> Array:
    """The array in `size` bytes of .npy: mapped if they lie at `offset` in the file."""
    old = npy.read_magic(stream) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(
        stream
    )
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

    with source.open() as file:
        matrix = sparse.load_npz(file)
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    # Some layouts only declare their height, and each row will take memory.
    if matrix.shape[0] > _EMPTY_ROWS + 100 * matrix.nnz:
        raise InputError(f"declares {matrix.shape[0]:,} rows but holds {matrix.nnz:,} values")
    return matrix
