"""Dask collections to shards: the partitions that lie on one Dask worker, joined there."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import NoneType
from typing import Any

import dask.array as da
import distributed
import numpy as np
from dask.base import is_dask_collection
from distributed import Future

from manyclass.dask.tasks import settled, submit_at
from manyclass.sources import validation_options
from manyclass_core.data.checks import check_values, located
from manyclass_core.data.objects import as_rows
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.rows import Rows, kind_of
from manyclass_core.data.tables.frames import frame_rows
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Arrays

# One partition's X and whichever of y, weights and groups were given: futures, or their values.
Partition = Mapping[str, Any]


@dataclass(frozen=True)
class Shard:
    """Futures of `Rows.to_arrays()`, whose size Dask can tell, and so does not move lightly."""

    train: Future[Any]
    valid: Future[Any] | None
    holder: str


def make_shards(
    client: distributed.Client,
    train: Mapping[str, Any],
    valid: Mapping[str, Any] | None,
    options: ReadOptions,
    count: int | None,
) -> list[Shard]:
    """One shard for each worker that holds rows, or `count` shards wherever the rows lie.

    `train` and `valid` give collections by the names of `as_rows`'s arguments.
    """
    hands = _deal(client, train, count)
    joins = [(holder, submit_at(client, holder, _join, hand, options)) for holder, hand in hands]
    joins = [(holder, rows) for holder, rows in joins if settled(rows).type is not NoneType]
    if not joins:
        raise InputError("there are no rows")
    if valid is None:
        return [Shard(rows, None, holder) for holder, rows in joins]

    with located("valid"):
        holders = [holder for holder, _ in joins]
        beside: list[dict[int, Partition]] = [{} for _ in joins]
        for holder, hand in _deal(client, valid, count):
            for number, partition in hand.items():
                stays = count is None and holder in holders
                beside[holders.index(holder) if stays else number % len(joins)][number] = partition
        valids = [
            submit_at(client, holder, _join_like, hand, options, rows)
            for (holder, rows), hand in zip(joins, beside, strict=True)
        ]
        return [
            Shard(rows, settled(own), holder)
            for (holder, rows), own in zip(joins, valids, strict=True)
        ]


def _persist(client: distributed.Client, given: Mapping[str, Any]) -> list[Partition]:
    X = given["X"]
    if not (is_dask_collection(X) and hasattr(X, "partitions")):
        raise InputError(f"X must be a Dask array or data frame, not {type(X).__name__}")
    if isinstance(X, da.Array):
        X = _whole_rows(X)
    elif X.ndim == 1:
        # Dask turns a column of lists into strings, which only a table's reader tells from text.
        X = X.to_frame(X.name if isinstance(X.name, str) else "text")
    others = {name: values for name, values in given.items() if name != "X" and values is not None}
    collections = {"X": X} | {name: _cut_like(X, name, values) for name, values in others.items()}
    columns = [
        sorted(distributed.futures_of(collection), key=lambda future: future.key[1:])
        for collection in client.persist(list(collections.values()))
    ]
    for column in columns:
        for future in column:
            settled(future)
    return [dict(zip(collections, futures, strict=True)) for futures in zip(*columns, strict=True)]


def _whole_rows(array: Any) -> Any:
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1))


def _cut_like(X: Any, name: str, values: Any) -> Any:
    local = not is_dask_collection(values)
    if _is_measured(X) and (local or _is_measured(values)):
        if len(values) != len(X):
            raise InputError(f"there are {len(X)} rows but {len(values)} entries in {name}")
        if isinstance(values, list | tuple):  # NumPy would mix up 7 and "7".
            values = np.fromiter(values, object, len(values))
        cuts = {0: X.chunks[0]}
        values = da.from_array(np.asarray(values), cuts) if local else values.rechunk(cuts)
    elif local:
        raise InputError(f"{name} must be a Dask collection with the same partitions as X")
    if isinstance(values, da.Array):
        values = _whole_rows(values)
    if values.npartitions != X.npartitions:
        raise InputError(f"X has {X.npartitions} partitions, but {name} has {values.npartitions}")
    return values


def _is_measured(collection: Any) -> bool:
    return isinstance(collection, da.Array) and not np.isnan(collection.shape[0])


def _deal(
    client: distributed.Client, given: Mapping[str, Any], count: int | None
) -> list[tuple[str, dict[int, Partition]]]:
    """Each shard's worker, and its partitions by their numbers."""
    partitions = _persist(client, given)
    client.wait_for_workers(1)  # The last may have died since.
    workers = sorted(client.nthreads())
    if count is not None:
        numbered = list(enumerate(partitions))
        return [(workers[k % len(workers)], dict(numbered[k::count])) for k in range(count)]

    # A round waits for its largest shard, and Dask spreads what it computes unevenly. So rows
    # that had no place before this call are evened out.
    placed = bool(distributed.futures_of(given["X"]))
    most = math.inf if placed else math.ceil(len(partitions) / len(workers))
    copies = client.who_has([partition["X"] for partition in partitions])
    hands: dict[str, dict[int, Partition]] = {worker: {} for worker in workers}
    for number, partition in enumerate(partitions):
        holders = [w for w in copies[partition["X"].key] if w in hands and len(hands[w]) < most]
        hands[min(holders or workers, key=lambda worker: len(hands[worker]))][number] = partition
    return [(worker, hand) for worker, hand in hands.items() if hand]


# On the workers


def _join(partitions: Mapping[int, Partition], options: ReadOptions) -> Arrays | None:
    """None if all are empty."""
    blocks: list[Rows] = []
    for number, partition in partitions.items():
        if not any(part.shape[0] for part in partition.values()):
            continue
        with located(f"partitions[{number}]"):
            blocks.append(rows := _rows(options, **partition))
            if len(widths := {_width(blocks[0]), _width(rows)}) > 1:
                raise InputError(f"rows of {min(widths)} and of {max(widths)} features are mixed")
        options = options.expecting(kind_of(rows.features), rows.columns)
    return Rows.join(blocks).to_arrays() if blocks else None


def _join_like(partitions: Mapping[int, Partition], options: ReadOptions, train: Arrays) -> Arrays:
    """Validation rows, whose columns are matched by name to those of the training rows."""
    rows = Rows.from_arrays(train)
    return _join(partitions, validation_options(options, rows, None)) or rows[:0].to_arrays()


def _rows(options: ReadOptions, X: Any, **others: Any) -> Rows:
    _check_order(X, others.items())
    if hasattr(X, "columns") and "y" not in others:
        rows = frame_rows(X, options)
        check_values(rows, range(1, len(rows) + 1))
        return rows
    if "y" not in others:
        raise InputError("training needs labels: give y")
    return as_rows(X, **others, options=options)


def _check_order(X: Any, others: Iterable[tuple[str, Any]]) -> None:
    """Dask may shuffle a frame's features and its labels apart, each into an order of its own."""
    for name, values in others:
        if hasattr(X, "iloc") and hasattr(values, "iloc") and not X.index.equals(values.index):
            raise InputError(
                f"the index of {name} differs from that of X; persist their frame before taking "
                "columns from it, or give the frame whole and name its columns in `options`"
            )


def _width(rows: Rows) -> int:
    return rows.features.shape[1] if isinstance(rows.features, np.ndarray) else 0
