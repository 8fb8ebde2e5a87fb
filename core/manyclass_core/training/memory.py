"""Whether a run fits in its machines' memory, judged before anything large is allocated."""

import os
import socket
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
import psutil

from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array
from manyclass_core.process import host_id, usable_memory

# What a process holds at its peak, in models and in bytes besides, as measured in
# docs/benchmarks/scaling.md.
_SERVER_MODELS = 3.4
_WORKER_MODELS = 1.6
_PROCESS_BYTES = 200 << 20


def whereabouts() -> Array:
    """This process's host and its memory, its container and the memory of that, and its id."""
    container = zlib.crc32(socket.gethostname().encode())
    return np.array(
        [host_id(), psutil.virtual_memory().total, container, usable_memory(), os.getpid()]
    )


@dataclass(frozen=True)
class Machine:
    """A host, or a container with a limit of its own."""

    memory: int
    has_server: bool
    workers: int


def machines_of(workers: Sequence[Array]) -> list[Machine]:
    """From each worker's `whereabouts`."""
    server, places = tuple(whereabouts().tolist()), {tuple(own.tolist()) for own in workers}
    machines = []
    for size in (2, 4):  # What names a host, and a container, ends with its memory.
        tenants = Counter({server[:size]: 0})
        tenants.update(place[:size] for place in sorted(places))
        machines += [
            Machine(key[-1], key == server[:size], count) for key, count in tenants.items()
        ]
    return machines


def check_memory(machines: Sequence[Machine], model: int, server_bytes: int = 0) -> None:
    """For a `model` of so many bytes. `server_bytes` are what the server needs besides."""
    for memory, has_server, workers in map(astuple, machines):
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
