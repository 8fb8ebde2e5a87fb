"""Lists of labels that were written into one cell, as programs print them."""

import ast
import json
import re
from collections.abc import Sequence

from manyclass_core.data.checks import quoted
from manyclass_core.errors import InputError

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
AS_WRITTEN = "--labels-as written"
_JUDGED = 2000  # names, of perhaps millions

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# Compiled only when needed, since most labels are plain.
# Python, JSON, NumPy, PostgreSQL, Spark and R.
_BRACKETED = (
    r"(?s)(?:(?:array|tensor|frozenset)\()?[\[{](.*)[\]}](?:(?:, *dtype=.*)?\))?"
    r"|(?:c|set|frozenset|list|List|WrappedArray|ArraySeq)?\((.*)\)"
)
_ITEM = (
    rf"""(?s)\s*+(?:np\.\w+\(|u(?=['"]))?(?:({_QUOTED})\)?\s*+(?:,|$|(?=['"]|np\.))"""
    rf"""|({NUMBER})\)?\s*+(?:,|$)|([^,'"\[\]{{}}][^,\[\]{{}}]*+)(?:,|$))"""
)
_SURELY_A_LIST = r"""[\w(]*[\[{(](np\.\w+\(|u|\{)?['"]\W*+\w"""
_NUMBERS = rf"(?:(?>{NUMBER}|True|False|\.\.\.)(?:[\s,;|]++|$))++"
_TAG = r"<[^<>\s]++>|__label__\S++"
_TAGS = rf"(?:(?:{_TAG})\s*+){{2,}}"
_NO_LIST = "nan", "NaN", "None", "null", "NULL", "<NA>", "\\N"  # where other cells have one


def lists_in(cells: Sequence[str], asked: bool) -> list[list[str]] | None:
    """The labels that each distinct cell spells, or None if each is one label.

    A class may well be called [unused] or (0, 10], so the cells are judged together, unless
    lists were `asked` for.
    """
    everything = "".join(cells)
    if not any(mark in everything for mark in "[{(<,;| \t\n"):
        return None
    cells = [cell.strip() for cell in cells]
    if "np." in everything:
        cells = [re.sub(r"\bnp\.(True|False)_", r"\1", cell) for cell in cells]
    closed = [cell for cell in cells if cell[-1:] in "]})"]
    inside = {c: (m[1] or m[2] or "").strip() for c in closed if (m := re.fullmatch(_BRACKETED, c))}
    bare = [cell for cell in cells if cell and cell not in inside]
    if inside:
        bare = [cell for cell in bare if cell not in _NO_LIST]
    several = [cell for cell, items in inside.items() if re.search(r"\w[^,]*,\W*\w", items)]
    numeric = all(map(re.compile(_NUMBERS).fullmatch, filter(None, [*inside.values(), *bare])))
    surely = any(map(re.compile(_SURELY_A_LIST).match, inside)) or (several and not bare)
    if inside and (asked or numeric or surely):
        return [_items(inside[c], c) if c in inside else [c] * (c not in _NO_LIST) for c in cells]
    for cell in several[:1]:
        raise two_readings(cell, "--labels-as list")
    if ("<" in everything or "__" in everything) and any(map(re.compile(_TAGS).fullmatch, bare)):
        return [re.findall(_TAG, cell) if re.fullmatch(_TAGS, cell) else [cell] for cell in cells]
    if numeric and any(len(_split(cell)) > 1 for cell in bare):
        lists = [_split(cell) for cell in cells]
        flags = {float(item) for items in lists for item in items if item[-1].isdigit()} <= {0, 1}
        if asked or (flags and len({len(items) for items in lists if items}) == 1):
            return lists
        raise two_readings(max(bare, key=lambda cell: len(_split(cell))), "--labels-as list")
    check_unjoined(bare)
    return None


def check_unjoined(names: Sequence[str]) -> None:
    """Ask about "fruit|new" where its parts both lead and stand alone or follow, as tags do.

    Those of "Paris, Texas" and "tools|saws" keep their places. Words are only suspected if they
    make more names than there are words.
    """
    alone, names = {name.strip(",;|") for name in names}, names[:_JUDGED]
    for mark in ",;|\n ":
        split = (name.split(mark) for name in names if mark in name)
        joined = [list(filter(None, map(str.strip, own))) for own in split]
        if 20 * len(joined := [own for own in joined if own[1:]]) < len(names):
            continue
        firsts, later = {own[0] for own in joined}, {part for own in joined for part in own[1:]}
        parts, free = firsts | later, (firsts & later) | ((firsts | later) & alone)
        if 2 * len(free) > len(parts) and (mark != " " or len(joined) > len(parts)):
            raise two_readings(mark.join(joined[0]), f"--label-separator {mark!r}")


class AmbiguousLabelsError(InputError):
    """Cells may each be one label, or several."""


def two_readings(cell: str, flag: str) -> InputError:
    readings = f"several labels ({flag}) or one ({AS_WRITTEN})"
    return AmbiguousLabelsError(f"{quoted(cell)} may be {readings}")


def _split(numbers: str) -> list[str]:
    return re.findall(r"[^\s,;|]+", numbers)


def _items(inside: str, cell: str) -> list[str]:
    if re.fullmatch(_NUMBERS, inside):
        items = _split(inside)
    else:
        items, at = [], 0
        while match := re.compile(_ITEM).match(inside, at):
            if (word := (match[2] or match[3] or "").strip()) not in ("None", "null", "NULL"):
                items.append(word or _unquoted(match[1]))
            at = match.end()
        if at < len(inside):
            raise InputError(f"{quoted(cell)} is no list of labels; if it is one, use {AS_WRITTEN}")
    if "..." in items and "'...'" not in inside and '"..."' not in inside:
        raise InputError(f"{quoted(cell)} was cut short with ... when it was printed")
    return items


def _unquoted(item: str) -> str:
    try:
        read = json.loads if item[0] == '"' else ast.literal_eval
        return str(read(item)) if "\\" in item else item[1:-1]
    except ValueError, SyntaxError:
        return item[1:-1]
