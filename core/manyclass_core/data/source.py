"""Where data comes from: files, globs, folders and standard input, gzipped or not."""

import glob
import gzip
import io
import os
import re
import shutil
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, cast

from manyclass_core.data.checks import located
from manyclass_core.data.options import Format, ReadOptions
from manyclass_core.errors import InputError

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

STANDARD_INPUT = Path("-")
BLOCK_CHARACTERS = 1 << 23
LONGEST_LINE = 1 << 26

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
def opened(path: Path, options: ReadOptions) -> Iterator["Source"]:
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
        except (OSError, EOFError, UnicodeError, zlib.error) as error:
            raise InputError(f"cannot be read: {first_line(error)}") from error


def first_line(error: Exception) -> str:
    """What a library said, cut down to fit one printable line."""
    said = (getattr(error, "strerror", None) or str(error)).strip().partition("\n")[0][:200]
    return "".join(character if character.isprintable() else " " for character in said)


@dataclass(frozen=True)
class Source:
    path: Path
    options: ReadOptions

    @property
    def gzipped(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(3) == b"\x1f\x8b\x08"

    def open(self) -> BinaryIO:
        return cast(BinaryIO, gzip.open(self.path)) if self.gzipped else self.path.open("rb")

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
                line += block.count(b"\n")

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
        suffix = Path(self.path.name.lower().removesuffix(".gz")).suffix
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

    @cached_property
    def _head(self) -> str:
        _, block = next(self.line_blocks(1 << 16), (1, b""))
        return block[: 1 << 17].decode(errors="ignore")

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
        return "fasttext" if options.labels_file and not options.columns else "csv"
