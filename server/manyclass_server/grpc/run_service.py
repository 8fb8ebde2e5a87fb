"""The calls that people make."""

import secrets
import shutil
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import grpc

from manyclass_core.limits import check_shards
from manyclass_core.status import RunStatus, to_json
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.bundles import Frames, next_frame, send_file
from manyclass_server.config import Config
from manyclass_server.runs import submission
from manyclass_server.runs.checkpoint import Checkpoint
from manyclass_server.runs.job import Job
from manyclass_server.runs.monitor import Monitor
from manyclass_server.runs.scheduler import Scheduler
from manyclass_server.runs.search import Searches, shards_of

Context = grpc.ServicerContext

_WATCH_SECONDS = 0.1  # between reports of a change; a run's end is reported at once


class RunService:
    def __init__(
        self, config: Config, monitor: Monitor, scheduler: Scheduler, searches: Searches
    ) -> None:
        self._config = config
        self._monitor = monitor
        self._store = monitor.store
        self._scheduler = scheduler
        self._searches = searches

    def submit(self, frames: Frames, context: Context) -> pb.Json:
        request = next_frame(frames, "request").request
        settings = submission.check(request, self._config)
        if request.search.train:
            sites = self._searches.ask(request.search, context.is_active)
            request.shards.extend(shards_of(request.search, sites, request.shard_count))
            check_shards(len(request.shards))
        run = secrets.token_hex(6)
        staging = self._store.scratch / run
        staging.mkdir()
        try:
            job = Job(run, request, staging)
            job.state = submission.receive(job, settings, frames, self._config)
            if not self._config.embedded:
                # From the start, so that a missing checkpoint is never taken for a new run.
                checkpoint = Checkpoint(job.checkpoint, run)
                checkpoint.write(checkpoint.snapshot(job.state))
            status = RunStatus(
                id=run,
                name=request.name,
                created=time.time(),
                shards=[shard.name for shard in request.shards],
                settings=asdict(settings),
            )
            self._scheduler.submit(job, status)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        return _json(self._store.run(run))

    def get(self, run: pb.RunId, context: Context) -> pb.Json:
        return _json(self._store.run(run.id))

    def watch(self, run: pb.RunId, context: Context) -> Iterator[pb.Json]:
        status = self._store.run(run.id)
        yield _json(status)
        while not status.ended and context.is_active():
            last, status = status, self._store.wait_for_end(run.id, _WATCH_SECONDS)
            if status != last:
                yield _json(status)

    def list_rounds(self, run: pb.RunId, context: Context) -> Iterator[pb.Json]:
        return (pb.Json(text=text) for text in self._store.round_texts(run.id))

    def list_events(self, run: pb.RunId, context: Context) -> Iterator[pb.Json]:
        return map(_json, self._store.events(run.id))

    def list(self, request: pb.Empty, context: Context) -> Iterator[pb.Json]:
        return map(_json, self._store.runs())

    def cancel(self, run: pb.RunId, context: Context) -> pb.Json:
        self._scheduler.cancel(run.id)
        while not self._store.wait_for_end(run.id, 1).ended and context.is_active():
            pass
        return self.get(run, context)

    def delete(self, run: pb.RunId, context: Context) -> None:
        self._store.delete(run.id)

    def download(self, run: pb.RunId, context: Context) -> Frames:
        return send_file(self._store.model_file(run.id))

    def status(self, request: pb.Empty, context: Context) -> pb.Json:
        return _json(self._monitor.status())

    def list_workers(self, request: pb.Empty, context: Context) -> pb.Json:
        return _json(self._monitor.workers())


def _json(record: Any) -> pb.Json:
    return pb.Json(text=to_json(record))
