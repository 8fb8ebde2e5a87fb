import os

import psutil
import pytest

from manyclass_core.process import ahead, host_id, thread_environment, usable_cpus, usable_memory


def test_items_made_ahead_keep_their_order_and_their_error_its_place():
    def failing():
        yield from (0, 1, 2)
        raise OSError("late")

    items = ahead(failing())
    assert [next(items) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(OSError, match="late"):
        next(items)


def test_no_more_than_one_item_is_made_ahead():
    source = iter(range(10))
    items = ahead(source)
    next(items)
    items.close()
    assert next(source) == 2


def machine(folder, cgroups, mounts, files):
    """A /proc whose cgroup file systems, each (type, root, options), are in the same folder."""
    files = files | {
        "self/cgroup": "".join(f"{line}\n" for line in cgroups),
        "self/mountinfo": "22 1 0:20 / /proc rw - proc proc rw\n"
        + "".join(
            f"30 22 0:26 {root} {folder / name} rw shared:4 - {kind} cgroup {options}\n"
            for name, (kind, root, options) in mounts.items()
        ),
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder


@pytest.fixture
def sixteen_cores(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 16)


@pytest.mark.parametrize("limited", ["", "slurm/", "slurm/job_7/", "slurm/job_7/step_0/"])
def test_a_limit_on_the_own_cgroup_or_any_above_it_is_heeded(tmp_path, sixteen_cores, limited):
    files = {
        "v2/slurm/job_7/step_0/cpu.max": "max 100000",
        "v2/slurm/job_7/step_0/memory.max": "max",
        "v2/slurm/cpu.max": "800000 100000",
        "v2/slurm/job_8/cpu.max": "100000 100000",
        "v2/slurm/job_8/memory.max": "5",
    } | {f"v2/{limited}cpu.max": "350000 100000", f"v2/{limited}memory.max": "1000"}
    proc = machine(tmp_path, ["0::/slurm/job_7/step_0"], {"v2": ("cgroup2", "/", "rw")}, files)
    assert (usable_cpus(proc), usable_memory(proc)) == (3, 1000)


@pytest.mark.parametrize(("root", "own"), [("/", "docker/a/unit/"), ("/docker/a", "unit/")])
def test_version_1_is_heeded_on_a_host_and_in_a_container(tmp_path, sixteen_cores, root, own):
    cgroups = ["4:memory:/docker/a/unit", "3:cpuset:/", "2:cpu,cpuacct:/docker/a/unit", "0::/"]
    mounts = {"c": ("cgroup", root, "rw,cpu,cpuacct"), "m": ("cgroup", root, "rw,memory")}
    files = {
        "c/cpu.cfs_quota_us": "-1",
        "c/cpu.cfs_period_us": "100000",
        f"c/{own}cpu.cfs_quota_us": "50000",
        f"c/{own}cpu.cfs_period_us": "100000",
        "m/memory.limit_in_bytes": "9223372036854771712",
        f"m/{own}memory.limit_in_bytes": "2000",
    }
    proc = machine(tmp_path, cgroups, mounts, files)
    assert (usable_cpus(proc), usable_memory(proc)) == (1, 2000)


def test_with_no_cgroups_the_whole_machine_is_usable(tmp_path, sixteen_cores):
    assert (usable_cpus(tmp_path), usable_memory(tmp_path)) == (16, psutil.virtual_memory().total)


def test_hosts_are_told_apart_by_their_boot_and_not_their_name(tmp_path, monkeypatch):
    def named(name, boot):
        monkeypatch.setattr("platform.node", lambda: name)
        files = {"sys/kernel/random/boot_id": boot} if boot else {}
        return host_id(machine(tmp_path / f"{name}-{boot}", [], {}, files))

    assert named("server", "a") == named("worker", "a") != named("worker", "b")
    assert named("mac", None) == named("mac", None) != named("other", None)


def test_a_thread_limit_reaches_apple_accelerate():
    assert thread_environment(3)["VECLIB_MAXIMUM_THREADS"] == "3"
