"""What a server says about itself and its runs: one set of objects for REST, SDK and CLI.

Their JSON is not left to pydantic, whose import would add a tenth to a small local run.
"""

import json
import math
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from typing import Any, Literal, Union, cast, get_args, get_origin, get_type_hints

from manyclass_core.engine.progress import Phase, Progress

RunState = Literal["queued", "running", "waiting", "succeeded", "failed", "cancelled"]
ENDED: tuple[RunState, ...] = ("succeeded", "failed", "cancelled")


@dataclass(frozen=True)
class Communication:
    """What really passed between the server and its workers, repeats after a fault included."""

    rounds: int = 0
    pulls: int = 0
    pushes: int = 0
    bytes_down: int = 0
    bytes_up: int = 0
    bytes_of_rows: int = 0  # the part of bytes_down that carried uploaded rows to workers

    def __add__(self, other: Communication) -> Communication:
        return Communication(**{key: vars(other)[key] + own for key, own in vars(self).items()})


@dataclass(kw_only=True)
class RunStatus(Progress):
    """The run object: a run as it stood at one moment. Times are seconds since 1970."""

    id: str
    name: str = ""
    state: RunState = "queued"
    reason: str = ""  # why it waits, or why it ended
    bad_input: bool = False  # it failed because of its data or settings
    has_model: bool = False
    created: float = 0.0
    seconds: float = 0.0  # spent training
    round: int = 0
    shards: list[str] = field(default_factory=list)  # their names, in shard order
    settings: dict[str, Any] = field(default_factory=dict)
    communication: Communication = field(default_factory=Communication)

    @property
    def ended(self) -> bool:
        return self.state in ENDED


@dataclass(frozen=True)
class Effort:
    """How one worker spent a round, or all its rounds."""

    rows: int = 0
    compute_seconds: float = 0.0
    transfer_seconds: float = 0.0
    wait_seconds: float = 0.0

    def __add__(self, other: Effort) -> Effort:
        return Effort(**{key: vars(other)[key] + own for key, own in vars(self).items()})


@dataclass(frozen=True)
class RoundRecord:
    """The schedule that a round ran under, and the losses known once it had been merged."""

    round: int
    task: str
    seconds: float  # into the run, at the round's end
    phase: Phase
    stage: int
    local_steps: int | None
    step_size: float | None
    train_loss: float | None
    valid_loss: float | None
    valid_top1: float | None
    steps: int
    communication: Communication  # of the run so far
    workers: dict[str, Effort]
    holders: list[str]  # the worker that pushed each shard


@dataclass(frozen=True)
class RunEvent:
    """Something that befell a run, such as a lost worker."""

    time: float
    round: int
    text: str
    fault: bool = False


@dataclass(frozen=True)
class WorkerStatus:
    name: str
    state: Literal["idle", "working", "stuck"]
    joined: float
    threads: int
    shards: list[int]  # of the run under way
    rows_per_second: float | None  # while computing, in its last update that counted rows
    effort: Effort  # since it joined


@dataclass(frozen=True)
class ServerStatus:
    version: str
    started: float
    workers: int
    run: str | None  # the run under way
    queued: int
    url: str  # of its HTTP side, as seen from where it runs
    embedded: bool


def to_json(record: Any) -> str:
    """Strict JSON of a dataclass, or a list of them. A loss that is not finite becomes null."""
    return json.dumps(_plain(record))


def from_json[T](kind: type[T], text: str) -> T:
    """The inverse of `to_json`. Fields that only a later release knows are passed over."""
    return cast(T, typed(kind, json.loads(text)))


def typed(kind: Any, value: Any) -> Any:
    """JSON values with the dataclasses of the annotation `kind` rebuilt."""
    origin, arguments = get_origin(kind), get_args(kind)
    if value is None:
        return None
    if origin is Union:
        return typed(arguments[0], value)
    if origin is list:
        return [typed(arguments[0], item) for item in value]
    if origin is dict:
        return {key: typed(arguments[1], item) for key, item in value.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        hints = _hints(kind)
        return kind(**{key: typed(hints[key], value[key]) for key in hints if key in value})
    return value


_hints = cache(get_type_hints)


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        # A subclass's own fields, such as a run's id and state, read best first.
        ordered = sorted(fields(value), key=lambda member: not member.kw_only)
        return {member.name: _plain(getattr(value, member.name)) for member in ordered}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "item"):  # a NumPy scalar
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
