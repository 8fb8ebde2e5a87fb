import numpy as np
import pytest

from manyclass_core.errors import InputError
from manyclass_core.training import memory
from tests.core.fitting import blobs, fit

GB = 10**9


def check(model, workers):
    machines = memory.machines_of([np.array(worker) for worker in workers])
    memory.check_memory(machines, memory.Needs.of_stages(model))


def test_workers_beside_the_server_share_its_memory(monkeypatch):
    monkeypatch.setattr(memory, "usable_memory", lambda: 8 * GB)
    here = memory.whereabouts()[:4]
    check(GB, [(*here, 1)] * 8)  # eight shards on one worker
    with pytest.raises(InputError, match=r"the server and 8 workers.* has 8\.0 GB.* at most 2 w"):
        check(GB, [(*here, process) for process in range(8)])


def test_containers_share_their_hosts_memory(monkeypatch):
    monkeypatch.setattr(memory, "whereabouts", lambda: np.array([7, 25 * GB, 0, 25 * GB, 1]))
    with pytest.raises(InputError, match=r"the server and 4 workers.* has 25\.0 GB"):
        check(4 * GB, [(7, 25 * GB, container, 25 * GB, 1) for container in range(1, 5)])


def test_containers_do_not_share_their_own_limits():
    check(GB, [(7, 64 * GB, container, 2 * GB, 1) for container in range(8)])


def test_each_other_machine_needs_room_for_its_own_workers_alone():
    check(GB // 10, [(host, GB, 0, GB, 1) for host in range(100)])
    with pytest.raises(InputError, match=r"for 1 worker, on a machine that has 0\.1 GB; use a"):
        check(GB // 10, [(1, GB, 0, GB, 1), (2, GB, 0, GB // 10, 1)])


def test_a_run_that_cannot_fit_is_refused_once_the_labels_are_counted(monkeypatch):
    monkeypatch.setattr(memory, "usable_memory", lambda: GB // 100)
    with pytest.raises(InputError, match="GB of memory"):
        fit(*blobs(20, 2, 4))
