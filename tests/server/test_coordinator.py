"""The coordinator alone, where only timing and order are at stake."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from manyclass_server.coordination import messages as m
from manyclass_server.coordination.coordinator import MAX_FAILURES, MAX_LOSSES, Coordinator, Timing

ANY = frozenset({"any"})
TIMING = Timing(heartbeat=1, silence=30, stall=120)


class Cluster:
    """A coordinator in an open round, with a clock that the test turns."""

    def __init__(self, workers, shards):
        self.coordinator, self.now = Coordinator(TIMING), 0
        for worker in workers:
            self.tell(m.Joined(worker, ANY))
        self.tell(m.RunBegan(tuple((f"shard {index}", ANY) for index in range(shards))))
        self.tell(m.RoundOpened())

    def tell(self, event):
        return self.coordinator.handle(event, self.now)

    def lease_of(self, worker):
        return max(n for n, lease in self.coordinator.leases.items() if lease.worker == worker)

    def working(self):
        return {lease.shard: lease.worker for lease in self.coordinator.leases.values()}

    def push(self, lease):
        return self.tell(m.PushBegan(lease)) + self.tell(m.Pushed(lease))

    def finish_round(self):
        while self.coordinator.leases:
            self.push(min(self.coordinator.leases))
        return [seat.holder for seat in self.coordinator.seats]

    def pass_time(self, seconds, advancing=(), beating=()):
        actions = []
        for _ in range(seconds):
            self.now += 1
            for worker in (*advancing, *beating):
                actions += self.tell(m.Heard(worker, self.now if worker in advancing else 0))
            actions += self.tell(m.TimePassed())
        return actions


def test_a_healthy_round_may_take_any_time():
    cluster = Cluster("a", 1)
    assert cluster.pass_time(3600, advancing="a") == []
    assert m.CloseRound() in cluster.push(cluster.lease_of("a"))


def test_a_silent_worker_is_dismissed_and_its_shard_leased_again():
    cluster = Cluster("ab", 1)
    assert cluster.pass_time(30, beating="b") == []
    assert m.Dismiss("a") in cluster.pass_time(1, beating="b")
    assert cluster.working() == {0: "b"}


def test_a_worker_that_beats_but_is_stuck_loses_its_lease():
    cluster = Cluster("ab", 1)
    late = cluster.lease_of("a")
    assert cluster.pass_time(120, beating="ab") == []
    cluster.pass_time(1, beating="ab")
    assert cluster.working() == {0: "b"}
    assert cluster.push(late) == []


def test_a_worker_that_the_server_keeps_waiting_is_not_stuck():
    cluster = Cluster("a", 1)
    for _ in range(3):
        assert cluster.pass_time(100, beating="a") == []
        cluster.tell(m.KeptWaiting(cluster.lease_of("a")))


def test_a_lone_worker_that_was_only_slow_gets_twice_the_time():
    cluster = Cluster("a", 1)
    cluster.pass_time(200, beating="a")
    assert "stuck" in cluster.coordinator.waiting_for()
    cluster.pass_time(1, advancing="a")
    assert cluster.pass_time(200, beating="a") == []
    assert m.CloseRound() in cluster.push(cluster.lease_of("a"))


def test_a_worker_gets_its_next_shard_as_soon_as_it_starts_to_push():
    cluster = Cluster("a", 2)
    assert cluster.working() == {0: "a"}
    cluster.tell(m.PushBegan(cluster.lease_of("a")))
    assert cluster.working() == {0: "a", 1: "a"}


def test_shards_stay_with_their_holders_unless_the_load_is_uneven():
    cluster = Cluster("ab", 6)
    first = cluster.finish_round()
    cluster.tell(m.RoundOpened())
    assert cluster.finish_round() == first
    cluster.tell(m.Joined("c", ANY))
    cluster.tell(m.RoundOpened())
    cluster.finish_round()
    cluster.tell(m.RoundOpened())
    later = cluster.finish_round()
    assert sorted(later) == list("aabbcc")
    assert all(now in (before, "c") for before, now in zip(first, later, strict=True))


def test_a_failed_shard_goes_to_another_worker_and_stays_there():
    cluster = Cluster("ab", 1)
    cluster.tell(m.Failed(cluster.lease_of("a"), "broken"))
    assert cluster.finish_round() == ["b"]
    cluster.tell(m.RoundOpened())
    assert cluster.finish_round() == ["b"]


def test_a_task_that_always_raises_fails_the_run():
    cluster = Cluster("a", 1)
    for _ in range(MAX_FAILURES):
        actions = cluster.tell(m.Failed(cluster.lease_of("a"), "broken"))
    assert m.FailRun("shard 0 failed 3 times, last on worker a: broken") in actions
    assert cluster.working() == {}


def test_a_task_that_kills_every_worker_fails_the_run():
    cluster = Cluster("a", 1)
    for _ in range(MAX_LOSSES):
        actions = cluster.tell(m.Left("a")) + cluster.tell(m.Joined("a", ANY))
    assert any(isinstance(action, m.FailRun) for action in actions)


PUSHING = {"begin": m.PushBegan, "queue": m.KeptWaiting, "end": m.Pushed}
workers = st.sampled_from("abcd")
files = st.frozensets(st.sampled_from("xy"))


class Chaos(RuleBasedStateMachine):
    """Any order of joins, deaths, failures, duplicates and late pushes, against a plain model."""

    def __init__(self):
        super().__init__()
        self.coordinator, self.now = Coordinator(TIMING), 0
        self.reads, self.live, self.granted = {}, {}, []
        self.needs, self.counted, self.open = [], [], False

    def tell(self, event):
        for action in self.coordinator.handle(event, self.now):
            match action:
                case m.Grant(lease):
                    assert self.open and lease.shard not in self.counted
                    assert self.needs[lease.shard] <= self.reads[lease.worker]
                    assert all(other.shard != lease.shard for other in self.live.values())
                    assert lease.number not in self.granted
                    self.live[lease.number] = lease
                    self.granted.append(lease.number)
                case m.Admit(lease) if isinstance(event, m.Pushed):
                    self.counted.append(self.live.pop(lease.number).shard)
                case m.Admit(lease):
                    assert lease.number in self.live
                case m.Revoke(lease):
                    del self.live[lease.number]
                case m.Release(worker):
                    assert worker in self.reads
                case m.Dismiss(worker):
                    del self.reads[worker]
                case m.CloseRound():
                    assert self.open and sorted(self.counted) == list(range(len(self.needs)))
                    self.open = False
                case m.FailRun():
                    self.open, self.needs = False, []

    @rule(worker=workers, reads=files)
    def join_or_offer(self, worker, reads):
        kind = m.Offered if worker in self.reads else m.Joined
        self.reads[worker] = self.reads.get(worker, frozenset()) | reads
        self.tell(kind(worker, reads))

    @rule(worker=workers)
    def die(self, worker):
        self.tell(m.Left(worker))

    @rule(
        seconds=st.sampled_from([1, 20, 130]), beating=st.dictionaries(workers, st.integers(0, 2))
    )
    def pass_time(self, seconds, beating):
        self.now += seconds
        for worker, progress in beating.items():
            self.tell(m.Heard(worker, progress))
        self.tell(m.TimePassed())

    @precondition(lambda self: not self.open)
    @rule(needs=st.lists(files, min_size=1, max_size=5))
    def open_round(self, needs):
        if not self.needs:
            self.needs = needs
            self.tell(m.RunBegan(tuple((str(index), n) for index, n in enumerate(needs))))
        self.open, self.counted = True, []
        self.tell(m.RoundOpened())

    @precondition(lambda self: self.granted)
    @rule(
        age=st.integers(1, 6),
        steps=st.lists(st.sampled_from([*PUSHING, "fail", "lose"]), min_size=1, max_size=4),
    )
    def use_a_lease_live_or_not(self, age, steps):
        number = self.granted[-min(age, len(self.granted))]
        for step in steps:
            kind = PUSHING.get(step)
            self.tell(kind(number) if kind else m.Failed(number, "why", lost=step == "lose"))

    @precondition(lambda self: self.live)
    @rule()
    def push(self):
        number = min(self.live)
        self.tell(m.PushBegan(number))
        self.tell(m.Pushed(number))
        assert number not in self.live

    @precondition(lambda self: len(self.granted) > 5)
    @rule()
    def cancel(self):
        self.open, self.needs = False, []
        self.tell(m.RunEnded())

    @invariant()
    def leases_belong_to_members_and_to_the_open_round(self):
        assert self.live == self.coordinator.leases
        assert all(lease.worker in self.reads for lease in self.live.values())
        assert self.open or not self.live

    @invariant()
    def a_round_waits_only_for_want_of_a_reader_and_says_so(self):
        idle = self.open and not self.live
        assert (self.coordinator.waiting_for() is not None) == idle
        able = [self.reads[name] for name, one in self.coordinator.members.items() if not one.stuck]
        missing = [needs for shard, needs in enumerate(self.needs) if shard not in self.counted]
        assert not idle or not any(needs <= reads for needs in missing for reads in able)

    def teardown(self):
        """Whatever came before, able workers finish the round."""
        for worker in "abcd":
            self.join_or_offer(worker, frozenset("xy"))
            self.tell(m.Heard(worker, 9))
        for _ in self.needs:
            if self.live:
                self.push()
        assert not self.open


TestChaos = Chaos.TestCase
TestChaos.settings = settings(
    max_examples=120, stateful_step_count=60, derandomize=True, database=None, deadline=None
)
