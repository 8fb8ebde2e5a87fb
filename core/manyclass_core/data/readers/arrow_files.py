"""Parquet and Arrow's own files, which Feather, Polars and Hugging Face write."""

import mmap
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manyclass_core.data import arrow
from manyclass_core.data.checks import check_columns, refusing
from manyclass_core.data.readers.source import JOINED, Source
from manyclass_core.data.rows import Rows
from manyclass_core.data.tables.layout import Layout
from manyclass_core.data.tables.numbers import is_primitive
from manyclass_core.errors import InputError
from manyclass_core.process import ahead

_BATCH_ROWS = 1 << 20
_SAMPLE_ROWS = 256
_FRAME_MARKS = 0xFD2FB528, 0x184D2204  # of zstd and of LZ4
_DAMAGE = pa.ArrowException, ValueError, RecursionError


def read_parquet(source: Source) -> Iterator[Rows]:
    from pyarrow import parquet

    with refusing("not a readable Parquet file", *_DAMAGE), pa.OSFile(str(source.path)) as stored:
        about = parquet.read_metadata(stored)
        check_columns(about.num_columns)
        groups = list(map(about.row_group, range(about.num_row_groups)))
        listed, coded = 0, []
        for at, column in enumerate(about.schema):
            chunks = (group.column(at) for group in groups)
            if column.max_repetition_level:
                listed += sum(chunk.num_values for chunk in chunks)
            elif column.path == column.name and column.physical_type == "BYTE_ARRAY":
                # These are left as codes until their size is known.
                coded += [column.path] * all(map(_is_coded, chunks))
        # Runs and dictionaries are compression too, so count values as well as bytes.
        expanded = sum(group.total_byte_size for group in groups)
        source.check_expansion(max(4 * listed, 8 * about.num_rows, expanded))
        if not about.num_rows:
            return
        _check_single(source, b"PAR1", groups[-1].column(about.num_columns - 1).data_page_offset)
        file = parquet.ParquetFile(
            stored, metadata=about, read_dictionary=coded, buffer_size=1 << 20, pre_buffer=False
        )
        sample = _sample(file, source)
        layout = Layout(sample, source.options, source.keys)
        row_bytes = 1 + sum(_bytes(sample[name].chunk(0)) for name in layout.needed) // len(sample)
        size = min(_BATCH_ROWS, 1 + source.batch_bytes // row_bytes)
        tables = _tables(file.iter_batches(size, columns=layout.needed or None), source)
        yield from map(layout.rows, ahead(tables) if about.num_rows > size else tables)


def _sample(file: Any, source: Source) -> pa.Table:
    """The first rows, with zeros for numbers: their type says all that a layout needs, and the
    first page of each of many columns takes about as long to read as the rest."""
    schema, first = file.schema_arrow, file.metadata.row_group(0)
    counts = {c.path_in_schema: c.statistics for c in map(first.column, range(first.num_columns))}
    filled = {name for name, about in counts.items() if about and about.num_values}
    numeric = {f.name for f in schema if f.name in filled and is_primitive(f.type)}
    others = [name for name in schema.names if name not in numeric]
    read = next(_tables(file.iter_batches(_SAMPLE_ROWS, columns=others, use_threads=False), source))
    found = dict(zip(read.column_names, read.columns, strict=True))
    zeros = [None, pa.py_buffer(bytes(8 * len(read)))]
    columns = [
        pa.Array.from_buffers(f.type, len(read), zeros) if f.name in numeric else found[f.name]
        for f in schema
    ]
    return pa.table(columns, schema.names, metadata=schema.metadata)


def _is_coded(chunk: Any) -> bool:
    """Whether a column's cells take no more room than places in its dictionary would."""
    dictionary = chunk.data_page_offset - (chunk.dictionary_page_offset or chunk.data_page_offset)
    return bool(chunk.total_compressed_size - dictionary < 4 * chunk.num_values)


def _check_single(source: Source, mark: bytes, start: int = 0) -> None:
    """A file begins and ends with its mark. Arrow would read only one of several."""
    with source.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as it:
        if it.find(b"\0" + 2 * mark, start) >= 0:
            raise InputError(JOINED)


def read_arrow(source: Source) -> Iterator[Rows]:
    # Arrow trusts the size that stands before each compressed buffer, and does not report it.
    words = np.memmap(source.path, "<i8", "r", shape=min(source.path.stat().st_size // 8, 1 << 23))
    sizes = words[:-1][np.isin(words[1:].view("<u4")[::2], _FRAME_MARKS)]
    source.check_expansion(sum(sizes[(sizes > 0) & (sizes < 1 << 44)].tolist()))
    with refusing("not a readable Arrow file", *_DAMAGE), pa.OSFile(str(source.path)) as file:
        if source.start.startswith(b"ARROW1"):
            _check_single(source, b"ARROW1")
            reader = pa.ipc.open_file(file)
            batches: Iterable[Any] = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = _streams(file)
        tables = _tables(batches, source)
        if (sample := next(tables, None)) is not None:
            check_columns(sample.num_columns)
            layout = Layout(sample, source.options, source.keys)
            yield from layout.read(chain([sample], tables), source.batch_bytes)


def _streams(file: pa.NativeFile) -> Iterator[pa.RecordBatch]:
    while file.tell() < file.size():  # Arrow stops at the end of the first that `cat` joined.
        yield from pa.ipc.open_stream(file)


def _tables(batches: Iterable[pa.RecordBatch], source: Source) -> Iterator[pa.Table]:
    total = 0
    for batch in batches:
        batch.validate()
        source.check_expansion(total := total + max(len(batch), sum(map(_bytes, batch.columns))))
        batch.validate(full=True)
        for start in range(0, len(batch), _BATCH_ROWS):
            yield pa.Table.from_batches([batch.slice(start, _BATCH_ROWS)])


def _bytes(cells: arrow.ArrowArray) -> int:
    """Once unpacked: with a dictionary or views, any number of cells may share one long value."""
    if isinstance(cells, pa.DictionaryArray) and arrow.is_string(cells.type.value_type):
        return int(pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0)
    if isinstance(cells, pa.ListViewArray | pa.LargeListViewArray):
        return 4 * int(arrow.list_lengths(cells).sum())
    if cells.type == pa.string_view():  # Each view begins with its length.
        views = np.frombuffer(cells.buffers()[1], "<u4", 4 * len(cells), 16 * cells.offset)
        return int(views[::4].sum())
    return int(cells.nbytes)
