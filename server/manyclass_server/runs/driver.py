"""Carries out the coordinator's actions. The one place where the server's threads meet.

The plan's thread stays inside `collect` for as long as a round is open, and no lease outlives its
round. So a live lease always sees a store that is standing still.
"""

import json
import logging
import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count, starmap
from queue import SimpleQueue

from manyclass_core.engine.plan import State
from manyclass_core.engine.task import TaskSpec
from manyclass_core.engine.update import Part, Update
from manyclass_core.errors import InputError, ServerError, StaleLeaseError, TrainingError
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array
from manyclass_core.status import Communication, Effort, WorkerStatus
from manyclass_proto import manyclass_pb2 as pb
from manyclass_server.config import MAX_TRANSFERS, MAX_WORKERS
from manyclass_server.coordination import messages as m
from manyclass_server.coordination.coordinator import Coordinator, Timing
from manyclass_server.runs.job import Job
from manyclass_server.runs.round import Round, small_news
from manyclass_server.runs.store import Store

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Session:
    """One worker's stay. A worker that comes back starts a new one."""

    name: str
    threads: int
    key: str = field(default_factory=secrets.token_hex)
    joined: float = field(default_factory=time.time)
    orders: SimpleQueue[pb.Order | None] = field(default_factory=SimpleQueue)  # None ends it
    effort: Effort = field(default_factory=Effort)
    rows_per_second: float | None = None


