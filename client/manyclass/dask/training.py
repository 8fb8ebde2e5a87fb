"""One run from start to end: make the shards, start their workers, and follow the server."""

import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from typing import Any

import distributed

from manyclass.client import Client, FilePath
from manyclass.dask.partitions import Shard, make_shards
from manyclass.dask.server import temporary_server
from manyclass.dask.tasks import Invitation, settled, submit_at
from manyclass.run import Run
from manyclass.sources import WorkerRows
from manyclass_core.data.options import ReadOptions
from manyclass_core.errors import InputError, ManyClassError, TrainingError, describe
from manyclass_core.limits import check_shards
from manyclass_core.model.model import Model
from manyclass_core.settings import Settings
from manyclass_core.status import RunStatus


def train(
    client: distributed.Client,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    groups: Any = None,
    valid: Any = None,
    options: ReadOptions | None = None,
    shards: int | None = None,
    init: Model | FilePath | None = None,
    name: str = "",
    server: Client | None = None,
    watch: Callable[[RunStatus], object] = lambda status: None,
    **settings: Any,
) -> Model:
    """Train on a Dask array, series or data frame, and return the model.

    A data frame given without `y` holds its own labels, weights and groups, in the columns that
    `options` names. `valid` is a pair (X, y) or such a frame. By default each Dask worker's
    partitions make one shard; `shards` deals them out by number instead. The server runs in this
    process unless `server` is given. `watch` is called with the run object as it changes.
    """
    Settings.of(settings)  # A mistyped setting is refused before any partition is computed.
    if shards is not None:
        check_shards(shards)
    if y is None and (weights is not None or groups is not None):
        raise InputError("without y, name the weight and group columns in `options`")
    if y is not None and options is not None:
        raise InputError("`options` is for a data frame that holds its own labels; leave out y")
    options = options or ReadOptions()
    if init is not None:
        model = init if isinstance(init, Model) else Model.load(init)
        options = model.read_options(options)
    if valid is not None:
        valid = dict(zip("Xy", valid, strict=True)) if isinstance(valid, tuple) else {"X": valid}
    given = {"X": X, "y": y, "weights": weights, "groups": groups}

    with ExitStack() as exits:
        server = server or exits.enter_context(temporary_server(client))
        invitation = Invitation.to(server.endpoint)
        made = make_shards(client, given, valid, options, shards)
        for trial in [submit_at(client, shard.holder, invitation.try_out) for shard in made]:
            settled(trial)

        prefix = f"dask {secrets.token_hex(4)}"  # A standing server may have other Dask runs.
        names = [f"{prefix}, shard {index}" for index in range(len(made))]
        valid_rows = None if valid is None else WorkerRows(*map(_valid_name, names))
        run = server.train(WorkerRows(*names), valid=valid_rows, init=init, name=name, **settings)
        tasks = [_start(client, invitation, *pair) for pair in zip(names, made, strict=True)]
        exits.callback(client.cancel, tasks)
        exits.callback(_cancel, run)
        for status in run.watch():
            watch(status)
            if not status.ended:
                _check(tasks)
        return run.result()


def _valid_name(name: str) -> str:
    return f"{name}, validation"


def _start(client: distributed.Client, invitation: Invitation, name: str, shard: Shard) -> Any:
    held = {name: shard.train} | ({_valid_name(name): shard.valid} if shard.valid else {})
    return submit_at(client, shard.holder, invitation.work, list(held), *held.values())


def _check(tasks: Sequence[Any]) -> None:
    """The server would wait for ever for a shard that Dask has given up."""
    for index, task in enumerate(tasks):
        if task.done():
            try:
                settled(task)
            except (Exception, CancelledError) as error:
                raise TrainingError(f"Dask gave up shard {index}: {describe(error)}") from error


def _cancel(run: Run) -> None:
    """Left without its workers, it would hold up a standing server's other runs."""
    with suppress(ManyClassError):
        run.cancel()
