"""The forms that a run's data may take, and how each reaches the workers."""

import json
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from manyclass_core.data.labels import Labels
from manyclass_core.data.objects import as_rows
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.read import is_mapped, read_blocks, read_rows
from manyclass_core.data.readers.paths import expand
from manyclass_core.data.rows import Rows, kind_of
from manyclass_core.engine.dealing import arranged
from manyclass_core.engine.update import whole
from manyclass_core.errors import InputError
from manyclass_core.io.tensor_file import DTYPES, save_tensors
from manyclass_core.numerics.arrays import Array, prefixed
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.bundles import Frames, send


class WorkerFiles:
    """Names or glob patterns under the workers' `--data` folders. No row travels."""

    def __init__(self, *patterns: str) -> None:
        self.patterns = patterns


class WorkerRows:
    """Names of rows that workers hold in memory, one shard each. The run waits for them."""

    def __init__(self, *names: str) -> None:
        self.names = names


@dataclass(frozen=True)
class Files:
    """Files on this machine."""

    paths: Sequence[Path]
    options: ReadOptions


Local = Rows | Files


def local_data(
    X: Any, y: Any, weights: Any, groups: Any, options: ReadOptions, in_place: bool
) -> Local:
    """Rows; or the files themselves, if workers may read them `in_place` and need not parse."""
    listed = X if isinstance(X, list | tuple) else [X]
    if y is not None or not all(isinstance(item, str | os.PathLike) for item in listed):
        rows = as_rows(X, y, weights, groups, options=options)
        if rows.labels is None:
            raise InputError("training needs labels: give y")
        return rows
    if weights is not None or groups is not None:
        raise InputError("for files, name the weight and group columns in `options`")
    paths = expand(list(map(Path, listed)))
    if in_place and paths and all(is_mapped(path, options) for path in paths):
        return Files([path.resolve() for path in paths], options)
    return read_rows(paths, options)


def first_row(data: Local | None) -> Callable[[], Rows | None]:
    """A copy, so that the other rows need not stay in memory. Files are read only if asked."""
    if isinstance(data, Files):
        return lambda: next(read_blocks(data.paths, data.options))[:1]
    row = data[np.arange(1)] if data else None
    if row and row.labels:
        codes = row.labels.codes
        own = Labels.one_each(row.labels.names[codes.values]).grouped(codes.lengths)
        row = replace(row, labels=own)
    return lambda: row


def validation_options(options: ReadOptions, train: Local | None, labels: Any) -> ReadOptions:
    """So that validation columns are matched by name."""
    if isinstance(train, Rows):
        options = options.expecting(kind_of(train.features), train.columns)
        options = replace(options, uses=train.reading.get("uses", {}))
    labels_file = None if labels is None else str(Path(labels).absolute())
    return replace(options, labels_file=labels_file, group=None, weight=None)


def shards_in_place(train: Local, valid: Local | None, count: int, inbox: Path) -> list[pb.Shard]:
    """For workers on this machine. Rows are written once, to a file that they all map."""
    folder = inbox / uuid.uuid4().hex
    train = arranged(train, count) if isinstance(train, Rows) else train
    files = {"train": _as_files(train, folder / "train.safetensors")}
    if valid is not None:
        files["valid"] = _as_files(valid, folder / "valid.safetensors")
    return [
        pb.Shard(
            name=f"shard {part}",
            train=_source(files["train"], part, count),
            valid=_source(files["valid"], part, count) if valid is not None else None,
        )
        for part in range(count)
    ]


def uploads(train: Rows, valid: Rows | None, count: int) -> Iterator[Frames]:
    train = arranged(train, count)
    for part in range(count):
        arrays = prefixed("train", _arrays(train[part::count]))
        if valid is not None:
            arrays |= prefixed("valid", _arrays(valid[part::count]))
        yield send(whole(arrays))


def search(train: WorkerFiles, valid: Any, options: ReadOptions) -> pb.Search:
    if not isinstance(valid, WorkerFiles | None):
        raise InputError(
            "when the training files stay on the workers, so must the validation files"
        )
    if options.labels_file:
        raise InputError("files that stay on the workers must hold their own labels")
    return pb.Search(
        train=train.patterns,
        valid=valid.patterns if valid else (),
        train_options=json.dumps(asdict(options)),
        valid_options=json.dumps(asdict(validation_options(options, None, None))),
    )


def held_shards(train: WorkerRows, valid: Any) -> list[pb.Shard]:
    shards = [pb.Shard(name=name, train=pb.Source(keys=[name])) for name in train.names]
    if valid is not None:
        if not isinstance(valid, WorkerRows) or len(valid.names) != len(shards):
            raise InputError("rows that workers hold need validation rows held beside each")
        for shard, name in zip(shards, valid.names, strict=True):
            shard.valid.keys.append(name)
    return shards


def _as_files(data: Local, path: Path) -> Files:
    if isinstance(data, Files):
        return data
    path.parent.mkdir(parents=True, exist_ok=True)
    save_tensors(path, _arrays(data), durable=False)
    return Files([path], ReadOptions(format="tensors"))


def _source(files: Files, part: int, parts: int) -> pb.Source:
    options = json.dumps(asdict(files.options))
    return pb.Source(paths=map(str, files.paths), part=part, parts=parts, options=options)


def _arrays(rows: Rows) -> dict[str, Array]:
    """Extended precision and foreign byte orders are not stored or sent as such."""
    return {
        name: array if array.dtype in DTYPES.values() else array.astype(np.float64)
        for name, array in rows.to_arrays().items()
    }
