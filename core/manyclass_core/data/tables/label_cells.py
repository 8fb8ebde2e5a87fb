"""What the cells of a label column mean: names, lists of names, or indicator vectors."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from manyclass_core.data.checks import quoted
from manyclass_core.data.labels import Labels, as_strings
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.ragged import Ragged
from manyclass_core.data.tables.spelling import lists_in
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_SAVETXT = re.compile(r"-?\d\.\d{18}e\+\d\d")  # How NumPy writes even an integer.
_ROUNDED = re.compile(r"\d[.,]\d+[eE]\+[1-9]\d")  # What a spreadsheet leaves of a long id.
_PROBABILITY = r"0?\.\d*|[01](\.0*)?|\d(\.\d+)?[eE]-\d+"
_ON, _OFF = r"(?i)\+?1(\.0*)?|true|t", r"(?i)-?0(\.0*)?|false|f"


@dataclass
class LabelColumn:
    """Reads one column, batch after batch. Cells come as Labels that still hold them as written."""

    options: ReadOptions
    untyped: bool = False  # text that a person may have typed
    classes: Sequence[str] = ()  # what the table's metadata calls 0, 1, 2 and so on
    _width: int | None = None  # of the indicator vectors; 0 once the lists are known to be names

    def read(self, cells: Labels, lists: bool = False, first_row: int = 1) -> Labels:
        how, separator = self.options.choice("labels_as"), self.options.choice("label_separator")
        written, spelt = cells.names.tolist() if cells.names.dtype == object else [], None
        if separator and not all(cell[:1] + cell[-1:] in ("[]", "") for cell in written):
            spelt = None if lists else [cell.split(separator) for cell in written]
        elif written and how != "written" and not lists:
            spelt = lists_in(written, bool(how or separator) or self._width is not None)
        if spelt:
            cells, lists = replaced(cells, spelt), True
        cells = tidied(cells, self.untyped or bool(spelt and separator))
        # Where the table names its classes, only a value for each of them makes an indicator.
        whole = not (count := len(self.classes)) or (
            count > 2 and set(cells.codes.lengths) == {count}
        )
        if lists and len(cells.codes.values) and (how == "indicator" or (whole and not how)):
            cells = self._by_position(cells, how == "indicator", first_row)
        if self.classes and how != "written":
            cells = renamed(cells, self._class)
        return without_repeats(cells)

    def _class(self, number: str) -> str:
        if number.isdecimal() and int(number) < len(self.classes):
            return self.classes[int(number)]
        if number == "-1" or number in self.classes:  # Hugging Face's mark for an unlabelled row.
            return number if number in self.classes else ""
        raise InputError(f"the table names {len(self.classes)} classes, but a row has {number}")

    def _by_position(self, cells: Labels, asked: bool, first_row: int) -> Labels:
        """Equally long lists of 0 and 1 are indicators: as names they would all say the same."""
        names, codes, lengths = as_strings(cells.names), cells.codes, cells.codes.lengths
        on, off = _matching(_ON, names), _matching(_OFF, names)
        off = off if off.any() or asked else names == "-1"
        width = self._width or int(lengths[lengths > 0][0])
        odd = (lengths != width) & (lengths > 0)
        odd[codes.owners[~(on | off)[codes.values]]] = True
        if self._width is None:
            self._width = width if asked or (width > 1 and not odd.any()) else 0
            if not self._width and width > 1 and "-1" in names and (lengths == width).all():
                raise InputError(
                    "the lists seem padded with -1; if it is a class, use --labels-as list"
                )
        if not self._width:
            if _matching(_PROBABILITY, names).all() and not (on | off).all():
                cause = "probabilities by class are not labels; if they are, use --labels-as list"
                raise InputError(f"{quoted(names[~(on | off)][0])} is not a whole number: {cause}")
            repeats = without_repeats(cells).codes.lengths < lengths
            if 2 * repeats.sum() > np.count_nonzero(lengths) and _INTEGER.fullmatch(names[0][:1]):
                raise InputError(
                    f"row {first_row + repeats.argmax()}: lists with repeats may be labels "
                    "(--labels-as list), or vectors by class (--labels-as indicator), "
                    "which must be equally long and hold only 0 and 1"
                )
            return cells
        for row in np.flatnonzero(odd)[:1]:
            cause = f"not a vector of {width} zeros and ones; for labels, use --labels-as list"
            raise InputError(f"row {first_row + row}: {cause}")
        places = np.flatnonzero(on[codes.values])
        counts = np.diff(places.searchsorted(codes.starts))
        return Labels.one_each(places % width).grouped(counts)


def _matching(pattern: str, names: Array) -> Array:
    return np.fromiter(map(bool, map(re.compile(pattern).fullmatch, names)), np.bool_)


def tidied(labels: Labels, untyped: bool) -> Labels:
    """Less empty names. In `untyped` text, differences that nobody sees make no new class."""
    if labels.names.dtype != object:
        return labels
    names = labels.names.tolist()
    if untyped:
        everything = "\n".join(names)
        normal = unicodedata.is_normalized("NFC", everything) and "+" not in everything
        if not normal or list(map(str.strip, names)) != names:
            return renamed(labels, _as_typed)
    return labels if all(names) else renamed(labels, str)


def renamed(labels: Labels, rename: Callable[[str], str]) -> Labels:
    """An empty name is no label."""
    return replaced(labels, [[rename(name)] for name in as_strings(labels.names)])


def replaced(labels: Labels, lists: Sequence[Sequence[str]]) -> Labels:
    """With lists[i] in place of name i, less empty names."""
    names = [name for own in lists for name in own if name]
    integers = all(map(_INTEGER.fullmatch, names))
    flat = Labels.one_each(np.array(names, np.int64 if integers else object))
    each = flat.grouped(np.array([len(own) - own.count("") for own in lists], np.int64))
    return each[labels.codes.values].grouped(labels.codes.lengths)


def group_keys(groups: Labels, first_row: int = 1) -> Array:
    """A hash of how each row's group is written, so that every file and process agrees on it."""
    from hashlib import blake2b

    for row in np.flatnonzero(groups.codes.lengths != 1)[:1]:
        raise InputError(f"row {first_row + row}: a row needs exactly one group")
    digests = (blake2b(name.encode(), digest_size=8).digest() for name in as_strings(groups.names))
    keys: Array = np.frombuffer(b"".join(digests), "<u8")[groups.codes.values]
    return keys


def _as_typed(label: str) -> str:
    label = label.strip()
    if _SAVETXT.fullmatch(label) and float(label).is_integer() and abs(float(label)) < 2**53:
        return str(int(float(label)))
    if _ROUNDED.fullmatch(label):
        raise InputError(f"{quoted(label)} was rounded, so ids may have merged; save them as text")
    return unicodedata.normalize("NFC", label)


def without_repeats(labels: Labels) -> Labels:
    if (codes := labels.codes).lengths.max(initial=0) <= 1:
        return labels
    owners = codes.owners
    kept = np.sort(np.unique(owners << 32 | codes.values, return_index=True)[1])
    lengths = np.bincount(owners[kept], minlength=len(codes))
    return Labels(labels.names, Ragged.from_lengths(codes.values[kept], lengths))
