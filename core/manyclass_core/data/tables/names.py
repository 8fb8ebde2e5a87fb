"""Finding a table's column, or an archive's array, by the name that a user gave."""

from collections import defaultdict
from collections.abc import Sequence

from manyclass_core.data.checks import listed, quoted
from manyclass_core.data.options import ReadOptions
from manyclass_core.errors import InputError


def numbered(width: int) -> list[str]:
    """The names of columns that have none."""
    return [f"column{place + 1}" for place in range(width)]


class Names:
    """An exact name wins; failing that, letter case and outer spaces do not matter."""

    def __init__(self, names: Sequence[str], noun: str = "column") -> None:
        self._names, self._noun = names, noun
        self._alike: defaultdict[str, list[str]] = defaultdict(list)
        for name in names:
            self._alike[name.strip().casefold()].append(name)

    def find(self, wanted: str) -> str | None:
        key = wanted.strip().casefold()
        alike = self._alike[key] or self._alike[f"column{key}"] * key.isdecimal()
        matches = [name for name in alike if name == wanted] or alike
        if len(matches) > 1:
            raise InputError(f"{len(matches)} {self._noun}s are named {quoted(wanted)}")
        return matches[0] if matches else None

    def require(self, wanted: str, remedy: str = "") -> str:
        if (name := self.find(wanted)) is None:
            among = listed(self._names)
            raise InputError(f"no {self._noun} named {quoted(wanted)} among {among}{remedy}")
        return name

    def roles(self, options: ReadOptions, label: str, remedy: str) -> dict[str, str]:
        """Which is the label, the weight, the group and the id, of those that there are."""
        found = {}
        for role, usual in (("label", label), ("weight", ""), ("group", ""), ("id", "id")):
            given = getattr(options, role)
            tried = [given] if given else [options.remembered.get(role), usual] * bool(usual)
            if name := next(filter(None, map(self.find, filter(None, tried))), None):
                found[role] = name
            elif options.labelled if role == "label" else given:
                self.require(options.choice(role) or usual, remedy if role == "label" else "")
        return found
