"""Lists of labels that were written into one cell, as programs print them."""

import ast
import json
import re
from collections.abc import Sequence

from manyclass_core.data.checks import quoted
from manyclass_core.errors import InputError

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
AS_WRITTEN = "--labels-as written"

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# Python, JSON, NumPy, PostgreSQL, Spark and R.
_BRACKETED = re.compile(
    r"(?s)(?:(?:array|tensor|frozenset)\()?[\[{](.*)[\]}](?:(?:, *dtype=.*)?\))?"
    r"|(?:c|set|list|List|WrappedArray|ArraySeq)?\((.*)\)"
)
_ITEM = re.compile(
    rf"""(?s)\s*+(?:np\.\w+\(|u(?=['"]))?(?:({_QUOTED})\)?\s*+(?:,|$|(?=['"]|np\.))"""
    rf"""|({NUMBER})\)?\s*+(?:,|$)|([^,'"\[\]{{}}][^,\[\]{{}}]*+)(?:,|$))"""
)
_SURELY_A_LIST = re.compile(r"""[\w(]*[\[{(](np\.\w+\(|u)?['"]\W*+\w""")
_NUMBERS = re.compile(rf"(?:(?>{NUMBER}|True|False|\.\.\.)(?:[\s,;|]++|$))++")
_TAGS = re.compile(r"(<[^<>\s]+>|__label__\S+)(\s+(<[^<>\s]+>|__label__\S+))+")


def lists_in(cells: Sequence[str], asked: bool) -> list[list[str]] | None:
    """The labels that each distinct cell spells, or None if each is one label.

    A class may well be called [unused] or (0, 10], so the cells are judged together, unless
    lists were `asked` for.
    """
    everything = "".join(cells)
    if not any(mark in everything for mark in "[{(,;| \t"):
        return None
    cells = [cell.strip() for cell in cells]
    inside = {c: (m[1] or m[2] or "").strip() for c in cells if (m := _BRACKETED.fullmatch(c))}
    bare = [cell for cell in cells if cell and cell not in inside]
    several = [cell for cell, items in inside.items() if re.search(r"\w[^,]*,\W*\w", items)]
    numeric = all(map(_NUMBERS.fullmatch, filter(None, [*inside.values(), *bare])))
    surely = any(map(_SURELY_A_LIST.match, inside)) or (several and not bare)
    if inside and (asked or numeric or surely):
        return [_items(inside[cell], cell) if cell in inside else [cell] for cell in cells]
    for cell in several[:1]:
        raise two_readings(cell, "--labels-as list")
    if any(map(_TAGS.fullmatch, bare)):
        return [cell.split() if _TAGS.fullmatch(cell) else [cell] for cell in cells]
    if numeric and any(len(_split(cell)) > 1 for cell in bare):
        lists = [_split(cell) for cell in cells]
        flags = {float(item) for items in lists for item in items if item[-1].isdigit()} <= {0, 1}
        if asked or (flags and len({len(items) for items in lists if items}) == 1):
            return lists
        raise two_readings(max(bare, key=lambda cell: len(_split(cell))), "--labels-as list")
    check_unjoined(bare)
    return None


def check_unjoined(names: Sequence[str]) -> None:
    """Ask about "fruit|new" where its parts are classes too. Those of "Paris, Texas" are not."""
    for mark in ",;|":
        joined = [name for name in names if mark in name and re.search(rf"\w ?[{mark}] ?\w", name)]
        parts = {part.strip() for name in joined for part in name.split(mark)}
        if 20 * len(joined) >= len(names) and 2 * len(parts.intersection(names)) > len(parts):
            raise two_readings(joined[0], f"--label-separator '{mark}'")


def two_readings(cell: str, flag: str) -> InputError:
    return InputError(f"{quoted(cell)} may be several labels ({flag}) or one ({AS_WRITTEN})")


def _split(numbers: str) -> list[str]:
    return re.findall(r"[^\s,;|]+", numbers)


def _items(inside: str, cell: str) -> list[str]:
    if _NUMBERS.fullmatch(inside):
        items = _split(inside)
    else:
        items, at = [], 0
        while match := _ITEM.match(inside, at):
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
