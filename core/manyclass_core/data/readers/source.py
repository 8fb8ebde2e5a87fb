"""A file's bytes and lines, whatever it was compressed with and however far that expands."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import shutil
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np

from manyclass_core.data.checks import located, refusing
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.readers.paths import STANDARD_INPUT, names_of, partition_keys
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import blocks

BLOCK_BYTES = 1 << 22
LONGEST_LINE = 1 << 26
# Any file may expand to this many bytes, and beyond them to so many times its own size.
FREE_BYTES, MOST_EXPANSION = 1 << 27, 200
_SUSPECT_EXPANSION = 10

JOINED = "holds several files joined end to end; give them apart"
_BAD_STREAM = zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile
DAMAGE = OSError, EOFError, UnicodeError, *_BAD_STREAM
# These need a file to seek in or to map, or are compressed once more.
_NO_STREAM = rb"(?s)PK\x03\x04|\x93NUMPY|PAR1\x15|ARROW1|\xff{4}|.{4}\x00{4}\{|\x1f\x8b"


def _lz4(file: IO[bytes]) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(file, "lz4")


def _lone_member(file: IO[bytes]) -> IO[bytes] | None:
    """As pandas and Kaggle zip a table. Other archives are formats of their own."""
    with refusing("a zip archive (.zip, .npz or .xlsx) that is cut short", zipfile.BadZipFile):
        archive = zipfile.ZipFile(file)
    if min((member.header_offset for member in archive.infolist()), default=0):
        raise InputError(JOINED)
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
    with refusing("cannot be unzipped", RuntimeError):
        return archive.open(names[0]) if len(names) == 1 and not names[0].endswith(".npy") else None


_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
    rb"\x04\x22\x4d\x18": _lz4,
    rb"PK\x03\x04": _lone_member,
}


@contextmanager
def opened(path: Path, options: ReadOptions, whole: bool = False) -> Iterator[Source]:
    """The file, with its name put on every failure to read it. A pipe is spooled to disk first."""
    with located(names_of([path])), refusing("cannot be read", *DAMAGE), ExitStack() as exits:
        source = Source(path, options, path, whole)
        if path == STANDARD_INPUT or not path.is_file():
            with sys.stdin.buffer if path == STANDARD_INPUT else path.open("rb") as pipe:
                copy = exits.enter_context(spooled())
                with copy.open("wb") as file:
                    shutil.copyfileobj(pipe, file)
            source = replace(source, path=copy)
        source = replace(source, size=source.path.stat().st_size)
        if source.compressed and re.match(_NO_STREAM, source.start):
            with (copy := exits.enter_context(spooled())).open("wb") as file:
                file.writelines(source.chunks())
            source = replace(source, path=copy)
        yield source


@contextmanager
def spooled() -> Iterator[Path]:
    # Windows cannot delete a file that is still mapped.
    with TemporaryDirectory(prefix="manyclass-", ignore_cleanup_errors=True) as folder:
        yield Path(folder, "data")


def count(block: bytes, byte: bytes) -> int:
    """Five times as fast as `bytes.count`, in pieces that stay within the cache."""
    content, mark = np.frombuffer(block, np.uint8), ord(byte)
    return sum(int(np.count_nonzero(content[at] == mark)) for at in blocks(len(block), 1 << 19))


def unquoted(lines: bytes, start: bytes = b"") -> bytes:
    """A CSV writer puts a line in quotes if it has a comma, though it be the only cell."""
    cell = re.compile(rb'(?m)^"(%b(?:[^"\n]++|"")*+)"$' % start)
    return cell.sub(lambda line: line[1].replace(b'""', b'"'), lines) if b'"' in lines else lines


@dataclass(frozen=True)
class Source:
    path: Path
    options: ReadOptions
    given: Path  # by the user, where `path` may be a copy
    whole: bool = False  # all rows will be held, so batches may be large
    size: int = 0  # of the given file

    @property
    def keys(self) -> dict[str, str]:
        return {} if self.given == STANDARD_INPUT else partition_keys(self.given)

    @property
    def batch_bytes(self) -> int:
        return BLOCK_BYTES * (16 if self.whole else 2)

    @cached_property
    def compressed(self) -> bool:
        with self._open() as (file, stream):
            return stream is not file

    @cached_property
    def start(self) -> bytes:
        return next(self.chunks(512), b"")

    @cached_property
    def head(self) -> str:
        """The first lines, for telling what the file is."""
        with self._open() as (_, stream):
            text = io.TextIOWrapper(stream, self._encoding or "utf-8", "replace")
            return (text.read(1 << 16) + text.readline(1 << 20)).lstrip("\ufeff")

    def check_expansion(self, expanded: int, stored: int | None = None) -> None:
        if expanded > FREE_BYTES + MOST_EXPANSION * min(self.size, stored or self.size):
            limit = f"{FREE_BYTES >> 20} MB and {MOST_EXPANSION} times its size"
            raise InputError(f"expands to more than {limit}; if it is sound, save it uncompressed")

    def chunks(self, size: int | None = None, measured: bool = False) -> Iterator[bytes]:
        with self._open() as (file, stream):
            total, plain = 0, stream is file and not size
            while chunk := stream.read(_to_line_end(file) if plain else size or BLOCK_BYTES):
                self.check_expansion(total := total + len(chunk), file.tell())
                if not measured and total > _SUSPECT_EXPANSION * file.tell():
                    # Expanding is far quicker than parsing, and keeps nothing.
                    measured = all(self.chunks(measured=True))
                yield chunk

    def texts(self) -> Iterator[str]:
        return codecs.iterdecode(self.chunks(), self._encoding or "utf-8", "surrogateescape")

    def line_blocks(self) -> Iterator[tuple[int, bytes]]:
        """Blocks of whole UTF-8 lines that each end in \\n, with the number of the first line."""
        recoded = (text.encode(errors="surrogatepass") for text in self.texts())
        line, rest = 1, b""
        for chunk in recoded if self._encoding else self.chunks():
            # A \r at the very end may be half of \r\n.
            end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
            if len(rest) + (chunk.find(b"\n") if end else len(chunk)) > LONGEST_LINE:
                raise InputError(f"line {line}: longer than {LONGEST_LINE:,} bytes")
            if not end:
                rest += chunk
                continue
            block, rest = rest + memoryview(chunk)[:end] if rest else chunk[:end], chunk[end:]
            yield line, (block := self._checked(block, line))
            line += count(block, b"\n")
        if rest:
            yield line, self._checked(rest + b"\n", line)

    def _checked(self, block: bytes, line: int) -> bytes:
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if b"\xef" in block:  # Files joined by `cat` each bring their own byte-order mark.
            block = (b"\n" + block).replace(b"\n" + codecs.BOM_UTF8, b"\n")[1:]
        if (bad := _first_stray(block)) >= 0:
            line += block.count(b"\n", 0, bad)
            cause = "a stray byte" if block[bad] else "a NUL byte"
            encoding = (self._encoding or "utf-8").upper()
            remedy = f"if this is not {encoding} text, use --encoding"
            raise InputError(f"line {line}: {cause}; {remedy}")
        return block

    @cached_property
    def _encoding(self) -> str | None:
        """None for UTF-8. A model's encoding is not forced on a file that is sound without it."""
        name = self.options.encoding
        if not name and (remembered := self.options.choice("encoding")):
            texts = codecs.iterdecode(self.chunks(), "utf-8", "replace")
            name = remembered if any("\ufffd" in text or "\0" in text for text in texts) else None
        return None if not name or codecs.lookup(name).name.startswith("utf-8") else name

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        with self.path.open("rb") as file:
            start = file.peek(16)
            opener = next((one for mark, one in _OPENERS.items() if re.match(mark, start)), None)
            if (stream := opener and opener(file)) is None:
                file.seek(0)
            yield file, file if stream is None else stream


def _to_line_end(file: IO[bytes]) -> int:
    """A block's length. One that ends with a line need not be copied, to cut it there."""
    start = file.tell()
    file.seek(start + BLOCK_BYTES)
    length = BLOCK_BYTES + len(file.readline(BLOCK_BYTES // 4))
    file.seek(start)
    return length


def _first_stray(block: bytes) -> int:
    """Where the first byte is that no UTF-8 text holds, or -1."""
    if not block.isascii():
        from manyclass_core.data.arrow import is_utf8

        try:
            is_utf8(block) or block.decode()  # Python is slower, but says where.
        except UnicodeDecodeError as error:
            return error.start
    return block.find(b"\0")
