"""Play a plan with no server: for fits too small to repay starting processes."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from manyclass_core.data.rows import Rows
from manyclass_core.engine.plan import State, play
from manyclass_core.engine.task import Task, Update
from manyclass_core.engine.update_checks import check_update
from manyclass_core.engine.work import Shard, Work, perform


def deal(rows: Rows, count: int, valid: Rows | None = None) -> list[Shard]:
    """Shard k takes rows k, k + K, k + 2K and so on, so a file sorted by label does no harm."""
    return [
        Shard(index, rows[index::count], None if valid is None else valid[index::count])
        for index in range(count)
    ]


def run_in_process(
    state: State,
    shards: Sequence[Shard],
    settled: Callable[[State], None] = lambda state: None,
    perform: Callable[[Task, Work], Update] = perform,
) -> State:
    started = time.monotonic() - state.seconds
    rounds = play(state, settled)
    with suppress(StopIteration):
        task = next(rounds)
        while True:
            arrays = {name: state.board[name] for name in task.reads}
            stamp = state.board.versions, state.settings.seed, state.round
            updates = [perform(task, Work(shard, arrays, *stamp)) for shard in shards]
            for update in updates:
                check_update(update, task)
            state.seconds = time.monotonic() - started
            task = rounds.send(updates)
    return state
