"""A run as the server works on it."""

import threading
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from manyclass_core.engine.plan import State
from manyclass_core.model.model import Model
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.conventions import PATHS, UPLOADS


class Cancelled(Exception):
    """Somebody cancelled the run."""


class OutOfTime(Exception):
    """The run reached its time limit while it waited for a worker."""


class Suspended(Exception):
    """The server is stopping. The run resumes from its checkpoint at the next start."""


@dataclass(eq=False)
class Job:
    id: str
    request: pb.RunRequest  # with its `shards` filled in
    folder: Path
    state: State[Model] | None = None  # None for a run that resumes from its checkpoint
    inbox: set[Path] = field(default_factory=set)  # folders that a local client wrote for it
    halt: Exception | None = None  # why it must stop
    halted: threading.Event = field(default_factory=threading.Event)

    @cached_property
    def needs(self) -> tuple[tuple[str, frozenset[str]], ...]:
        """Each shard's name, and what a worker must be able to read to take it."""
        return tuple((shard.name, needs_of(shard)) for shard in self.request.shards)

    @property
    def uploads(self) -> Path:
        return self.folder / "uploads"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint"

    @property
    def spent(self) -> list[Path]:
        """The folders that are of no use once the run has ended."""
        return [self.uploads, self.checkpoint, *self.inbox]

    def upload(self, shard: int) -> Path:
        return self.uploads / f"{shard}.safetensors"


def needs_of(shard: pb.Shard) -> frozenset[str]:
    """All that a worker must be able to read to take this shard."""
    if not shard.HasField("train"):
        return frozenset([UPLOADS])
    paths = [PATHS] if shard.train.paths or shard.valid.paths else []
    return frozenset([*paths, *shard.train.keys, *shard.valid.keys])
