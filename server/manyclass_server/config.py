"""How a server is set up."""

from dataclasses import dataclass, field
from pathlib import Path

from manyclass_server.access import Access
from manyclass_server.coordination.coordinator import Timing

MAX_WORKERS = 512
# With workers, at once. gRPC buffers about 8 MB for each, so the others wait their turn.
MAX_TRANSFERS = 8


@dataclass(frozen=True)
class Config:
    state: Path
    access: Access
    grpc: str = "127.0.0.1:0"
    http: str = "127.0.0.1:0"
    max_upload: int = 64 << 30  # bytes, for one run
    timing: Timing = field(default_factory=Timing)
    # An embedded server ends with its parent, so it keeps no records or checkpoints on disk.
    embedded: bool = False
