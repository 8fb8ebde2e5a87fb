"""Checks a submitted run and stores what comes with it, before it may join the queue."""

import json
import math
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from manyclass_core.data.rows import Rows
from manyclass_core.engine.plan import Next, State, transitions
from manyclass_core.engine.update import values_of
from manyclass_core.errors import InputError, ServerError
from manyclass_core.io.tensor_file import save_tensors
from manyclass_core.limits import check_shards, check_size
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import under
from manyclass_core.settings import Settings
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.bundles import Bundle, Frames
from manyclass_proto.conventions import INBOX, PATHS
from manyclass_server.config import Config
from manyclass_server.runs.job import Job, needs_of

_IN_MEMORY = 64 << 20
_MAX_NAME = 200


def check(request: pb.RunRequest, config: Config) -> Settings:
    if [request.uploads > 0, len(request.search.train) > 0, len(request.shards) > 0].count(
        True
    ) != 1:
        raise InputError("a run needs exactly one of uploads, search and shards")
    check_shards(request.uploads or len(request.shards) or request.shard_count or 1)
    if len(request.name) > _MAX_NAME or not request.name.isprintable():
        raise InputError(f"a run's name is at most {_MAX_NAME} printable characters")
    for shard in request.shards:
        if not shard.HasField("train"):
            raise InputError(f"{shard.name} has no rows")
        if PATHS in needs_of(shard) and not config.embedded:
            raise InputError("a standing server's workers read only their own data folders")
    try:
        if request.first_move:
            transitions[request.first_move]
    except KeyError:
        raise InputError(f"there is no transition named {request.first_move!r}") from None
    try:
        return Settings(**_object(request.settings))
    except TypeError as error:
        raise InputError(f"bad settings: {error}") from error


def receive(job: Job, settings: Settings, frames: Frames, config: Config) -> State[Model]:
    """Store the job's uploads, and give the state that it starts from."""
    request, room = job.request, config.max_upload
    job.uploads.mkdir()

    def next_bundle() -> Bundle:
        nonlocal room
        bundle = Bundle(frames)
        if (room := room - bundle.size) < 0:
            limit = config.max_upload / 2**30
            raise InputError(f"the upload passes the server's limit of {limit:g} GiB")
        if 2 * bundle.size > shutil.disk_usage(job.folder).free:
            raise ServerError("the server's disk has no room for the upload")
        return bundle

    for shard in range(request.uploads):
        _store_shard(next_bundle(), job.upload(shard), durable=not config.embedded)
        request.shards.add(name=f"shard {shard}")
    sources = [source for shard in request.shards for source in (shard.train, shard.valid)]
    folders = {Path(path).parent for source in sources for path in source.paths}
    job.inbox = {folder for folder in folders if folder.parent == config.state / INBOX}
    state: State[Model] = State(settings, len(request.shards))
    state.next = Next(request.first_move) if request.first_move else state.next
    if request.continues:
        state.init = _receive_model(next_bundle(), job.uploads / "init")
    return state


def _object(text: str) -> Mapping[str, Any]:
    try:
        return dict(json.loads(text or "{}"))
    except ValueError as error:
        raise InputError(f"the settings are not a JSON object: {error}") from error


def _store_shard(bundle: Bundle, path: Path, durable: bool) -> None:
    shapes = {header.name: tuple(header.shape) for header in bundle.headers}
    integers = math.prod(shapes.get("train.labels.names.integers", [0]))
    strings = math.prod(shapes.get("train.labels.names.starts", [0])) - 1
    check_size(max(integers, strings), math.prod(shapes.get("train.dense", ())[1:]))
    arrays = values_of(bundle.read(path.parent if bundle.size > _IN_MEMORY else None))
    try:
        Rows.from_arrays(under("train", arrays))
    except KeyError as error:
        raise InputError(f"an uploaded shard lacks the array {error}") from error
    save_tensors(path, arrays, durable=durable)


def _receive_model(bundle: Bundle, path: Path) -> Model:
    with path.open("wb") as file:
        bundle.write_to(file)
    try:
        return Model.load(path, mapped=True)
    except InputError as error:
        raise InputError(str(error).replace(str(path), "the model to continue")) from error
    finally:
        path.unlink()  # It stays mapped.
