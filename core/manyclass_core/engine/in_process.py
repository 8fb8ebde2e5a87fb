"""Play a plan with no server: for fits too small to repay starting processes."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from manyclass_core.data.rows import Rows
from manyclass_core.engine.dealing import arranged
from manyclass_core.engine.plan import State, play
from manyclass_core.engine.task import Task, perform
from manyclass_core.engine.update import Update
from manyclass_core.engine.update_checks import check_update
from manyclass_core.engine.work import Shard, Work


def deal(rows: Rows, count: int, valid: Rows | None = None) -> list[Shard]:
    rows = arranged(rows, count)
    return [
        Shard(index, rows[index::count], None if valid is None else valid[index::count])
        for index in range(count)
    ]


def run_in_process[Result](
    run: State[Result],
    shards: Sequence[Shard],
    settled: Callable[[State[Result]], None] = lambda run: None,
    perform: Callable[[Task, Work], Update] = perform,
) -> State[Result]:
    started, store = time.monotonic() - run.seconds, run.store
    rounds = play(run, settled)
    with suppress(StopIteration):
        spec = next(rounds)
        while True:
            arrays = {name: store.arrays[name] for name in spec.reads} | spec.stand_ins(store.rows)
            task = spec.task(arrays)
            stamp = spec.versions_of(arrays, store.versions), run.settings.seed, run.round
            updates = [perform(task, Work(shard, *stamp)) for shard in shards]
            for update in updates:
                check_update(update, spec)
            run.seconds = time.monotonic() - started
            del task, arrays
            spec = rounds.send(updates)
    return run
