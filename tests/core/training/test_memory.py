import numpy as np
import pytest

from manyclass_core.engine.plan import State
from manyclass_core.errors import InputError
from manyclass_core.settings import Settings
from manyclass_core.training import memory
from tests.core.fitting import blobs, fit

GB = 10**9


def check(model, workers):
    state = State(Settings(), len(workers))
    state.progress.model_bytes = model
    memory.note_machines(state, [np.array(worker) for worker in workers])
    memory.check_memory(state)


def test_workers_beside_the_server_share_its_memory(monkeypatch):
    monkeypatch.setattr(memory, "usable_memory", lambda: 8 * GB)
    here = memory.whereabouts()[0]
    check(GB, [(here, 1, 8 * GB)] * 8)  # eight shards on one worker
    with pytest.raises(InputError, match=r"the server and 8 workers.* has 8\.0 GB.* at most 2 w"):
        check(GB, [(here, process, 8 * GB) for process in range(8)])


def test_each_other_machine_needs_room_for_its_own_workers_alone():
    check(GB // 10, [(machine, 1, GB) for machine in range(100)])
    with pytest.raises(InputError, match=r"for 1 worker, on a machine that has 0\.1 GB; use a"):
        check(GB // 10, [(1, 1, GB), (2, 1, GB // 10)])


def test_a_run_that_cannot_fit_is_refused_after_the_census(monkeypatch):
    monkeypatch.setattr(memory, "usable_memory", lambda: GB // 100)
    with pytest.raises(InputError, match="GB of memory"):
        fit(*blobs(20, 2, 4))
