"""Finding a table's column, or an archive's array, by the name that a user gave."""

from collections import defaultdict
from collections.abc import Sequence

from manyclass_core.data.checks import listed, quoted
from manyclass_core.errors import InputError


class Names:
    """An exact name wins; failing that, letter case and outer spaces do not matter."""

    def __init__(self, names: Sequence[str], noun: str = "column") -> None:
        self._names, self._noun = names, noun
        self._alike: defaultdict[str, list[str]] = defaultdict(list)
        for name in names:
            self._alike[name.strip().casefold()].append(name)

    def find(self, wanted: str) -> str | None:
        alike = self._alike[wanted.strip().casefold()]
        matches = [name for name in alike if name == wanted] or alike
        if len(matches) > 1:
            raise InputError(f"{len(matches)} {self._noun}s are named {quoted(wanted)}")
        return matches[0] if matches else None

    def require(self, wanted: str, remedy: str = "") -> str:
        if (name := self.find(wanted)) is None:
            among = listed(self._names)
            raise InputError(f"no {self._noun} named {quoted(wanted)} among {among}{remedy}")
        return name

    def chosen(self, wanted: str | None) -> str | None:
        return None if wanted is None else self.require(wanted)
