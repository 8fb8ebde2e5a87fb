"""Whether a run fits in its machines' memory, judged before anything large is allocated."""

import os
import socket
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
import psutil

from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array
from manyclass_core.process import host_id, usable_memory

# What a process holds at its peak, in models and in bytes besides, as measured in
# docs/benchmarks/scaling.md.
_SERVER_MODELS = 3.4
_WORKER_MODELS = 1.6
_SERVER_CLASS_BYTES, _WORKER_CLASS_BYTES = 150, 30
_ROUND_BYTES = 400 << 20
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


@dataclass(frozen=True)
class Needs:
    """In bytes, at a process's peak."""

    model: int  # in float32
    server: float
    worker: float

    @classmethod
    def of_stages(cls, model: int, server_bytes: int = 0) -> Self:
        """A worker's figure is for a round that meets every class."""
        return cls(model, _SERVER_MODELS * model + server_bytes, _WORKER_MODELS * model)

    @classmethod
    def of_closed_form(cls, model: int, classes: int, sliced: bool, server_bytes: int) -> Self:
        """For one that is kept in 16 bits. Workers that validate by slices hold none of it."""
        # The server holds it twice while it takes in the held-out rows.
        server = model + _SERVER_CLASS_BYTES * classes + server_bytes
        worker = (not sliced) * model + _WORKER_CLASS_BYTES * classes + _ROUND_BYTES
        return cls(model, server, worker)


def check_memory(machines: Sequence[Machine], needs: Needs) -> None:
    if lack := shortage(machines, needs):
        raise InputError(lack)


def shortage(machines: Sequence[Machine], needs: Needs) -> str | None:
    """Which machine has too little memory and what to do about it, if any has."""
    for memory, has_server, workers in map(astuple, machines):
        server, worker = has_server * (needs.server + _PROCESS_BYTES), needs.worker + _PROCESS_BYTES
        if (needed := server + workers * worker) <= memory:
            continue
        tenants = ["the server"] * has_server + [f"{workers} worker{'s' * (workers > 1)}"] * (
            workers > 0
        )
        if (fitting := int((memory - server) // worker)) >= 1:
            remedy = f"run at most {fitting} worker{'s' * (fitting > 1)} there (--workers)"
        else:
            remedy = "use a larger machine, or fewer classes or features"
        return (
            f"a model of {needs.model / 1e9:.1f} GB needs about {needed / 1e9:.1f} GB of memory "
            f"for {' and '.join(tenants)}, on a machine that has {memory / 1e9:.1f} GB; {remedy}"
        )
    return None
