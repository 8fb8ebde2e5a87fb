"""Decides who works on which shard, and when a round is over. No sockets, clock, locks or arrays.

In an open round each shard is pending, leased to one worker, or done. Only a live lease can
deliver, and delivering ends it, so an update counts once however often or late it is sent.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from manyclass_server.coordination import messages as m

MAX_FAILURES = 3  # of one shard's task in one round
MAX_LOSSES = 8  # more patient, since a worker's death is seldom the task's fault

Actions = Iterator[m.Action]


@dataclass(frozen=True)
class Timing:
    heartbeat: float = 1.0
    silence: float = 30.0  # without a heartbeat, after which a worker is dismissed
    stall: float = 120.0  # without progress, after which its leases are revoked

    @property
    def rejoining(self) -> float:
        """How long a worker that is up may take to come back."""
        return 3 * self.heartbeat


@dataclass
class Member:
    reads: frozenset[str]
    heard: float
    advanced: float
    progress: int = 0
    stuck: bool = False


@dataclass
class Seat:
    """A shard's place in the run."""

    name: str
    needs: frozenset[str]
    holder: str | None = None  # who had it last, and so has its rows at hand
    failed_on: set[str] = field(default_factory=set)
    failures: int = 0
    losses: int = 0


class Coordinator:
    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._stall = timing.stall
        self._granted = 0
        self._pushing: set[int] = set()
        self.members: dict[str, Member] = {}
        self.seats: list[Seat] = []
        self.pending: set[int] = set()
        self.leases: dict[int, m.Lease] = {}

    def handle(self, event: m.Event, now: float) -> list[m.Action]:
        actions = list(self._apply(event, now))
        return actions + list(self._grant(now))

    def waiting_for(self) -> str | None:
        """Why the open round can go no further, if it cannot."""
        if self.leases or not self.pending:
            return None
        seat = self.seats[min(self.pending)]
        return self.obstacle(seat.name, seat.needs)

    def obstacle(self, shard: str, needs: frozenset[str]) -> str | None:
        """Why no worker could take such a shard now, if none could."""
        if not self.members:
            return "waiting for a worker to join"
        reason = f"waiting for a worker that can read {shard}"
        for name, member in self.members.items():
            if needs <= member.reads:
                if not member.stuck:
                    return None
                reason = f"waiting for worker {name}, which is stuck, or another to take its place"
        return reason

    def _apply(self, event: m.Event, now: float) -> Actions:
        match event:
            case m.Joined(worker, reads):
                self.members[worker] = Member(reads, heard=now, advanced=now)
                yield m.Note(f"worker {worker} joined", fault=False)
            case m.Offered(worker, reads) if worker in self.members:
                self.members[worker].reads |= reads
            case m.Heard(worker, progress) if worker in self.members:
                member = self.members[worker]
                member.heard = now
                if progress != member.progress:
                    member.progress, member.advanced, member.stuck = progress, now, False
            case m.Left(worker) if worker in self.members:
                yield from self._dismiss(worker, "its connection closed")
            case m.RunBegan(shards):
                self.seats = [Seat(name, needs) for name, needs in shards]
                self._stall = self._timing.stall
            case m.RoundOpened(done):
                self.pending = set(range(len(self.seats))) - done
                for seat in self.seats:
                    seat.failures = seat.losses = 0
            case m.KeptWaiting(number) if number in self.leases:
                self.members[self.leases[number].worker].advanced = now
            case m.PushBegan(number) if number in self.leases and number not in self._pushing:
                self._pushing.add(number)
                yield m.Admit(self.leases[number])
            case m.Pushed(number) if number in self._pushing:
                yield m.Admit(self._end(number))
                if not self.pending and not self.leases:
                    yield m.CloseRound()
            case m.Failed(number, reason, lost) if number in self.leases:
                lease = self.leases[number]
                yield m.Note(f"worker {lease.worker} failed shard {lease.shard}: {reason}")
                yield from self._take_back(lease, reason, lost)
            case m.RunEnded():
                yield from self._abandon()
                self.seats = []
            case m.TimePassed():
                yield from self._expire(now)

    def _expire(self, now: float) -> Actions:
        for worker, member in list(self.members.items()):
            if now - member.heard > self._timing.silence:
                yield from self._dismiss(worker, f"no heartbeat for {self._timing.silence:g} s")
        working = {lease.worker for lease in self.leases.values()}
        stalled = [name for name in working if now - self.members[name].advanced > self._stall]
        for worker in sorted(stalled):
            reason = f"no progress for {self._stall:g} s"
            self.members[worker].stuck = True
            yield m.Note(f"worker {worker} is stuck: {reason}")
            yield from self._take_all_back(worker, reason)
        if stalled:
            self._stall *= 2  # A step that is only slow then fits in the end.

    def _dismiss(self, worker: str, reason: str) -> Actions:
        yield m.Note(f"worker {worker} was lost: {reason}")
        yield from self._take_all_back(worker, f"the worker was lost ({reason})")
        del self.members[worker]
        for seat in self.seats:
            seat.failed_on.discard(worker)
        yield m.Dismiss(worker)

    def _take_all_back(self, worker: str, reason: str) -> Actions:
        for lease in list(self.leases.values()):
            # Taking one back may fail the run, which ends the others.
            if lease.worker == worker and lease.number in self.leases:
                yield from self._take_back(lease, reason, lost=True)
        for seat in self.seats:
            if seat.holder == worker:
                seat.holder = None

    def _take_back(self, lease: m.Lease, reason: str, lost: bool) -> Actions:
        yield m.Revoke(self._end(lease.number))
        self.pending.add(lease.shard)
        seat = self.seats[lease.shard]
        if lost:
            seat.losses += 1
        else:
            seat.failures += 1
            seat.failed_on.add(lease.worker)
        if seat.failures >= MAX_FAILURES or seat.losses >= MAX_LOSSES:
            tries = f"{seat.failures + seat.losses} times, last on worker {lease.worker}"
            yield from self._abandon()
            yield m.FailRun(f"{seat.name} failed {tries}: {reason}")

    def _abandon(self) -> Actions:
        self.pending.clear()
        for number in list(self.leases):
            yield m.Revoke(self._end(number))

    def _end(self, number: int) -> m.Lease:
        self._pushing.discard(number)
        return self.leases.pop(number)

    def _grant(self, now: float) -> Actions:
        if not self.pending:
            return
        # A worker that is pushing is free to compute its next shard meanwhile.
        busy = {lease.worker for n, lease in self.leases.items() if n not in self._pushing}
        free = [name for name, member in self.members.items() if not (name in busy or member.stuck)]
        load = Counter(seat.holder for seat in self.seats)
        for worker in sorted(free, key=load.__getitem__):
            shard = self._choose(worker, load)
            if shard is None:
                continue
            seat = self.seats[shard]
            if seat.holder not in (None, worker):
                yield m.Release(seat.holder, shard)
            load[seat.holder] -= 1
            load[worker] += 1
            seat.holder = worker
            self.pending.remove(shard)
            self.members[worker].advanced = now
            self._granted += 1
            self.leases[self._granted] = m.Lease(self._granted, worker, shard)
            yield m.Grant(self.leases[self._granted])

    def _choose(self, worker: str, load: Counter[str | None]) -> int | None:
        """Its own shard first, then one that nobody keeps, then one that evens out the load.

        Moving a shard means loading its rows again, so an idle moment is no reason to.
        """
        choices = []
        for shard in self.pending:
            seat = self.seats[shard]
            if seat.holder == worker:
                rank = 0
            elif seat.holder is None or seat.holder in seat.failed_on:
                rank = 1
            elif load[seat.holder] > load[worker] + 1:
                rank = 2
            else:
                continue
            if self._suits(worker, seat):
                choices.append((rank, shard))
        return min(choices)[1] if choices else None

    def _suits(self, worker: str, seat: Seat) -> bool:
        """A worker that has failed a shard gets it again only if nobody better is there."""
        if worker not in seat.failed_on:
            return seat.needs <= self.members[worker].reads
        return not any(
            name not in seat.failed_on and not member.stuck and seat.needs <= member.reads
            for name, member in self.members.items()
        )
