"""Submits runs to a server and finds them again."""

import json
import os
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict
from functools import cached_property
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, Self, cast

from manyclass import sources
from manyclass.additions import Additions
from manyclass.local_cluster import LocalCluster
from manyclass.run import Run, parsed
from manyclass.sources import WorkerFiles, WorkerRows
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.read import read_rows
from manyclass_core.data.rows import Rows
from manyclass_core.errors import InputError
from manyclass_core.limits import check_shards
from manyclass_core.model.model import Model
from manyclass_core.settings import Settings
from manyclass_core.status import RunStatus, ServerStatus, WorkerStatus
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.bundles import Frames, send_file
from manyclass_proto.connection import Connection, Endpoint
from manyclass_proto.conventions import DEFAULT_SHARDS, INBOX
from manyclass_server.web.link import sign_in_link

FilePath = str | PathLike[str]

# Every shard opens every file that is read in place. Past this many, it is quicker to join them.
_MOST_OPENINGS = 4096


class Client:
    """A connection to a `LocalCluster`, or to a server at "HOST:PORT".

    The address and the token default to MANYCLASS_SERVER and MANYCLASS_TOKEN. `tls` is True to
    trust the usual authorities, or a certificate file to trust. While waiting for a run, a server
    that has gone silent is given `patience` seconds to come back.
    """

    def __init__(
        self,
        server: LocalCluster | str | None = None,
        token: str | None = None,
        *,
        tls: bool | FilePath = False,
        patience: float = 600.0,
    ) -> None:
        self._cluster = server if isinstance(server, LocalCluster) else None
        self._patience = 0.0 if self._cluster else patience
        if not isinstance(server, LocalCluster):
            if not (address := server or os.getenv("MANYCLASS_SERVER")):
                raise InputError("no server: give its address, or set MANYCLASS_SERVER")
            token = (token or os.getenv("MANYCLASS_TOKEN", "")).strip()
            self.endpoint = Endpoint(address, token, tls if isinstance(tls, bool) else Path(tls))

    @cached_property
    def endpoint(self) -> Endpoint:
        """The server and the way in, for a worker of your own."""
        assert self._cluster is not None
        return Endpoint(self._cluster.address, self._cluster.token)

    @cached_property
    def _connection(self) -> Connection:
        """Only on first use, so that data is read while a local cluster starts."""
        return Connection(self.endpoint)

    def train(
        self,
        X: Any,
        y: Any = None,
        *,
        weights: Any = None,
        groups: Any = None,
        valid: Any = None,
        valid_labels: FilePath | None = None,
        options: ReadOptions | None = None,
        shards: int | None = None,
        init: Model | FilePath | None = None,
        encoder: FilePath | None = None,
        classes: Any = None,
        name: str = "",
        first_move: str = "",
        **settings: Any,
    ) -> Run:
        """Submit a run, and return as soon as the server has it.

        `X` is rows (an array, a sparse matrix, a data frame or a list of strings) with labels `y`;
        or one or more paths, read with `options`; or `WorkerFiles`. `valid` is a pair (X, y),
        paths or `WorkerFiles`; without it, rows are held out. `init` is a model to continue from.
        `encoder` is a pretrained one's folder or name on the Hugging Face hub; it runs here.
        `classes` describes classes: a file or data frame of `label` and `text`, or a mapping.
        `settings` are the fields of `Settings`, such as `seed`, `method` and `time_limit`.
        """
        request = pb.RunRequest(name=name, settings=_as_json(settings), first_move=first_move)
        options, bundles = options or ReadOptions(), cast(Iterable[Frames], ())
        first_row = sources.first_row(None)
        if shards is not None:
            check_shards(shards)
        with ExitStack() as exits:
            if isinstance(init, Model):
                path = Path(exits.enter_context(tempfile.TemporaryDirectory()), "init")
                init.save(path)
                init = path
            model = None if init is None else Model.load(init)
            if model and init is not None:
                options, request.continues = model.read_options(options), True
                model_frames = send_file(Path(init), mapped=False)
            additions = Additions.of(encoder, classes, model)
            del model
            if additions and isinstance(X, WorkerFiles | WorkerRows):
                raise InputError(
                    "an encoder or descriptions of classes need the rows here, not on the workers"
                )
            if isinstance(X, WorkerFiles):
                request.search.CopyFrom(sources.search(X, valid, options))
                request.shard_count = shards or 0
            elif isinstance(X, WorkerRows):
                request.shards.extend(sources.held_shards(X, valid))
            else:
                in_place = bool(self._cluster and not additions)
                options = additions.reading(options)
                train = sources.local_data(X, y, weights, groups, options, in_place)
                options = sources.validation_options(options, train, valid_labels)
                valid = self._validation(valid, options, in_place)
                first_row = sources.first_row(train)
                if additions and isinstance(train, Rows):
                    train, valid = (
                        additions.to(train),
                        valid and Additions(additions.encoder).to(valid),
                    )
                bundles = self._place(request, train, valid, shards)
            frames = chain(
                [pb.Frame(request=request).SerializeToString()],
                chain.from_iterable(bundles),
                () if init is None else model_frames,
            )
            status = parsed(RunStatus, self._connection.send("Submit", frames))
        run = Run(status.id, self._connection, self._patience)
        run.first_row = first_row
        return run

    def run(self, id: str) -> Run:
        """Attach to a run, whoever submitted it."""
        run = Run(id, self._connection, self._patience)
        run.status()
        return run

    def runs(self) -> list[RunStatus]:
        """Newest first."""
        return [parsed(RunStatus, reply) for reply in self._connection.receive("List", pb.Empty())]

    def workers(self) -> list[WorkerStatus]:
        return parsed(list[WorkerStatus], self._connection.call("ListWorkers", pb.Empty()))

    def status(self) -> ServerStatus:
        return parsed(ServerStatus, self._connection.call("Status", pb.Empty()))

    def link(self, run: Run | None = None) -> str:
        """The dashboard's address, which signs a browser in to watch."""
        # A server that listens everywhere calls itself 127.0.0.1; we know a name that reaches it.
        host = self.endpoint.address.rpartition(":")[0]
        url = self.status().url.replace("//127.0.0.1:", f"//{host}:")
        return sign_in_link(url, self.endpoint.token, run.id if run else None)

    def close(self) -> None:
        """Runs carry on without the client."""
        if "_connection" in vars(self):
            self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _validation(self, valid: Any, options: ReadOptions, in_place: bool) -> sources.Local | None:
        if valid is None:
            return None
        if isinstance(valid, WorkerFiles | WorkerRows):
            raise InputError("validation rows can stay on the workers only if the training rows do")
        pair = isinstance(valid, tuple | list) and len(valid) == 2
        X, y = valid if pair and not isinstance(valid[0], str | PathLike) else (valid, None)
        return sources.local_data(X, y, None, None, options, in_place)

    def _place(
        self,
        request: pb.RunRequest,
        train: sources.Local,
        valid: sources.Local | None,
        shards: int | None,
    ) -> Iterable[Frames]:
        """Say in the request where the rows are, and give the bundles that must follow it."""
        if self._cluster:
            count, inbox = shards or self._cluster.workers, self._cluster.folder / INBOX
            train = _joined_if_many(train, count)
            valid = None if valid is None else _joined_if_many(valid, count)
            request.shards.extend(sources.shards_in_place(train, valid, count, inbox))
            return ()
        assert isinstance(train, Rows) and isinstance(valid, Rows | None)
        request.uploads = shards or max(DEFAULT_SHARDS, self.status().workers)
        return sources.uploads(train, valid, request.uploads)


def _joined_if_many(data: sources.Local, shards: int) -> sources.Local:
    if isinstance(data, sources.Files) and len(data.paths) * shards > _MOST_OPENINGS:
        return read_rows(data.paths, data.options)
    return data


def _as_json(settings: dict[str, Any]) -> str:
    # NumPy's scalars, such as a seed from a generator, count as Python's.
    return json.dumps(asdict(Settings.of(settings)), default=lambda value: value.item())
