"""Decides which run has the workers. Runs take turns in order, but pass any that cannot go.

A run gets a thread once its turn has come. If it is passed, it keeps that and its open round.
"""

import threading
import time
from contextlib import suppress

from manyclass_core.process import in_background
from manyclass_core.status import RunStatus
from manyclass_proto import manyclass_pb2 as pb
from manyclass_server.config import Config
from manyclass_server.runs.driver import Driver
from manyclass_server.runs.job import Cancelled, Job, OutOfTime, Suspended
from manyclass_server.runs.playing import Playing
from manyclass_server.runs.store import Store

_REVIEW_SECONDS = 0.2


class Scheduler:
    def __init__(self, store: Store, driver: Driver, config: Config) -> None:
        self._store = store
        self._driver = driver
        self._config = config
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._jobs: list[Job] = []  # oldest first
        self._threads: dict[Job, threading.Thread] = {}
        self._waiting_since: dict[Job, float] = {}
        self._current: Job | None = None
        # An embedded server's workers are sure to come, however long they take to load.
        self._workers_loading = config.embedded
        with self._lock:
            for run in store.unended():
                request = pb.RunRequest.FromString(store.request(run.id))
                self._add(Job(run.id, request, store.folder(run.id)))
            self._review()
        in_background(self._keep_reviewing)

    def submit(self, job: Job, status: RunStatus) -> None:
        with self._lock:
            self._store.add(status, job.request.SerializeToString(), job.folder)
            job.folder = self._store.folder(job.id)
            self._add(job)
            self._review()

    def cancel(self, run: str) -> None:
        with self._lock:
            for job in [job for job in self._jobs if job.id == run]:
                if job in self._threads:
                    self._driver.halt(job, Cancelled())
                else:
                    reason = "cancelled in the queue"
                    self._store.end(run, job.spent, state="cancelled", reason=reason)
                    self._remove(job)

    def stop(self, patience: float) -> None:
        with self._lock:
            self._stopping.set()
            threads, deadline = dict(self._threads), time.monotonic() + patience
        for job in threads:
            self._driver.halt(job, Suspended())
        for thread in threads.values():
            thread.join(deadline - time.monotonic())

    def _keep_reviewing(self) -> None:
        while not self._stopping.wait(_REVIEW_SECONDS):
            with self._lock:
                self._review()

    def _play(self, job: Job) -> None:
        with suppress(Suspended):
            Playing(job, self._store, self._driver, not self._config.embedded).play_to_end()
            for session in self._driver.sessions():
                session.orders.put(pb.Order(ended=job.id))
        with self._lock:
            self._remove(job)

    # With the lock held

    def _add(self, job: Job) -> None:
        self._jobs.append(job)
        self._driver.expect(job)

    def _remove(self, job: Job) -> None:
        self._driver.end(job)
        self._jobs.remove(job)
        self._threads.pop(job, None)
        self._waiting_since.pop(job, None)
        if job is self._current:
            self._current = None
        self._review()

    def _review(self) -> None:
        if self._stopping.is_set():
            return
        self._workers_loading &= not self._driver.sessions()
        runs = {run.id: run for run in self._store.unended()}
        jobs = [job for job in self._jobs if job.id in runs and not job.halt]
        stalled = [job for job in jobs if self._has_stalled(job, runs[job.id])]
        for job in stalled:
            run = runs[job.id]
            if (limit := run.settings.get("time_limit")) and run.seconds >= limit:
                reason = f"the time limit of {limit:g} s passed while {run.reason}"
                self._driver.halt(job, OutOfTime(reason))
                jobs.remove(job)
        if jobs and (self._current is None or self._current in stalled):
            able = (job for job in jobs if not self._driver.obstacle(job))
            if (chosen := next(able, self._current or jobs[0])) is not self._current:
                self._current = chosen
                self._driver.give_turn(chosen)
                self._start(chosen)
        self._explain(jobs)

    def _has_stalled(self, job: Job, run: RunStatus) -> bool:
        """Whether it has waited for longer than a worker takes to come back."""
        if run.state != "waiting" or self._workers_loading or not self._driver.obstacle(job):
            self._waiting_since.pop(job, None)
            return False
        since = self._waiting_since.setdefault(job, time.monotonic())
        return time.monotonic() - since >= self._config.timing.rejoining

    def _explain(self, jobs: list[Job]) -> None:
        """A run waits, on its own clock, if all before it do, each for something else."""
        ahead, causes, all_wait = int(self._current is not None), set[str | None](), True
        for job in jobs:
            cause = self._driver.obstacle(job) if all_wait and jobs != [self._current] else None
            if job is not self._current:
                if cause and cause not in causes:
                    self._store.explain(job.id, "waiting", cause)
                    self._start(job)
                else:
                    reason = f"behind {ahead} other run{'s' * (ahead > 1)}"
                    self._store.explain(job.id, "queued", reason)
                ahead += 1
            all_wait = cause is not None
            causes.add(cause)

    def _start(self, job: Job) -> None:
        if job not in self._threads:
            self._threads[job] = in_background(self._play, job)
