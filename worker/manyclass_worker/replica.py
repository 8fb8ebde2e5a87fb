"""A worker's copy of the server's arrays."""

from collections.abc import Mapping, Sequence

from manyclass_core.numerics.arrays import Array, Arrays
from manyclass_proto.bundles import Bundle, Frames


class Replica:
    """Of one run on one incarnation of the server, outside which versions mean nothing."""

    def __init__(self, incarnation: str) -> None:
        self.incarnation = incarnation
        self._held: dict[str, tuple[int, Array]] = {}

    def stale(self, names: Sequence[str], versions: Mapping[str, int]) -> dict[str, int] | None:
        """None if these arrays are up to date, else the versions held."""
        held = {name: self._held[name][0] for name in names if name in self._held}
        return None if all(held.get(name) == versions[name] for name in names) else held

    def holds(self, versions: Mapping[str, int]) -> bool:
        return self.stale(list(versions), versions) is None

    def catch_up(self, frames: Frames, versions: Mapping[str, int]) -> None:
        bundle = Bundle(frames)
        for header in bundle.headers:
            if not header.partial:
                self._held.pop(header.name, None)  # which makes room for what replaces it
        for name, part in bundle.read().items():
            array = part.values
            if part.rows is not None:
                _, array = self._held[name]
                array[part.rows] = part.values
            self._held[name] = versions[name], array

    def arrays(self, names: Sequence[str]) -> Arrays:
        return {name: self._held[name][1] for name in names}
