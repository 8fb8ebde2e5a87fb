"""The worker's loop: pull, step, push.

The calling thread computes. One thread takes the server's orders, one sends heartbeats, and one
pushes, so that a shard's update travels while the next shard is computed.
"""

import json
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from queue import SimpleQueue

import numpy as np

from manyclass_core.engine.task import Task, TaskSpec, perform
from manyclass_core.engine.update import Update
from manyclass_core.engine.work import Shard, Work
from manyclass_core.errors import (
    InputError,
    ManyClassError,
    StaleLeaseError,
    TokenError,
    UnreachableError,
    describe,
)
from manyclass_core.numerics.arrays import Array
from manyclass_core.process import in_background, recycle_buffers, release, threads_each
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.bundles import Bundle, Frames, batched, send, unbatched
from manyclass_proto.connection import Endpoint
from manyclass_proto.conventions import shortened
from manyclass_worker.holdings import Holdings, uploaded_shard
from manyclass_worker.replica import Replica
from manyclass_worker.session import Assignment, Session

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5


class Worker:
    """`perform` does one task on one shard. A user's own script may bring its own.

    `heard` is called whenever the server has answered a heartbeat.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        holdings: Holdings | None = None,
        perform: Callable[[Task, Work], Update] = perform,
        name: str | None = None,
        heard: Callable[[], None] = lambda: None,
    ) -> None:
        self._endpoint = endpoint
        self._holdings = holdings or Holdings()
        self._perform = perform
        self._heard = heard
        name = name or f"{socket.gethostname()}:{os.getpid()}"
        self._hello = pb.Hello(
            name=name, version=release(), threads=threads_each(), reads=self._holdings.reads()
        )
        self._chores: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._pusher = ThreadPoolExecutor(1, "push")
        self._stopping = threading.Event()
        self._session: Session | None = None
        self._progress = 0
        # What it keeps of the run that it last worked on.
        self._run = ""
        self._shards: dict[int, Shard] = {}
        self._replica = Replica("")
        self._served: str | None = None  # the last of its runs to have ended

    def work(self, one_run: bool = False) -> str | None:
        """Work until `stop`, outlasting the server's restarts. A refused token raises.

        With `one_run`, stop at the end of the first run that it worked on, and return its id.
        """
        recycle_buffers()
        in_background(self._attend)
        try:
            while not (self._stopping.is_set() or (one_run and self._served)):
                self._chores.get()()
        finally:
            self.stop()
            self._pusher.shutdown()
        return self._served

    def stop(self) -> None:
        """From any thread. Work under way is abandoned at its next tick."""
        self._stopping.set()
        self._chores.put(lambda: None)
        if self._session:
            self._session.end()

    def _attend(self) -> None:
        complaint = None
        while not self._stopping.is_set():
            try:
                self._session = session = Session(
                    self._endpoint, lambda: self._progress, self._heard
                )
                self._hello.run = self._run
                for order in session.orders(self._hello):
                    if self._stopping.is_set():
                        return
                    complaint = None
                    self._obey(session, order)
            except (TokenError, OSError) as error:
                self._chores.put(partial(_raise, error))
                return
            except ManyClassError as error:
                if complaint != (complaint := str(error)) and not self._stopping.is_set():
                    log.warning("%s; trying again", error)
            self._stopping.wait(_RETRY_SECONDS)

    def _obey(self, session: Session, order: pb.Order) -> None:
        match order.WhichOneof("content"):
            case "welcome":
                log.info("joined %s", self._endpoint.address)
            case "lease":
                self._chores.put(partial(self._fulfil, Assignment(session, order.lease)))
            case "release":
                self._chores.put(partial(self._release, order.release))
            case "ended":
                self._chores.put(partial(self._leave_run, order.ended))
            case "search":
                in_background(self._offer, session, order.search)

    def _offer(self, session: Session, search: pb.Search) -> None:
        found = self._holdings.find(search)
        found.session = session.key
        try:
            session.connection.call("Offer", found)
        except ManyClassError:
            session.end()

    def _fulfil(self, assignment: Assignment) -> None:
        with self._reporting(assignment):
            assignment.check()
            lease, began = assignment.lease, time.monotonic()
            spec = TaskSpec(**json.loads(lease.task))
            shard = self._shard(assignment)
            replica = self._pull(assignment, spec)
            assignment.pull_seconds = time.monotonic() - began
            arrays = replica.arrays(spec.reads) | spec.stand_ins(partial(self._rows, assignment))
            # Versions compare only within one incarnation of the server.
            versions = spec.versions_of(arrays, lease.versions).items()
            stamps = {key: (lease.stamp.incarnation, version) for key, version in versions}
            tick = partial(self._tick, assignment)
            work = Work(shard, stamps, lease.seed, lease.stamp.round, tick)
            update = self._perform(spec.task(arrays), work)
            report = pb.Report(
                stamp=lease.stamp,
                rows=assignment.rows,
                compute_seconds=time.monotonic() - began - assignment.pull_seconds,
                transfer_seconds=assignment.pull_seconds,
            )
            frames = chain([pb.Frame(report=report).SerializeToString()], send(update))
            self._pusher.submit(self._push, assignment, frames)

    def _shard(self, assignment: Assignment) -> Shard:
        lease = assignment.lease
        run, index = lease.stamp.run, lease.stamp.shard
        if run != self._run:
            self._forget(run)
        if index not in self._shards and lease.shard.HasField("train"):
            self._shards[index] = self._holdings.read(index, lease.shard)
        elif index not in self._shards:
            frames = assignment.session.connection.receive("Fetch", lease.stamp)
            self._shards[index] = uploaded_shard(index, self._moving(assignment, frames))
        return self._shards[index]

    def _pull(self, assignment: Assignment, spec: TaskSpec) -> Replica:
        lease = assignment.lease
        if self._replica.incarnation != lease.stamp.incarnation:
            self._replica = Replica(lease.stamp.incarnation)
        if lease.HasField("news") and self._replica.holds(lease.news_since):
            self._replica.catch_up(iter(lease.news.frames), lease.versions)
        if (held := self._replica.stale(spec.reads, lease.versions)) is not None:
            request = pb.PullRequest(stamp=lease.stamp, held=held)
            frames = assignment.session.connection.receive("Pull", request)
            self._replica.catch_up(self._moving(assignment, frames), lease.versions)
        return self._replica

    def _rows(self, assignment: Assignment, name: str, rows: Array) -> Array:
        began, first = time.monotonic(), int(rows[0])
        wanted = np.zeros(rows[-1] + 1 - first, bool)
        wanted[rows - first] = True
        request = pb.RowsRequest(
            stamp=assignment.lease.stamp,
            name=name,
            first=first,
            wanted=np.packbits(wanted).tobytes(),
        )
        frames = assignment.session.connection.receive("PullRows", request)
        values = Bundle(self._moving(assignment, frames)).read()["rows"].values
        assignment.pull_seconds += time.monotonic() - began
        return values

    def _push(self, assignment: Assignment, frames: Frames) -> None:
        connection = assignment.session.connection
        push = connection.send_in_turn if assignment.lease.crowded else connection.send
        with self._reporting(assignment):
            push("Push", self._counted(batched(frames)))
        assignment.finish()

    def _tick(self, assignment: Assignment, rows: int) -> None:
        self._progress += 1
        assignment.rows += int(rows)
        assignment.check()

    def _moving(self, assignment: Assignment, frames: Frames) -> Frames:
        for frame in unbatched(frames):
            self._tick(assignment, 0)
            yield frame

    def _counted(self, frames: Frames) -> Frames:
        for frame in frames:
            self._progress += 1
            yield frame

    @contextmanager
    def _reporting(self, assignment: Assignment) -> Iterator[None]:
        """Whatever goes wrong, the server hears of it and the worker carries on."""
        try:
            yield
        except StaleLeaseError:
            pass
        except UnreachableError:
            assignment.session.end()
        except Exception as error:
            stamp, reason = assignment.lease.stamp, shortened(describe(error))
            unforeseen = not isinstance(error, ManyClassError)
            log.error("shard %d failed: %s", stamp.shard, reason, exc_info=unforeseen)
            bad_input = isinstance(error, InputError)
            failure = pb.Failure(stamp=stamp, reason=reason, bad_input=bad_input)
            try:
                with suppress(StaleLeaseError):
                    assignment.session.connection.call("Fail", failure)
            except ManyClassError:
                assignment.session.end()
        finally:
            self._progress += 1

    def _release(self, shard: int) -> None:
        self._shards.pop(shard, None)

    def _leave_run(self, run: str) -> None:
        if run == self._run:
            self._served = run
            self._forget("")

    def _forget(self, next_run: str) -> None:
        self._run, self._shards, self._replica = next_run, {}, Replica("")


def _raise(error: Exception) -> None:
    raise error
