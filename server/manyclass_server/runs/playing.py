"""Plays one run's plan, from its start or its checkpoint to its end."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from dataclasses import fields
from functools import partial

from manyclass_core.engine.plan import State, play
from manyclass_core.errors import InputError, ManyClassError, TrainingError, describe
from manyclass_core.model.model import Model
from manyclass_core.status import Communication, RoundRecord, RunStatus
from manyclass_server.runs.checkpoint import Checkpoint
from manyclass_server.runs.driver import Driver
from manyclass_server.runs.job import Cancelled, Job, OutOfTime, Suspended
from manyclass_server.runs.round import Round
from manyclass_server.runs.store import Store

log = logging.getLogger(__name__)


class Playing:
    def __init__(self, job: Job, store: Store, driver: Driver, durable: bool) -> None:
        self._job = job
        self._store = store
        self._driver = driver
        self._durable = durable
        self._checkpoint = Checkpoint(job.checkpoint, job.id)
        self._writer = ThreadPoolExecutor(1, "checkpoint")
        self._writing: Future[None] | None = None
        self._clocked = 0.0

    def play_to_end(self) -> None:
        job = self._job
        log.info("run %s started", job.id)
        try:
            state = job.state or self._resume()
            cause = self._play(state)
            if state.best is not None:
                path = job.folder / "model.safetensors"
                self._insist(partial(state.best.save, path))
        except Suspended:
            raise
        except Exception as error:
            # The checkpoint is damaged, or is all that there is. Either way it stays.
            self._store.end(job.id, [], state="failed", reason=describe(error))
            log.error("run %s failed: %s", job.id, describe(error))
        else:
            self._end(state, cause)

    def _resume(self) -> State[Model]:
        had_begun = self._store.run(self._job.id).round > 0
        state = self._checkpoint.read()
        self._show(state)
        if state.earlier_rounds and not state.round:
            news = "an earlier release began this run; starting it again with the same settings"
            self._store.add_event(self._job.id, news)
        elif had_begun:
            self._store.add_event(self._job.id, "the server restarted; the run resumes")
        return state

    def _play(self, state: State[Model]) -> Exception | None:
        """What stopped the plan short of its end, if anything did."""
        self._clocked = time.monotonic()
        try:
            with self._writer:
                self._rounds(state)
        except Suspended:
            raise
        except Exception as error:
            if not isinstance(error, ManyClassError | Cancelled | OutOfTime):
                log.exception("run %s failed", self._job.id)
            # Its traceback would tie the run's arrays into a cycle.
            return error.with_traceback(None)
        finally:
            self._driver.end(self._job)
        return None

    def _rounds(self, state: State[Model]) -> None:
        job, plan = self._job, play(state, self._settled)
        task = next(plan, None)
        self._show(state)
        while task is not None:
            before = self._store.run(job.id)
            done = self._driver.collect(job, state, task, partial(self._clock, state))
            self._clock(state)
            try:
                # Handed over, so that the plan can free them as soon as it is through.
                task = plan.send([done.updates.pop(shard) for shard in range(state.shards)])
            except StopIteration:
                task = None
            self._record(state, done, before)
        if state.best is None:
            raise TrainingError("the plan ended without a model")

    def _end(self, state: State[Model], cause: Exception | None) -> None:
        job = self._job
        if cause is None:
            outcome, reason = "succeeded", ""
        elif isinstance(cause, OutOfTime):
            outcome, reason = "failed" if state.best is None else "succeeded", str(cause)
        elif isinstance(cause, Cancelled):
            finished = state.earlier_rounds + state.round
            outcome, reason = "cancelled", f"cancelled in round {finished + 1}"
        else:
            outcome, reason = "failed", describe(cause)
        progress = state.progress
        progress.fraction = 1.0 if cause is None else progress.fraction
        for milestone in progress.milestones:
            if milestone.name == progress.kept and (score := milestone.score):
                # An ended run speaks for its model, which need not be the last that was tried.
                progress.valid_loss, progress.valid_top1 = score.log_loss, score.top1
        self._show(state)
        self._store.end(
            job.id,
            job.spent,
            state=outcome,
            reason=reason,
            bad_input=isinstance(cause, InputError),
            has_model=state.best is not None,
        )
        log.info("run %s %s", job.id, f"{outcome}: {reason}" if reason else outcome)

    def _settled(self, state: State[Model]) -> None:
        """Write a checkpoint while the next round is under way."""
        if not self._durable or state.next is None:
            return
        write = partial(self._checkpoint.write, self._checkpoint.snapshot(state))
        try:
            if self._writing:
                self._writing.result()
            self._writing = self._writer.submit(write)
        except OSError:
            self._writing = None
            self._insist(write)

    def _insist(self, write: Callable[[], None]) -> None:
        """A full disk makes the run wait, since room can be made."""
        while True:
            try:
                return write()
            except OSError as error:
                if isinstance(self._job.halt, Suspended):
                    raise self._job.halt from error
                if self._job.halt:
                    raise
                reason = f"waiting until the server can write to its disk ({error})"
                self._store.update(self._job.id, state="waiting", reason=reason)
                self._job.halted.wait(1)

    def _clock(self, state: State[Model]) -> None:
        before, self._clocked = self._clocked, time.monotonic()
        if self._store.run(self._job.id).state != "queued":
            state.seconds += self._clocked - before
        self._store.update(self._job.id, seconds=state.seconds)

    def _show(self, state: State[Model]) -> None:
        progress = deepcopy(state.progress)
        values = {member.name: getattr(progress, member.name) for member in fields(progress)}
        self._store.update(self._job.id, round=state.earlier_rounds + state.round, **values)

    def _record(self, state: State[Model], done: Round, before: RunStatus) -> None:
        run = self._job.id
        self._clock(state)
        self._show(state)
        self._store.count(run, Communication(rounds=1))
        after = self._store.run(run)
        record = RoundRecord(
            round=before.round + 1,
            task=done.task.kind,
            seconds=after.seconds,
            phase=before.phase,
            stage=before.stage,
            local_steps=before.local_steps,
            step_size=before.step_size,
            train_loss=after.train_loss,
            valid_loss=after.valid_loss,
            valid_top1=after.valid_top1,
            steps=after.steps,
            communication=after.communication,
            workers=done.efforts,
            holders=[done.holders[shard] for shard in range(state.shards)],
        )
        self._store.add_round(run, record)
