"""The coordinator's vocabulary. Events are facts; actions are orders. Workers go by name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Lease:
    """One worker's right to deliver one shard's update in the open round."""

    number: int
    worker: str
    shard: int


@dataclass(frozen=True)
class Joined:
    worker: str
    reads: frozenset[str]


@dataclass(frozen=True)
class Offered:
    """The worker has found that it can read these too."""

    worker: str
    reads: frozenset[str]


@dataclass(frozen=True)
class Heard:
    worker: str
    progress: int


@dataclass(frozen=True)
class Left:
    worker: str


@dataclass(frozen=True)
class RunBegan:
    """For each shard, its name and all that a worker must be able to read to take it."""

    shards: tuple[tuple[str, frozenset[str]], ...]


@dataclass(frozen=True)
class RoundOpened:
    """Some shards are `done` if the round had to make way for another run."""

    done: frozenset[int] = frozenset()


@dataclass(frozen=True)
class KeptWaiting:
    """The server has no room yet for this lease's transfer, which is not its worker's fault."""

    lease: int


@dataclass(frozen=True)
class PushBegan:
    lease: int


@dataclass(frozen=True)
class Pushed:
    """A whole and valid update is staged."""

    lease: int


@dataclass(frozen=True)
class Failed:
    """The lease came to nothing: by the network's fault if `lost`, else by the task's."""

    lease: int
    reason: str
    lost: bool = False


@dataclass(frozen=True)
class RunEnded:
    pass


@dataclass(frozen=True)
class TimePassed:
    pass


Event = (
    Joined
    | Offered
    | Heard
    | Left
    | RunBegan
    | RoundOpened
    | KeptWaiting
    | PushBegan
    | Pushed
    | Failed
    | RunEnded
    | TimePassed
)


@dataclass(frozen=True)
class Grant:
    lease: Lease


@dataclass(frozen=True)
class Revoke:
    lease: Lease


@dataclass(frozen=True)
class Admit:
    """Receive the push that has begun, or count the one that is staged."""

    lease: Lease


@dataclass(frozen=True)
class Release:
    """Tell a worker to forget a shard that has moved."""

    worker: str
    shard: int


@dataclass(frozen=True)
class Dismiss:
    worker: str


@dataclass(frozen=True)
class CloseRound:
    pass


@dataclass(frozen=True)
class FailRun:
    reason: str


@dataclass(frozen=True)
class Note:
    text: str
    fault: bool = True


Action = Grant | Revoke | Admit | Release | Dismiss | CloseRound | FailRun | Note
