"""Parquet and Arrow's own files, which Feather, Polars and Hugging Face write."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from manyclass_core.data.checks import check_columns, refusing
from manyclass_core.data.readers.source import Source
from manyclass_core.data.rows import Rows
from manyclass_core.data.tables.layout import Layout
from manyclass_core.process import ahead

_BATCH_ROWS = 1 << 18
_SAMPLE_ROWS = 256
_FRAME_MARKS = 0xFD2FB528, 0x184D2204  # of zstd and of LZ4
_DAMAGE = pa.ArrowException, ValueError, RecursionError


def read_parquet(source: Source) -> Iterator[Rows]:
    from pyarrow.parquet import ParquetFile

    with (
        refusing("not a readable Parquet file", *_DAMAGE),
        ParquetFile(source.path, buffer_size=1 << 20, pre_buffer=False) as file,
    ):
        about = file.metadata
        check_columns(about.num_columns)
        groups = list(map(about.row_group, range(about.num_row_groups)))
        lists = [
            at for at in range(about.num_columns) if about.schema.column(at).max_repetition_level
        ]
        listed = sum(group.column(at).num_values for group in groups for at in lists)
        # Runs and dictionaries are compression too, so count values as well as bytes.
        source.check_expansion(
            max(4 * listed, 8 * about.num_rows, sum(g.total_byte_size for g in groups))
        )
        if (sample := next(file.iter_batches(_SAMPLE_ROWS, use_threads=False), None)) is None:
            return
        layout = Layout(table := next(_tables([sample], source)), source.options, source.keys)
        size = min(
            _BATCH_ROWS,
            1 + source.batch_bytes * len(table) // (1 + table.select(layout.needed).nbytes),
        )
        batches = file.iter_batches(size, columns=layout.needed or None)
        yield from map(layout.rows, ahead(_tables(batches, source)))


def read_arrow(source: Source) -> Iterator[Rows]:
    # Arrow trusts the size that stands before each compressed buffer, and does not report it.
    words = np.memmap(source.path, "<i8", "r", shape=min(source.path.stat().st_size // 8, 1 << 23))
    sizes = words[:-1][np.isin(words[1:].view("<u4")[::2], _FRAME_MARKS)]
    source.check_expansion(sum(sizes[(sizes > 0) & (sizes < 1 << 44)].tolist()))
    with refusing("not a readable Arrow file", *_DAMAGE), pa.OSFile(str(source.path)) as file:
        if source.start.startswith(b"ARROW1"):
            reader = pa.ipc.open_file(file)
            batches: Iterable[pa.RecordBatch] = map(
                reader.get_batch, range(reader.num_record_batches)
            )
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
        batch.validate(full=True)
        source.check_expansion(total := total + max(batch.nbytes, len(batch)))
        for start in range(0, len(batch), _BATCH_ROWS):
            yield pa.Table.from_batches([batch.slice(start, _BATCH_ROWS)])
