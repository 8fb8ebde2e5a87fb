"""How much `serve` takes on at once. Only the event loop's thread comes here."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fastapi import HTTPException

MAX_REQUESTS = 512
# Of large requests and their answers. Small ones need none of it, so are not crowded out.
MAX_BYTES = 256 << 20

type Reserve = Callable[[int], None]


@dataclass
class Load:
    requests: int = 0
    bytes: int = 0

    @contextmanager
    def admitted(self) -> Iterator[Reserve]:
        """A place for one request, and a function that brings its reservation up to a size."""
        held = 0

        def reserve(size: int) -> None:
            nonlocal held
            more = max(size - held, 0)
            _refuse_if(self.bytes + more > MAX_BYTES, f"{MAX_BYTES:,} bytes of large requests")
            self.bytes, held = self.bytes + more, held + more

        _refuse_if(self.requests >= MAX_REQUESTS, f"{MAX_REQUESTS:,} requests")
        self.requests += 1
        try:
            yield reserve
        finally:
            self.requests, self.bytes = self.requests - 1, self.bytes - held


def _refuse_if(full: bool, limit: str) -> None:
    if full:
        raise HTTPException(429, f"busy: at most {limit} are taken at once", {"Retry-After": "1"})
