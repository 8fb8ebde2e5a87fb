"""Where data comes from: files, globs, folders and standard input, compressed or not."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, cast

import numpy as np

from manyclass_core.data.checks import located
from manyclass_core.data.options import Format, ReadOptions
from manyclass_core.errors import InputError

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

STANDARD_INPUT = Path("-")
BLOCK_CHARACTERS = 1 << 23
LONGEST_LINE = 1 << 26

_TOP_LINES = 20

_SUFFIXES: dict[str, Format] = {
    ".npz": "npz",
    ".npy": "npy",
    ".safetensors": "tensors",
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".svm", ".libsvm", ".svmlight"), "libsvm"),
}
_SIGNATURES: dict[Format, bytes] = {
    "npz": rb"PK\x03\x04",
    "npy": rb"\x93NUMPY",
    "parquet": rb"PAR1\x15",
    "tensors": rb"(?s).{4}\x00{4}\{",
}
_OPENERS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_COMPRESSED = re.compile(r"\.(gz|bz2|xz)$")
_NUMBER = re.compile(r"(?i)[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf)")
# Numbers or one word, then INDEX:VALUE.
_LIBSVM_LINE = re.compile(r"(?m)^(?:[-+\d., \t]*|[^\s,;]+)[ \t](?:qid|\d+):[^\s,;:]+(?:\s|$)")


def expand(paths: Paths) -> list[Path]:
    """The files that paths, globs and folders name, each folder and glob in sorted order.

    A folder gives all files below it, except hidden ones and markers such as _SUCCESS.
    """
    files: list[Path] = []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(given)
        if path == STANDARD_INPUT or os.path.lexists(path):
            matches = [path]
        else:
            matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        found = dict.fromkeys(file for match in matches for file in _files_in(match))
        if not found:
            raise InputError(f"{given}: {'holds no files' if matches else 'no such file'}")
        files.extend(found)
    if not files:
        raise InputError("no data was given")
    return files


def names_of(paths: Sequence[Path]) -> str:
    """How a message refers to these files."""
    first = "standard input" if paths[0] == STANDARD_INPUT else str(paths[0])
    return f"{first} and {len(paths) - 1} more" if len(paths) > 1 else first


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in path.rglob("*")
        if file.is_file() and not any(part[0] in "._" for part in file.relative_to(path).parts)
    )


@contextmanager
def opened(path: Path, options: ReadOptions) -> Iterator[Source]:
    """The file, with its name put on every failure to read it. A pipe is spooled to disk first."""
    with located(names_of([path])):
        try:
            if path != STANDARD_INPUT and path.is_file():
                yield Source(path, options)
                return
            with TemporaryDirectory(prefix="manyclass-") as folder:
                copy = Path(folder, path.name)
                pipe = sys.stdin.buffer if path == STANDARD_INPUT else path.open("rb")
                with pipe, copy.open("wb") as file:
                    shutil.copyfileobj(pipe, file)
                yield Source(copy, options)
        except (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"cannot be read: {first_line(error)}") from error


def first_line(error: Exception) -> str:
    """What a library said, cut down to fit one printable line."""
    said = (getattr(error, "strerror", None) or str(error)).strip().partition("\n")[0][:200]
    return "".join(character if character.isprintable() else " " for character in said)


def count(block: bytes, byte: bytes) -> int:
    """Five times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(byte)))


def bare_cells(line: str) -> list[str]:
    """The cells of a row as NumPy or Python prints it: 1 2, [1 2] or [1, 2]."""
    line = line.partition("#")[0].strip()
    return (line[1:-1].replace(",", " ") if line[:1] + line[-1:] == "[]" else line).split()


@dataclass(frozen=True)
class Source:
    path: Path
    options: ReadOptions

    @property
    def compressed(self) -> bool:
        return self._opener is not None

    def open(self) -> BinaryIO:
        return cast(BinaryIO, self._opener(self.path)) if self._opener else self.path.open("rb")

    @cached_property
    def _opener(self) -> Callable[[Path], Any] | None:
        with self.path.open("rb") as file:
            start = file.read(16)
        return next((opener for mark, opener in _OPENERS.items() if re.match(mark, start)), None)

    def line_blocks(self, size: int | None = None) -> Iterator[tuple[int, bytes]]:
        """Blocks of whole UTF-8 lines that each end in \\n, with the number of the first line."""
        line = 1
        with io.TextIOWrapper(self.open(), self.options.encoding, "surrogateescape") as file:
            while text := file.read(size or BLOCK_CHARACTERS):
                rest = "" if text.endswith("\n") else file.readline(LONGEST_LINE)
                if len(rest) == LONGEST_LINE:
                    line += text.count("\n")
                    raise InputError(f"line {line}: longer than {LONGEST_LINE:,} characters")
                block = self._encoded(text + rest, line)
                yield line, block if block.endswith(b"\n") else block + b"\n"
                line += count(block, b"\n")

    def _encoded(self, text: str, line: int) -> bytes:
        try:
            block = text.encode()
            if (bad := text.find("\0")) < 0:
                return block
            cause = "a NUL byte"
        except UnicodeEncodeError as error:
            bad, cause = error.start, "a stray byte"
        line += text.count("\n", 0, bad)
        encoding = self.options.encoding.removesuffix("-sig").upper()
        raise InputError(f"line {line}: {cause}; if this is not {encoding} text, use --encoding")

    def format(self) -> Format:
        """The user's word, else the suffix's, else what the first bytes and the model suggest."""
        suffix = Path(_COMPRESSED.sub("", self.path.name.lower())).suffix
        if named := self.options.format or _SUFFIXES.get(suffix):
            return named
        with self.open() as file:
            start = file.read(16)
        for format, signature in _SIGNATURES.items():
            if re.match(signature, start):
                return format
        return self._text_format()

    def starts_with_header(self) -> bool:
        """Whether a cell of the first line is the name of a known column."""
        return bool(self.options.known_names & set(self._first_cells))

    def holds_bare_numbers(self) -> bool:
        """Whether it starts with rows of equally many numbers, with no header or delimiter."""
        rows = list(filter(None, map(bare_cells, self._top)))
        even = len(set(map(len, rows))) == 1 and len(rows[0]) > 1 and "\t" not in self._head
        return even and all(_NUMBER.fullmatch(cell) for row in rows for cell in row)

    @cached_property
    def _head(self) -> str:
        _, block = next(self.line_blocks(1 << 16), (1, b""))
        return block[: 1 << 20].decode(errors="ignore")

    @property
    def _top(self) -> list[str]:
        return self._head.split("\n", _TOP_LINES)[:-1]

    @property
    def _first_cells(self) -> list[str]:
        cells = re.split(r"[,;\t|]", self._head.partition("\n")[0])
        return [cell.strip(' "').casefold() for cell in cells]

    def _text_format(self) -> Format:
        options = self.options
        if re.match(r'\s*\{\s*"', self._head):
            return "jsonl"
        if re.search(r"(?<!\S)__label__", self._head):
            return "fasttext"
        if len(self._first_cells) > 1 and self.starts_with_header():
            return "csv"
        if options.kind == "text":
            return "fasttext"
        if options.kind == "sparse" or _LIBSVM_LINE.search(self._head):
            return "libsvm"
        if not options.labels_file or options.columns or self.holds_bare_numbers():
            return "csv"
        cells = [cell.strip() for line in self._top[1:] for cell in re.split("[,;\t]", line)]
        numbers = len(cells) >= max(len(self._top), 2) and all(
            map(_NUMBER.fullmatch, filter(None, cells))
        )
        return "csv" if numbers else "fasttext"
