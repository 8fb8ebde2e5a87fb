"""The calls that workers make."""

import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress

import grpc
import numpy as np
from google.protobuf.message import Message

from manyclass_core.engine.update import Update, whole
from manyclass_core.engine.update_checks import check_shapes, check_update
from manyclass_core.errors import InputError, ServerError, StaleLeaseError, TransferError, describe
from manyclass_core.io.tensor_file import load_tensors
from manyclass_core.numerics.arrays import Array
from manyclass_core.process import release
from manyclass_core.status import Communication, Effort
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.bundles import Bundle, Frames, batched, next_frame, send, send_rows, unbatched
from manyclass_server.config import MAX_TRANSFERS
from manyclass_server.coordination import messages as m
from manyclass_server.runs.driver import Driver
from manyclass_server.runs.round import Round
from manyclass_server.runs.search import Searches
from manyclass_server.runs.store import Store

Context = grpc.ServicerContext

_FRAMING = 14  # bytes around each message: 5 of gRPC and 9 of HTTP/2
_ROUND_MEMORY = 96 << 20  # Updates that would take more than this together wait on disk.


class WorkerService:
    def __init__(self, store: Store, driver: Driver, searches: Searches) -> None:
        self._store = store
        self._driver = driver
        self._searches = searches
        self._turns = threading.Semaphore(MAX_TRANSFERS)

    def join(self, hello: pb.Hello, context: Context) -> Iterator[pb.Order]:
        if hello.version not in ("", release()):
            raise ServerError(f"the server runs manyclass {release()}, and not {hello.version}")
        session = self._driver.join(hello)
        if hello.run and all(run.id != hello.run for run in self._store.unended()):
            session.orders.put(pb.Order(ended=hello.run))
        # The callback's thread serves every call, so it only wakes this one.
        if not context.add_callback(lambda: session.orders.put(None)):
            session.orders.put(None)
        try:
            while order := session.orders.get():
                pulls = int(order.lease.HasField("news"))
                traffic = Communication(pulls=pulls, bytes_down=order.ByteSize() + _FRAMING)
                self._store.count(order.lease.stamp.run, traffic)
                yield order
        finally:
            self._driver.leave(session)

    def heartbeat(self, beat: pb.Beat, context: Context) -> None:
        self._driver.tell(m.Heard(self._driver.session(beat.session).name, beat.progress))

    def offer(self, found: pb.Found, context: Context) -> None:
        session = self._driver.session(found.session)
        digests = frozenset(file.digest for file in (*found.train, *found.valid))
        self._driver.tell(m.Offered(session.name, digests))
        self._searches.answer(session, found)

    def fetch(self, stamp: pb.Stamp, context: Context) -> Frames:
        self._take_turn(stamp, context)
        self._count_call(stamp, stamp)
        arrays, _ = load_tensors(self._driver.round_of(stamp).job.upload(stamp.shard))
        return self._counted(send(whole(arrays)), stamp, "bytes_down", "bytes_of_rows")

    def pull(self, request: pb.PullRequest, context: Context) -> Frames:
        self._take_turn(request.stamp, context)
        parts = self._driver.news(request.stamp, request.held)
        self._count_call(request.stamp, request, pulls=1)
        return self._counted(batched(send(parts, gather=True)), request.stamp, "bytes_down")

    def pull_rows(self, request: pb.RowsRequest, context: Context) -> Frames:
        self._take_turn(request.stamp, context)
        array = self._driver.by_rows(request.stamp, request.name)
        self._count_call(request.stamp, request)
        frames = send_rows("rows", array, _wanted_rows(request, len(array)))
        return self._counted(batched(frames), request.stamp, "bytes_down")

    def push(self, frames: Frames, context: Context) -> None:
        report = next_frame(frames := unbatched(frames), "report").report
        stamp, began = report.stamp, time.monotonic()
        current = self._driver.begin_push(stamp)
        self._count_call(stamp, report)
        try:
            self._take_turn(stamp, context)
            if current.lease.crowded:
                context.send_initial_metadata(())
            with closing(self._counted(frames, stamp, "bytes_up")) as counted:
                update = self._receive(counted, current)
        except Exception as error:
            gone = isinstance(error, grpc.RpcError)
            cause = "the transfer was cut short" if gone else describe(error)
            failure = pb.Failure(stamp=stamp, reason=f"its update was rejected: {cause}")
            with suppress(StaleLeaseError):
                self._driver.fail(failure, lost=gone or isinstance(error, TransferError))
            raise
        transfer = report.transfer_seconds + time.monotonic() - began
        self._driver.deliver(stamp, update, Effort(report.rows, report.compute_seconds, transfer))

    def fail(self, failure: pb.Failure, context: Context) -> None:
        self._driver.fail(failure)

    def _take_turn(self, stamp: pb.Stamp, context: Context) -> None:
        """It lasts until the call ends, however that is."""
        while not self._turns.acquire(timeout=1):
            self._driver.keep_waiting(stamp)
        if not context.add_callback(self._turns.release):
            self._turns.release()

    def _receive(self, frames: Frames, current: Round) -> Update:
        bundle = Bundle(frames)
        check_shapes({h.name: (tuple(h.shape), h.partial) for h in bundle.headers}, current.task)
        large = bundle.size * current.state.shards > _ROUND_MEMORY
        update = bundle.read(self._store.scratch if large else None)
        check_update(update, current.task)
        return update

    def _count_call(self, stamp: pb.Stamp, request: Message, pulls: int = 0) -> None:
        """All but the bundle. Headers have been compressed to a few bytes by the second call."""
        up = request.ByteSize() + 2 * _FRAMING
        self._store.count(
            stamp.run, Communication(pulls=pulls, bytes_up=up, bytes_down=2 * _FRAMING)
        )

    def _counted(self, frames: Frames, stamp: pb.Stamp, *counters: str) -> Generator[bytes]:
        size = 0
        try:
            for frame in frames:
                size += len(frame) + _FRAMING
                yield frame
        finally:
            self._store.count(stamp.run, Communication(**dict.fromkeys(counters, size)))


def _wanted_rows(request: pb.RowsRequest, length: int) -> Array:
    first, wanted = request.first, request.wanted.rstrip(b"\0")
    # Its last bit that is set, found before eight times its size is spent on unpacking it.
    if wanted and first + 8 * len(wanted) - (wanted[-1] & -wanted[-1]).bit_length() >= length:
        raise InputError(f"rows are wanted past the end of {request.name!r}, which has {length}")
    bits = np.unpackbits(np.frombuffer(wanted, np.uint8))
    return min(first, length) + np.flatnonzero(bits.view(bool))
