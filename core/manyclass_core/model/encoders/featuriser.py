"""Texts as counts of words, pairs of words, and character n-grams.

Words keep their own script. Character n-grams come from the text spelt in Latin letters, so that
"Köln", "Koln" and "Кёльн" have some in common. Saved models depend on every key staying as it is.
"""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from manyclass_core.data.ragged import Ragged, Strings
from manyclass_core.numerics.arrays import Array, Arrays

KEY_BITS = 48
# Texts up to this long have n-grams throughout. A longer one has words enough, which n-grams would
# drown, so one that is k times as long has them in a k-th as many of its first characters.
SPELT_CHARACTERS = 256

# A key's top two bits say which of these it is.
_WORD, _PAIR, _SHORT_GRAM, _LONG_GRAM = range(4)
_EMPHASIS = np.array([1, 0.8, 0.7, 0.45], np.float32)
_FAMILY_SHIFT = KEY_BITS - 2

# What a character does in a word. Punctuation stands alone, as do scripts that use no spaces.
_SEPARATES, _JOINS, _STANDS_ALONE = range(3)
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "YI ")

# Phones and word processors curl the quotes that people type.
_QUOTES = {"‘": "'", "’": "'", "“": '"', "”": '"'}

_SPACE = ord(" ")
_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Featuriser:
    """Holds the spelling of each character met in training, lest a library's tables change."""

    characters: Array = field(default_factory=lambda: np.empty(0, np.uint32))  # increasing
    spellings: Strings = field(default_factory=lambda: Strings.of(()))
    # One flag: whether the first and the last word each make a pair with the text's end.
    ends: Array = field(default_factory=lambda: np.zeros(1, bool))

    def knowing(self, characters: Array) -> Self:
        characters = np.union1d(self.characters, characters).astype(np.uint32)
        return replace(self, characters=characters, spellings=self._spell(characters))

    def occurrences(self, texts: Strings) -> tuple[Array, Array, Array]:
        """The key and the row of every feature that occurs, and the characters met."""
        points = code_points(texts)
        present = np.bincount(points) > 0
        characters = np.flatnonzero(present)
        places = (np.cumsum(present, dtype=np.int32) - 1)[points]
        ends = points == 0
        rows = np.cumsum(ends, dtype=np.int32) - ends

        roles = np.array([_role(character) for character in characters.tolist()], np.uint8)
        found = _words(points, roles[places], rows, bool(self.ends.any()))

        starts = np.concatenate([[0], np.flatnonzero(ends) + 1])
        reaches = starts[:-1] + SPELT_CHARACTERS**2 // np.diff(starts)
        opening = ends | (np.arange(len(points)) < reaches[rows])
        spelt = self._spell(characters)[places[opening]]
        found += _grams(spelt, rows[opening])
        keys, owners = map(np.concatenate, zip(*found, strict=True))
        return keys, owners, characters

    def to_arrays(self) -> Arrays:
        return {"characters": self.characters, **self.spellings.to_arrays(), "ends": self.ends}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        ends = arrays.get("ends", np.zeros(1, bool))
        return cls(arrays["characters"], Strings.from_arrays(arrays), ends)

    @cached_property
    def _known(self) -> dict[int, str]:
        return dict(zip(self.characters.tolist(), self.spellings.tolist(), strict=True))

    def _spell(self, characters: Array) -> Strings:
        known = self._known
        return Strings.of(known[c] if c in known else _spelling(c) for c in characters.tolist())


def emphasis(keys: Array) -> Array:
    """How much each feature counts beside a word that is as rare."""
    weights: Array = _EMPHASIS[np.maximum(keys, 0) >> _FAMILY_SHIFT]
    return weights


def code_points(texts: Strings) -> Array:
    """The texts in one form and one case, each ended by 0."""
    content = np.insert(np.where(texts.values == 0, _SPACE, texts.values), texts.starts[1:], 0)
    folded = unicodedata.normalize("NFKC", content.tobytes().decode(errors="replace")).casefold()
    for curly, straight in _QUOTES.items():
        folded = folded.replace(curly, straight)
    return np.frombuffer(folded.encode("utf-32-le"), np.uint32)


@cache
def _role(point: int) -> int:
    category = unicodedata.category(chr(point))
    if category[0] == "Z" or category in ("Cc", "Cf"):
        return _SEPARATES
    if category[0] in "PSC" or unicodedata.name(chr(point), "").startswith(_UNSPACED):
        return _STANDS_ALONE
    return _JOINS


@cache
def _spelling(point: int) -> str:
    from anyascii import anyascii

    character = chr(point)
    if unicodedata.category(character)[0] in "LMN":
        return "".join(filter(str.isalnum, anyascii(character))).lower()
    return "" if character in "'`" else " "


def _words(points: Array, roles: Array, rows: Array, ends: bool) -> list[tuple[Array, Array]]:
    joins = roles == _JOINS
    continues = joins & np.concatenate([[False], joins[:-1]])
    inside = np.flatnonzero(roles != _SEPARATES)
    opens = ~continues[inside]
    starts = np.flatnonzero(opens)
    offsets = np.arange(len(inside)) - starts[np.cumsum(opens) - 1]
    hashes = np.add.reduceat(_mixed((offsets << 21 | points[inside]).view(np.uint64)), starts)
    owners = rows[inside[starts]]
    follows = owners[1:] == owners[:-1]
    pairs = [((hashes[:-1] * _ODD + hashes[1:])[follows], owners[1:][follows])]
    if ends:  # An end is a word whose hash is 0.
        first, last = np.diff(owners, prepend=-1) != 0, np.diff(owners, append=-1) != 0
        pairs += [(hashes[first], owners[first]), (hashes[last] * _ODD, owners[last])]
    shift = np.uint64(64 - _FAMILY_SHIFT)
    keyed = [(_keys(_mixed(own) >> shift, _PAIR), of) for own, of in pairs]
    return [(_keys(hashes >> shift, _WORD), owners), *keyed]


def _grams(spelt: Ragged, rows: Array) -> list[tuple[Array, Array]]:
    """Runs of two to four letters within a word and the spaces around it, as their own bytes."""
    letters = np.concatenate([[_SPACE], spelt.values, [_SPACE, _SPACE]]).astype(np.uint32)
    # The second letter decides a run's row, since the first may be the end of the row before.
    owners = np.repeat(rows, spelt.lengths)
    first, second, third, fourth = (letters[at : at + len(owners)] for at in range(4))
    two = first << 8 | second
    three = two << 8 | third
    within = second != _SPACE
    runs = (
        (two, within | (first != _SPACE), _SHORT_GRAM),
        (three, within, _SHORT_GRAM),
        (three << 8 | fourth, within & (third != _SPACE), _LONG_GRAM),
    )
    return [(_keys(packed[kept], family), owners[kept]) for packed, kept, family in runs]


def _keys(values: Array, family: int) -> Array:
    return values.astype(np.int64) | family << _FAMILY_SHIFT


def _mixed(values: Array) -> Array:
    for _ in range(3):
        values = values * _ODD
        values ^= values >> np.uint64(32)
    return values
