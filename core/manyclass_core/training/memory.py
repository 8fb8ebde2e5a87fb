"""Whether a run fits in its machines' memory, judged before anything large is allocated."""

import os
import socket
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from manyclass_core.engine.plan import State
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array

# What a process holds at its peak, in models and in bytes besides. docs/large-data.md has the
# measurements.
_SERVER_MODELS = 3.4
_WORKER_MODELS = 1.6
_PROCESS_BYTES = 200 << 20

_LIMIT_FILES = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def usable_memory() -> int:
    """The machine's, within its container's limit."""
    limits = [psutil.virtual_memory().total]
    for name in _LIMIT_FILES:
        with suppress(OSError, ValueError):  # No such controller, or a limit of "max".
            limits.append(int(Path(name).read_text()))
    return min(limits)


def whereabouts() -> Array:
    """This process's machine, its id there, and the machine's memory."""
    return np.array([zlib.crc32(socket.gethostname().encode()), os.getpid(), usable_memory()])


def note_machines(state: State, workers: Sequence[Array]) -> None:
    """Note, for each machine: its memory, whether the server is on it, and its workers."""
    processes = defaultdict[tuple[int, int], set[int]](set)
    here, _, memory = whereabouts().tolist()
    processes[here, memory] = set()
    for machine, process, its_memory in (worker.tolist() for worker in workers):
        processes[machine, its_memory].add(process)
    state.notes["machines"] = [
        [key[1], key == (here, memory), len(ids)] for key, ids in processes.items()
    ]


def check_memory(state: State, server_bytes: int = 0) -> None:
    """Once `progress.model_bytes` is known. `server_bytes` are what the server needs besides."""
    model = state.progress.model_bytes
    for memory, has_server, workers in state.notes["machines"]:
        server = has_server * (_SERVER_MODELS * model + server_bytes + _PROCESS_BYTES)
        worker = _WORKER_MODELS * model + _PROCESS_BYTES
        if (needed := server + workers * worker) <= memory:
            continue
        tenants = ["the server"] * has_server + [f"{workers} worker{'s' * (workers > 1)}"] * (
            workers > 0
        )
        if (fitting := int((memory - server) // worker)) >= 1:
            remedy = f"run at most {fitting} worker{'s' * (fitting > 1)} there (--workers)"
        else:
            remedy = "use a larger machine, or fewer classes or features"
        raise InputError(
            f"a model of {model / 1e9:.1f} GB needs about {needed / 1e9:.1f} GB of memory for "
            f"{' and '.join(tenants)}, on a machine that has {memory / 1e9:.1f} GB; {remedy}"
        )