class Driver:
    def __init__(self, store: Store, timing: Timing) -> None:
        self._store = store
        self._timing = timing
        self._coordinator = Coordinator(timing)
        self._changed = threading.Condition()
        self._incarnation = secrets.token_hex(8)
        self._sessions: dict[str, Session] = {}
        self._rounds: dict[Job, Round | None] = {}  # of every run that has not ended
        self._job: Job | None = None  # whose turn it is

    @property
    def _round(self) -> Round | None:
        return self._rounds.get(self._job) if self._job else None

    # For the scheduler

    def expect(self, job: Job) -> None:
        with self._changed:
            self._rounds[job] = None
            self._introduce([job], self._sessions.values())

    def obstacle(self, job: Job) -> str | None:
        """Why the workers could not do one of this run's rounds now, if they could not."""
        with self._changed:
            return next(filter(None, starmap(self._coordinator.obstacle, job.needs)), None)

    def give_turn(self, job: Job) -> None:
        """The run that had it keeps its open round, with what has been delivered."""
        with self._changed:
            self._job = None
            self._tell(m.RunEnded())
            self._job = job
            self._store.explain(job.id, "running", "")
            self._tell(m.RunBegan(job.needs))
            self._introduce([job], self._sessions.values())
            self._open_round()

    # For a plan's thread

    def collect(
        self, job: Job, state: State[Model], task: TaskSpec, meanwhile: Callable[[], None]
    ) -> Round:
        """Open a round, and return it once every shard has delivered."""
        lease = pb.Lease(
            stamp=pb.Stamp(run=job.id, incarnation=self._incarnation, round=state.round),
            task=json.dumps(vars(task)),
            seed=state.settings.seed,
            versions=state.store.versions,
            crowded=state.shards > MAX_TRANSFERS,
        )
        opened, news = time.monotonic(), small_news(state.store)
        with self._changed:
            self._rounds[job] = current = Round(job, state, task, lease, news)
            if job is self._job:
                self._open_round()
            while not (current.closed or job.halt):
                self._changed.wait(0.25)
                meanwhile()
            self._rounds[job] = None
            if job.halt:
                raise job.halt
            current.efforts = self._with_waits(current.efforts, time.monotonic() - opened)
        return current

    # For any thread

    def end(self, job: Job) -> None:
        with self._changed:
            self._rounds.pop(job, None)
            if job is self._job:
                self._job = None
                self._tell(m.RunEnded())

    def halt(self, job: Job, cause: Exception) -> None:
        with self._changed:
            job.halt = job.halt or cause
            job.halted.set()
            if job is self._job:
                self._tell(m.RunEnded())
            self._changed.notify_all()

    def tell(self, event: m.Event) -> None:
        with self._changed:
            self._tell(event)

    def sessions(self) -> list[Session]:
        with self._changed:
            return list(self._sessions.values())

    def session(self, key: str) -> Session:
        for session in self.sessions():
            if session.key == key:
                return session
        raise StaleLeaseError("the worker's session has ended")

    def workers(self) -> list[WorkerStatus]:
        with self._changed:
            return [self._status_of(session) for session in self._sessions.values()]

    # For the threads that serve workers

    def join(self, hello: pb.Hello) -> Session:
        with self._changed:
            if len(self._sessions) >= MAX_WORKERS:
                raise ServerError(f"the server already has its limit of {MAX_WORKERS} workers")
            wanted = "".join(filter(str.isprintable, hello.name[:100])) or "worker"
            names = (f"{wanted} ({n})" if n > 1 else wanted for n in count(1))
            session = Session(next(n for n in names if n not in self._sessions), hello.threads)
            self._sessions[session.name] = session
            welcome = pb.Welcome(session=session.key, heartbeat_seconds=self._timing.heartbeat)
            session.orders.put(pb.Order(welcome=welcome))
            self._introduce(self._rounds, [session])
            self._tell(m.Joined(session.name, frozenset(hello.reads)))
            return session

    def leave(self, session: Session) -> None:
        with self._changed:
            if self._sessions.get(session.name) is session:
                self._tell(m.Left(session.name))

    def round_of(self, stamp: pb.Stamp) -> Round:
        """The open round, if this is the stamp of one of its live leases."""
        with self._changed:
            lease = self._coordinator.leases.get(stamp.lease)
            if self._round is None or lease is None or stamp != self._round.stamp_of(lease):
                raise StaleLeaseError(f"lease {stamp.lease} has ended")
            return self._round

    def keep_waiting(self, stamp: pb.Stamp) -> None:
        with self._changed:
            self.round_of(stamp)
            self._tell(m.KeptWaiting(stamp.lease))

    def news(self, stamp: pb.Stamp, held: Mapping[str, int]) -> dict[str, Part]:
        with self._changed:
            current = self.round_of(stamp)
            store = current.state.store
            parts = {name: store.news(name, held.get(name, 0)) for name in current.task.reads}
        return {name: part for name, part in parts.items() if part is not None}

    def by_rows(self, stamp: pb.Stamp, name: str) -> Array:
        with self._changed:
            current = self.round_of(stamp)
            if name not in current.task.by_rows:
                raise InputError(f"the task pulls no array named {name!r} by rows")
            return current.state.store.by_rows[name]

    def begin_push(self, stamp: pb.Stamp) -> Round:
        with self._changed:
            current = self.round_of(stamp)
            if not self._tell(m.PushBegan(stamp.lease)):
                raise StaleLeaseError(f"lease {stamp.lease} is already being pushed")
            return current

    def deliver(self, stamp: pb.Stamp, update: Update, effort: Effort) -> None:
        with self._changed:
            current = self.round_of(stamp)
            worker = self._coordinator.leases[stamp.lease].worker
            current.updates[stamp.shard], current.holders[stamp.shard] = update, worker
            current.efforts[worker] = current.efforts.get(worker, Effort()) + effort
            if effort.rows and effort.compute_seconds > 0:
                self._sessions[worker].rows_per_second = effort.rows / effort.compute_seconds
            self._store.count(stamp.run, Communication(pushes=1))
            self._tell(m.Pushed(stamp.lease))

    def fail(self, failure: pb.Failure, lost: bool = False) -> None:
        reason = " ".join(failure.reason[:2000].split())
        with self._changed:
            current = self.round_of(failure.stamp)
            if failure.bad_input:
                self.halt(current.job, InputError(reason))
            else:
                self._tell(m.Failed(failure.stamp.lease, reason, lost))

    # With the lock held

    def _open_round(self) -> None:
        if (current := self._round) and not (current.closed or current.job.halt):
            self._tell(m.RoundOpened(frozenset(current.updates)))

    def _tell(self, event: m.Event) -> bool:
        """Whether the coordinator admitted a push."""
        actions = self._coordinator.handle(event, time.monotonic())
        for action in actions:
            self._carry_out(action)
        if self._round and not self._round.job.halt:
            reason = self._coordinator.waiting_for()
            self._store.explain(
                self._round.job.id, "waiting" if reason else "running", reason or ""
            )
        return any(isinstance(action, m.Admit) for action in actions)

    def _carry_out(self, action: m.Action) -> None:
        match action:
            case m.Grant(lease) if self._round:
                self._sessions[lease.worker].orders.put(self._round.order_for(lease))
            case m.Revoke(lease):
                self._sessions[lease.worker].orders.put(pb.Order(revoke=lease.number))
            case m.Release(worker, shard):
                self._sessions[worker].orders.put(pb.Order(release=shard))
            case m.Dismiss(worker):
                self._sessions.pop(worker).orders.put(None)
            case m.CloseRound() if self._round:
                self._round.closed = True
                self._changed.notify_all()
            case m.FailRun(reason) if self._job:
                self._job.halt = self._job.halt or TrainingError(reason)
                self._changed.notify_all()
            case m.Note(text, fault):
                log.info("%s", text)
                if self._job:
                    self._store.add_event(self._job.id, text, fault)

    def _introduce(self, jobs: Iterable[Job], sessions: Collection[Session]) -> None:
        """Ask workers which of these runs' files they have."""
        searches = [job.request.search for job in jobs if job.request.HasField("search")]
        for search in {search.SerializeToString(): search for search in searches}.values():
            for session in sessions:
                session.orders.put(pb.Order(search=search))

    def _with_waits(self, efforts: Mapping[str, Effort], seconds: float) -> dict[str, Effort]:
        complete = {}
        for name in sorted({*efforts, *self._sessions}):
            effort = efforts.get(name, Effort())
            idle = max(0.0, seconds - effort.compute_seconds - effort.transfer_seconds)
            complete[name] = replace(effort, wait_seconds=idle)
            if name in self._sessions:
                self._sessions[name].effort += complete[name]
        return complete

    def _status_of(self, session: Session) -> WorkerStatus:
        name, coordinator = session.name, self._coordinator
        working = any(lease.worker == name for lease in coordinator.leases.values())
        return WorkerStatus(
            name,
            "stuck" if coordinator.members[name].stuck else "working" if working else "idle",
            session.joined,
            session.threads,
            [shard for shard, seat in enumerate(coordinator.seats) if seat.holder == name],
            session.rows_per_second,
            session.effort,
        )
